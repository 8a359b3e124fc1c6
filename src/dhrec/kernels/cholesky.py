"""Cholesky factors of float32 matrices, and the solves that use them.

SciPy's Python wrappers of LAPACK hold the GIL, so threads would take turns. These call the same routines without it.
A factor is the upper triangle U of a matrix in C order, with U^T U the original. The rest of it is not read.
"""

import ctypes
from typing import Any

import numpy as np
from numba.extending import get_cython_function_address


def _pointer(value: Any) -> Any:
    if not isinstance(value, np.ndarray):
        return ctypes.byref(ctypes.c_int(value)) if isinstance(value, int) else value
    if value.dtype != np.float32 or not value[:1].flags.c_contiguous:
        raise ValueError("LAPACK takes float32 matrices whose rows are contiguous")
    return value.ctypes.data


def _row_step(matrix: np.ndarray) -> int:
    return matrix.strides[0] // matrix.itemsize if len(matrix) > 1 else matrix.shape[1]


def _lapack(name: str, *arguments: Any) -> int:
    """Call a routine, and return its status. It sees each matrix transposed, so a factor is its lower triangle."""
    address, status = get_cython_function_address("scipy.linalg.cython_lapack", name), ctypes.c_int()
    routine = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * (len(arguments) + 1))(address)
    routine(*map(_pointer, arguments), ctypes.byref(status))
    return status.value


def factorise(matrix: np.ndarray) -> bool:
    """Replace a symmetric matrix by its factor. False means that it is not positive definite."""
    return _lapack("spotrf", b"L", len(matrix), matrix, _row_step(matrix)) == 0


def divide(rows: np.ndarray, factor: np.ndarray, transposed: bool = False) -> np.ndarray:
    """Replace the rows by rows @ U^-1, or by rows @ U^-T."""
    size = len(factor)
    if rows.shape[1] != size:
        raise ValueError(f"rows of {rows.shape[1]} do not fit a factor of {size}")
    matrices = factor, _row_step(factor), rows, _row_step(rows)
    _lapack("strtrs", b"L", b"T" if transposed else b"N", b"N", size, len(rows), *matrices)
    return rows
