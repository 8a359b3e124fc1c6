"""Scoring contexts with the signals and a ranker. Fitting, serving and explaining all go through this.

score = the ranker's curves over the features + the group's bias + the item's offset - the dial's discount

A list is found in two steps. `rough` bounds the score of every item, or an index stands in for that scan, and `exact`
then scores the few items whose bounds could reach the list.
"""

import copy
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from dhrec.core.caching import unlocked_property
from dhrec.embedding.graphs.sparse import row_degrees
from dhrec.kernels.features import add_class_terms, copy_rows
from dhrec.kernels.sums import add_entries, curve_of_sums
from dhrec.ranking.bounds import Codes, Scan, Scanned, form_of, table_of
from dhrec.ranking.curves import NEW, OTHER, OWN, Ranker
from dhrec.ranking.discounts import further_discounts
from dhrec.ranking.scores import Candidates, Scorer, Scores
from dhrec.ranking.trees import MAX_CORRECTION
from dhrec.signals.base import Signal
from dhrec.signals.contexts import Contexts, Task
from dhrec.signals.features import ClassValues, Feature, ItemValues, OwnValues, Sums
from dhrec.signals.histories import Histories, StoredHistories
from dhrec.signals.log import Log
from dhrec.signals.registry import Signals

# How far float32 can be off for each unit of slope.
ROUNDING = 1e-4
# Up to this many events, the views of every stored history are kept.
MAX_KEPT_EVENTS = 10_000_000
# The items' own scores are kept for this many combinations of a task, a `debias` and boosts.
MAX_KEPT_SCORES = 16
# What a view or a cart adds to an item's log-odds, until a holdout has shown what such events are worth.
LOOK_BONUS = 2.0


def _consecutive(users: np.ndarray) -> bool:
    return len(users) > 0 and users.item(0) >= 0 and (len(users) == 1 or bool((np.diff(users) == 1).all()))


@dataclass(frozen=True, eq=False)
class ScoringPlan:
    """A ranker's features by their form, as places in `ranker.names`.

    `common` are the same in every context. `table` has their values, a row for each item, and `item_scores` their
    terms, with the biases and offsets.
    `own` are 0 outside a history, and `varying` are the others. `sparse`, `by_class`, `dense` and `scans` divide those
    by how `rough` reads them.
    """

    common: np.ndarray
    own: np.ndarray
    varying: list[int]
    table: np.ndarray
    item_scores: np.ndarray
    sparse: list[int]
    by_class: list[int]
    dense: list[int]
    scans: list[Scan]


