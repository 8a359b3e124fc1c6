"""From one stored history to its list through the index in one call, for a ranker of distances and of one graph.

The steps and the kernels are those of `ranker/index.py` and `RankedScores`, so the list is the same to the last bit.
"""

from typing import Any

import numpy as np

from dhrec.kernels.arranging import order_and_cut
from dhrec.kernels.bounds import HYPERBOLIC, add_bounds, add_estimates
from dhrec.kernels.cells import best_blocks, best_items, best_read_items, gather_blocks, join_candidates
from dhrec.kernels.compile import allocating_kernel
from dhrec.kernels.features import exact_scores
from dhrec.kernels.intrinsics import CODE_BLOCK, f32
from dhrec.kernels.scoring import exact_closeness, points_above_means
from dhrec.kernels.sums import curve_of_sums, log_sums_at, relative_scales, sparse_product

# The codes of this many blocks stay in a core's own cache from one view to the next.
BLOCKS_AT_ONCE = 128


@allocating_kernel
def _own_rows(views: Any, user: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The user's row of each view's CSR arrays, as one matrix."""
    own_ptr = np.zeros(len(views) + 1, np.int32)
    for view in range(len(views)):
        indptr = views[view][0]
        own_ptr[view + 1] = own_ptr[view] + indptr[user + 1] - indptr[user]
    own_items, own_weights = np.empty(own_ptr[-1], np.int32), np.empty(own_ptr[-1], np.float32)
    for view in range(len(views)):
        indptr, items, weights = views[view]
        for place in range(own_ptr[view], own_ptr[view + 1]):
            entry = indptr[user] + place - own_ptr[view]
            own_items[place], own_weights[place] = items[entry], weights[entry]
    return own_ptr, own_items, own_weights


@allocating_kernel
def _add_distances(distances: Any, table: Any, blocks: np.ndarray, scores: np.ndarray) -> None:
    (queries, placed, falling, rising), (codes, facts, groups) = distances, table
    for first in range(0, len(blocks), BLOCKS_AT_ONCE):
        end = first + BLOCKS_AT_ONCE
        some, line = blocks[first:end], scores[first * CODE_BLOCK : end * CODE_BLOCK].reshape(1, -1)
        for view in range(len(queries)):
            query, counts, form = queries[view : view + 1], placed[view : view + 1], np.intp(HYPERBOLIC)
            add_bounds(query, counts, form, codes, facts, groups, some, falling[view], rising[view], np.bool_(0), line)


@allocating_kernel
def list_from_cells(
    user: int,
    seen: np.ndarray,
    hidden: np.ndarray,
    allowed: np.ndarray,
    debias: float,
    thinning: float,
    depth: int,
    slots: np.ndarray,
    listed: np.ndarray,
    listed_scores: np.ndarray,
    # What follows is the same in every request.
    search: Any,
    views: Any,
    falling: Any,
    rising: Any,
    geometry: Any,
    graph: Any,
    ranker: Any,
    cells: Any,
    centre_codes: Any,
    item_codes: Any,
) -> bool:
    """Fill a list of one row. False if the history is empty, or if the search would read half of the catalogue.

    `views` has the histories of each feature in turn. The distances come first, and each has its tables in `falling`
    and `rising`. `allowed` may be empty.
    """
    read_per_place, found_per_place, linked_per_place, enough_read, margin, least_bound, deepening = search
    (sources, cap, points, times), (graph_ptr, targets, strengths, floor) = geometry, graph
    fixed, rough_fixed, discounts, groups, knots, slopes = ranker
    starts, cell_items, cell_fixed, cell_discounts, mean_fixed, mean_discounts, centre_blocks = cells
    width, n_points, n_sums, only = len(fixed), len(falling), len(views) - len(falling), np.zeros(1, np.intp)

    own_ptr, own_items, own_weights = _own_rows(views, user)
    queries, placed = np.zeros((n_points, sources.shape[1]), np.float32), np.empty(n_points, np.bool_)
    points_above_means(own_ptr[: n_points + 1], own_items, own_weights, sources, cap, np.bool_(0), queries, placed)
    if not placed[0]:
        return False
    sum_ptr, linked, sums = sparse_product(
        own_ptr[n_points:], own_items, own_weights, graph_ptr, targets, strengths, width, slots
    )
    scales, terms, seen_ptr = np.empty(n_sums), np.empty(len(sums), np.float32), np.zeros(2, np.int32)
    seen_ptr[1], none_new = len(seen), np.empty(0, np.bool_)
    for view in range(n_sums):
        span, scale, curve = sum_ptr[view : view + 2], scales[view : view + 1], slopes[0, n_points + view]
        relative_scales(span, linked, sums, seen_ptr, seen, floor, slots, scale)
        curve_of_sums(span, linked, sums, scale, none_new, knots[n_points + view], curve, curve, terms)

    distances, promise = (queries, placed, falling, rising), np.empty(len(mean_fixed), np.float32)
    for cell in range(len(promise)):
        promise[cell] = mean_fixed[cell] - f32(debias) * mean_discounts[cell]
    _add_distances(distances, centre_codes, centre_blocks, promise)
    no_pins, no_caps, bound = np.empty((1, 0), np.int32), np.empty(0, np.int32), np.empty(1)
    while True:
        count = int(read_per_place * depth * thinning)
        if 2 * count > width:
            return False
        blocks = np.empty(count // CODE_BLOCK, np.int32)
        blocks = blocks[: best_blocks(promise, starts, blocks)]
        read, rough = np.empty(len(blocks) * CODE_BLOCK, np.int32), np.empty(len(blocks) * CODE_BLOCK, np.float32)
        gather_blocks(blocks, cell_items, cell_fixed, debias, cell_discounts, read, rough)
        _add_distances(distances, item_codes, blocks, rough)
        found = np.empty(found_per_place * depth + len(hidden), np.int32)
        guess = best_read_items(read, rough, allowed, hidden, found) + margin * (1 + debias)
        bound[0] = guess if guess > least_bound and read_per_place * depth < enough_read else least_bound

        room = len(found) + linked_per_place * depth
        joined, rough = np.empty(room, np.int32), np.empty(room, np.float32)
        room = join_candidates(
            found, linked, terms, hidden, rough_fixed, debias, discounts, allowed, slots, joined, rough
        )
        joined, rough, items = joined[:room], rough[:room], np.empty((1, depth), np.int32)
        for view in range(n_points):
            if placed[view]:
                query, form = queries[view : view + 1], np.intp(HYPERBOLIC)
                add_estimates(query, form, points, times, groups, joined, falling[view], rising[view], rough)
        best_items(joined, rough, items[0])

        values, scores = np.zeros((len(views), 1, depth)), np.empty((1, depth))
        for view in range(n_points):
            exact_closeness(queries[view:], placed[view:], only, points, items, np.bool_(0), values[view])
        for view in range(n_sums):
            log_sums_at(sum_ptr[view:], linked, sums, scales[view:], only, items, slots, values[n_points + view])
        exact_scores(values, items, groups, knots, slopes, fixed, debias, discounts, scores)
        if not order_and_cut(items, scores, only, no_pins, no_caps, no_caps, no_caps, listed, listed_scores, bound):
            return True
        depth *= deepening
