"""The contract between a model and the ranking: contexts go in, and their scores come out."""

from dataclasses import dataclass

import numpy as np

from dhrec.kernels.selection import shortlist_rows, strike_out
from dhrec.signals.contexts import Contexts

# A generous bound on the relative error of a few float32 operations.
ROUNDING = 1e-6
# What a kernel takes for `Candidates.allowed` when every item is.
NO_FILTER = np.empty(0, bool)


@dataclass(frozen=True)
class Candidates:
    """Which items may be listed: those that are `allowed` and, with `unseen`, outside the history.

    With `only_seen` they come from the history alone. `offsets` holds the logarithm of each item's boost.
    `top_k` applies both, so a scorer need not know about them.
    """

    allowed: np.ndarray | None = None
    unseen: bool = True
    only_seen: bool = False
    offsets: np.ndarray | None = None

    def __post_init__(self) -> None:
        if self.only_seen:
            object.__setattr__(self, "unseen", False)

    @property
    def mask(self) -> np.ndarray:
        """`allowed` as kernels take it: empty where every item is."""
        return NO_FILTER if self.allowed is None else self.allowed

    @property
    def thinning(self) -> float:
        """How many items there are for each allowed one."""
        return 1.0 if self.allowed is None else len(self.allowed) / (int(np.count_nonzero(self.allowed)) or 1)


@dataclass(slots=True)
class Lists:
    """(contexts, k) arrays, best first. -1 marks the places that a short list leaves empty."""

    items: np.ndarray
    scores: np.ndarray


class Scores:
    """The scores of some contexts. `rough` may be off by `slack`, and `exact` decides the order."""

    slack = 0.0
    # False where a score is a count or a sum of weights. A boost then scales the score itself.
    log_odds = True
    _masked: np.ndarray | None = None

    def __init__(self, contexts: Contexts, candidates: Candidates) -> None:
        self.contexts, self.candidates = contexts, candidates

    def rough(self) -> np.ndarray:
        """A fresh float32 array of (contexts, items)."""
        raise NotImplementedError

    def exact(self, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        """float64 scores for items (len(rows), n). A place that holds -1 may get any value."""
        raise NotImplementedError

    def boosted(self) -> "Scores":
        """These scores with the candidates' boosts."""
        return self if self.candidates.offsets is None else BoostedScores(self, self.candidates.offsets)

    def _masked_scores(self, scores: np.ndarray) -> np.ndarray:
        """These scores, now -inf for whatever may not be listed."""
        histories, candidates = self.contexts.histories, self.candidates
        strike_out(scores, candidates.mask, candidates.unseen, histories.indptr, histories.indices)
        return scores

    def shortlist(self, rows: np.ndarray, depth: int) -> tuple[np.ndarray, np.ndarray]:
        """Each row's best candidates, -1 where they run out, and a bound on the scores of all the others."""
        if self._masked is None:
            self._masked = self._masked_scores(self.rough())
        items, bounds = np.empty((len(rows), min(depth, self._masked.shape[1])), np.int32), np.empty(len(rows))
        shortlist_rows(self._masked, rows, float(self.slack), items, bounds)
        return items, bounds

    def level(self, row: int) -> bool:
        """Whether a shortlisted row gave all its candidates one rough score.

        BLAS rounds equal products differently from tile to tile. Scores that differ by no more than that are made
        equal here, so that the row's next shortlist goes by ID.
        """
        if self._masked is None:
            return False
        scores = self._masked[row]
        listable, top = scores > -np.inf, scores.max()
        spread = top - scores.min(where=listable, initial=top)
        if spread <= min(2 * self.slack, 10 * ROUNDING * (1 + abs(top))):
            scores[listable] = top
        return bool(spread == 0)


class BoostedScores(Scores):
    """Other scores, with each item's odds scaled by its boost."""

    def __init__(self, plain: Scores, offsets: np.ndarray) -> None:
        super().__init__(plain.contexts, plain.candidates)
        self.plain, self.offsets, self.log_odds = plain, offsets, plain.log_odds

    def _boosted(self, scores: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        if self.log_odds:
            return scores + offsets
        # A negative score is divided, so that a boost above 1 never lowers an item.
        return scores * np.exp(np.sign(scores) * offsets)

    def rough(self) -> np.ndarray:
        return self._boosted(self.plain.rough(), self.offsets.astype(np.float32))

    def shortlist(self, rows: np.ndarray, depth: int) -> tuple[np.ndarray, np.ndarray]:
        items, bounds = super().shortlist(rows, depth)
        reach = max(self.offsets.max(), -self.offsets.min())
        slack = self.plain.slack + ROUNDING * reach if self.log_odds else self.plain.slack * np.exp(reach)
        return items, bounds * (1 + np.sign(bounds) * ROUNDING * (1 + reach)) + slack

    def exact(self, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        return self._boosted(self.plain.exact(rows, items), self.offsets[items])


class Scorer:
    def score(self, contexts: Contexts, candidates: Candidates, debias: float) -> Scores:
        raise NotImplementedError

    def fallback(self) -> "tuple[Scorer, Contexts] | None":
        """What an unknown user gets: a scorer, and one context for it. None means the most popular items."""
        return None

    def similarities(self, items: np.ndarray) -> np.ndarray | None:
        """The cosines among some items, for variety where there are no titles. None if the model has none."""
        return None
