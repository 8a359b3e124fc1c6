"""Training the rankers. The signals are fitted on what came before a cut, and give the features of what came after."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any

import numpy as np

from dhrec.core.parallel import Pool
from dhrec.embedding.graphs.item_graphs import ItemGraphs
from dhrec.embedding.linear.config import LinearConfig
from dhrec.embedding.loop import Arrays, Run
from dhrec.ranking.assembly import complete_rankers, rule_ranker, scorer_of, starting_ranker
from dhrec.ranking.audience import audience_signals, turned_cut
from dhrec.ranking.boosting import grow_trees
from dhrec.ranking.checking import UNSCALED_STRENGTH, blended, dial_strength, learned_share, quality
from dhrec.ranking.curves import OWN, Ranker
from dhrec.ranking.examples import EXAMPLES, Examples, later_examples
from dhrec.ranking.holdout import Cut
from dhrec.ranking.learning import CurveFit, Prior, batches_of
from dhrec.ranking.mix import choose_shares
from dhrec.ranking.scorer import RankedScorer
from dhrec.ranking.shortlists import Shortlists, shortlists_of
from dhrec.signals.base import Scope, Signal, Training
from dhrec.signals.contexts import Task
from dhrec.signals.graph import Graph, item_graphs
from dhrec.signals.histories import LATELY, RECENT, WHOLE
from dhrec.signals.likeness import UNPLACED, stand_ins_of
from dhrec.signals.log import Log
from dhrec.signals.own_history import OwnHistory, has_repeats
from dhrec.signals.registry import Signals, fit_signals

AUDIENCE = "audience"
# The audience's examples come from the last cut alone, and are few, since each item's example scores every user.
MAX_AUDIENCE_ITEMS = 600
MIN_LABELS, MIN_LABELS_TO_NARROW = 20, 1000
# The share of the items that the first cut hides, to learn how new ones fare.
HIDDEN_SHARE = 0.1
# With one cut, one user in this many is kept apart, to check the ranker that the others fitted.
CHECK_EVERY = 5
# These are checked against the rule of thumb. No such rule comes near add-ons or an audience.
CHECKED_TASKS = (Task.LATER, Task.NEXT, Task.TRENDING)
# In log-odds. The best of the items that a customer never had rest on a forecast, and the largest forecasts are the
# likeliest to be too large, while the best repeats rest on the customer. This margin raised the worst validation cuts.
REPEAT_MARGIN = 0.5
# A later period follows a customer's taste less than the rest of their own history does, so what is not part of the
# rule starts at this share of its slope. Too steep a start would pass for bursts in the first round of fitting.
TASTE_IN_PERIODS = 0.5
# A smaller log is quick with every feature, and its holdout is too small to show that one is of no use.
MIN_PAIRS_TO_PRUNE = 50_000
# What a feature must add to a label's log-likelihood to stay. One that is worked out for every item of a request costs
# far more than one of the history's own items. On validation cuts, these bars cost under 1% of NDCG.
BAR_OF_EVERY_ITEM, BAR_OF_OWN_ITEMS = 0.0025, 0.0005
# For a view that overlaps others, in a customer's usual list. On validation cuts it costs about 0.3% more. After fresh
# events it would cost 0.8%, and a basket is all that is known of a visitor, so those lists keep the usual bar.
BAR_OF_OVERLAPPING_VIEW = 0.01
# Where taste has a small say, the graph of nearest points and a second ridge do not earn their time.
BRIEF_GRAPHS = ("walk", "ridge", "sequence")
# The few shares of those graphs are settled by this many examples.
BRIEF_MIX_EXAMPLES = 600
# The first period alone judges by this share of the bars, so that the second need not work out what is of no use.
FIRST_PERIODS_SHARE = 0.4


@dataclass
class FittedRankers:
    """`rankers` is keyed by task, or by AUDIENCE. `used` names the features that have a weight in any of them."""

    rankers: dict[str, Ranker] = field(default_factory=dict)
    shares: dict[str, float] | None = None
    dial: float = UNSCALED_STRENGTH
    used: set[str] | None = None
    facts: dict[str, Any] = field(default_factory=dict)


@dataclass
class _TaskExamples:
    """One task's shortlists: those that fit its ranker, and those that check it first and then fit it too."""

    signals: Signals
    task: Task
    start: Ranker
    fitting: list[Shortlists] = field(default_factory=list)
    checking: list[Shortlists] = field(default_factory=list)
    dropped: list[str] = field(default_factory=list)

    @property
    def _sources(self) -> list[Signal]:
        return [self.signals.of(name) for name in self.start.names]

    def prior(self, in_periods: bool) -> Prior:
        of_items, fixed = np.array([(each.describes_items, each.fixed) for each in self._sources]).T
        return Prior(self.start, of_items, fixed, in_periods)

    def prune(self, fit: CurveFit, share: float = 1.0) -> np.ndarray:
        """Returns a mask of the features that stay. Those of the items alone and of the rule of thumb always do."""
        sources, rule = self._sources, self.signals.rule(self.task)
        bars = np.array([BAR_OF_OWN_ITEMS if each.scores_repeats else BAR_OF_EVERY_ITEM for each in sources])
        if self.task is Task.LATER:
            bars[[each.views_overlap for each in sources]] = BAR_OF_OVERLAPPING_VIEW
        bars[fit.prior.of_items | fit.prior.fixed | [bool(rule.get(name)) for name in self.start.names]] = 0
        essentials = [np.array([each is signal for each in sources]) for signal in set(sources) if signal.essential]
        if self.task is Task.NEXT:
            # A fresh view must move the list, however little a customer's last order says of their next.
            essentials.append(np.array([name.endswith(RECENT) for name in self.start.names]))
        fit.prune(share * bars, essentials)
        return (bars == 0) | fit.ranker.slopes.any(axis=(0, 2))

    def narrow(self, pool: Pool) -> None:
        """Go on without the features that the examples so far show to be of no use."""
        fit = CurveFit(pool, self.prior(in_periods=True), self.fitting)
        fit.fit([batches_of(pool, self.fitting)], rounds=2)
        kept = self.prune(fit, FIRST_PERIODS_SHARE)
        self.dropped = list(compress(self.start.names, ~kept))
        self.start = self.start.only(list(compress(self.start.names, kept)))
        self.fitting = [replace(each, values=each.values[kept]) for each in self.fitting]


