"""Bounds from one byte a coordinate, against the exact terms."""

import numpy as np
import pytest
from support import random_table

from dhrec.embedding.points import points_above
from dhrec.kernels.compile import as_table
from dhrec.ranking.bounds import Codes, Scan, form_of, table_of
from dhrec.ranking.curves import FAR, NEW, OTHER, Ranker
from dhrec.signals.features import Closeness, Cosines

QUERIES, ITEMS = 6, 333
GROUPS = np.where(np.arange(ITEMS) % 7, np.int8(OTHER), np.int8(NEW))
EVERY_ITEM = np.tile(np.arange(ITEMS, dtype=np.int32), (QUERIES, 1))


def feature_of(form, dim, radius):
    """Queries that lie on items, near them, and far from them. The last item is at the origin."""
    items = random_table(ITEMS, dim, radius / dim**0.5)
    items[-1] = 0
    queries = as_table(items[:QUERIES] + random_table(QUERIES, dim, 0.3 / dim**0.5, 1) * np.arange(QUERIES)[:, None])
    if form == "cosine":
        means, vectors = (each / (np.linalg.norm(each, axis=1, keepdims=True) + 1e-9) for each in (queries, items))
        return Cosines(means, vectors, None)
    flat = form == "flat"
    return Closeness(points_above(queries, flat), points_above(items, flat), np.arange(QUERIES) != 3)


def terms_of(feature, signs):
    """The exact terms, their bounds, and their estimates from the codes and from the table."""
    slopes = (np.random.default_rng(0).uniform(0.2, 1, (3, 1, 6)) * signs).astype(np.float32)
    ranker = Ranker(("s.a",), np.float32([[-FAR, -4, -2, -1, 0.2, 0.5, FAR]]), slopes, np.zeros(3), False)
    exact = ranker.terms(feature.at(np.arange(QUERIES), EVERY_ITEM)[..., None], GROUPS[EVERY_ITEM])[..., 0]
    codes, scan = Codes.of(*table_of(feature), GROUPS), Scan.of(ranker, [0], form_of(feature))
    bounds, estimates, scattered = np.zeros((3, QUERIES, ITEMS), np.float32)
    scan.add([feature], slice(None), codes, codes.blocks, True, bounds)
    scan.add([feature], slice(None), codes, codes.blocks, False, estimates)
    for row in range(QUERIES):
        scan.add_at([feature], row, GROUPS, EVERY_ITEM[0, ::-1].copy(), scattered[row])
    return exact, bounds, estimates, scattered[:, ::-1]


@pytest.mark.parametrize("signs", [1, -1, [1, -1, 1, -1, -1, 1]], ids=str)
@pytest.mark.parametrize(("dim", "radius"), [(2, 3), (20, 0.5), (64, 3), (64, 6), (1024, 3)])
@pytest.mark.parametrize("form", ["hyperbolic", "flat", "cosine"])
def test_a_bound_is_above_the_term_and_near_it(form, dim, radius, signs):
    exact, bounds, estimates, scattered = terms_of(feature_of(form, dim, radius), signs)
    assert (bounds >= exact - 1e-5).all()
    assert np.quantile(bounds - exact, 0.95) < 0.15
    for each in (estimates, scattered):
        assert np.quantile(abs(each - exact), 0.95) < 0.06


def test_one_scan_serves_several_features_each_with_its_own_curve():
    first = feature_of("hyperbolic", 64, 3)
    second = Closeness(first.points.take(np.arange(QUERIES)[::-1]), first.items, np.arange(QUERIES) != 1)
    ranker = Ranker.linear({"s.a": 1.0, "other.a": 5.0, "s.b": -0.5})
    exact = first.at(np.arange(QUERIES), EVERY_ITEM) - 0.5 * second.at(np.arange(QUERIES), EVERY_ITEM)
    codes, scan = Codes.of(*table_of(first), GROUPS), Scan.of(ranker, [0, 2], form_of(first))
    bounds, scattered = np.zeros((2, QUERIES, ITEMS), np.float32)
    scan.add([first, second], slice(None), codes, codes.blocks, True, bounds)
    for row in range(QUERIES):
        scan.add_at([first, second], row, GROUPS, EVERY_ITEM[0], scattered[row])
    assert (bounds >= exact - 1e-5).all()
    assert np.quantile(bounds - exact, 0.95) < 0.15
    assert np.quantile(abs(scattered - exact), 0.95) < 0.06


def test_codes_can_take_items_in_any_order_with_gaps():
    feature, order = feature_of("hyperbolic", 64, 3), np.full(96, -1, np.int32)
    order[64:90] = np.arange(100, 126)[::-1]
    ranker = Ranker.linear({"s.a": 1.0})
    codes, scores = Codes.of(*table_of(feature), GROUPS, order), np.zeros((2, 32), np.float32)
    Scan.of(ranker, [0], form_of(feature)).add([feature], slice(1, 3), codes, np.int32([2]), False, scores)
    np.testing.assert_allclose(scores[:, :26], feature.at(np.array([1, 2]), np.tile(order[64:90], (2, 1))), atol=0.02)


@pytest.mark.parametrize("dim", [16, 64, 4096])
def test_the_largest_products_do_not_overflow(dim):
    """With coordinates of one size, every code is at its limit."""
    vectors = as_table(np.array([[1], [-1]]) * np.where(np.arange(dim) % 3, 1, -1) / dim**0.5)
    feature, scores = Cosines(vectors / 2, vectors, None), np.zeros((2, 2), np.float32)
    codes = Codes.of(*table_of(feature), GROUPS[:2])
    Scan.of(Ranker.linear({"s.a": 1.0}), [0], form_of(feature)).add(
        [feature], slice(2), codes, codes.blocks, False, scores
    )
    np.testing.assert_allclose(scores, [[0.5, -0.5], [-0.5, 0.5]], atol=0.03)
