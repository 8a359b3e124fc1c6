"""The exponential and logarithmic maps at the origin over whole tables, with their gradients.

A table of points holds spatial coordinates only: time follows from them.
"""

import math

import numpy as np

from dhrec.kernels.compile import inlined, kernel
from dhrec.kernels.intrinsics import add_row, dot, exact_dot, set_row

# Nearer the origin than this, the ratios below cancel and their series take over.
SERIES_RADIUS = 1e-3


@inlined
def _exp_ratios(norm: float, cap: float) -> tuple[float, float, float]:
    """cosh r; f = sinh(r) / |z|; and f' / |z|, for r = min(|z|, cap)."""
    if norm < SERIES_RADIUS:
        return 1 + norm * norm / 2, 1 + norm * norm / 6, 1 / 3
    grown = math.exp(cap if norm > cap else norm)
    cosh, ratio = (grown + 1 / grown) / 2, (grown - 1 / grown) / (2 * norm)
    return cosh, ratio, ((0.0 if norm > cap else cosh) - ratio) / (norm * norm)


@kernel
def exp_rows(
    start: int, stop: int, tangent: np.ndarray, cap: float, flat: bool, points: np.ndarray, times: np.ndarray
) -> None:
    """Flat space keeps z, with time 1 + |z|^2 / 2, so that one inner product serves both spaces."""
    for row in range(start, stop):
        square = np.float64(dot(tangent, row, tangent, row))
        time, ratio, _ = (1 + square / 2, 1.0, 0.0) if flat else _exp_ratios(math.sqrt(square), cap)
        set_row(points, row, ratio, tangent, row)
        times[row] = time


@kernel
def exp_rows_backward(
    start: int, stop: int, tangent: np.ndarray, cap: float, flat: bool, time_gradient: np.ndarray, gradient: np.ndarray
) -> None:
    """Turn the gradient of the points into that of the tangent rows, in place."""
    for row in range(start, stop):
        if flat:
            add_row(gradient, row, np.float64(time_gradient[row]), tangent, row)
            continue
        norm = math.sqrt(np.float64(dot(tangent, row, tangent, row)))
        _, ratio, slope = _exp_ratios(norm, cap)
        radial = slope * dot(tangent, row, gradient, row) + (0.0 if norm > cap else ratio * time_gradient[row])
        set_row(gradient, row, ratio, gradient, row)
        add_row(gradient, row, radial, tangent, row)


@inlined
def _log_ratios(norm: float) -> tuple[float, float]:
    """f = arsinh|x| / |x|, and f' / |x|."""
    if norm < SERIES_RADIUS:
        return 1 - norm * norm / 6, -1 / 3
    time = math.sqrt(1 + norm * norm)
    ratio = math.log(norm + time) / norm
    return ratio, (1 / time - ratio) / (norm * norm)


@kernel
def log_rows(start: int, stop: int, points: np.ndarray, tangent: np.ndarray) -> None:
    for row in range(start, stop):
        ratio, _ = _log_ratios(math.sqrt(np.float64(dot(points, row, points, row))))
        set_row(tangent, row, ratio, points, row)


@kernel
def log_rows_backward(start: int, stop: int, points: np.ndarray, gradient: np.ndarray) -> None:
    """Turn the gradient of the tangent rows into that of the spatial coordinates, in place."""
    for row in range(start, stop):
        ratio, slope = _log_ratios(math.sqrt(np.float64(dot(points, row, points, row))))
        radial = slope * dot(points, row, gradient, row)
        set_row(gradient, row, ratio, gradient, row)
        add_row(gradient, row, radial, points, row)


@kernel
def onto_hyperboloid(start: int, stop: int, sums: np.ndarray, times: np.ndarray, lengths: np.ndarray) -> None:
    """Divide sums of points by sqrt(-<s, s>), in place, and keep that length."""
    for row in range(start, stop):
        # A mean of points is at least 1 long, which rounding must not undo.
        length = math.sqrt(max(np.float64(times[row]) ** 2 - exact_dot(sums, row, sums, row), 1.0))
        set_row(sums, row, 1 / length, sums, row)
        times[row] /= length
        lengths[row] = length


@kernel
def onto_hyperboloid_backward(
    start: int,
    stop: int,
    points: np.ndarray,
    times: np.ndarray,
    lengths: np.ndarray,
    gradient: np.ndarray,
    time_gradient: np.ndarray,
) -> None:
    for row in range(start, stop):
        along = exact_dot(gradient, row, points, row) + np.float64(time_gradient[row]) * times[row]
        set_row(gradient, row, 1 / lengths[row], gradient, row)
        add_row(gradient, row, along / lengths[row], points, row)
        time_gradient[row] = (time_gradient[row] - along * times[row]) / lengths[row]


@kernel
def exp_scalars(start: int, stop: int, tangent: np.ndarray, cap: float, times: np.ndarray, ratios: np.ndarray) -> None:
    """exp0(z) = (time, ratio z), without forming the points."""
    for row in range(start, stop):
        times[row], ratios[row], _ = _exp_ratios(math.sqrt(np.float64(dot(tangent, row, tangent, row))), cap)


@kernel
def exp_scalars_backward(
    start: int, stop: int, tangent: np.ndarray, cap: float, scalar_gradient: np.ndarray, gradient: np.ndarray
) -> None:
    for row in range(start, stop):
        norm = math.sqrt(np.float64(dot(tangent, row, tangent, row)))
        _, ratio, slope = _exp_ratios(norm, cap)
        by_time = 0.0 if norm > cap else ratio * scalar_gradient[row, 0]
        add_row(gradient, row, by_time + slope * scalar_gradient[row, 1], tangent, row)
