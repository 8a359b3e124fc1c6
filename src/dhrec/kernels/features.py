"""Features of every item for a few contexts, and the learned curves over them."""

from typing import Any

import numpy as np

from dhrec.kernels.compile import inlined, kernel
from dhrec.kernels.intrinsics import at_least, at_most, f32, vector_log

# The straight pieces of a curve. The kernels unroll this many.
SEGMENTS = 6


@kernel
def log_scaled(sums: np.ndarray, scales: np.ndarray, out: np.ndarray) -> None:
    """out = log(1 + max(sums * scales, 0)), with a scale for each row."""
    for row in range(len(sums)):
        scale = f32(scales[row])
        for item in range(sums.shape[1]):
            out[row, item] = vector_log(f32(1) + at_least(sums[row, item] * scale, f32(0)))


@kernel
def add_curve(values: np.ndarray, knots: np.ndarray, slopes: np.ndarray, out: np.ndarray) -> None:
    """out += the curve through the origin that has slopes[k] between knots[k] and knots[k + 1]. All are flat."""
    k0, k1, k2, k3, k4, k5, k6 = knots[0], knots[1], knots[2], knots[3], knots[4], knots[5], knots[6]
    s0, s1, s2, s3, s4, s5 = slopes[0], slopes[1], slopes[2], slopes[3], slopes[4], slopes[5]
    origin = f32(0)
    for segment in range(SEGMENTS):
        origin += slopes[segment] * at_most(at_least(f32(0), knots[segment]), knots[segment + 1])
    for place in range(len(values)):
        x = values[place]
        low = s0 * at_most(at_least(x, k0), k1) + s1 * at_most(at_least(x, k1), k2) + s2 * at_most(at_least(x, k2), k3)
        high = s3 * at_most(at_least(x, k3), k4) + s4 * at_most(at_least(x, k4), k5) + s5 * at_most(at_least(x, k5), k6)
        out[place] += low + high - origin


@kernel
def add_curves(values: np.ndarray, used: np.ndarray, knots: np.ndarray, slopes: np.ndarray, out: np.ndarray) -> None:
    """`add_curve` for each of the features that are `used`. The other arrays have a row for every feature."""
    for feature in used:
        add_curve(values[feature], knots[feature], slopes[feature], out)


@inlined
def _run(value: Any, low: Any, high: Any) -> Any:
    """How far the way from 0 to a value runs along the segment from low to high."""
    return at_most(at_least(value, low), high) - at_most(at_least(f32(0), low), high)


@kernel
def curves_gradient(
    values: np.ndarray, used: np.ndarray, knots: np.ndarray, by_score: np.ndarray, out: np.ndarray
) -> None:
    """out += the gradient of by_score . add_curves(values) for the slopes."""
    for first in range(0, len(by_score), 1024):
        weights = by_score[first : first + 1024]
        for feature in used:
            some = values[feature, first : first + 1024]
            for segment in range(SEGMENTS):
                low, high, total = knots[feature, segment], knots[feature, segment + 1], f32(0)
                for place in range(len(some)):
                    total += weights[place] * _run(some[place], low, high)
                out[feature, segment] += total


