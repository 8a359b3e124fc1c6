"""The protocol of a signal, and what it is given."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar

import numpy as np
from scipy.sparse import csr_array

from dhrec.data.ids import Ids
from dhrec.embedding.graphs.lists import Neighbours
from dhrec.embedding.graphs.packed import Trimming, packed
from dhrec.embedding.graphs.rows import Rows
from dhrec.embedding.graphs.sparse import transposed
from dhrec.embedding.linear.config import LinearConfig
from dhrec.embedding.loop import Arrays, Run
from dhrec.signals.content.vectors import ItemVectors
from dhrec.signals.contexts import Task
from dhrec.signals.features import Feature, ItemValues
from dhrec.signals.histories import Histories
from dhrec.signals.log import Caching, Log

# Among the sums over a long history, a source's lightest edges change nothing, though they are most of the file and of
# a request. They go, up to this share of its squared weights. Few users cannot tell many edges from chance, so a source
# keeps only so many times the root of its users: this many, or this share of the graph's neighbours if that is fewer.
MAX_TRIMMED_SHARE = 0.04
EDGES_PER_ROOT, SHARE_PER_ROOT = 20, 0.09
# A short history needs every edge, so trimming starts at this mean length of a history, and is whole at twice that.
SHORT_HISTORY = 10


@dataclass(frozen=True)
class Training:
    """What a signal is fitted on. `arrays` are those of the signals before it, and `shares` the graph's mix."""

    log: Log
    config: LinearConfig
    run: Run
    arrays: Mapping[str, np.ndarray]
    shares: Mapping[str, float] | None = None
    # The features that some ranker gives a weight, once a holdout has shown which.
    used: Collection[str] | None = None

    def packed(self, name: str, graph: Neighbours) -> Arrays:
        """A graph of items as the arrays that a model keeps."""
        matrix = self.log.whole_matrix
        if (strength := min(matrix.nnz / matrix.shape[0] / SHORT_HISTORY - 1, 1)) <= 0:
            return packed(self.run.pool, name, graph)
        per_root = min(EDGES_PER_ROOT, SHARE_PER_ROOT * graph.targets.shape[1])
        most = np.ceil(per_root * np.sqrt(matrix.column_degrees + 1) / strength).astype(np.int64)
        return packed(self.run.pool, name, graph, Trimming(MAX_TRIMMED_SHARE * strength, most))

    def uses(self, prefix: str) -> bool:
        """Whether a feature whose name starts so may have a weight. What none reads need not be fitted."""
        return self.used is None or any(name.startswith(prefix) for name in self.used)


@dataclass(frozen=True, eq=False)
class Scope(Caching):
    """What a signal serves from. Its `log` numbers every item that can be listed, new ones included.

    Signals are fitted on the items that have events. `stand_ins` gives each item that can be listed as a mix of
    those: itself, or for a new item the ones it resembles. It is None where the two sets are the same.
    """

    log: Log
    config: LinearConfig
    arrays: Mapping[str, np.ndarray]
    stand_ins: csr_array | None = None
    vectors: ItemVectors | None = None
    new: np.ndarray = field(default_factory=lambda: np.empty(0, np.int32))
    # A number for each item's category, and -1 where it has none.
    categories: np.ndarray | None = None
    user_ids: Ids | None = None
    item_ids: Ids | None = None
    # Events after the log's end, which the model was not trained on. They count toward what sells.
    recent: Log | None = None
    # Whether the ranker learns from histories that end at different times within the log.
    looks_back: bool = False

    @property
    def n_items(self) -> int:
        return self.log.events.n_items

    @property
    def n_fitted(self) -> int:
        return self.n_items if self.stand_ins is None else self.stand_ins.shape[1]

    @property
    def now(self) -> float | None:
        return self.log.end if self.recent is None else self.recent.end

    @cached_property
    def borrowers(self) -> Rows | None:
        """The transpose of `stand_ins`."""
        return None if self.stand_ins is None else Rows.of(transposed(self.stand_ins))

    @cached_property
    def no_evidence(self) -> Feature:
        """The feature of a view that the log or the catalogue can no longer feed."""
        return ItemValues(np.zeros(self.n_items))


class Signal:
    """One kind of evidence. Its features are named `signal.view`, and the ranker learns a curve for each.

    Whatever depends on the time or on recent events belongs in `scope.cached`, since a signal outlives its scope.
    """

    name: ClassVar[str]
    # How a summary of the training names it, and the part of an explanation that it belongs to.
    description: ClassVar[str]
    part: ClassVar[str] = "semantic"
    # Its features are the same for every customer, so one period of a holdout is one observation of them.
    describes_items: ClassVar[bool] = False
    # Its features describe the items of a history, which then get curves of their own.
    scores_repeats: ClassVar[bool] = False
    # It reads the catalogue, so it can rank an item with no event, and an update can add it to a model.
    reads_catalogue: ClassVar[bool] = False
    # The index or the reasons depend on it, so a ranker keeps one of its features however little that earns.
    essential: ClassVar[bool] = False
    # Its views say much the same, and each takes a pass over all items, so keeping several needs a clear gain.
    views_overlap: ClassVar[bool] = False

    @staticmethod
    def fit(training: Training) -> Arrays:
        """The arrays that it keeps. An update calls this again. Most signals need only the events."""
        return {}

    def __init__(self, scope: Scope) -> None:
        self.scope = scope

    def slopes(self, task: Task) -> dict[str, float]:
        """The views that it has a feature for, each with its starting weight. Empty if the log cannot feed it."""
        raise NotImplementedError

    def rule(self, task: Task) -> dict[str, float]:
        """The weights of its views in the rule of thumb, toward which a ranker moves where it does not beat it."""
        return {}

    @property
    def fixed(self) -> bool:
        """Whether a setting fixes its weights, so that the holdout does not change them."""
        return False

    def feature(self, view: str, histories: Histories) -> Feature:
        raise NotImplementedError


def shared(weight: float, views: list[str]) -> dict[str, float]:
    """A starting weight, spread evenly over some views."""
    return {view: weight / len(views) for view in views}


def shaped(array: np.ndarray, *shape: int) -> np.ndarray:
    """A stored table, once it is known to have the shape that kernels will assume."""
    if array.shape != shape or array.dtype != np.float32:
        raise ValueError(f"a {array.dtype} table of {array.shape} should be float32 of {shape}")
    return array
