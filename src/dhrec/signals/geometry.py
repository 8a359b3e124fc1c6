"""Points in hyperbolic space. A history has one for each view: a long-term point, and short-term ones."""

from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from dhrec.embedding.graphs.rows import Rows
from dhrec.embedding.graphs.sparse import inverse_power, row_degrees
from dhrec.embedding.linear.training import SETTLED_DEGREE
from dhrec.embedding.points import Points, lengths
from dhrec.kernels.compile import as_table, padded_width
from dhrec.kernels.geometry import FLOAT32_RADIUS_CAP
from dhrec.kernels.scoring import points_above_means
from dhrec.signals.base import Scope, Signal, shaped, shared
from dhrec.signals.contexts import Task
from dhrec.signals.features import Closeness, Feature, ItemValues
from dhrec.signals.histories import BASKET, LAST, WHOLE, Histories, views_of

# The log-odds that one unit of distance is worth, before the ranker learns better.
SLOPE = 3.0
# The view in which the one item of a basket stands at its own point, not where its buyers would.
ITEM = "item"
# The points of items with a user or two look alike, so they are no evidence that one can replace another.
UNSETTLED = "unsettled"


def _widened(table: np.ndarray) -> np.ndarray:
    return as_table(table) if table.dtype == np.float16 else table


def _placed_points(rows: Rows | csr_array, sources: np.ndarray, flat: bool) -> tuple[Points, np.ndarray]:
    count = len(rows.indptr) - 1
    spatial, placed = np.zeros((count, sources.shape[1]), np.float32), np.empty(count, bool)
    points_above_means(rows.indptr, rows.indices, rows.data, sources, FLOAT32_RADIUS_CAP, flat, spatial, placed)
    return Points(spatial, flat), placed


def history_points(rows: Rows | csr_array, sources: np.ndarray, flat: bool) -> Points:
    """A user is a function of their history alone, which is why a new one needs no training."""
    return _placed_points(rows, sources, flat)[0]


def _mixed(table: np.ndarray, stand_ins: csr_array) -> np.ndarray:
    """Each item's mean of its stand-ins' rows, at their mean length. Nearer the origin, it would be near everyone."""
    means = stand_ins @ table
    mixes = np.flatnonzero(row_degrees(stand_ins) > 1)
    means[mixes] *= ((stand_ins[mixes] @ lengths(table)) * inverse_power(lengths(means[mixes])))[:, None]
    return as_table(means)


class Geometry(Signal):
    """Its arrays come from `train_geometry`, which the fit runs first, since the item graphs build on them."""

    name, part, description = "geometry", "geometry", "closeness of taste"
    essential = views_overlap = True

    def __init__(self, scope: Scope) -> None:
        super().__init__(scope)
        shape = scope.n_fitted, padded_width(scope.config.dim)
        self.sources, points = (shaped(_widened(scope.arrays[name]), *shape) for name in ("sources", "points"))
        if scope.stand_ins is not None:
            self.sources, points = _mixed(self.sources, scope.stand_ins), _mixed(points, scope.stand_ins)
        self.items = Points(points, scope.config.space == "euclidean")

    @cached_property
    def _unsettled(self) -> ItemValues:
        """1 / degree for the rare items that their own events alone place."""
        degrees, stand_ins = self.scope.log.whole_matrix.column_degrees, self.scope.stand_ins
        alone = True if stand_ins is None else row_degrees(stand_ins) == 1
        return ItemValues(inverse_power(degrees) * (degrees < SETTLED_DEGREE) * alone)

    def slopes(self, task: Task) -> dict[str, float]:
        if task is Task.SIMILAR:
            return {ITEM: SLOPE / 2, WHOLE: SLOPE / 6, UNSETTLED: -SLOPE}
        if task is Task.TOGETHER:
            return {BASKET: SLOPE / 2, WHOLE: SLOPE / 6}
        return shared(SLOPE, [view for view in views_of(self.scope.log.events, task) if view != LAST])

    def feature(self, view: str, histories: Histories) -> Feature:
        if view == UNSETTLED:
            return self._unsettled
        if view == ITEM:
            points, placed = self.items.take(histories.view(BASKET).indices), np.ones(histories.count, bool)
            return Closeness(points, self.items, placed)
        # The lists of one page share their histories, and each has a basket of its own.
        if view == BASKET or (self.name, view) not in histories.cache:
            points, placed = _placed_points(histories.view(view), self.sources, self.items.flat)
            histories.cache[self.name, view] = Closeness(points, self.items, placed)
        return histories.cache[self.name, view]
