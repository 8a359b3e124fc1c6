"""Sparse times dense: one step of message passing."""

from typing import Any

import numpy as np

from dhrec.kernels.compile import inlined, kernel
from dhrec.kernels.intrinsics import add_scaled, at_most, f32, prefetch, store, times, zeros

PREFETCH_EDGES = 20


@kernel
def spread(
    start: int,
    stop: int,
    indptr: np.ndarray,
    indices: np.ndarray,
    weights: np.ndarray,
    row_scale: np.ndarray,
    column_scale: np.ndarray,
    table: np.ndarray,
    base: np.ndarray,
    base_weight: float,
    out: np.ndarray,
) -> None:
    """out = diag(row_scale) W diag(column_scale) table + base_weight base, on padded tables.

    `out` may be `base`. Sums stay in registers, 64 columns at a time and then 16.
    """
    width = table.shape[1]
    wide = width - width % 64
    last = np.intp(len(indices) - 1)
    for row in range(start, stop):
        first_edge, end_edge = np.uintp(indptr[row]), np.uintp(indptr[row + 1])
        scale = row_scale[row]
        for column in range(0, wide, 64):
            total = zeros(64)
            for edge in range(first_edge, end_edge):
                ahead = indices[np.uintp(min(np.intp(edge) + PREFETCH_EDGES, last))]
                prefetch(column_scale, ahead)
                for line in range(0, 64, 16):
                    prefetch(table, ahead * width + column + line)
                source = np.uint32(indices[edge])
                weight = scale * weights[edge] * column_scale[source]
                total = add_scaled(total, weight, table, source * width + column)
            if base_weight != 0:
                total = add_scaled(total, f32(base_weight), base, row * width + column)
            store(total, out, row * width + column)
        for column in range(wide, width, 16):
            rest = zeros(16)
            for edge in range(first_edge, end_edge):
                source = np.uint32(indices[edge])
                weight = scale * weights[edge] * column_scale[source]
                rest = add_scaled(rest, weight, table, source * width + column)
            if base_weight != 0:
                rest = add_scaled(rest, f32(base_weight), base, row * width + column)
            store(rest, out, row * width + column)


@kernel
def round_rows(start: int, stop: int, table: np.ndarray, plus: np.ndarray, scale: np.ndarray, out: np.ndarray) -> None:
    """out = diag(scale) (table + plus), on padded tables. An empty `plus` counts as 0, and an empty scale as 1."""
    width = table.shape[1]
    for row in range(start, stop):
        weight = scale[row] if len(scale) else f32(1)
        for cell in range(row * width, (row + 1) * width, 16):
            total = add_scaled(zeros(16), weight, table, cell)
            store(add_scaled(total, weight, plus, cell) if len(plus) else total, out, cell)


@inlined
def _store_sums(
    total: Any,
    column: int,
    sums: np.ndarray,
    sum_row: int,
    base: np.ndarray,
    base_row: int,
    outer: Any,
    out: np.ndarray,
    row: int,
) -> None:
    if sum_row >= 0:
        store(total, sums, sum_row * sums.shape[1] + column)
    if base_row >= 0:
        total = add_scaled(total, f32(1), base, base_row * base.shape[1] + column)
    if len(out):
        store(times(total, outer), out, row * out.shape[1] + column)


@kernel
def spread_rounded(
    start: int,
    stop: int,
    indptr: np.ndarray,
    indices: np.ndarray,
    weights: np.ndarray,
    scale: np.ndarray,
    table: np.ndarray,
    sums: np.ndarray,
    sum_places: np.ndarray,
    base: np.ndarray,
    base_places: np.ndarray,
    out_scale: np.ndarray,
    out: np.ndarray,
) -> None:
    """sums = diag(scale) W table, and out = diag(out_scale) (sums + base), where `table` and `out` are bfloat16.

    An empty table is left out, and an empty scale counts as 1. Places, unless they are empty, give each node's row
    of `sums` or `base`, or -1 if it has none.
    """
    width, last = table.shape[1], np.intp(len(indices) - 1)
    wide = width - width % 64
    for row in range(start, stop):
        edges = range(np.uintp(indptr[row]), np.uintp(indptr[row + 1]))
        inner, outer = scale[row] if len(scale) else f32(1), out_scale[row] if len(out_scale) else f32(1)
        sum_row = sum_places[row] if len(sum_places) else row if len(sums) else -1
        base_row = base_places[row] if len(base_places) else row if len(base) else -1
        for column in range(0, wide, 64):
            total = zeros(64)
            for edge in edges:
                ahead = indices[np.uintp(at_most(np.intp(edge) + PREFETCH_EDGES, last))] * width + column
                prefetch(table, ahead)
                prefetch(table, ahead + 32)
                total = add_scaled(total, inner * weights[edge], table, np.uint32(indices[edge]) * width + column)
            _store_sums(total, column, sums, sum_row, base, base_row, outer, out, row)
        for column in range(wide, width, 16):
            rest = zeros(16)
            for edge in edges:
                rest = add_scaled(rest, inner * weights[edge], table, np.uint32(indices[edge]) * width + column)
            _store_sums(rest, column, sums, sum_row, base, base_row, outer, out, row)
