"""Matrix products of small tiles, where BLAS spends as long packing as multiplying."""

import numpy as np
from numba.core.codegen import get_host_cpu_features

from dhrec.kernels.compile import kernel
from dhrec.kernels.intrinsics import add_scaled, f32, store, zeros

# Four rows of this many columns must fit the CPU's vector registers.
PANEL = 64 if "+avx512f" in get_host_cpu_features() else 16


@kernel
def multiply(left: np.ndarray, turned: bool, right: np.ndarray, out: np.ndarray, keep: bool) -> None:
    """out = left @ right, or left.T @ right if turned, plus the old out if keep.

    All are C-contiguous float32, and `right` is padded to 16 floats. `left` may have spare columns.
    """
    depth, width = right.shape
    row_step, depth_step = (1, left.shape[1]) if turned else (left.shape[1], 1)
    cells = left.flat
    panels, quads = width - width % PANEL, len(out) - len(out) % 4
    for column in range(0, panels, PANEL):
        for row in range(0, quads, 4):
            a, b, c, d = zeros(PANEL), zeros(PANEL), zeros(PANEL), zeros(PANEL)
            target = row * width + column
            if keep:
                a, b = add_scaled(a, f32(1), out, target), add_scaled(b, f32(1), out, target + width)
                c, d = (add_scaled(c, f32(1), out, target + 2 * width), add_scaled(d, f32(1), out, target + 3 * width))
            for step in range(depth):
                cell, source = row * row_step + step * depth_step, step * width + column
                a = add_scaled(a, cells[np.uintp(cell)], right, source)
                b = add_scaled(b, cells[np.uintp(cell + row_step)], right, source)
                c = add_scaled(c, cells[np.uintp(cell + 2 * row_step)], right, source)
                d = add_scaled(d, cells[np.uintp(cell + 3 * row_step)], right, source)
            store(a, out, target)
            store(b, out, target + width)
            store(c, out, target + 2 * width)
            store(d, out, target + 3 * width)
    for row in range(len(out)):
        for column in range(panels if row < quads else 0, width, 16):
            rest = add_scaled(zeros(16), f32(1), out, row * width + column) if keep else zeros(16)
            for step in range(depth):
                weight = cells[np.uintp(row * row_step + step * depth_step)]
                rest = add_scaled(rest, weight, right, step * width + column)
            store(rest, out, row * width + column)
