"""Learned weights for the item graph: each item regressed on the others, with a ridge penalty.

With P = (X^T X + diag(penalty))^-1, the weight from item j to item i is -P[j, i] / P[i, i].
A small catalogue is inverted whole, a log with few users through its dual, and any other
log in overlapping blocks of related items. With very few users and very many items, the dual
gives the weights, and the blocks say which of them to work out.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from dhrec.core.errors import FitError
from dhrec.core.parallel import Pool, spans
from dhrec.embedding.graphs.lists import Neighbours
from dhrec.embedding.graphs.sharded import ShardedMatrix
from dhrec.embedding.graphs.sparse import compact, dense_product, inverse_power, scaled, transposed
from dhrec.kernels.cholesky import divide, factorise
from dhrec.kernels.neighbours import largest_off_diagonal
from dhrec.kernels.selection import largest_by_row

ROWS_PER_TASK = 256
# Up to this many users, the dual gives a block its exact weights for less than solving the block would cost.
FEW_USERS = 256
# float32 has seven digits.
MIN_SHARE_LEFT = 1e-6

# Some items' rows of P: the items, the columns that were solved, and the values.
InverseRows = tuple[np.ndarray, np.ndarray, np.ndarray]
Block = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Ridge:
    """Users count by degree^-user_power. An item's penalty is penalty * (its mass / mean mass)^item_power."""

    penalty: float
    item_power: float
    user_power: float

    def design(self, matrix: ShardedMatrix) -> tuple[ShardedMatrix, np.ndarray, np.ndarray]:
        """The design matrix, and each item's penalty and mass."""
        design = matrix.shards.mapped(_weighed_rows, self.user_power)
        mass = design.summed(_column_squares)
        typical = mass[mass > 0].mean()
        penalty = self.penalty * typical * np.where(mass > 0, mass / typical, 1) ** self.item_power
        return ShardedMatrix(design), penalty.astype(np.float32), mass.astype(np.float32)


def _weighed_rows(matrix: csr_array, power: float) -> csr_array:
    return scaled(matrix, np.sqrt(inverse_power(matrix.sum(axis=1), power)))


def _column_squares(matrix: csr_array) -> np.ndarray:
    return np.bincount(matrix.indices, matrix.data.astype(np.float64) ** 2, matrix.shape[1])


def _gram(design: csr_array) -> np.ndarray:
    return dense_product(transposed(design), design)


def _gram_of_some(by_item: csr_array, members: np.ndarray) -> np.ndarray:
    some = compact(by_item[members])
    return dense_product(some, transposed(some))


def _require_regular(shares: np.ndarray) -> None:
    """`shares` are what a subtraction left of diagonal entries. Too little of one is rounding error, or NaN."""
    if not (shares > MIN_SHARE_LEFT).all():
        raise FitError(
            "The ridge regression is singular: some items or users repeat others, and the penalty is too small to "
            "tell them apart. Raise `penalty`, or scale the weights down."
        )


def _penalised_factor(gram: np.ndarray, penalty: np.ndarray) -> np.ndarray:
    gram = np.require(gram, requirements=["W", "C"])
    gram[np.diag_indices_from(gram)] += penalty
    diagonal = gram.diagonal().copy()
    with np.errstate(all="ignore"):
        _require_regular(gram.diagonal() ** 2 / diagonal if factorise(gram) else np.zeros(1))
    return gram


def _inverse_rows(factor: np.ndarray, span: slice) -> np.ndarray:
    rows, rest = np.eye(span.stop - span.start, len(factor), span.start, np.float32), slice(span.start, None)
    # These rows of U^-1 are 0 before the span, so the first solve needs only the factor's corner.
    divide(rows[:, rest], factor[rest, rest])
    return divide(rows, factor, transposed=True)


def _whole_inverse(pool: Pool, factor: np.ndarray) -> np.ndarray:
    """The inverse is symmetric, so each span solves only for the columns from its own on, at half the cost."""
    inverse = np.empty_like(factor)

    def solve(span: slice) -> None:
        rest = slice(span.start, None)
        rows = _inverse_rows(factor[rest, rest], slice(0, span.stop - span.start))
        inverse[rest, span], inverse[span, rest] = rows.T, rows

    pool.map(solve, spans(len(factor), ROWS_PER_TASK))
    return inverse