@kernel
def segment_runs(
    values: np.ndarray,
    used: np.ndarray,
    knots: np.ndarray,
    scales: np.ndarray,
    shares: np.ndarray,
    indptr: np.ndarray,
    runs: np.ndarray,
    sums: np.ndarray,
) -> None:
    """A row for each segment of the used features: each entry's run times its scale, and by spans the runs' sums.

    The sums weigh each entry by its share, and `indptr` gives the spans.
    """
    for row in range(len(used) * SEGMENTS):
        feature, segment = used[row // SEGMENTS], row % SEGMENTS
        low, high = knots[feature, segment], knots[feature, segment + 1]
        for span in range(len(indptr) - 1):
            total = f32(0)
            for place in range(np.uintp(indptr[span]), np.uintp(indptr[span + 1])):
                run = _run(values[feature, place], low, high)
                runs[row, place] = run * scales[place]
                total += run * shares[place]
            sums[row, span] = total


@inlined
def _exact_curve(value: float, knots: np.ndarray, slopes: np.ndarray, group: int, feature: int) -> float:
    total = 0.0
    for segment in range(SEGMENTS):
        low, high = np.float64(knots[feature, segment]), np.float64(knots[feature, segment + 1])
        total += slopes[group, feature, segment] * (min(max(value, low), high) - min(max(0.0, low), high))
    return total


@kernel
def curve_terms(values: np.ndarray, groups: np.ndarray, knots: np.ndarray, slopes: np.ndarray, out: np.ndarray) -> None:
    """`add_curve` in float64, for rows of all features. `slopes` is (groups, features, SEGMENTS)."""
    for row in range(len(values)):
        for feature in range(values.shape[1]):
            value = values[row, feature]
            out[row, feature] = _exact_curve(value, knots, slopes, groups[row], feature) if value != 0 else 0.0


@kernel
def curve_totals(
    values: np.ndarray, groups: np.ndarray, knots: np.ndarray, slopes: np.ndarray, biases: np.ndarray, out: np.ndarray
) -> None:
    """The group's bias plus the sum of `curve_terms`, for values (rows, n, features)."""
    for row in range(len(values)):
        for column in range(values.shape[1]):
            group = groups[row, column]
            total = np.float64(biases[group])
            for feature in range(values.shape[2]):
                if values[row, column, feature] != 0:
                    total += _exact_curve(values[row, column, feature], knots, slopes, group, feature)
            out[row, column] = total


@kernel
def copy_rows(table: np.ndarray, chosen: np.ndarray, places: np.ndarray, out: np.ndarray) -> None:
    """out[row, n, places] = table[chosen[row, n]], except where that is -1."""
    for row in range(len(chosen)):
        for column in range(chosen.shape[1]):
            if chosen[row, column] >= 0:
                for source, place in enumerate(places):
                    out[row, column, place] = table[chosen[row, column], source]


@kernel
def add_class_sums(
    indptr: np.ndarray, items: np.ndarray, weights: np.ndarray, classes: np.ndarray, out: np.ndarray
) -> None:
    """out[row, class] += the weights of the row's items in that class, but for class 0. With none, each counts 1."""
    for row in range(len(out)):
        for place in range(indptr[row], indptr[row + 1]):
            out[row, classes[items[place]]] += weights[place] if len(weights) else 1.0
        out[row, 0] = 0


@kernel
def add_class_terms(terms: np.ndarray, classes: np.ndarray, groups: np.ndarray, out: np.ndarray) -> None:
    """out[row, n] += terms[groups[n], row, classes[n]]. Terms for one group alone hold for every item."""
    for row in range(len(out)):
        line, of_first = out[row], terms[0, row]
        if len(terms) == 1:
            for item in range(len(line)):
                line[item] += of_first[np.uint32(classes[item])]
        else:
            for item in range(len(line)):
                line[item] += terms[np.uint8(groups[item]), row, np.uint32(classes[item])]


@kernel
def count_spans(items: np.ndarray, firsts: np.ndarray, ends: np.ndarray, out: np.ndarray) -> None:
    """out[row, item] += how often the item occurs in items[firsts[row] : ends[row]]."""
    for row in range(len(out)):
        line = out[row]
        for place in range(np.uintp(firsts[row]), np.uintp(ends[row])):
            line[np.uint32(items[place])] += 1


@kernel
def add_trees(
    rows: np.ndarray, roots: np.ndarray, features: np.ndarray, values: np.ndarray, children: np.ndarray, out: np.ndarray
) -> None:
    """out += the leaf that each row reaches in each tree. A leaf is a node whose feature is -1."""
    for root in roots:
        for row in range(len(rows)):
            node = np.uint32(root)
            while features[node] >= 0:
                node = np.uint32(children[node, np.uintp(rows[row, np.uint32(features[node])] > values[node])])
            out[row] += values[node]
