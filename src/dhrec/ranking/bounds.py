"""Features' terms of the score for very many items at once, as upper bounds or as estimates."""

from dataclasses import dataclass

import numpy as np

from dhrec.kernels import bounds
from dhrec.kernels.compile import zero_table
from dhrec.kernels.intrinsics import CODE_BLOCK
from dhrec.ranking.curves import NEW, OTHER, Ranker
from dhrec.signals.features import Closeness, Cosines

Scanned = Closeness | Cosines


def form_of(feature: Scanned) -> int:
    if isinstance(feature, Cosines):
        return bounds.COSINE
    return bounds.FLAT if feature.items.flat else bounds.HYPERBOLIC


def table_of(feature: Scanned) -> tuple[np.ndarray, np.ndarray]:
    """The items' vectors, and their times if they are points."""
    if isinstance(feature, Cosines):
        return feature.vectors, np.empty(0, np.float32)
    return feature.items.spatial, feature.items.times


def _queries(features: list[Scanned], rows: slice) -> tuple[np.ndarray, np.ndarray]:
    """Each context's vectors in turn, and by feature and context which of them count."""
    vectors, placed = [], []
    for feature in features:
        if isinstance(feature, Cosines):
            vectors.append(feature.means[rows])
            placed.append(np.ones(len(vectors[-1]), bool))
        else:
            vectors.append(feature.points.spatial[rows])
            placed.append(feature.placed[rows])
    return np.concatenate(vectors, axis=1).reshape(-1, vectors[0].shape[1]), np.array(placed)


@dataclass(frozen=True, eq=False)
class Codes:
    """Some rows of a table at one byte a coordinate, in blocks."""

    codes: np.ndarray
    facts: np.ndarray
    groups: np.ndarray
    blocks: np.ndarray

    @classmethod
    def of(cls, table: np.ndarray, times: np.ndarray, groups: np.ndarray, rows: np.ndarray | None = None) -> "Codes":
        """Of all rows, or of these, where -1 leaves a gap."""
        rows = np.arange(len(table), dtype=np.int32) if rows is None else rows
        count = -(-len(rows) // CODE_BLOCK)
        # A load that straddles two cache lines is slower, so both are laid out as tables.
        codes = zero_table(count, table.shape[1] // 4 * CODE_BLOCK).view(np.int16)
        codes = codes.reshape(count, table.shape[1] // 4, CODE_BLOCK, 2)
        facts = zero_table(len(bounds.FACTS), count * CODE_BLOCK)
        bounds.encode_rows(table, times, rows, codes, facts)
        return cls(codes, facts, np.resize(groups[rows], count * CODE_BLOCK), np.arange(count, dtype=np.int32))


@dataclass(frozen=True, eq=False)
class Scan:
    """The curves of a signal's features over one table, as `add_bounds` takes them. One pass serves them all.

    `places` are the features' places in their ranker, and the methods take the features in that order.
    """

    signal: str
    places: list[int]
    form: int
    falling: np.ndarray
    rising: np.ndarray

    @classmethod
    def of(cls, ranker: Ranker, places: list[int], form: int) -> "Scan":
        bits = (bounds.FIRST_BIN + np.arange(bounds.BINS + 1, dtype=np.int32)) << bounds.BIN_SHIFT
        edges = bits.view(np.float32).astype(np.float64)
        values = [-np.arccosh(edges), -np.sqrt(2 * edges - 2), np.append(2, 2 - edges[1:])][form]
        low, high = ranker.knots[places, :-1, None], ranker.knots[places, 1:, None]
        runs = values.clip(low, high) - np.clip(0, low, high)
        # The value falls as x rises, so a positive slope is largest at a bin's start, and a negative one at its end.
        slopes = ranker.slopes[:, places].swapaxes(0, 1)
        falling = (slopes.clip(min=0) @ runs[..., :-1]).astype(np.float32)
        rising = (slopes.clip(max=0) @ runs[..., 1:]).astype(np.float32)
        rising = rising if (slopes[:, [OTHER, NEW]] < 0).any() else rising[..., :0]
        signal = ranker.names[places[0]].partition(".")[0]
        return cls(signal, places, form, falling.reshape(len(places), -1), rising.reshape(len(places), -1))

    def add(
        self, features: list[Scanned], rows: slice, codes: Codes, blocks: np.ndarray, cautious: bool, out: np.ndarray
    ) -> None:
        """Add the terms of some of the contexts, for the items of some blocks."""
        queries, items = _queries(features, rows), (codes.codes, codes.facts, codes.groups, blocks)
        bounds.add_bounds(*queries, self.form, *items, self.falling, self.rising, cautious, out)

    def add_at(self, features: list[Scanned], row: int, groups: np.ndarray, items: np.ndarray, out: np.ndarray) -> None:
        """Add one context's estimated terms for some items."""
        queries, table = _queries(features, slice(row, row + 1)), table_of(features[0])
        bounds.add_estimates(*queries, self.form, *table, groups, items, self.falling, self.rising, out)
