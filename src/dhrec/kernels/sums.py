"""Sums of weights from a history, as sparse rows, so that their cost does not grow with the catalogue.

A row's columns are distinct and unordered. `slots` has a zero for each column, and each kernel leaves it so.
"""

import math
import threading
from typing import Any

import numpy as np

from dhrec.kernels.compile import Csr, allocating_kernel, inlined, kernel
from dhrec.kernels.features import add_curve, log_scaled
from dhrec.kernels.intrinsics import f32, float_bits, prefetch

# Following a link costs about as much as passing this many columns.
LINK_COST = 3
# So few that they stay in the nearest cache between passes.
ENTRIES_AT_ONCE = 1024
# A cache line holds this many links of a packed graph.
PREFETCH_LINKS = 32


class _Slots(threading.local):
    array = np.zeros(0, np.int32)

    def __call__(self, columns: int) -> np.ndarray:
        """This thread's zeros."""
        if len(self.array) < columns:
            self.array = np.zeros(columns, np.int32)
        return self.array[:columns]


free_slots = _Slots()


@inlined
def _keep(column: Any, value: Any, columns: np.ndarray, values: np.ndarray, count: Any) -> Any:
    """Write an entry, and count it unless it is 0. Always writing spares a branch."""
    columns[count], values[count] = column, value
    return count + np.uintp(value != 0)


@allocating_kernel
def sparse_product(left: Csr, right: Csr, slots: np.ndarray) -> Csr:
    """left @ right, without its zeros. There is a slot for each column of `right`."""
    (indptr, sources, strengths), (graph_ptr, targets, weights), columns = left, right, len(slots)
    links, room = np.zeros(len(indptr) - 1, np.int64), 1
    for row in range(len(links)):
        for source in sources[indptr[row] : indptr[row + 1]]:
            links[row] += graph_ptr[np.uint32(source + 1)] - graph_ptr[np.uint32(source)]
        room += min(links[row], columns)
    out_ptr, found, sums = np.zeros(len(indptr), np.int32), np.empty(room, np.int32), np.empty(room, np.float32)
    line, count = slots.view(np.float32), np.uintp(0)
    for row in range(len(links)):
        # The sums are collected by the shorter way: along the whole line, or from a list of the links' targets.
        listing, end = links[row] * LINK_COST <= columns, count
        last = np.uintp(indptr[row + 1] - 1)
        for edge in range(np.uintp(indptr[row]), np.uintp(indptr[row + 1])):
            strength, source, ahead = strengths[edge], sources[edge], sources[min(edge + np.uintp(1), last)]
            for link in range(graph_ptr[np.uint32(ahead)], graph_ptr[np.uint32(ahead + 1)], PREFETCH_LINKS):
                prefetch(targets, link)
                prefetch(weights, link)
            for link in range(np.uintp(graph_ptr[np.uint32(source)]), np.uintp(graph_ptr[np.uint32(source + 1)])):
                target = np.uint32(targets[link])
                earlier = line[target]
                line[target] = earlier + strength * f32(weights[link])
                if listing:
                    found[end] = target
                    end += np.uintp(float_bits(earlier) == 0)
        if listing:
            for place in range(count, end):
                target = np.uint32(found[place])
                count, line[target] = _keep(target, line[target], found, sums, count), 0
        else:
            for column in range(np.uintp(columns)):
                count, line[column] = _keep(column, line[column], found, sums, count), 0
        out_ptr[row + 1] = count
    return out_ptr, found[:count], sums[:count]


@allocating_kernel
def product_through(left: Csr, inward: Csr, square: Csr, outward: Csr, slots: np.ndarray) -> Csr:
    """left @ inward @ square @ outward. Each call from Python would cost as much as a short row's product."""
    inner = slots[: len(square[0]) - 1]
    return sparse_product(sparse_product(sparse_product(left, inward, inner), square, inner), outward, slots)


