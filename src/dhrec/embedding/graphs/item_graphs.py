"""The item graphs that the semantic graph is mixed from.

Each kind is built once, and gives a few components: the same edges under different weights. The mix
gives each component a share, which may be negative, so it also shapes how sharp each kind is.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dhrec.core.parallel import Pool
from dhrec.embedding.graphs.lists import Neighbours, Weighted, block_spans, merged
from dhrec.embedding.graphs.nearest import nearest_graph
from dhrec.embedding.graphs.ridge import Block, Ridge, neighbourhoods, ridge_graph
from dhrec.embedding.graphs.semantic import sequence_graph, walk_graph
from dhrec.embedding.graphs.sharded import ShardedMatrix
from dhrec.embedding.graphs.sparse import inverse_power
from dhrec.embedding.linear.config import LinearConfig
from dhrec.embedding.points import Points
from dhrec.kernels.scoring import exact_products

# A smaller catalogue may keep as many edges in all as one of this many items.
SMALL_CATALOGUE = 16_000
# Ridge weights are exact while they take fewer operations than this for each item of a ridge block.
EXACT_RIDGE_WORK = 3e8
# The share of a block whose edges it gives. The rest are their neighbours, of which the ridge alone needs fewer.
CORE_SHARE, RIDGE_CORE_SHARE = 3 / 16, 3 / 8
# Past this many items, comparing all with all would outlast the training.
EXACT_NEAREST_ITEMS = 100_000
# A light and a heavy penalty, so that the learned mix can take any between them.
RIDGES = {"ridge": Ridge(5.0, 0.2, 0.1), "ridge_stiff": Ridge(25.0, 0.2, 0.1)}
# Temperatures of the geometric components, as multiples of the training temperature.
SHARP, BROAD = 1.6, 3.2
ABSENT_DISTANCE = 1e6
# A walk that one chance pair made leads to an item of another taste. Its weight falls at this rate with the cosine.
CLOSENESS_RATE = 6.0

Weights = dict[str, np.ndarray]


def edges_for_each(items: int, config: LinearConfig) -> int:
    return min(config.neighbours * max(SMALL_CATALOGUE, items) // items, items)


def _few_cells(matrix: ShardedMatrix) -> bool:
    """Whether visiting every pair of items costs little beside the rest of the fit."""
    return matrix.shape[1] ** 2 <= max(1e8, 4000 * matrix.nnz)


def ridge_is_exact(matrix: ShardedMatrix, config: LinearConfig) -> bool:
    work = min(matrix.shape) * matrix.shape[1] ** 2
    return _few_cells(matrix) and work <= EXACT_RIDGE_WORK * config.ridge_block


def _shares(distances: np.ndarray, width: float) -> tuple[np.ndarray, np.ndarray]:
    """Each source's softmax over its neighbours, and the distance at which a share would be 1."""
    nearest = distances.min(axis=1)
    odds = np.exp((nearest[:, None] - distances) / np.float32(width))
    totals = odds.sum(axis=1)
    return odds / totals[:, None], nearest - np.float32(width) * np.log(totals)


