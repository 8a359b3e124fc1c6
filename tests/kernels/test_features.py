"""The kernels of the features, curves and trees against plain NumPy, and the ranker's gradients."""

import numpy as np
import pytest
from support import assert_near, random_pairs

from dhrec.core.errors import FitError
from dhrec.core.parallel import SERIAL
from dhrec.embedding.graphs.lists import Neighbours
from dhrec.embedding.graphs.packed import PackedGraph, Trimming, packed
from dhrec.kernels import features
from dhrec.kernels.selection import strike_out
from dhrec.ranking.batches import Batch, parameters_of
from dhrec.ranking.curves import FAR, Ranker
from dhrec.ranking.learning import CurveFit, Prior, batches_of, inverse_root, with_parameters
from dhrec.ranking.mix import Evidence
from dhrec.ranking.shortlists import Shortlists
from dhrec.ranking.trees import Trees

KNOTS = np.float32([-FAR, -1, -0.2, 0.3, 0.3, 1.5, FAR])


def curve(values, slopes):
    knots = KNOTS.astype(float)
    heights = np.concatenate([[0], np.cumsum(np.diff(knots) * slopes)])
    return np.interp(values, knots, heights) - np.interp(0, knots, heights)


def random_ranker(rng, count=2):
    slopes, biases = rng.normal(size=(3, count, 6)).astype(np.float32), rng.normal(size=3).astype(np.float32)
    return Ranker(tuple(f"s.{n}" for n in range(count)), np.tile(KNOTS, (count, 1)), slopes, biases, True)


def random_lists(rng, examples, width, truth=None):
    values, groups = rng.normal(size=(2, examples * width)).astype(np.float32), rng.integers(3, size=examples * width)
    scores = (0 if truth is None else truth(values).reshape(examples, width)) + rng.gumbel(size=(examples, width))
    targets = (scores == scores.max(axis=1, keepdims=True)).ravel().astype(np.float32)
    indptr = np.arange(examples + 1) * width
    return Shortlists(indptr, groups, values, groups * (truth is None), 0 * targets, targets, targets < 0)


def test_counts_and_their_logarithms():
    items, counts = np.int32([3, 1, 3, 0, 3, 2]), np.zeros((3, 4), np.float32)
    features.count_spans(items, np.array([0, 2, 4]), np.array([3, 6, 4]), counts)
    assert counts.tolist() == [[0, 1, 0, 2], [1, 0, 1, 2], [0, 0, 0, 0]]
    out, scales = np.empty_like(counts), np.array([0.5, 3, 1])
    features.log_scaled(counts - 1, scales, out)
    assert_near(out, np.log1p(np.maximum(counts - 1, 0) * scales[:, None]), 1e-5)


def test_each_item_gets_the_term_of_its_group_and_class():
    rng = np.random.default_rng(0)
    terms, scores = rng.random((3, 4, 5), "f4"), np.ones((4, 30), np.float32)
    classes, groups = rng.integers(5, size=30, dtype=np.int32), rng.integers(3, size=30, dtype=np.int8)
    features.add_class_terms(terms, classes, groups, scores)
    assert_near(scores, 1 + terms[groups, :, classes].T)
    features.add_class_terms(-terms[:1], classes, groups, scores)
    assert_near(scores, 1 + terms[groups, :, classes].T - terms[0][:, classes])


@pytest.mark.parametrize("weighted", [False, True])
def test_a_rows_items_add_up_by_class(weighted):
    rows, classes = random_pairs(6, 30, 0.3, weighted=weighted), np.arange(30, dtype=np.int32) % 4
    weights, sums = rows.data.astype(float) if weighted else np.empty(0), np.zeros((6, 4), np.float32)
    features.add_class_sums(rows.indptr, rows.indices, weights, classes, sums)
    assert_near(sums, rows.toarray() @ np.eye(4)[classes] * [0, 1, 1, 1])