def _without_items(log: Log, hidden: np.ndarray) -> Log:
    return replace(log, events=log.events.where(~hidden[log.events.items]))


def _labels(lists: list[Shortlists]) -> int:
    return sum(int(np.count_nonzero(each.targets)) for each in lists)


class RankerTrainer:
    """Takes the cuts one at a time, so that only their shortlists are kept.

    `catalogue` is a scope for what the catalogue says of the log's items. The item graphs are built for the first cut
    alone: they are most of a cut's cost, and graphs that are one period old teach the ranker as much as fresh ones.
    """

    def __init__(self, catalogue: Scope, run: Run, cuts: Sequence[Cut]) -> None:
        self.catalogue, self.run, self._cuts = catalogue, run, len(cuts)
        self.config: LinearConfig = catalogue.config
        self._in_periods = cuts[0].time is not None
        # Periods bring the most features and the slowest fits, and there dropping some was shown to be safe.
        self._prunes = self._in_periods and cuts[0].before.whole_matrix.nnz >= MIN_PAIRS_TO_PRUNE
        # Trees are for those who want the last of the accuracy, whatever it costs.
        self.is_brief = cuts[0].follows_habit and not self.config.trees
        self._tasks: dict[str, _TaskExamples] = {}
        self._arrays: Arrays = {}
        self._shares: dict[str, float] | None = None
        self._added = 0

    def _scorer(self, cut: Cut, hidden: np.ndarray | None = None) -> RankedScorer:
        """An item with no event before the cut is new if it is taken after it or `hidden`, and else not on sale yet."""
        counts, vectors = cut.before.event_counts, self.catalogue.vectors
        on_sale, stand_ins, new = counts > 0, None, np.empty(0, np.int32)
        if hidden is not None and vectors is not None:
            on_sale |= hidden | (np.bincount(cut.after.items, minlength=len(hidden)) > 0)
        if vectors is not None:
            stand_ins, new = stand_ins_of(self.run.pool, vectors, np.arange(len(counts)), counts, on_sale)
        scope = replace(self.catalogue, log=cut.before, arrays=self._arrays, stand_ins=stand_ins, new=new)
        signals = Signals(replace(scope, looks_back=cut.time is None))
        # Every cut takes the features of the first, so that their examples fit together.
        starts = {task: self._start(task, signals, task) for task in EXAMPLES}
        scorer = scorer_of(signals, starts, 1.0, cut.before.degrees)
        scorer.offsets[~on_sale | (scorer.offsets == UNPLACED)] = -np.inf
        return scorer

    def _start(self, key: str, signals: Signals, task: Task) -> Ranker:
        if key in self._tasks:
            return self._tasks[key].start
        start = starting_ranker(signals, task)
        if signals.scope.looks_back or task is Task.TOGETHER:
            return start
        rule, sources = signals.rule(task), [signals.of(name) for name in start.names]
        whole = [
            name in rule or each.describes_items or each.fixed for name, each in zip(start.names, sources, strict=True)
        ]
        return replace(start, slopes=start.slopes * np.where(whole, 1, TASTE_IN_PERIODS).astype(np.float32)[:, None])

    def _hiding(self, cut: Cut, rng: np.random.Generator) -> tuple[Cut, np.ndarray]:
        """With a catalogue, some items of the first cut lose their events, and so show how a new item fares."""
        events = cut.before.events
        hidden = (rng.random(events.n_items) < HIDDEN_SHARE) & (self.catalogue.vectors is not None and not self._added)
        hidden[events.items[0]] = False
        if not hidden.any():
            return cut, hidden
        return replace(cut, before=cut.before.changed(_without_items, hidden)), hidden

    def _apart(self, examples: Examples) -> tuple[Examples, Examples]:
        """The examples that fit a ranker, and those that check it: the last period's or, with one cut, some users'."""
        checking = np.full(len(examples), self._added > 0)
        if self._cuts == 1 and examples.contexts.users is not None:
            checking = examples.contexts.users % CHECK_EVERY == 0
        return examples.take(np.flatnonzero(~checking)), examples.take(np.flatnonzero(checking))

    def _gather(self, key: str, scorer: RankedScorer, examples: list[Examples]) -> None:
        for each in examples:
            kind = each.contexts.task
            task = self._tasks.setdefault(key, _TaskExamples(scorer.signals, kind, scorer.rankers[kind]))
            for lists, some in zip((task.fitting, task.checking), self._apart(each), strict=True):
                lists += shortlists_of(self.run.pool, scorer, some, self.config.seed)

    def add(self, cut: Cut, geometry: Arrays) -> Arrays:
        """Take in a cut, with the geometry trained on its earlier side. Returns the signals' arrays."""
        rng = np.random.default_rng([self.config.seed, 7, self._added])
        self._arrays |= geometry
        if not self._added:
            self._fit_signals(cut, rng)
        hiding, hidden = self._hiding(cut, rng)
        scorer = self._scorer(hiding, hidden)
        for task, find in EXAMPLES.items():
            self._gather(task, scorer, find(hiding, rng))

        if self._added == self._cuts - 1:
            self._gather_audience(hiding, scorer.signals, rng)
        elif self._prunes and not self.config.trees:
            for key, examples in self._tasks.items():
                if key != Task.TRENDING and _labels(examples.fitting) >= MIN_LABELS_TO_NARROW:
                    examples.narrow(self.run.pool)

        # The summary's lists hide nothing, and know of no launch to come.
        found = later_examples(cut, rng)
        self._last_scorer = self._scorer(cut) if hidden.any() else scorer
        self._last_examples = self._apart(max(found, key=len))[1] if found else None
        self._added += 1
        return self._arrays

    def _gather_audience(self, cut: Cut, items: Signals, rng: np.random.Generator) -> None:
        users = audience_signals(items)
        scorer = scorer_of(users, {Task.LATER: self._start(AUDIENCE, users, Task.LATER)})
        scorer.offsets[np.diff(cut.before.events.indptr[: cut.before.n_users + 1]) == 0] = -np.inf
        by_item = later_examples(replace(turned_cut(cut, users.scope.log), time=None), rng)
        self._gather(AUDIENCE, scorer, [each.sample(MAX_AUDIENCE_ITEMS) for each in by_item])

    def _fit_signals(self, cut: Cut, rng: np.random.Generator) -> None:
        training = Training(cut.before, self.config, self.run, self._arrays)
        graphs = item_graphs(training)
        if self.is_brief and self.config.graphs == "all":
            graphs = replace(graphs, wanted=BRIEF_GRAPHS)
        self._arrays = fit_signals(training, (Graph,)) | training.packed("graph", graphs.mix(None))
        self._shares = self._chosen_shares(cut, graphs, rng)
        self._arrays = self._arrays | training.packed("graph", graphs.mix(self._shares))

    def _chosen_shares(self, cut: Cut, graphs: ItemGraphs, rng: np.random.Generator) -> dict[str, float]:
        found = later_examples(cut, rng)
        if not found:
            return graphs.even_shares()
        examples, view = self._apart(max(found, key=len))[0], WHOLE
        if cut.before.events.ordered:
            # The next item follows the last few events, and a longer stretch follows more of them.
            view = RECENT if cut.time is None and examples.labels.nnz < 1.5 * len(examples) else LATELY
        if self.is_brief:
            examples = examples.sample(BRIEF_MIX_EXAMPLES)
        return choose_shares(self.run.pool, self._scorer(cut), graphs, examples, view, self._prunes)

    def fitted(self) -> FittedRankers:
        fitted = FittedRankers(shares=self._shares)
        facts: dict[str, Any] = defaultdict(dict)
        for key, task in self._tasks.items():
            if _labels(task.fitting + task.checking) >= MIN_LABELS:
                fitted.rankers[key] = self._fit_task(key, task, fitted, facts)
        learned = {Task(key): ranker for key, ranker in fitted.rankers.items() if key != AUDIENCE}
        rankers = complete_rankers(self._last_scorer.signals, learned).values()
        fitted.used, fitted.facts = {name for ranker in rankers for name in ranker.names}, dict(facts)
        return fitted

    def _fit_task(self, key: str, task: _TaskExamples, fitted: FittedRankers, facts: dict[str, Any]) -> Ranker:
        pool, signals, in_periods = self.run.pool, task.signals, self._in_periods and key != AUDIENCE
        fit = CurveFit(pool, task.prior(in_periods), task.fitting + task.checking)
        fitting, checking = batches_of(pool, task.fitting), batches_of(pool, task.checking)
        margin = REPEAT_MARGIN * (in_periods and key == Task.LATER and signals.scope.log.cached(has_repeats))
        rule, share = rule_ranker(signals, task.task, task.start), 1.0

        checked = key in CHECKED_TASKS and min(_labels(task.fitting), _labels(task.checking)) >= MIN_LABELS
        if checked:
            fit.fit([fitting], rounds=2)
            unchecked = _with_margin(fit.ranker, margin)
            share = learned_share(pool, unchecked, rule, checking)
            facts["learned_shares"][str(key)] = share
            if key == Task.LATER:
                facts |= self._quality(unchecked)
        periods = [each for each in (fitting, checking) if each] if self._cuts > 1 else [fitting + checking]
        fit.fit(periods, rounds=2 if checked else 3)
        if not self.config.trees and self._prunes:
            task.prune(fit)
        ranker = blended(_with_margin(fit.ranker, margin), rule, share)

        if key == Task.LATER:
            facts["importance"] = _importances(fit)
            fitted.dial = dial_strength(pool, ranker, self._last_scorer.discounts, periods[-1])
        if self.config.trees and key in (Task.LATER, Task.NEXT) and share == 1:
            unread = fit.prior.of_items & in_periods
            trees = grow_trees(ranker, task.fitting + task.checking, unread, self.config, pool.threads)
            ranker = replace(ranker, trees=trees)
        # With flat curves, the dropped features show that they were tried.
        return ranker.joined(Ranker.linear(dict.fromkeys(task.dropped, 0.0)))

    def _quality(self, ranker: Ranker) -> dict[str, Any]:
        scorer, examples = self._last_scorer, self._last_examples
        offsets = np.where(scorer.signals.scope.log.event_counts > 0, scorer.offsets, np.float32(-np.inf))
        scorer = replace(scorer, rankers={Task.LATER: ranker}, offsets=offsets)
        found = quality(self.run.pool, scorer, examples) if examples else None
        return {} if found is None else {"quality": found}


def _with_margin(ranker: Ranker, margin: float) -> Ranker:
    biases = ranker.biases.copy()
    biases[OWN] += margin
    return replace(ranker, biases=biases)


def _importances(fit: CurveFit) -> dict[str, float]:
    """Each signal's share of what the fit would lose without it, from the largest down."""
    sources = np.array([name.partition(".")[0] for name in fit.ranker.names])
    losses = {
        name: fit.loss_without(sources == name, name == OwnHistory.name) for name in dict.fromkeys(sources.tolist())
    }
    total = sum(losses.values()) or 1.0
    return {name: round(loss / total, 3) for name, loss in sorted(losses.items(), key=lambda pair: -pair[1])}
