"""From a stored history to its list in one call, for a ranker of one distance and one graph.

It calls the kernels that `RankedScores` and `top_k` would, so the scores are the same to the last bit.
"""

import numpy as np

from dhrec.kernels.arranging import order_and_cut
from dhrec.kernels.compile import allocating_kernel
from dhrec.kernels.features import exact_scores
from dhrec.kernels.intrinsics import f32
from dhrec.kernels.scoring import exact_closeness, points_above_means
from dhrec.kernels.selection import strike_out
from dhrec.kernels.sketches import shortlist_by_sketch
from dhrec.kernels.sums import add_entries, curve_of_sums, log_sums_at, relative_scales, sparse_product


@allocating_kernel
def direct_lists(
    users: np.ndarray,
    seen_ptr: np.ndarray,
    seen: np.ndarray,
    unseen: bool,
    allowed: np.ndarray,
    debias: float,
    first_depth: int,
    deepening: int,
    last_depth: int,
    slots: np.ndarray,
    listed: np.ndarray,
    listed_scores: np.ndarray,
    # What follows is the same in every request.
    history_ptr: np.ndarray,
    history: np.ndarray,
    weights: np.ndarray,
    sources: np.ndarray,
    cap: float,
    flat: bool,
    graph_ptr: np.ndarray,
    targets: np.ndarray,
    strengths: np.ndarray,
    floor: float,
    fixed: np.ndarray,
    rough_fixed: np.ndarray,
    discounts: np.ndarray,
    knots: np.ndarray,
    slopes: np.ndarray,
    slack: float,
    points: np.ndarray,
    times: np.ndarray,
    axes: np.ndarray,
    scaling: np.ndarray,
    codes: np.ndarray,
    groups: np.ndarray,
    is_new: np.ndarray,
    tables: np.ndarray,
    hinges: np.ndarray,
) -> int:
    """Fill each user's row of the lists, and return how many points that read. `allowed` may be empty.

    Returns -1 as soon as a list needs a shortlist past the last depth.
    """
    width, only, read = len(fixed), np.zeros(1, np.intp), 0
    query, placed = np.empty((1, 1, sources.shape[1]), np.float32), np.empty((1, 1), np.bool_)
    base, scale, bound = np.empty((1, width), np.float32), np.empty(1), np.empty(1)
    no_pins, no_caps = np.empty((1, 0), np.int32), np.empty(0, np.int32)
    sketch = points, times, axes, scaling, codes, groups, is_new, tables, hinges
    for place, user in enumerate(users):
        span, seen_span = history_ptr[user : user + 2], seen_ptr[user : user + 2]
        query[:] = 0
        points_above_means(span, history, weights, sources, cap, flat, query[0], placed[0])
        sum_ptr, linked, sums = sparse_product(span, history, weights, graph_ptr, targets, strengths, width, slots)
        relative_scales(sum_ptr, linked, sums, seen_span, seen, floor, slots, scale)
        terms = np.empty(len(sums), np.float32)
        curve_of_sums(sum_ptr, linked, sums, scale, is_new, knots[1], slopes[0, 1], slopes[0, 1], terms)

        for item in range(width):
            base[0, item] = rough_fixed[item] - f32(debias) * discounts[item] if debias else rough_fixed[item]
        for item in range(len(allowed)):
            base[0, item] += f32(0) if allowed[item] else f32(-np.inf)
        add_entries(sum_ptr, linked, terms, base)
        if unseen:
            strike_out(base, seen_span, seen)

        depth, row, row_scores = first_depth, listed[place : place + 1], listed_scores[place : place + 1]
        while True:
            items, values, scores = np.empty((1, depth), np.int32), np.zeros((2, 1, depth)), np.empty((1, depth))
            read += shortlist_by_sketch(base, only, query, placed, slack, items, bound, *sketch)
            exact_closeness(query[0], placed[0], only, points, items, flat, values[0])
            log_sums_at(sum_ptr, linked, sums, scale, only, items, slots, values[1])
            exact_scores(values, items, groups, knots, slopes, fixed, debias, discounts, scores)
            if not order_and_cut(items, scores, only, no_pins, no_caps, no_caps, no_caps, row, row_scores, bound):
                break
            depth *= deepening
            if depth > last_depth:
                return -1
    return read
