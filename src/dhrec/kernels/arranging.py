"""From a shortlist to a list: the order and the cut, under caps, pins and variety. -1 marks an empty place."""

import math

import numpy as np

from dhrec.kernels.compile import allocating_kernel, inlined, kernel


@inlined
def _sift_down(items: np.ndarray, scores: np.ndarray, count: int, place: int) -> None:
    """Restore a heap whose top is the best score, and among equal scores the smallest item."""
    item, score = items[place], scores[place]
    while 2 * place + 1 < count:
        child = 2 * place + 1
        other = min(child + 1, count - 1)
        if scores[other] > scores[child] or (scores[other] == scores[child] and items[other] < items[child]):
            child = other
        if score > scores[child] or (score == scores[child] and item < items[child]):
            break
        items[place], scores[place], place = items[child], scores[child], child
    items[place], scores[place] = item, score


@inlined
def _count_in_groups(item: int, indptr: np.ndarray, groups: np.ndarray, counts: np.ndarray, step: int) -> None:
    if item >= 0 and len(groups):
        for entry in range(indptr[item], indptr[item + 1]):
            counts[groups[entry]] += step


@allocating_kernel
def order_and_cut(
    items: np.ndarray,
    scores: np.ndarray,
    rows: np.ndarray,
    pinned: np.ndarray,
    indptr: np.ndarray,
    groups: np.ndarray,
    limits: np.ndarray,
    listed: np.ndarray,
    listed_scores: np.ndarray,
    bounds: np.ndarray,
) -> int:
    """Fill listed[rows[n]] with the best of items[n] that find room in all their groups.

    An item's groups are groups[indptr[item] : indptr[item + 1]]. The items of pinned[rows[n]] are left out, and take
    their room first. Returns how many lists end below their bounds[n].
    """
    heap, heap_scores = np.empty(items.shape[1], np.int32), np.empty(items.shape[1])
    counts, unsettled = np.zeros(len(limits), np.int32), 0
    for source in range(len(rows)):
        row, count, filled = rows[source], 0, 0
        for place in range(items.shape[1]):
            if items[source, place] >= 0 and scores[source, place] > -np.inf:
                heap[count], heap_scores[count] = items[source, place], scores[source, place]
                count += 1
        for place in range(count // 2 - 1, -1, -1):
            _sift_down(heap, heap_scores, count, place)
        for pin in range(pinned.shape[1]):
            _count_in_groups(pinned[row, pin], indptr, groups, counts, 1)
        while count and filled < listed.shape[1]:
            item, fits = heap[0], True
            for pin in range(pinned.shape[1]):
                fits &= item != pinned[row, pin]
            if len(groups):
                for entry in range(indptr[item], indptr[item + 1]):
                    fits &= counts[groups[entry]] < limits[groups[entry]]
            if fits:
                _count_in_groups(item, indptr, groups, counts, 1)
                listed[row, filled], listed_scores[row, filled] = item, heap_scores[0]
                filled += 1
            count -= 1
            heap[0], heap_scores[0] = heap[count], heap_scores[count]
            _sift_down(heap, heap_scores, count, 0)
        for place in range(filled, listed.shape[1]):
            listed[row, place], listed_scores[row, place] = -1, -np.inf
        for place in range(len(counts)):
            counts[place] = 0
        unsettled += listed_scores[row, -1] < bounds[source]
    return unsettled


@kernel
def pinned_order(lists: np.ndarray, pinned: np.ndarray, ranks: np.ndarray, order: np.ndarray) -> None:
    """Each final place's column in hstack([lists, pinned]). `ranks` rise, and pins move up where a list runs out."""
    for row in range(len(lists)):
        taken = pin = 0
        for place in range(order.shape[1]):
            while pin < len(ranks) and pinned[row, pin] < 0:
                pin += 1
            if pin < len(ranks) and (ranks[pin] == place + 1 or lists[row, taken] < 0):
                order[row, place] = lists.shape[1] + pin
                pin += 1
            else:
                order[row, place] = taken
                taken += 1


@allocating_kernel
def set_cosines(indptr: np.ndarray, columns: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    """The cosines among some rows of a binary CSR matrix with sorted columns."""
    # Two rows whose bits do not meet share no column, which spares most pairs the merge.
    bits = np.zeros(len(rows), np.int64)
    for a in range(len(rows)):
        for entry in range(indptr[rows[a]], indptr[rows[a] + 1]):
            bits[a] |= 1 << (columns[entry] % 63)
        for b in range(a + 1):
            total = 0.0
            if bits[a] & bits[b]:
                left, right = indptr[rows[a]], indptr[rows[b]]
                while left < indptr[rows[a] + 1] and right < indptr[rows[b] + 1]:
                    gap = columns[left] - columns[right]
                    total += gap == 0
                    left, right = left + (gap <= 0), right + (gap >= 0)
                total /= math.sqrt((indptr[rows[a] + 1] - indptr[rows[a]]) * (indptr[rows[b] + 1] - indptr[rows[b]]))
            out[a, b] = out[b, a] = total


@allocating_kernel
def varied_order(scores: np.ndarray, costs: np.ndarray, log_odds: bool, order: np.ndarray) -> None:
    """Fill `order` greedily by score less the costs to the items chosen so far. Ties go to the earlier item.

    `costs` is square, and its rows past len(scores) belong to items that count as chosen from the start.
    """
    paid, free = np.zeros(len(scores)), np.ones(len(scores), np.bool_)
    for chosen in range(len(scores), len(costs)):
        for item in range(len(scores)):
            paid[item] += costs[chosen, item]
    for place in range(len(order)):
        best, best_value = -1, -np.inf
        for item in range(len(scores)):
            score = scores[item]
            value = score - paid[item] if log_odds else score * math.exp(-paid[item] if score > 0 else paid[item])
            if free[item] and (best < 0 or value > best_value):
                best, best_value = item, value
        order[place], free[best] = best, False
        for item in range(len(scores)):
            paid[item] += costs[best, item]
