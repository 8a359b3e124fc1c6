"""Views of a history: the same items under different weights, from the whole history to its last step."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dhrec.core.caching import unlocked_property
from dhrec.data.events import Events
from dhrec.data.interactions import LEAST_WEIGHT, decay
from dhrec.data.values import SECONDS_PER_DAY
from dhrec.embedding.graphs.rows import Rows
from dhrec.embedding.graphs.sparse import edge_rows
from dhrec.kernels.pairs import find_pairs, group_pairs
from dhrec.signals.contexts import Task

# The views that a signal can read its features from. Each kind of event is a view too: kind_0, kind_1, ...
WHOLE, RECENT, LAST, LATELY, BASKET = "whole", "recent", "last", "lately", "basket"
# Beside the heaviest item of a view, an item this light is left out. It would cost as much, and change nothing.
NEGLIGIBLE = 0.01
# Each kind costs a point and a sum of the graph in every request, and kinds come commonest first.
MAX_KINDS = 6
# What one step back is worth in the view `recent`, so that the last three steps are two thirds of it.
STEP_DECAY = 0.7
# With no times, a weight in the view `lately` halves over this share of the history, or over this many steps.
LATELY_SHARE, MIN_LATELY_STEPS = 0.25, 4
# A purchase counts half after this long, as in the rule of thumb that a shop would write: the baseline `repeat`.
HABIT_HALF_LIFE = 60 * SECONDS_PER_DAY


@dataclass(frozen=True)
class Weighing:
    """How events turn into weights.

    `horizon` is the length of the period to predict, in seconds.
    `half_life` is the reading option, in days. `unit` is the typical pair's weight, if the log has weights.
    """

    horizon: float | None = None
    half_life: float | None = None
    unit: float | None = None


def views_of(events: Events, task: Task) -> list[str]:
    """The views that a task reads on a log with these columns."""
    if task in (Task.TOGETHER, Task.SIMILAR):
        return [BASKET, WHOLE]
    if task is Task.TRENDING:
        return []
    return [WHOLE, *[LATELY, RECENT, LAST] * events.ordered, *kind_views(events)]


def kind_views(events: Events) -> list[str]:
    kinds = events.vocabulary
    return [f"kind_{code}" for code in range(min(len(kinds.names), MAX_KINDS))] if kinds.has_evidence else []


class Histories:
    """The distinct (row, item) pairs of some events, in order, and their weights in each view."""

    def __init__(
        self,
        events: Events,
        weighing: Weighing,
        now: np.ndarray | None,
        seen: Rows | None = None,
        owners: np.ndarray | None = None,
    ) -> None:
        self.events, self.weighing, self.now, self.seen, self.owners = events, weighing, now, seen, owners
        self.count = events.shape[0]
        self._views: dict[str, Rows] = {}
        # For signals to keep what they work out from the events. The lists of one page share it.
        self.cache: dict[Any, Any] = {}

    @classmethod
    def at(cls, events: Events, weighing: Weighing, time: float | None) -> "Histories":
        return cls(events, weighing, None if time is None else np.full(events.shape[0], time))

    @unlocked_property
    def _pairs(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        events, keys = self.events, self.events.pair_keys
        steps = events.steps if events.ordered else np.arange(len(keys))
        return group_pairs(keys, keys.argsort(kind="stable"), steps, events.is_target, events.shape)

    @property
    def indptr(self) -> np.ndarray:
        return self._pairs[0]

    @property
    def items(self) -> np.ndarray:
        return self._pairs[1]

    @property
    def pair_of(self) -> np.ndarray:
        """Each event's pair."""
        return self._pairs[2]

    @property
    def occasions(self) -> np.ndarray:
        """A mask of the target events, where several of one item in one step count once."""
        return self._pairs[3]

    @unlocked_property
    def rows(self) -> np.ndarray:
        return edge_rows(self)

    def find(self, rows: np.ndarray, items: np.ndarray) -> np.ndarray | None:
        """The pair of each of the (len(rows), n) items, or -1. None if there is none at all."""
        pairs = np.empty(items.shape, np.int32)
        return pairs if find_pairs(self.indptr, self.items, rows, items, pairs) else None

    @unlocked_property
    def ages(self) -> np.ndarray:
        """Each event's age in seconds."""
        assert self.now is not None
        return np.maximum(self.now[self.events.rows] - self.events.times, 0)

    @unlocked_property
    def has_target(self) -> np.ndarray:
        """A mask of the pairs that have a target event."""
        return np.ones(len(self.items), bool) if self.events.kinds is None else self.total(self.events.is_target) > 0

    @unlocked_property
    def counts(self) -> np.ndarray:
        """Each pair's occasions."""
        return self.total(self.occasions)

    @unlocked_property
    def decays(self) -> np.ndarray | None:
        """What each event counts toward a customer's habits. None where there are no times, and all count 1."""
        return None if self.now is None else np.exp2(self.ages / -HABIT_HALF_LIFE)

    @unlocked_property
    def decayed_counts(self) -> np.ndarray:
        return self.counts if self.decays is None else self.total(self.occasions * self.decays)

    def total(self, weights: np.ndarray) -> np.ndarray:
        """From a weight for each event to the sum for each pair."""
        return np.bincount(self.pair_of, weights, len(self.items))

    def of_kind(self, view: str) -> np.ndarray:
        """Each pair's events of the kind that a view such as `kind_1` names."""
        kinds = np.zeros(len(self.events)) if self.events.kinds is None else self.events.kinds
        return self.total(kinds == int(view.removeprefix("kind_")))

    def latest(self, values: np.ndarray) -> np.ndarray:
        """For each pair, the least of its events' ages or steps back."""
        least = np.full(len(self.items), np.inf)
        np.minimum.at(least, self.pair_of, values.astype(np.float64))
        return least

    def summed_values(self, counted: np.ndarray | float = 1.0) -> np.ndarray:
        """Each pair's weight as the reading options define it: its values, halved with age."""
        weights = counted * (np.ones(len(self.events)) if self.events.values is None else self.events.values)
        if self.weighing.half_life and self.now is not None:
            weights = weights * decay(self.ages, self.weighing.half_life)
        return np.clip(self.total(weights), LEAST_WEIGHT, 1e30)

    def _weights(self, view: str) -> np.ndarray:
        events, weighing = self.events, self.weighing
        if view == WHOLE:
            # The typical pair counts 1, and one bulk order cannot drown a history.
            unit = weighing.unit
            return np.ones(len(self.items)) if unit is None else np.log2(1 + self.summed_values() / unit)
        if view == RECENT:
            return STEP_DECAY ** self.latest(events.steps_back)
        if view == LAST:
            return self.total(events.steps_back == 0) > 0
        if view == LATELY and events.times is None:
            steps = events.steps_back[events.indptr[self.rows]]
            return 0.5 ** (self.latest(events.steps_back) / np.maximum(steps * LATELY_SHARE, MIN_LATELY_STEPS))
        if view == LATELY:
            assert weighing.horizon is not None and events.times is not None
            # Ages count from the row's last event here, or an idle user's weights would all round to 0.
            last = events.times[events.indptr[1:][events.rows] - 1]
            ages = np.subtract(last, events.times, out=np.zeros(len(events)), where=np.isfinite(last))
            return np.log2(1 + self.total(0.5 ** (ages / (2 * weighing.horizon))))
        return self.of_kind(view) > 0

    def view(self, view: str) -> Rows:
        if view == BASKET:
            assert self.seen is not None
            return self.seen
        if view not in self._views:
            self._views[view] = self._view(view)
        return self._views[view]

    def _view(self, view: str) -> Rows:
        weights, shape = self._weights(view).astype(np.float32), self.events.shape
        if view == WHOLE:
            return Rows(self.indptr, self.items, weights, shape)
        kept = (weights > NEGLIGIBLE).nonzero()[0]
        return Rows(kept.searchsorted(self.indptr).astype(np.int32), self.items[kept], weights[kept], shape)


class StoredHistories(Histories):
    """Consecutive rows of the log's histories. Cutting views from theirs costs less than working them out."""

    def __init__(self, whole: Histories, now: np.ndarray | None, seen: Rows, owners: np.ndarray) -> None:
        self.whole, self.weighing, self.seen, self.owners = whole, whole.weighing, seen, owners
        self._users, self.count = owners, len(owners)
        self.now, self._views, self.cache = now, {}, {}

    @unlocked_property
    def events(self) -> Events:  # type: ignore[override]
        return self.whole.events.take(self._users)

    @property
    def indptr(self) -> np.ndarray:
        return self.view(WHOLE).indptr

    @property
    def items(self) -> np.ndarray:
        return self.view(WHOLE).indices

    def _view(self, view: str) -> Rows:
        return self.whole.view(view).cut(self._users.item(0), self.count)
