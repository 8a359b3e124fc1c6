"""Fitting a ranker's curves: the likelihood of the labels under a softmax over each example's candidates.

The loss is convex. A penalty keeps each curve near a straight line of its starting slope, and each group's curves
near the others', so a small log learns little and a large one as much as it can show.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby

import numpy as np

from dhrec.core.errors import FitError
from dhrec.core.parallel import Pool
from dhrec.kernels.features import SEGMENTS
from dhrec.ranking.batches import Batch, parameters_of
from dhrec.ranking.curves import FAR, GROUPS, OTHER, OWN, Ranker
from dhrec.ranking.shortlists import Shortlists, joined

ENTRIES_PER_TASK = 30_000
CURVATURE_ENTRIES = 80_000
ITERATIONS = 8
# Closer together toward the top, where the lists are decided.
KNOT_QUANTILES = (0.15, 0.4, 0.6, 0.8, 0.93)
# Each is worth about this many labels, for a change of one log-odds over one standard deviation of a feature.
PULL_TO_START, PULL_STRAIGHT, PULL_TOGETHER, PULL_OF_BIAS, PULL_OF_FIXED = 1.0, 10.0, 1.0, 0.02, 1e7
# Users' events of one period share its fashions, so they show less than their number suggests.
PULL_TO_START_IN_PERIODS, PULL_STRAIGHT_IN_PERIODS = 10.0, 30.0
# All labels of a period are one observation of a feature of items, so its pulls are shares of one period's labels:
# on a feature that starts with a weight, on one that starts with none, and toward a straight line.
PULL_OF_ANCHOR, PULL_OF_CORRECTION, PULL_STRAIGHT_OF_ITEMS = 0.0015, 0.007, 1.0
# An item that sells far more or less in a period than the ranker expects, as in a promotion, gets an offset for that
# period, so that no curve bends to explain it. The offset is pulled toward 0 by this many labels.
PRIOR_LABELS_OF_BURST = 5.0


@dataclass(frozen=True)
class Prior:
    """Where the curves start, with masks of the features that describe items and of those that keep their slopes."""

    start: Ranker
    of_items: np.ndarray
    fixed: np.ndarray
    # Whether the examples come from periods of time, and not from a cut in each user's history.
    in_periods: bool = False

    def penalty(self, scales: np.ndarray, labels_per_period: float) -> np.ndarray:
        """The matrix Q of the penalty d' Q d / 2, for the parameters' distance d from where they start."""
        to_start, straight = np.full(len(scales), PULL_TO_START), np.full(len(scales), PULL_STRAIGHT)
        if self.in_periods:
            labels, anchors = labels_per_period * self.of_items, self.start.slopes[OTHER, :, 0] != 0
            to_start = PULL_TO_START_IN_PERIODS + labels * np.where(anchors, PULL_OF_ANCHOR, PULL_OF_CORRECTION)
            straight = PULL_STRAIGHT_IN_PERIODS + labels * PULL_STRAIGHT_OF_ITEMS

        def with_bias(matrix: np.ndarray, corner: float = 0.0) -> np.ndarray:
            return np.block([[matrix, np.zeros((len(matrix), 1))], [np.zeros((1, len(matrix))), corner]])

        def of_size(pulls: np.ndarray | float) -> np.ndarray:
            return with_bias(np.diag(np.repeat(scales**2 * pulls, SEGMENTS)))

        bends, gaps = np.diff(np.eye(SEGMENTS), axis=0), np.array([[-1, 1, 0], [-1, 0, 1]])
        of_bends = with_bias(np.kron(np.diag(scales**2 * straight), bends.T @ bends), PULL_OF_BIAS)
        return (
            np.kron(np.eye(len(GROUPS)), of_bends + of_size(PULL_OF_FIXED * self.fixed))
            + np.kron(gaps.T @ gaps, of_size(PULL_TOGETHER))
            + np.kron(np.diag([1, 0, 0]), of_size(to_start))
        )


def with_parameters(ranker: Ranker, parameters: np.ndarray) -> Ranker:
    table = parameters.reshape(len(GROUPS), -1).astype(np.float32)
    slopes = np.ascontiguousarray(table[:, :-1]).reshape(ranker.slopes.shape)
    return replace(ranker, slopes=slopes, biases=np.ascontiguousarray(table[:, -1]))


def batches_of(pool: Pool, lists: Sequence[Shortlists]) -> list[Batch]:
    ends = np.cumsum([len(each.items) for each in lists]) // ENTRIES_PER_TASK
    runs = groupby(zip(ends.tolist(), lists, strict=True), key=lambda pair: pair[0])
    return pool.map(lambda run: Batch(joined(run)), [[each for _, each in run] for _, run in runs])


def _knots_and_scales(lists: Sequence[Shortlists]) -> tuple[np.ndarray, np.ndarray]:
    """Knots where the labels' values lie, and each feature's spread among them. Zeros mean absent, and are left out."""
    values = np.hstack([each.values[:, each.targets > 0] for each in lists])
    present = [line[line != 0] if line.any() else line for line in values]
    knots = np.array([[-FAR, *np.quantile(line, KNOT_QUANTILES), FAR] for line in present], np.float32)
    spreads = [max(float(line.std()), float(every.std()), 0.02) for line, every in zip(present, values, strict=True)]
    return knots, np.array(spreads)


def _mass(batches: Sequence[Batch]) -> float:
    return sum(float(each.masses.sum()) for each in batches)


def inverse_root(hessian: np.ndarray) -> np.ndarray:
    """R, such that R R^T is about the inverse."""
    from scipy.linalg import lapack

    sizes = np.sqrt(np.abs(np.diag(hessian))) + 1e-3
    # Its float32 sums can leave a flat direction slightly negative, so the diagonal rises until it has a factor.
    for rise in np.logspace(-4, 4, 9):
        factor, failed = lapack.dpotrf(hessian / sizes / sizes[:, None] + rise * np.eye(len(sizes)))
        if not failed and np.isfinite(factor).all():
            return lapack.dtrtri(factor)[0] / sizes[:, None]
    raise FitError("The ranker cannot be fitted: the values of some signal are too large, or are not numbers.")


class CurveFit:
    """A ranker in the course of its fitting, which can go on with more examples."""

    def __init__(self, pool: Pool, prior: Prior, lists: Sequence[Shortlists]) -> None:
        """The knots are placed by the labels of `lists`."""
        self.pool, self.prior = pool, prior
        knots, self._scales = _knots_and_scales(lists)
        self.ranker = replace(prior.start, knots=knots)
        self._first = self._parameters = parameters_of(prior.start.slopes, prior.start.biases)
        self._rounds = 0

    def fit(self, periods: Sequence[Sequence[Batch]], rounds: int) -> None:
        batches = [batch for period in periods for batch in period]
        labels = sum(float(each.lists.targets.sum()) for each in batches)
        penalty = self.prior.penalty(self._scales, labels / len(periods))
        self._sample = batches[:: max(sum(len(each.targets) for each in batches) // CURVATURE_ENTRIES, 1)]
        for _ in range(rounds):
            # The starting ranker's top is not yet worth a focus.
            self.pool.map(partial(Batch.focus, ranker=self.ranker if self._rounds else None), batches)
            for period in periods if self.prior.in_periods else ():
                self._offset_bursts(period)
            self._mass = _mass(batches)
            hessians = self.pool.map(partial(Batch.hessian, ranker=self.ranker), self._sample)
            self._root = inverse_root(sum(hessians) * self._mass / _mass(self._sample) + penalty)
            self._descend(batches, penalty)
            self._rounds += 1

    def _offset_bursts(self, period: Sequence[Batch]) -> None:
        items = np.concatenate([each.lists.items for each in period])
        taken = np.bincount(items, np.concatenate([each.targets for each in period]))
        expected = np.concatenate(self.pool.map(partial(Batch.expected, ranker=self.ranker), period))
        bursts = np.log((taken + PRIOR_LABELS_OF_BURST) / (np.bincount(items, expected) + PRIOR_LABELS_OF_BURST))
        for batch in period:
            batch.offsets = batch.offsets + bursts[batch.lists.items].astype(np.float32)

    def _descend(self, batches: Sequence[Batch], penalty: np.ndarray) -> None:
        """In the coordinates that a sample's Hessian makes round, L-BFGS needs few steps."""
        from scipy.optimize import minimize  # A tenth of the start-up of any command, so only where it is used.

        def objective(step: np.ndarray) -> tuple[float, np.ndarray]:
            trial = self._parameters + self._root @ step
            current, pull = with_parameters(self.ranker, trial), penalty @ (trial - self._first)
            losses, gradients = zip(*self.pool.map(lambda each: each.loss_and_gradient(current), batches), strict=True)
            return sum(losses) + pull @ (trial - self._first) / 2, (sum(gradients) + pull) @ self._root

        options = {"maxiter": ITERATIONS, "ftol": 1e-6}
        step = minimize(objective, np.zeros(len(self._first)), jac=True, method="L-BFGS-B", options=options).x
        self._parameters = self._parameters + self._root @ step
        self.ranker = with_parameters(self.ranker, self._parameters)

    def prune(self, bars: np.ndarray, essentials: Sequence[np.ndarray]) -> None:
        """Give no weight to features that add less than their bar to a label's log-likelihood, the least useful first.

        The others make up for each that goes. One feature of each mask of `essentials` stays. The loss is taken to be
        quadratic, as in Hassibi and Stork's Optimal Brain Surgeon.
        """
        parameters, inverse = self._parameters, self._root @ self._root.T
        table = np.arange(len(parameters)).reshape(len(GROUPS), -1)[:, :-1].reshape(self.ranker.slopes.shape)
        kept = np.ones(len(bars), bool)
        while True:
            needed = sum(each for each in essentials if np.count_nonzero(each & kept) == 1)
            features = np.flatnonzero((bars > 0) & kept & (needed == 0))
            blocks = [table[:, feature].ravel() for feature in features]
            shifts = [np.linalg.solve(inverse[np.ix_(each, each)], parameters[each]) for each in blocks]
            losses = [parameters[each] @ shift / 2 for each, shift in zip(blocks, shifts, strict=True)]
            worth = np.array(losses) / (bars[features] * self._mass)
            if worth.min(initial=np.inf) >= 1:
                break
            cheapest = int(worth.argmin())
            kept[features[cheapest]] = False
            columns = inverse[:, blocks[cheapest]]
            parameters = parameters - columns @ shifts[cheapest]
            inverse = inverse - columns @ np.linalg.solve(columns[blocks[cheapest]], columns.T)
        parameters[table[:, ~kept].ravel()] = 0
        self._parameters, self.ranker = parameters, with_parameters(self.ranker, parameters)

    def loss_without(self, features: np.ndarray, own_bias: bool) -> float:
        """How much worse the fit is without a mask of features and, with `own_bias`, without that group's lead.

        The features' terms give way to their mean over each group's labels, so the groups stay on one scale.
        """
        ranker, total = self.ranker, 0.0
        chosen = replace(ranker, slopes=ranker.slopes * features[:, None], biases=0 * ranker.biases)
        for batch in self._sample:
            whole, terms = batch.scores(ranker), batch.scores(chosen)
            scores = whole - terms
            for places in batch.members.values():
                scores[places] += np.average(terms[places], weights=batch.targets[places] + 1e-9)
            if own_bias and OWN in batch.members and OTHER in batch.members:
                scores[batch.members[OWN]] -= scores[batch.members[OWN]].mean() - scores[batch.members[OTHER]].mean()
            total += batch.loss(scores) - batch.loss(whole)
        return max(total, 0.0)
