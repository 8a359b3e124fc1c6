"""Semantic graphs: for each node, its heaviest neighbours of the same kind."""

import numpy as np
from scipy.sparse import csr_array

from dhrec.core.parallel import Pool
from dhrec.data.events import sorting_order
from dhrec.embedding.graphs.lists import Neighbours
from dhrec.embedding.graphs.sharded import ShardedMatrix
from dhrec.embedding.graphs.sparse import (
    binary,
    edge_rows,
    inverse_power,
    row_degrees,
    scaled,
    transposed,
    transposing_order,
)
from dhrec.embedding.graphs.walks import Walks, heaviest_walks

# The powers of a walk's discounts: of its source and its user, and of its target.
ALPHA, BETA = 0.6, 0.3


def random_walks(matrix: csr_array, item_totals: np.ndarray, alpha: float, beta: float) -> Walks:
    """The two factors of Di^-alpha R^T Du^-alpha R Di^-beta."""
    return Walks(
        scaled(transposed(matrix), inverse_power(item_totals, alpha)),
        scaled(matrix, inverse_power(matrix.sum(axis=1), alpha), inverse_power(item_totals, beta)),
    )


def walk_graph(pool: Pool, matrix: ShardedMatrix, k: int, alpha: float = ALPHA, beta: float = BETA) -> Neighbours:
    """Each item's k heaviest targets under random-walk weights, which discount what is popular."""
    return heaviest_walks(pool, matrix.shards.mapped(random_walks, matrix.column_totals, alpha, beta), k)


def _walks_in_time(matrix: csr_array, item_totals: np.ndarray, times: csr_array, seed: int, first_edge: int) -> Walks:
    walks, rows = random_walks(matrix, item_totals, ALPHA, BETA), edge_rows(matrix)
    # Each pair takes one draw, so a shard gets the draws that its pairs would get in the whole matrix.
    rng = np.random.Generator(np.random.PCG64([seed, 5]).advance(first_edge))
    order = sorting_order(rows, matrix.shape[0], [times.data, rng.random(matrix.nnz)])
    places = np.empty(matrix.nnz, np.int32)
    places[order] = np.arange(matrix.nnz) - matrix.indptr[rows]
    in_time_order = csr_array((walks.back.data[order], matrix.indices[order], matrix.indptr), shape=matrix.shape)
    return Walks(walks.out, in_time_order, places[transposing_order(matrix)[1]])


def sequence_graph(pool: Pool, matrix: ShardedMatrix, times: ShardedMatrix, k: int, seed: int) -> Neighbours:
    """The walk graph of pairs that are near each other in a user's history. Equal times are in random order."""
    walks = matrix.shards.mapped(_walks_in_time, matrix.column_totals, times.shards, seed, matrix.first_edges)
    return heaviest_walks(pool, walks, k)


def _walks_between(sources: csr_array, targets: csr_array, outward: np.ndarray, inward: np.ndarray) -> Walks:
    return Walks(scaled(transposed(sources), outward), scaled(targets, None, inward))


def directed_graph(
    pool: Pool, sources: ShardedMatrix, targets: ShardedMatrix, scales: tuple[np.ndarray, np.ndarray], k: int
) -> Neighbours:
    """The k heaviest in each row of diag(scales[0]) sources^T targets diag(scales[1])."""
    return heaviest_walks(pool, sources.shards.mapped(_walks_between, targets.shards, *scales), k)


def heat_graph(pool: Pool, matrix: csr_array, k: int, heat: float, averaged: bool = True) -> csr_array:
    """Equations 5 to 7 between the rows of `matrix`. Values are log w, since w underflows."""
    out = binary(matrix)
    back = transposed(out)
    walks = Walks(out, scaled(back, inverse_power(row_degrees(back))))
    return walks.heaviest(pool, k, float(heat), averaged=averaged).matrix()
