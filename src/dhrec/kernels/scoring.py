"""From inner products to scores: whole rows in float32, and shortlists again in float64."""

import math

import numpy as np

from dhrec.kernels.compile import allocating_kernel, inlined, kernel
from dhrec.kernels.intrinsics import add_row, exact_dot, f32, prefetch_row
from dhrec.kernels.maps import exp_rows
from dhrec.kernels.softmax import distance_and_slope, time_terms

PREFETCH_ITEMS = 6


@kernel
def row_products(queries: np.ndarray, items: np.ndarray, out: np.ndarray) -> None:
    """queries @ items.T for a few queries, where BLAS would wake threads that a server does not have."""
    for row in range(len(queries)):
        for item in range(len(items)):
            total = f32(0)
            for column in range(items.shape[1]):
                total += queries[row, column] * items[item, column]
            out[row, item] = total


@kernel
def add_means(indptr: np.ndarray, indices: np.ndarray, weights: np.ndarray, table: np.ndarray, out: np.ndarray) -> None:
    """out += each sparse row's weighted mean of the table's rows."""
    for row in range(len(out)):
        total = 0.0
        for edge in range(indptr[row], indptr[row + 1]):
            total += weights[edge]
        for edge in range(indptr[row], indptr[row + 1]):
            add_row(out, row, weights[edge] / total, table, indices[edge])


@allocating_kernel
def points_above_means(
    indptr: np.ndarray,
    indices: np.ndarray,
    weights: np.ndarray,
    table: np.ndarray,
    cap: float,
    flat: bool,
    points: np.ndarray,
    filled: np.ndarray,
) -> None:
    """`add_means` into a table of zeros, and then `exp_rows`. `filled` tells which rows are not empty."""
    add_means(indptr, indices, weights, table, points)
    exp_rows(np.intp(0), len(points), points, cap, flat, points, np.empty(len(points), np.float32))
    for row in range(len(points)):
        filled[row] = indptr[row + 1] > indptr[row]


@kernel
def exact_products(
    queries: np.ndarray, rows: np.ndarray, items: np.ndarray, chosen: np.ndarray, out: np.ndarray
) -> None:
    for place in range(len(rows)):
        for column in range(chosen.shape[1]):
            out[place, column] = exact_dot(queries, rows[place], items, max(chosen[place, column], 0))


@inlined
def _exact_distance(a: np.ndarray, row_a: int, b: np.ndarray, row_b: int, flat: bool) -> float:
    """2 arsinh(|x - y| / 2) in the Lorentz norm, which is 0 for equal points however far out."""
    gap, excess = 0.0, 0.0
    for column in range(a.shape[1]):
        first, second = np.float64(a[row_a, column]), np.float64(b[row_b, column])
        gap += (first - second) * (first - second)
        excess += (first - second) * (first + second)
    if flat:
        return math.sqrt(gap)
    times = math.sqrt(1 + exact_dot(a, row_a, a, row_a)) + math.sqrt(1 + exact_dot(b, row_b, b, row_b))
    return 2 * math.asinh(math.sqrt(max(gap - (excess / times) ** 2, 0.0)) / 2)


@kernel
def exact_closeness(
    queries: np.ndarray,
    placed: np.ndarray,
    rows: np.ndarray,
    items: np.ndarray,
    chosen: np.ndarray,
    flat: bool,
    out: np.ndarray,
) -> None:
    """Minus the distances from queries[rows[n]] to the items chosen[n], or 0 where a query is not placed."""
    cells = chosen.flat
    for place in range(len(rows)):
        for column in range(chosen.shape[1]):
            ahead = min(place * chosen.shape[1] + column + PREFETCH_ITEMS, chosen.size - 1)
            prefetch_row(items, np.intp(cells[ahead]))
            distance = _exact_distance(queries, rows[place], items, max(chosen[place, column], 0), flat)
            out[place, column] = -distance if placed[rows[place]] else 0.0


@kernel
def subtract_distances(
    products: np.ndarray,
    query_times: np.ndarray,
    item_times: np.ndarray,
    flat: bool,
    squared: bool,
    weight: float,
    scores: np.ndarray,
) -> None:
    """scores -= weight * distance, or its square, from the products of spatial coordinates."""
    for row in range(len(products)):
        a, b = time_terms(query_times[row], flat)
        for item in range(products.shape[1]):
            distance, _ = distance_and_slope(a * item_times[item] + b - products[row, item], flat)
            scores[row, item] -= f32(weight) * (distance * distance if squared else distance)
