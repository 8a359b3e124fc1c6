"""The score: a sum of one learned curve for each feature.

A curve is piecewise linear and passes through the origin. The items of a user's own history, and new items,
each have their own curves and their own bias, so that all three groups meet on one scale of log-odds.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from dhrec.kernels.features import SEGMENTS, add_curve, curve_terms, curve_totals
from dhrec.ranking.trees import Trees
from dhrec.signals.base import shaped

OTHER, OWN, NEW = GROUPS = range(3)
# The outer knots, far enough out that the end segments go on as straight lines.
FAR = 1e6


@dataclass(frozen=True, eq=False)
class Ranker:
    """`knots` is (features, SEGMENTS + 1), and `slopes` (groups, features, SEGMENTS).

    Unless it `scores_repeats`, an item of the history is scored like any other. Unless it `scores_looks`, it has never
    met an item that was only viewed or put in a cart.
    """

    names: tuple[str, ...]
    knots: np.ndarray
    slopes: np.ndarray
    biases: np.ndarray
    scores_repeats: bool
    trees: Trees | None = None
    scores_looks: bool = False

    def __post_init__(self) -> None:
        # As those of a loaded model are, so that kernels are compiled once for both.
        self.knots.flags.writeable = self.slopes.flags.writeable = self.biases.flags.writeable = False

    @classmethod
    def linear(cls, weights: Mapping[str, float], scores_repeats: bool = False, new_bias: float = 0.0) -> "Ranker":
        knots = np.tile(np.array([-FAR, *[0] * (SEGMENTS - 1), FAR], np.float32), (len(weights), 1))
        slopes = np.zeros((len(GROUPS), len(weights), SEGMENTS), np.float32)
        slopes += np.array(list(weights.values()), np.float32)[:, None]
        return cls(tuple(weights), knots, slopes, np.array([0, 0, new_bias], np.float32), scores_repeats)

    def joined(self, other: "Ranker") -> "Ranker":
        """With the curves of the other's features added."""
        if not other.names:
            return self
        knots, slopes = np.vstack([self.knots, other.knots]), np.hstack([self.slopes, other.slopes])
        return replace(self, names=self.names + other.names, knots=knots, slopes=slopes, trees=None)

    def only(self, names: list[str]) -> "Ranker":
        """With the curves of these features alone. Trees read features by their places, so they go if any does."""
        if tuple(names) == self.names:
            return self
        places = [self.names.index(name) for name in names]
        slopes = np.ascontiguousarray(self.slopes[:, places])
        return replace(self, names=tuple(names), knots=self.knots[places], slopes=slopes, trees=None)

    @cached_property
    def curves(self) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Each feature's knots, and its slopes for the other items and for the new ones."""
        return list(zip(self.knots, self.slopes[OTHER], self.slopes[NEW], strict=True))

    @cached_property
    def steepest(self) -> float:
        return float(np.abs(self.slopes).max(axis=(0, 2), initial=0).sum())

    def terms(self, values: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """Each feature's part of the score, for float64 values (..., features) of items in groups (...)."""
        terms, shape = np.empty_like(values), (groups.size, len(self.names))
        curve_terms(values.reshape(shape), groups.reshape(-1), self.knots, self.slopes, terms.reshape(shape))
        return terms

    def totals(self, values: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """The sum of the terms and the group's bias, for items (rows, n)."""
        totals = np.empty(groups.shape)
        curve_totals(values, groups, self.knots, self.slopes, self.biases, totals)
        return totals

    def add_term(self, feature: int, group: int, values: np.ndarray, scores: np.ndarray) -> None:
        """`terms` for one feature of very many items, in float32."""
        add_curve(values.reshape(-1), self.knots[feature], self.slopes[group, feature], scores.reshape(-1))

    def stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        facts = {"features": list(self.names), "scores_repeats": self.scores_repeats, "scores_looks": self.scores_looks}
        trees = {} if self.trees is None else under("trees", self.trees.stored())
        return facts, {"knots": self.knots, "slopes": self.slopes, "biases": self.biases} | trees

    @classmethod
    def from_stored(cls, facts: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> "Ranker":
        count = len(facts["features"])
        return cls(
            tuple(facts["features"]),
            shaped(arrays["knots"], count, SEGMENTS + 1),
            shaped(arrays["slopes"], len(GROUPS), count, SEGMENTS),
            shaped(arrays["biases"], len(GROUPS)),
            facts["scores_repeats"],
            Trees.from_stored(trees, count) if (trees := within("trees", arrays)) else None,
            facts["scores_looks"],
        )


def within(prefix: str, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The arrays whose names start with `prefix` and a dot, without that."""
    return {name.removeprefix(f"{prefix}."): array for name, array in arrays.items() if name.startswith(f"{prefix}.")}


def under(prefix: str, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {f"{prefix}.{name}": array for name, array in arrays.items()}