@dataclass(frozen=True, eq=False)
class ItemScores:
    """The float32 part of each item's score that is the same in every context of a request."""

    values: np.ndarray
    # Held so that no other array can take its `id`, by which this is found again.
    boosts: np.ndarray | None
    # What an index makes of the values.
    cache: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class RankedScorer(Scorer):
    """`offsets` and `discounts` hold a float32 for each item. The discounts are those of `debias` 1."""

    signals: Signals
    rankers: Mapping[Task, Ranker]
    offsets: np.ndarray
    discounts: np.ndarray
    # What is made on first use. The first holds what recent events cannot change.
    cache: dict[Any, Any] = field(default_factory=dict, kw_only=True)
    _plans: dict[Any, ScoringPlan] = field(default_factory=dict, init=False)
    _item_scores: dict[Any, ItemScores] = field(default_factory=dict, init=False)

    @cached_property
    def groups(self) -> np.ndarray:
        groups = np.full(len(self.offsets), OTHER, np.int8)
        groups[self.signals.scope.new] = NEW
        return groups

    @cached_property
    def is_new(self) -> np.ndarray:
        """A mask of the new items, or nothing if there is none."""
        return self.groups == NEW if len(self.signals.scope.new) else np.empty(0, bool)

    @cached_property
    def _further_discounts(self) -> np.ndarray:
        return further_discounts(self.signals.scope.log.degrees, self.discounts)

    def discount(self, debias: float, items: np.ndarray | slice) -> np.ndarray:
        discounts = min(debias, 1) * self.discounts[items].astype(np.float64)
        return discounts + (debias - 1) * self._further_discounts[items] if debias > 1 else discounts

    def with_recent(self, recent: Log | None) -> Self:
        """A scorer that also counts these later events toward what sells. It shares all else with this one."""
        return replace(self, signals=self.signals.within(replace(self.signals.scope, recent=recent)))

    def histories(self, contexts: Contexts) -> Histories:
        """A context that brings no events has those of its user, if it has one. Ages count back from its `now`."""
        shared = contexts.shared
        if shared is not None and "histories" in shared:
            histories = copy.copy(shared["histories"])
            histories.seen = contexts.histories
        else:
            histories = self._histories(contexts)
        if shared is not None:
            shared["histories"] = histories
        return histories

    def _histories(self, contexts: Contexts) -> Histories:
        scope, events, now, users = self.signals.scope, contexts.events, contexts.now, contexts.users
        as_stored = events is None and now is None and len(scope.log.events) <= MAX_KEPT_EVENTS
        if now is None and scope.now is not None:
            now = np.full(len(contexts), scope.now)
        if as_stored and users is not None and _consecutive(users):
            return StoredHistories(scope.log.histories, now, contexts.histories, users)
        if events is None:
            events = scope.log.events.take(np.full(len(contexts), -1) if users is None else users)
        return Histories(events, scope.log.weighing, now, contexts.histories, users)

    @cached_property
    def _has_no_events(self) -> np.ndarray:
        return row_degrees(self.signals.scope.log.events) == 0

    def _without_events(self, contexts: Contexts) -> np.ndarray | None:
        """Which contexts are users with no event that stands, as one who sent everything back."""
        if contexts.task is not Task.LATER or contexts.users is None or Task.TRENDING not in self.rankers:
            return None
        if contexts.events is not None:
            return row_degrees(contexts.events) == 0
        return self._has_no_events[contexts.users]

    def score(self, contexts: Contexts, candidates: Candidates, debias: float) -> Scores:
        empty = self._without_events(contexts)
        for apart in (contexts.fresh, empty) if len(contexts) > 1 else ():
            if apart is not None and 0 < np.count_nonzero(apart) < len(apart):
                return _ByTask(contexts, candidates, self, debias, apart)
        if empty is not None and np.count_nonzero(empty):
            contexts = replace(contexts, task=Task.TRENDING)
        return self.ranked(contexts, candidates, debias)

    def ranked(self, contexts: Contexts, candidates: Candidates, debias: float) -> "RankedScores":
        return RankedScores(contexts, candidates, self, debias)

    def plan(self, scores: "RankedScores") -> ScoringPlan:
        # Counts over windows are the same for all contexts, unless one of them ends before the log does.
        now, end, ranker = scores.contexts.now, self.signals.scope.log.end, scores.ranker
        key = scores.contexts.task, now is None or end is None or bool(now.min() >= end)
        if key not in self._plans:
            self._plans[key] = self._plan(ranker, scores.features)
        return self._plans[key]

    def _plan(self, ranker: Ranker, features: list[Feature]) -> ScoringPlan:
        def of_form(form: Any) -> dict[int, Any]:
            return {place: each for place, each in enumerate(features) if isinstance(each, form)}

        common, own, sparse, by_class, scanned = map(of_form, (ItemValues, OwnValues, Sums, ClassValues, Scanned))
        varying = [place for place in range(len(features)) if place not in common | own]
        dense = [place for place in varying if place not in sparse | by_class | scanned]
        table = np.column_stack([np.empty((len(self.offsets), 0)), *(each.values for each in common.values())])
        terms = ranker.only([ranker.names[place] for place in common]).terms(table, self.groups)
        item_scores = terms.sum(axis=1) + self.offsets + ranker.biases[self.groups]
        places = np.array(list(common), np.intp), np.array(list(own), np.intp), varying
        return ScoringPlan(
            *places, table, item_scores, list(sparse), list(by_class), dense, self._scans(ranker, scanned)
        )

    def _scans(self, ranker: Ranker, scanned: dict[int, Scanned]) -> list[Scan]:
        """The views of one signal share a table."""
        if (key := ("scans", ranker, *scanned)) not in self.cache:
            views: dict[Signal, list[int]] = defaultdict(list)
            for place in scanned:
                views[self.signals.of(ranker.names[place])].append(place)
            self.cache[key] = [Scan.of(ranker, places, form_of(scanned[places[0]])) for places in views.values()]
        return self.cache[key]

    def item_scores(self, plan: ScoringPlan, debias: float, boosts: np.ndarray | None) -> ItemScores:
        key = plan, debias, id(boosts)
        if (found := self._item_scores.get(key)) is None:
            values = plan.item_scores - self.discount(debias, slice(None)) + (0 if boosts is None else boosts)
            if len(self._item_scores) >= MAX_KEPT_SCORES:
                self._item_scores.clear()
            found = self._item_scores[key] = ItemScores(values.astype(np.float32), boosts)
        return found

    def codes(self, scan: Scan, feature: Scanned, order: np.ndarray | None = None) -> Codes:
        """In the items' own order, or in the one `order` of an index."""
        key = "codes", scan.signal, order is None
        if key not in self.cache:
            self.cache[key] = Codes.of(*table_of(feature), self.groups, order)
        return self.cache[key]

    def fallback(self) -> tuple[Scorer, Contexts] | None:
        return (self, Contexts.empty(len(self.offsets))) if Task.TRENDING in self.rankers else None

    def similarities(self, items: np.ndarray) -> np.ndarray:
        directions = self.signals.geometry.items.directions[items]
        return np.maximum(directions @ directions.T, 0)