@kernel
def relative_scales(
    matrix: Csr,
    seen_ptr: np.ndarray,
    seen: np.ndarray,
    floor: float,
    slots: np.ndarray,
    scales: np.ndarray,
) -> None:
    """1 / (floor * a row's largest sum outside its seen columns), or 0 if none is above 0."""
    indptr, columns, sums = matrix
    for row in range(len(scales)):
        own, largest = seen[seen_ptr[row] : seen_ptr[row + 1]], f32(0)
        for column in own:
            slots[column] = 1
        for place in range(np.uintp(indptr[row]), np.uintp(indptr[row + 1])):
            if sums[place] > largest and slots[columns[place]] == 0:
                largest = sums[place]
        for column in own:
            slots[column] = 0
        scales[row] = f32(1) / (largest * f32(floor)) if largest * f32(floor) > 0 else 0


@kernel
def log_sums_at(
    matrix: Csr,
    scales: np.ndarray,
    rows: np.ndarray,
    chosen: np.ndarray,
    slots: np.ndarray,
    out: np.ndarray,
) -> None:
    """Over zeros, log(1 + scale * max(sum, 0)) at the columns chosen[n] of rows[n]. Equal rows are best together."""
    indptr, columns, sums = matrix
    first = 0
    while first < len(rows):
        row, end = rows[first], first
        while end < len(rows) and rows[end] == row:
            end += 1
        # The chosen columns are few, so they are marked, and a single pass over the entries finds them.
        wanted = chosen[first:end].flat
        for cell in range(len(wanted)):
            slots[max(wanted[cell], 0)] = -1
        for place in range(np.uintp(indptr[row]), np.uintp(indptr[row + 1])):
            if slots[np.uint32(columns[place])]:
                slots[np.uint32(columns[place])] = place + np.uintp(1)
        for place in range(first, end):
            for column in range(chosen.shape[1]):
                slot = slots[max(chosen[place, column], 0)]
                if slot > 0 and sums[slot - 1] > 0:
                    out[place, column] = math.log1p(np.float64(sums[slot - 1]) * scales[row])
        for cell in range(len(wanted)):
            slots[max(wanted[cell], 0)] = 0
        first = end


@allocating_kernel
def curve_of_sums(
    matrix: Csr,
    scales: np.ndarray,
    is_new: np.ndarray,
    knots: np.ndarray,
    slopes: np.ndarray,
    new_slopes: np.ndarray,
    terms: np.ndarray,
) -> None:
    """The curve over log(1 + scale * max(sum, 0)) for each entry, in float32.

    The columns of the mask `is_new`, which may be empty, take `new_slopes`.
    """
    indptr, columns, sums = matrix
    room = np.empty((3, ENTRIES_AT_ONCE), np.float32)
    values, plain, new = room[0], room[1], room[2]
    for row in range(len(scales)):
        for first in range(indptr[row], indptr[row + 1], ENTRIES_AT_ONCE):
            count = min(ENTRIES_AT_ONCE, indptr[row + 1] - first)
            log_scaled(sums[first : first + count].reshape(1, -1), scales[row : row + 1], values.reshape(1, -1))
            plain[:], new[:] = 0, 0
            add_curve(values[:count], knots, slopes, plain)
            if len(is_new):
                add_curve(values[:count], knots, new_slopes, new)
            for place in range(np.uintp(count)):
                entry, term, new_term = np.uintp(first) + place, plain[place], new[place]
                terms[entry] = new_term if len(is_new) and is_new[np.uint32(columns[entry])] else term


@kernel
def add_entries(indptr: np.ndarray, columns: np.ndarray, values: np.ndarray, out: np.ndarray) -> None:
    """out += a CSR matrix"""
    for row in range(len(out)):
        line = out[row]
        for place in range(np.uintp(indptr[row]), np.uintp(indptr[row + 1])):
            line[np.uint32(columns[place])] += values[place]


@allocating_kernel
def row_totals(indptr: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each row's total weight, or 1 for an empty row."""
    totals = np.empty(len(indptr) - 1)
    for row in range(len(totals)):
        total = 1.0 if indptr[row] == indptr[row + 1] else 0.0
        for place in range(indptr[row], indptr[row + 1]):
            total += weights[place]
        totals[row] = total
    return totals
