"""From a stored history to its list in one call, for a ranker of one distance and one graph.

The items that the graph links to the history go first. They set a bar, which another item can pass only if it is very
near, so most items need no bound worked out. The exact scores come from the kernels that `RankedScores` calls, and so
are the same to the last bit.
"""

from typing import Any

import numpy as np

from dhrec.kernels.arranging import order_and_cut
from dhrec.kernels.bounds import BIN_SHIFT, BINS, FIRST_BIN, bin_of
from dhrec.kernels.compile import allocating_kernel, inlined, kernel
from dhrec.kernels.features import exact_scores
from dhrec.kernels.intrinsics import bits_float, f32, prefetch
from dhrec.kernels.scoring import exact_closeness, points_above_means
from dhrec.kernels.selection import packed_value, places_above
from dhrec.kernels.sketches import greatest_nearness, keep_best, unpack_shortlist
from dhrec.kernels.sums import curve_of_sums, log_sums_at, relative_scales, sparse_product


@inlined
def _least_nearness(ceiling: np.ndarray, needed: Any) -> Any:
    """An item's term is above `needed` only if its nearness is above this."""
    low, high = 0, BINS
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if ceiling[middle] > needed else (low, middle)
    if low == 0 or low == BINS:
        return f32(np.inf if low == 0 else -np.inf)
    return -bits_float(np.int32((FIRST_BIN + low) << BIN_SHIFT))


@kernel
def _bound(items: np.ndarray, nearness: np.ndarray, by_item: Any, base: np.ndarray, line: np.ndarray) -> None:
    """base += the items' fixed scores, or -inf if they may not be listed. `line` also has the distance's ceiling."""
    fixed, debias, discounts, allowed, ceiling = by_item
    for place in range(len(items)):
        item = np.uint32(items[place])
        total = base[place] + fixed[item]
        if debias:
            total -= debias * discounts[item]
        if nearness[item] == -np.inf or (len(allowed) and not allowed[item]):
            total = f32(-np.inf)
        base[place], line[place] = total, total + ceiling[np.uint32(bin_of(-nearness[item]))]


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
    tables: np.ndarray,
    ceiling: np.ndarray,
    most_fixed: float,
) -> int:
    """Fill each user's row of the lists, and return how many points that read. `allowed` may be empty.

    `ceiling` has the distance's greatest term in each bin or any later one, and no fixed score less its discount is
    above `most_fixed`. Returns -1 if a history is empty, or as soon as a list needs a shortlist past the last depth.
    """
    width, only, read = len(fixed), np.zeros(1, np.intp), 0
    query, placed = np.empty((1, 1, sources.shape[1]), np.float32), np.empty((1, 1), np.bool_)
    nearness, near, scale, bound = np.empty(width, np.float32), np.empty(width, np.int32), np.empty(1), np.empty(1)
    no_pins, no_caps, none_new = np.empty((1, 0), np.int32), np.empty(0, np.int32), np.empty(0, np.bool_)
    whole = query, placed, points, times, groups, tables
    by_item = rough_fixed, f32(debias), discounts, allowed, ceiling
    for place, user in enumerate(users):
        span, seen_span = history_ptr[user : user + 2], seen_ptr[user : user + 2]
        query[:] = 0
        points_above_means(span, history, weights, sources, cap, flat, query[0], placed[0])
        if not placed[0, 0]:
            return -1
        sum_ptr, linked, sums = sparse_product(span, history, weights, graph_ptr, targets, strengths, width, slots)
        relative_scales(sum_ptr, linked, sums, seen_span, seen, floor, slots, scale)
        linked_base, linked_line = np.empty(len(sums), np.float32), np.empty(len(sums), np.float32)
        curve_of_sums(sum_ptr, linked, sums, scale, none_new, knots[1], slopes[0, 1], slopes[0, 1], linked_base)

        greatest_nearness(query[0, 0], axes, scaling, codes, nearness)
        for entry in range(seen_span[0], seen_span[1] if unseen else 0):
            nearness[seen[entry]] = -np.inf
        _bound(linked, nearness, by_item, linked_base, linked_line)
        for item in linked:
            nearness[np.uint32(item)] = -np.inf

        depth, row, row_scores = first_depth, listed[place : place + 1], listed_scores[place : place + 1]
        while True:
            best = np.empty(depth, np.int64)
            kept, linked_read = keep_best(linked_line.copy(), linked_base, linked, best, np.intp(0), only[0], whole)
            needed = packed_value(best[-1]) - most_fixed if kept == depth else -np.inf
            others = near[: places_above(nearness, _least_nearness(ceiling, needed), near)]
            base, line = np.zeros(len(others), np.float32), np.empty(len(others), np.float32)
            _bound(others, nearness, by_item, base, line)
            kept, others_read = keep_best(line, base, others, best, kept, only[0], whole)
            read += linked_read + others_read

            items, values, scores = np.empty((1, depth), np.int32), np.zeros((2, 1, depth)), np.empty((1, depth))
            bound[0] = unpack_shortlist(best, kept, slack, items[0])
            for item in items[0]:
                prefetch(fixed, max(np.intp(item), 0))
                prefetch(discounts, max(np.intp(item), 0))
            exact_closeness(query[0], placed[0], only, points, items, flat, values[0])
            log_sums_at(sum_ptr, linked, sums, scale, only, items, slots, values[1])
            exact_scores(values, items, groups, knots, slopes, fixed, debias, discounts, scores)
            if not order_and_cut(items, scores, only, no_pins, no_caps, no_caps, no_caps, row, row_scores, bound):
                break
            depth *= deepening
            if depth > last_depth:
                return -1
    return read