def test_rows_of_a_table_are_copied_to_their_places():
    table, chosen, out = np.arange(8.0).reshape(4, 2), np.int32([[3, -1], [0, 3]]), np.full((2, 2, 3), 9.0)
    features.copy_rows(table, chosen, np.array([2, 0]), out)
    assert out.tolist() == [[[7, 9, 6], [9, 9, 9]], [[1, 9, 0], [7, 9, 6]]]


@pytest.mark.parametrize("unseen", [False, True])
@pytest.mark.parametrize("allowed", [np.empty(0, bool), np.arange(40) % 3 > 0], ids=["no filter", "a filter"])
def test_what_may_not_be_listed_is_struck_out(allowed, unseen):
    seen, scores = random_pairs(5, 40, 0.2), np.random.default_rng(0).random((5, 40), "f4")
    expected = np.where((seen.toarray() > 0) & unseen, -np.inf, scores)
    expected[:, np.flatnonzero(~allowed)] = -np.inf
    strike_out(scores, allowed, unseen, seen.indptr, seen.indices)
    np.testing.assert_array_equal(scores, expected)


def test_the_rough_and_the_exact_curve_match_interpolation():
    rng = np.random.default_rng(0)
    ranker, values, groups = random_ranker(rng), rng.normal(0, 2, (50, 2)), rng.integers(3, size=50).astype(np.int8)
    expected = [
        [curve(row[f], ranker.slopes[group, f]) for f in range(2)] for row, group in zip(values, groups, strict=True)
    ]
    assert_near(ranker.terms(values, groups), expected, 1e-8)
    totals = ranker.totals(values.reshape(5, 10, 2), groups.reshape(5, 10))
    assert_near(totals.ravel(), np.sum(expected, axis=1) + ranker.biases[groups], 1e-8)
    rough = np.ones(50, np.float32)
    ranker.add_term(1, 2, values[:, 1].astype(np.float32), rough)
    assert_near(rough, 1 + curve(values[:, 1], ranker.slopes[2, 1]))


def test_a_hessian_has_an_inverse_root_even_where_rounding_left_it_slightly_negative():
    sides = np.random.default_rng(0).normal(size=(40, 5)) * [1, 10, 100, 3, 30]
    hessian = sides.T @ sides
    root = inverse_root(hessian)
    np.testing.assert_allclose(root.T @ hessian @ root, np.eye(5), atol=1e-3)
    indefinite = np.array([[1, 1.005], [1.005, 1]])
    assert np.linalg.eigvalsh(inverse_root(indefinite) @ inverse_root(indefinite).T)[0] == pytest.approx(0.5, 0.02)
    with pytest.raises(FitError, match="not numbers"):
        inverse_root(np.array([[1, np.nan], [np.nan, 1]]))


def test_the_rankers_gradient_and_hessian_match_finite_differences():
    rng = np.random.default_rng(1)
    ranker, batch = random_ranker(rng), Batch(random_lists(rng, 30, 12))
    point = parameters_of(ranker.slopes, ranker.biases)
    sides = [
        [batch.loss_and_gradient(with_parameters(ranker, point + sign * step)) for sign in (1, -1)]
        for step in np.eye(len(point)) / 100
    ]
    assert_near(batch.loss_and_gradient(ranker)[1], [(up[0] - down[0]) * 50 for up, down in sides], 2e-3)
    assert_near(batch.hessian(ranker), [(up[1] - down[1]) * 50 for up, down in sides], 2e-3)


def test_learning_finds_a_bent_curve_and_ignores_noise():
    lists = random_lists(np.random.default_rng(2), 6000, 20, lambda values: 2 * np.minimum(values[0], 0.5))
    neither, bent = np.zeros(2, bool), np.array([True, False])
    fit = CurveFit(SERIAL, Prior(Ranker.linear({"bent.x": 0.0, "noise.x": 1.0}), neither, neither), [lists])
    fit.fit([batches_of(SERIAL, [lists])], rounds=3)
    terms = fit.ranker.terms(np.array([[-1.0, -1], [0.4, 0], [1.5, 1]]), np.zeros(3, np.int8))
    np.testing.assert_allclose(terms, [[-2, 0], [0.8, 0], [1, 0]], atol=0.25)
    assert fit.loss_without(bent, False) > 50 * fit.loss_without(~bent, False)
    fit.prune(np.full(2, 0.005), [])
    assert fit.ranker.slopes.any(axis=(0, 2)).tolist() == [True, False]


