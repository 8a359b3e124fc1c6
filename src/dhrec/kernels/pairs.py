"""The distinct (row, item) pairs of some events."""

import numpy as np

from dhrec.kernels.compile import allocating_kernel, kernel


@allocating_kernel
def group_pairs(
    keys: np.ndarray, order: np.ndarray, steps: np.ndarray, is_target: np.ndarray, shape: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The pairs as CSR pointers and items, each event's pair, and a mask of each pair's first target event in a step.

    `keys` is row * items + item for each event, and `order` sorts them stably.
    """
    indptr, items = np.zeros(shape[0] + 1, np.int32), np.empty(len(keys), np.int32)
    pair_of, occasions = np.empty(len(keys), np.int32), np.zeros(len(keys), np.bool_)
    count, last_key, last_step = 0, -1, -1
    for event in order:
        if keys[event] != last_key:
            last_key, last_step = keys[event], -1
            items[count] = last_key % shape[1]
            count += 1
            indptr[last_key // shape[1] + 1] += 1
        pair_of[event] = count - 1
        if is_target[event] and steps[event] != last_step:
            occasions[event], last_step = True, steps[event]
    for row in range(shape[0]):
        indptr[row + 1] += indptr[row]
    return indptr, items[:count], pair_of, occasions


@kernel
def find_pairs(indptr: np.ndarray, items: np.ndarray, rows: np.ndarray, wanted: np.ndarray, out: np.ndarray) -> bool:
    """The place of each item wanted[n] among the sorted items of rows[n], or -1. Returns whether any was found."""
    found = False
    for place in range(len(rows)):
        first, end = indptr[rows[place]], indptr[rows[place] + 1]
        for column in range(wanted.shape[1]):
            item, low, high = wanted[place, column], first, end
            while low < high:
                middle = (low + high) >> 1
                if items[middle] < item:
                    low = middle + 1
                else:
                    high = middle
            is_there = low < end and items[low] == item
            out[place, column] = low if is_there else -1
            found |= is_there
    return found