class RankedScores(Scores):
    boosts: np.ndarray | None = None

    def __init__(self, contexts: Contexts, candidates: Candidates, scorer: RankedScorer, debias: float) -> None:
        if contexts.fresh is not None and contexts.fresh.all():
            contexts = replace(contexts, task=Task.NEXT)
        super().__init__(contexts, candidates)
        self.scorer, self.debias, self.ranker = scorer, debias, scorer.rankers[contexts.task]
        self.histories = scorer.histories(contexts)
        self.slack = ROUNDING * (self.ranker.steepest + 1) + (0 if self.ranker.trees is None else MAX_CORRECTION)
        self._features: dict[int, Any] = {}
        self.plan = scorer.plan(self)

    def boosted(self) -> Scores:
        scores = copy.copy(self)
        scores.boosts = self.candidates.offsets
        return scores

    def feature(self, place: int) -> Any:
        """Of the form that the plan has it under."""
        if place not in self._features:
            self._features[place] = self.scorer.signals.feature(self.ranker.names[place], self.histories)
        return self._features[place]

    @property
    def features(self) -> list[Feature]:
        return [self.feature(place) for place in range(len(self.ranker.names))]

    @property
    def item_scores(self) -> ItemScores:
        return self.scorer.item_scores(self.plan, self.debias, self.boosts)

    @unlocked_property
    def _has_looks(self) -> bool:
        """Whether the histories may hold items with no target event."""
        events = self.scorer.signals.scope.log.events if self.contexts.events is None else self.contexts.events
        return events.vocabulary.has_evidence and self.contexts.task is not Task.SIMILAR

    @unlocked_property
    def own_pairs(self) -> np.ndarray | None:
        """The places of the histories' pairs that may be listed, and whose scores the scan does not bound."""
        hides_targets = self.candidates.unseen and self.contexts.task in (Task.LATER, Task.NEXT)
        if self.ranker.scores_repeats and not hides_targets:
            return np.arange(len(self.histories.items))
        return np.flatnonzero(~self.histories.has_target) if self._has_looks else None

    def scanned(self, scan: Scan) -> list[Scanned]:
        return [self.feature(place) for place in scan.places]

    def rough(self, cautious: bool = True) -> np.ndarray:
        """Upper bounds on the scores, or unless `cautious` estimates of them."""
        scorer, plan, scores = self.scorer, self.plan, self.item_scores.values[None].repeat(len(self.contexts), axis=0)
        for place in plan.sparse:
            sums = self.feature(place).sums
            add_entries(sums.indptr, sums.indices, self.sparse_terms(place), scores)
        for place in plan.by_class:
            add_class_terms(self.class_terms(place), self.feature(place).classes, scorer.groups, scores)
        for place in plan.dense:
            self._add_dense_terms(place, self.feature(place).dense(), scores)
        for scan in plan.scans:
            features = self.scanned(scan)
            codes = scorer.codes(scan, features[0])
            scan.add(features, slice(None), codes, codes.blocks, cautious, scores)
        if (pairs := self.own_pairs) is not None and len(pairs):
            rows, items = self.histories.rows[pairs], self.histories.items[pairs]
            scores[rows, items] = self.exact(rows, items[:, None])[:, 0]
        return scores

    def sparse_terms(self, place: int) -> np.ndarray:
        """The term of each entry of the sums."""
        feature: Sums = self.feature(place)
        terms = np.empty(len(feature.sums.data), np.float32)
        curve_of_sums(feature.sums.arrays, feature.scales, self.scorer.is_new, *self.ranker.curves[place], terms)
        return terms

    def class_terms(self, place: int) -> np.ndarray:
        """The terms by group, context and class."""
        feature: ClassValues = self.feature(place)
        groups = (OTHER, NEW) if len(self.scorer.is_new) else (OTHER,)
        terms = np.zeros((groups[-1] + 1, *feature.values.shape), np.float32)
        for group in groups:
            self.ranker.add_term(place, group, feature.values, terms[group])
        return terms

    def _add_dense_terms(self, place: int, values: np.ndarray, scores: np.ndarray) -> None:
        new = self.scorer.signals.scope.new
        of_new = np.ascontiguousarray(scores[:, new])
        self.ranker.add_term(place, OTHER, values, scores)
        self.ranker.add_term(place, NEW, np.ascontiguousarray(values[:, new]), of_new)
        scores[:, new] = of_new

    @unlocked_property
    def _own_table(self) -> np.ndarray:
        """The plan's own features, a row for each pair of the histories."""
        table = np.empty((len(self.histories.items), len(self.plan.own)))
        for column, place in enumerate(self.plan.own.tolist()):
            table[:, column] = self.feature(place).values
        return table

    def values(self, rows: np.ndarray, items: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """For items (len(rows), n): their groups, their features along a last axis, and which get LOOK_BONUS."""
        ranker, plan, groups = self.ranker, self.plan, self.scorer.groups.take(items)
        values = np.zeros((*items.shape, len(ranker.names)))
        copy_rows(plan.table, items, plan.common, values)
        for place in plan.varying:
            values[..., place] = self.feature(place).at(rows, items)
        unlearned_looks = self._has_looks and not ranker.scores_looks
        pairs = self.histories.find(rows, items) if ranker.scores_repeats or unlearned_looks else None
        if pairs is None:
            return groups, values, None
        looked = None
        if unlearned_looks:
            looked = (pairs >= 0) & ~self.histories.has_target[pairs]
            pairs[looked] = -1
        if ranker.scores_repeats:
            groups[pairs >= 0] = OWN
            copy_rows(self._own_table, pairs, plan.own, values)
        return groups, values, looked

    def item_terms(self, items: np.ndarray) -> np.ndarray:
        """The offsets, less the dial's discounts."""
        offsets = self.scorer.offsets[items]
        return offsets - self.scorer.discount(self.debias, items) if self.debias else offsets

    def exact(self, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        groups, values, looked = self.values(rows, items)
        scores = self.ranker.totals(values, groups)
        if self.ranker.trees is not None:
            scores += self.ranker.trees.corrections(values, groups, scores)
        if looked is not None:
            scores += LOOK_BONUS * looked
        scores += self.item_terms(items)
        return scores if self.boosts is None else scores + self.boosts[items]


class _ByTask(Scores):
    """Contexts that need different rankers, such as users with fresh events and users without."""

    def __init__(
        self, contexts: Contexts, candidates: Candidates, scorer: RankedScorer, debias: float, apart: np.ndarray
    ) -> None:
        super().__init__(contexts, candidates)
        sides = np.flatnonzero(apart), np.flatnonzero(~apart)
        self.sides = [(rows, scorer.score(contexts.take(rows), candidates, debias)) for rows in sides]
        self.slack = max(scores.slack for _, scores in self.sides)

    def rough(self) -> np.ndarray:
        out = np.empty(self.contexts.histories.shape, np.float32)
        for rows, scores in self.sides:
            out[rows] = scores.rough()
        return out

    def exact(self, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        out = np.empty(items.shape)
        for own_rows, scores in self.sides:
            chosen = np.isin(rows, own_rows)
            out[chosen] = scores.exact(own_rows.searchsorted(rows[chosen]), items[chosen])
        return out
