"""Sparse times dense: one step of message passing."""

import numpy as np

from dhrec.kernels.compile import kernel
from dhrec.kernels.intrinsics import add_scaled, f32, prefetch, store, zeros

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