def test_the_gradient_of_the_graphs_mix_matches_finite_differences():
    rng = np.random.default_rng(0)
    evidence = Evidence(
        rng.normal(size=(3, 20, 30)), rng.random((2, 20, 30)), np.zeros((20, 30)), 1.0 * (rng.random((20, 30)) < 0.1)
    )
    point = np.array([1.5, 2, 0.3, 0.2, 0.6, 0.4])
    gaps = [evidence.loss(point + step)[0] - evidence.loss(point - step)[0] for step in np.eye(6) / 1e3]
    assert_near(evidence.loss(point)[1], np.array(gaps) * 500, 5e-3)


def test_stored_trees_predict_what_lightgbm_does():
    lightgbm = pytest.importorskip("lightgbm")
    from dhrec.ranking.boosting import SETTINGS, _flattened

    rows = np.random.default_rng(0).normal(size=(2000, 4)).astype(np.float32)
    booster = lightgbm.train(SETTINGS, lightgbm.Dataset(rows, rows[:, 0] * rows[:, 3] / 9), 20)
    trees = Trees.from_stored(_flattened(booster.dump_model()["tree_info"]).stored(), 2)
    assert_near(trees.corrections(rows[:, :2], rows[:, 2], rows[:, 3]), booster.predict(rows), 1e-6)
    with pytest.raises(ValueError, match="trees"):
        Trees.from_stored(trees.stored() | {"children": np.zeros_like(trees.children)}, 2)


def test_a_packed_graph_keeps_its_weights_and_refuses_a_stray_index():
    rng = np.random.default_rng(0)
    targets = np.array([rng.permutation(600)[:5] - 1 for _ in range(599)], np.int32)
    sizes = 10 ** rng.uniform(-6, 3, (599, 1))
    graph = Neighbours(targets, (sizes * rng.uniform(-1, 1, targets.shape)).astype(np.float32))
    arrays, exact = packed(SERIAL, "g", graph), graph.matrix().toarray()
    kept = PackedGraph.stored("g", arrays, 599).rows().toarray()
    assert (np.abs(kept - exact) <= np.abs(exact).max(axis=1, keepdims=True) / 250).all()
    np.testing.assert_array_equal(PackedGraph.stored("g", arrays, 599).rows(np.array([7, 2])).toarray(), kept[[7, 2]])
    with pytest.raises(ValueError, match="does not fit"):
        PackedGraph.stored("g", arrays | {"g.indices": arrays["g.indices"] + np.uint16(1)}, 599)


def test_trimming_drops_each_sources_lightest_edges_and_keeps_equal_ones_together():
    weights = np.float32([[9, -4, 1, 1], [1, 1, 1, 1], [0.1, 0.01, 0.05, 50], [0, 0, 0, 0]])
    targets = np.int32([[0, 1, 2, 3], [0, 1, 2, 3], [0, 1, 2, -1], [-1, -1, -1, -1]])

    def kept(share, most):
        arrays = packed(SERIAL, "g", Neighbours(targets, weights), Trimming(share, np.array(most)))
        return (PackedGraph.stored("g", arrays, 4).rows().toarray() != 0).tolist()

    assert kept(0.3, [9, 9, 9, 9]) == [[1, 0, 0, 0], [1, 1, 1, 1], [1, 0, 0, 0], [0, 0, 0, 0]]
    assert kept(0.0, [2, 2, 2, 2]) == [[1, 1, 0, 0], [1, 1, 1, 1], [1, 0, 1, 0], [0, 0, 0, 0]]