@dataclass(frozen=True)
class ItemGraphs:
    """`order` has the pairs of the matrix, with when each first occurred, if that is known.

    With `wanted`, only the graphs that have one of these components are built.
    """

    pool: Pool
    matrix: ShardedMatrix
    order: ShardedMatrix | None
    points: Points
    config: LinearConfig
    wanted: Collection[str] | None = None

    def _wants(self, name: str) -> bool:
        return self.wanted is None or name in self.wanted

    @cached_property
    def k(self) -> int:
        return edges_for_each(self.matrix.shape[1], self.config)

    @cached_property
    def _walks(self) -> Neighbours:
        return walk_graph(self.pool, self.matrix, self.k)

    @cached_property
    def _blocks(self) -> list[Block]:
        size = self.config.ridge_block
        core = int(size * (CORE_SHARE if self._wants("geometric") else RIDGE_CORE_SHARE))
        return neighbourhoods(self.pool, self._walks, self.points.directions, size, core)

    def _by_source_degree(self, weights: np.ndarray) -> np.ndarray:
        log_degrees = np.log1p(self.matrix.column_degrees, dtype=np.float32)
        factors = (log_degrees - log_degrees.mean())[:, None]
        return self.pool.elementwise(np.multiply, weights, factors, out=np.empty_like(weights))

    def _walk(self) -> Iterator[tuple[np.ndarray, Weights]]:
        walks, directions = self._walks, self.points.directions
        close = np.empty_like(walks.weights)

        def fill(span: slice) -> None:
            weights, cosines = walks.weights[span], np.empty(close[span].shape)
            exact_products(directions, np.arange(span.start, span.stop), directions, walks.targets[span], cosines)
            close[span] = weights * np.sqrt(weights) * np.exp(CLOSENESS_RATE * (cosines.astype(np.float32) - 1))

        self.pool.map(fill, block_spans(len(close)))
        yield walks.targets, {"walk_close": close, "walk": walks.weights}

    def _ridge(self) -> Iterator[tuple[np.ndarray, Weights]]:
        exact = ridge_is_exact(self.matrix, self.config)
        for name in filter(self._wants, RIDGES if exact else ["ridge"]):
            graph = ridge_graph(self.pool, self.matrix, RIDGES[name], self.k, None if exact else self._blocks)
            weights = {name: graph.weights}
            if name == "ridge":
                positive, zeros = np.empty_like(graph.weights), np.zeros((len(graph.weights), 1), np.float32)
                self.pool.elementwise(np.maximum, graph.weights, zeros, out=positive)
                weights["ridge_flat"] = self.pool.elementwise(np.sqrt, positive, out=positive)
                weights["ridge_by_degree"] = self._by_source_degree(graph.weights)
            yield graph.targets, weights

    def _geometric(self) -> Iterator[tuple[np.ndarray, Weights]]:
        exact = _few_cells(self.matrix) and self.matrix.shape[1] <= EXACT_NEAREST_ITEMS
        points, blocks = self.points, None if exact else self._blocks
        k = min(self.config.neighbours, self.k)
        present = self.matrix.column_degrees > 0
        graph = nearest_graph(self.pool, points.spatial, points.times, points.flat, present, k, blocks)
        width, names = SHARP * self.config.temperature, ("geometric", "geometric_broad", "geometric_mutual")
        weights, reach = {name: np.empty_like(graph.weights) for name in names}, np.empty(len(present), np.float32)

        def own_shares(span: slice) -> None:
            distances = graph.weights[span]
            distances[graph.targets[span] < 0] = ABSENT_DISTANCE
            weights["geometric"][span], reach[span] = _shares(distances, width)
            weights["geometric_broad"][span], _ = _shares(distances, BROAD * self.config.temperature)

        def mutual_shares(span: slice) -> None:
            excess = reach.take(graph.targets[span]) - graph.weights[span]
            weights["geometric_mutual"][span] = np.exp(np.minimum(excess, 0) / np.float32(width))

        for fill in (own_shares, mutual_shares):
            self.pool.map(fill, block_spans(len(present)))
        weights["geometric_by_degree"] = self._by_source_degree(weights["geometric"])
        yield graph.targets, weights

    def _sequence(self) -> Iterator[tuple[np.ndarray, Weights]]:
        if self.order is not None:
            k = min(self.config.neighbours, self.k)
            graph = sequence_graph(self.pool, self.matrix, self.order, k, self.config.seed)
            yield graph.targets, {"sequence": graph.weights}

    @cached_property
    def kinds(self) -> list[tuple[np.ndarray, Weights]]:
        """For each graph, its neighbour lists and its components' weights."""
        builders = {"walk": self._walk, "ridge": self._ridge, "geometric": self._geometric, "sequence": self._sequence}
        kinds = [kind for kind in builders if self.config.graphs in (kind, "all")]
        return [graph for kind in kinds if kind == "ridge" or self._wants(kind) for graph in builders[kind]()]

    def even_shares(self) -> dict[str, float]:
        """Shares under which each graph's main component weighs about the same."""
        mains = [next(iter(weights.items())) for _, weights in self.kinds]
        peaks = {name: np.maximum(values.max(axis=1), -values.min(axis=1)) for name, values in mains}
        return {name: float(inverse_power(each.mean())) for name, each in peaks.items()}

    def mix(self, shares: Mapping[str, float] | None) -> Neighbours:
        """Without shares, the kinds of graph weigh the same."""
        shares = shares or self.even_shares()
        graphs = [
            Weighted(targets, parts)
            for targets, weights in self.kinds
            if (parts := [(shares[name], values) for name, values in weights.items() if name in shares])
        ]
        if not graphs:
            shape = self.matrix.shape[1], 0
            return Neighbours(np.empty(shape, np.int32), np.empty(shape, np.float32))
        return merged(self.pool, graphs, self.k)
