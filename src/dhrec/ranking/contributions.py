"""Splitting a score into parts that add up to it."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from dhrec.ranking.curves import OWN
from dhrec.ranking.scorer import LOOK_BONUS, RankedScores
from dhrec.signals.own_history import OwnHistory

NO_SOURCE = -1


class Contribution(NamedTuple):
    """A share of an item's score. `source` is the other item of the history that it comes from, if there is one."""

    part: str
    signal: str
    source: int
    value: float


def contributions(scores: RankedScores, items: np.ndarray) -> list[list[Contribution]]:
    """For each item, what its boosted score is the sum of, with the semantic shares from the strongest down.

    A feature's term is shared out among the history in proportion to each item's weight in that feature.
    """
    ranker, (groups, values, looked) = scores.ranker, scores.values(np.zeros(1, np.intp), items[None])
    terms, corrections = ranker.terms(values, groups), np.zeros(groups.shape)
    if ranker.trees is not None:
        corrections = ranker.trees.corrections(values, groups, ranker.totals(values, groups))
    signals = [scores.scorer.signals.of(name) for name in ranker.names]
    links, item_terms, found = [feature.reasons(0, items) for feature in scores.features], scores.item_terms(items), []
    for place, item in enumerate(items.tolist()):
        plain = {"geometry": 0.0, "popularity": float(item_terms[place])}
        semantic: dict[tuple[str, int], float] = defaultdict(float)
        if (group := groups[0, place]) == OWN:
            semantic[OwnHistory.name, NO_SOURCE] += float(ranker.biases[OWN])
        else:
            plain["popularity"] += float(ranker.biases[group])
        for signal, term, reasons in zip(signals, terms[0, place].tolist(), links, strict=True):
            if signal.part in plain:
                plain[signal.part] += term
            elif term and reasons is not None and (total := reasons[1][place].sum(dtype=np.float64)) > 0:
                linked = np.flatnonzero(reasons[1][place])
                shares = term / total * reasons[1][place][linked].astype(np.float64)
                for source, share in zip(reasons[0][linked].tolist(), shares.tolist(), strict=True):
                    semantic[signal.name, NO_SOURCE if source == item else source] += share
            elif term:
                semantic[signal.name, NO_SOURCE] += term
        if looked is not None and looked[0, place]:
            semantic[OwnHistory.name, NO_SOURCE] += LOOK_BONUS
        if corrections[0, place]:
            semantic["trees", NO_SOURCE] = float(corrections[0, place])
        strongest = sorted(semantic.items(), key=lambda pair: -pair[1]) or [(("graph", NO_SOURCE), 0.0)]
        found.append(
            [
                Contribution("geometry", "geometry", NO_SOURCE, plain["geometry"]),
                *(Contribution("semantic", name, source, value) for (name, source), value in strongest),
                Contribution("popularity", "popularity", NO_SOURCE, plain["popularity"]),
            ]
        )
        if (boosts := scores.candidates.offsets) is not None and boosts[item]:
            found[-1].append(Contribution("boost", "boost", NO_SOURCE, float(boosts[item])))
    return found