def _dual_rows(design: csr_array, penalty: np.ndarray) -> Callable[[np.ndarray, np.ndarray], InverseRows]:
    """A function that gives P[items, columns], from a matrix as large as the users. `columns` holds `items`."""
    _require_regular(np.sign(penalty))
    # Woodbury: P = L^-1 - H^T H, with H = chol(Id + X L^-1 X^T)^-1 X L^-1.
    gram = _gram(transposed(scaled(design, None, penalty**-0.5)))
    dual = _penalised_factor(gram, np.ones(design.shape[0], np.float32))
    half = divide(scaled(design, None, 1 / penalty).toarray(order="F").T, dual).T

    def rows(items: np.ndarray, columns: np.ndarray) -> InverseRows:
        values = -half[:, items].T @ (half if len(columns) == half.shape[1] else half[:, columns])
        own = np.arange(len(items)), columns.searchsorted(items)
        values[own] += 1 / penalty[items]
        _require_regular(values[own] * penalty[items])
        return items, columns, values

    return rows


def exact_rows(design: ShardedMatrix, penalty: np.ndarray) -> Callable[[slice], InverseRows]:
    """A function that gives any stretch of P's rows, from whichever side of the log is smaller."""
    everything = np.arange(design.shape[1])
    if design.shape[1] <= design.shape[0]:
        factor = _penalised_factor(design.shards.summed(_gram), penalty)
        return lambda span: (everything[span], everything, _inverse_rows(factor, span))
    rows = _dual_rows(design.whole(), penalty)
    return lambda span: rows(everything[span], everything)


def _groups(pool: Pool, directions: np.ndarray, size: int) -> list[np.ndarray]:
    """Split the items in two along their main axis, again and again, down to groups of at most `size`."""

    def halves(items: np.ndarray) -> list[np.ndarray]:
        if len(items) <= size:
            return [items]
        centred = directions[items]
        centred -= centred.mean(axis=0)
        along = centred @ np.linalg.eigh(centred.T @ centred)[1][:, -1]
        count = -(-len(items) // size)
        return np.split(items[np.argsort(along, kind="stable")], [len(items) * (count // 2) // count])

    groups = [np.arange(len(directions))]
    while max(map(len, groups)) > size:
        groups = [half for both in pool.map(halves, groups) for half in both]
    return [np.sort(group) for group in groups]


def neighbourhoods(pool: Pool, walks: Neighbours, directions: np.ndarray, size: int, core: int) -> list[Block]:
    """Groups of `core` related items, each with the `size` items that its walks reach most."""

    def surround(items: np.ndarray) -> Block:
        targets = walks.targets[items]
        weights = walks.weights[items] * (targets >= 0)
        shares = weights * inverse_power(weights.sum(axis=1))[:, None]
        reach = np.bincount(targets.clip(min=0).ravel(), shares.ravel(), len(directions)).astype(np.float32)
        reach[reach == 0] = -np.inf
        reach[items] = np.inf
        members = np.empty((1, size), np.int32)
        largest_by_row(reach[None], members)
        return items, np.sort(members[members >= 0])

    return pool.map(surround, _groups(pool, directions, core))


def ridge_graph(
    pool: Pool, matrix: ShardedMatrix, ridge: Ridge, k: int, blocks: list[Block] | None = None
) -> Neighbours:
    """Each source item's k weights of the largest size. Exact unless `blocks` are given."""
    design, penalty, mass = ridge.design(matrix)
    count = matrix.shape[1]
    k = min(k, count)
    neighbours, weights = np.full((count, k), -1, np.int32), np.zeros((count, k), np.float32)
    diagonal = np.ones(count, np.float32)
    # Choosing needs P's diagonal before it is known. This is its value for an item with no neighbour.
    guess = penalty + mass

    def keep(rows: InverseRows) -> None:
        largest_off_diagonal(*rows, guess[rows[1]], diagonal, neighbours, weights)

    if blocks is None and count <= matrix.shape[0]:
        inverse, items = _whole_inverse(pool, _penalised_factor(design.shards.summed(_gram), penalty)), np.arange(count)
        pool.map(lambda span: keep((items[span], items, inverse[span])), spans(count, ROWS_PER_TASK))
    elif blocks is None:
        solve = exact_rows(design, penalty)
        pool.map(lambda span: keep(solve(span)), spans(count, ROWS_PER_TASK))
    elif matrix.shape[0] <= FEW_USERS:
        rows = _dual_rows(design.whole(), penalty)
        pool.map(lambda block: keep(rows(*block)), blocks)
    else:
        by_item = design.shards.mapped(transposed)

        def solve_block(block: Block) -> None:
            items, members = block
            members = np.append(np.setdiff1d(members, items, assume_unique=True), items)
            factor = _penalised_factor(by_item.summed(_gram_of_some, members), penalty[members])
            keep((items, members, _inverse_rows(factor, slice(len(members) - len(items), len(members)))))

        pool.map(solve_block, blocks)

    def scale(span: slice) -> None:
        weights[span] /= -diagonal.take(neighbours[span])

    pool.map(scale, spans(count, ROWS_PER_TASK))
    return Neighbours(neighbours, weights)
