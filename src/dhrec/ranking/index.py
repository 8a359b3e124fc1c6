"""Retrieval for catalogues too large to scan: k-means cells of the items' points, of which a request reads a few.

A cell holds items of one band of popularity, and is judged by the whole score of its mean point. So the choice of cells
follows popularity and `debias` too. Their best items join the other signals' candidates, and are scored exactly.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from dhrec.core.caching import unlocked_property
from dhrec.core.errors import UnsupportedError, import_extra
from dhrec.embedding.graphs.rows import Rows
from dhrec.embedding.points import Points
from dhrec.kernels.cells import best_blocks, best_items, best_read_items, gather_blocks, join_candidates
from dhrec.kernels.features import add_class_terms
from dhrec.kernels.intrinsics import CODE_BLOCK
from dhrec.kernels.sums import free_slots
from dhrec.ranking.bounds import Codes, Scan, Scanned
from dhrec.ranking.curves import NEW, OTHER
from dhrec.ranking.scorer import ItemScores, RankedScorer, RankedScores
from dhrec.ranking.scores import Candidates
from dhrec.signals.contexts import Contexts
from dhrec.signals.features import Closeness

# Degrees within a band differ by at most this factor.
BAND_RATIO = 4.0
CELLS_PER_ROOT = 1.5
# For each place of its shortlist, a request reads this many items' codes. It takes a closer look at this many of them,
# and at this many linked items.
READ_PER_PLACE, FOUND_PER_PLACE, LINKED_PER_PLACE = 150, 3, 100
# A list that the unread cells might still change, within this many log-odds, is searched again until enough is read.
# A cell's mean says less about the tail, so the margin grows with `debias`.
MARGIN, ENOUGH_READ = 0.25, 100_000
MIN_BOUND = np.finfo(np.float64).min
NO_ITEMS, NO_TERMS = np.empty(0, np.int32), np.empty(0, np.float32)


def _cell_numbers(points: np.ndarray) -> np.ndarray:
    """Cells follow direction alone, so that items far from the origin do not claim them all."""
    count = min(int(math.sqrt(len(points)) * CELLS_PER_ROOT), len(points) // CODE_BLOCK)
    if count < 2:
        return np.zeros(len(points), np.int64)
    settings = {"niter": 8, "spherical": True, "min_points_per_centroid": 1, "max_points_per_centroid": 32}
    means = import_extra("faiss", "index").Kmeans(points.shape[1], count, **settings)
    means.train(points / np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1e-9))
    return np.unique(means.assign(points)[1], return_inverse=True)[1]


@dataclass(frozen=True, eq=False)
class Cells:
    """Cell c has the blocks starts[c] to starts[c + 1] of `items`, where -1 fills a last block."""

    starts: np.ndarray
    items: np.ndarray
    centres: Codes

    @classmethod
    def of(cls, points: Points, counts: np.ndarray, discounts: np.ndarray) -> "Cells":
        bands = np.where(counts > 0, np.log(np.maximum(counts, 1)) // math.log(BAND_RATIO), -1)
        # The discount starts with a step, so no cell has items of both the head and the tail.
        bands = 2 * bands + (discounts > 0)
        of_item = np.full(len(counts), -1)
        for band in np.unique(bands):
            of_item[bands == band] = of_item.max() + 1 + _cell_numbers(points.spatial[bands == band])
        order, sizes = np.argsort(of_item, kind="stable"), np.bincount(of_item)
        firsts, starts = np.cumsum(sizes) - sizes, np.append(0, np.cumsum(-(-sizes // CODE_BLOCK)))
        items = np.full(starts[-1] * CODE_BLOCK, -1, np.int32)
        items[np.arange(len(order)) + np.repeat(starts[:-1] * CODE_BLOCK - firsts, sizes)] = order
        spatial = np.add.reduceat(points.spatial[order], firsts) / sizes[:, None].astype(np.float32)
        times = np.add.reduceat(points.times[order], firsts) / sizes.astype(np.float32)
        groups = np.where(counts[order[firsts]] > 0, np.int8(OTHER), np.int8(NEW))
        return cls(starts, items, Codes.of(spatial, times, groups))

    def arranged(self, values: np.ndarray, filler: float) -> np.ndarray:
        """A value for each item, in the cells' order."""
        return np.where(self.items >= 0, values[self.items], values.dtype.type(filler))

    def typical(self, arranged: np.ndarray) -> np.ndarray:
        """Each cell's score: the logarithm of the mean odds, so that a few boosted or trending items count."""
        firsts, sizes = self.starts[:-1] * CODE_BLOCK, np.diff(self.starts) * CODE_BLOCK
        peaks = np.maximum.reduceat(arranged, firsts)
        odds = np.add.reduceat(np.exp(arranged - np.repeat(peaks, sizes)), firsts)
        return peaks + np.log(odds / np.add.reduceat(self.items >= 0, firsts, dtype="f4"))


@dataclass(frozen=True, eq=False)
class IndexedScorer(RankedScorer):
    cells: Cells

    @classmethod
    def of(cls, exact: RankedScorer) -> "IndexedScorer":
        points, events = exact.signals.geometry.items, exact.signals.scope.log.events
        if points.flat:
            raise UnsupportedError("The index serves hyperbolic models only.")
        import_extra("faiss", "index")
        cells = Cells.of(points, np.bincount(events.items, minlength=events.n_items), exact.discounts)
        return cls(exact.signals, exact.rankers, exact.offsets, exact.discounts, cells)

    def ranked(self, contexts: Contexts, candidates: Candidates, debias: float) -> RankedScores:
        return _IndexedScores(contexts, candidates, self, debias)

    def arranged(self, scores: ItemScores) -> tuple[np.ndarray, np.ndarray]:
        """The items' own scores in the cells' order, and one for each cell."""
        if "cells" not in scores.cache:
            arranged = self.cells.arranged(scores.values, -np.inf)
            scores.cache["cells"] = arranged, self.cells.typical(arranged)
        return scores.cache["cells"]


class _IndexedScores(RankedScores):
    scorer: IndexedScorer

    @unlocked_property
    def _scanned(self) -> list[tuple[Scan, list[Scanned]]]:
        return [(scan, self.scanned(scan)) for scan in self.plan.scans]

    @unlocked_property
    def _sparse(self) -> list[Rows]:
        """The terms of each sparse feature."""
        return [replace(self.feature(place).sums, data=self.sparse_terms(place)) for place in self.plan.sparse]

    @unlocked_property
    def _by_class(self) -> list[tuple[np.ndarray, np.ndarray]]:
        return [(self.class_terms(place), self.feature(place).classes) for place in self.plan.by_class]

    def _add_class_terms(self, row: int, items: np.ndarray, scores: np.ndarray) -> None:
        for terms, classes in self._by_class:
            own_terms = np.ascontiguousarray(terms[:, row : row + 1])
            add_class_terms(own_terms, classes[items], self.scorer.groups[items], scores[None])

    def _of_best_cells(self, row: int, count: int, wanted: int, hidden: np.ndarray) -> tuple[np.ndarray, float]:
        """The best of `count` items of the most promising cells, and a guess at the best score in all other cells.

        The guess is the best score in the later cells that were read, but for the `hidden` items, which lie near the
        history wherever their cells do. These scores lack the sparse terms.
        """
        scorer, cells, rows = self.scorer, self.scorer.cells, slice(row, row + 1)
        fixed, of_cells = scorer.arranged(self.item_scores)
        promise = of_cells.copy()
        for scan, features in self._scanned:
            if isinstance(features[0], Closeness):
                scan.add(features, rows, cells.centres, cells.centres.blocks, False, promise[None])
        blocks = np.empty(count // CODE_BLOCK, np.int32)
        blocks = blocks[: best_blocks(promise, cells.starts, blocks)]
        items, scores = np.empty(len(blocks) * CODE_BLOCK, np.int32), np.empty(len(blocks) * CODE_BLOCK, np.float32)
        gather_blocks(blocks, cells.items, fixed, items, scores)
        self._add_class_terms(row, items, scores)
        for scan, features in self._scanned:
            scan.add(features, rows, scorer.codes(scan, features[0], cells.items), blocks, False, scores[None])
        best = np.empty(wanted + len(hidden), np.int32)
        return best, best_read_items(items, scores, self.candidates.mask, hidden, best) + MARGIN * (1 + self.debias)

    def _choose(self, row: int, found: np.ndarray, hidden: np.ndarray, best: np.ndarray) -> None:
        """Fill `best` from the found items and the linked ones."""
        scorer, allowed = self.scorer, self.candidates.mask
        spans = [(each, slice(each.indptr.item(row), each.indptr.item(row + 1))) for each in self._sparse]
        linked = np.concatenate([NO_ITEMS, *[each.indices[span] for each, span in spans]])
        terms = np.concatenate([NO_TERMS, *[each.data[span] for each, span in spans]])
        items = np.empty(len(found) + LINKED_PER_PLACE * len(best), np.int32)
        scores, slots = np.empty(len(items), np.float32), free_slots(len(scorer.offsets))
        by_item = self.item_scores.values, allowed, slots
        joined = slice(join_candidates(found, linked, terms, hidden, *by_item, items, scores))
        for scan, features in self._scanned:
            scan.add_at(features, row, scorer.groups, items[joined], scores[joined])
        self._add_class_terms(row, items[joined], scores[joined])
        best_items(items, scores[joined], best)

    def shortlist(self, rows: np.ndarray, depth: int) -> tuple[np.ndarray, np.ndarray]:
        allowed, n_items = self.candidates.allowed, len(self.scorer.offsets)
        # A filter thins every cell, so more cells are needed to find as many.
        count = int(READ_PER_PLACE * depth * self.candidates.thinning)
        points = [each for _, features in self._scanned for each in features if isinstance(each, Closeness)]
        if 2 * count > n_items or self.plan.dense or not any(np.count_nonzero(each.placed) for each in points):
            return super().shortlist(rows, depth)
        seen, pairs, histories = self.contexts.histories, self.own_pairs, self.histories
        most_own = 0 if pairs is None else np.bincount(histories.rows[pairs]).max(initial=0)
        items, bounds = np.full((len(rows), depth + most_own), -1, np.int32), np.empty(len(rows))
        for place, row in enumerate(rows.tolist()):
            line = items[place]
            hidden = seen.indices[seen.indptr[row] : seen.indptr[row + 1]] if self.candidates.unseen else NO_ITEMS
            if pairs is not None:
                # Their scores have other terms, so they are all candidates.
                kept = np.setdiff1d(histories.items[pairs[histories.rows[pairs] == row]], hidden, True)
                kept = kept if allowed is None else kept[allowed[kept]]
                line[depth : depth + len(kept)], hidden = kept, np.append(hidden, kept)
            found, guess = self._of_best_cells(row, count, FOUND_PER_PLACE * depth, hidden)
            # Any full list passes the least bound. A short one is searched again, deeper, and in the end exactly.
            bounds[place] = max(guess, MIN_BOUND) if READ_PER_PLACE * depth < ENOUGH_READ else MIN_BOUND
            self._choose(row, found, hidden, line[:depth])
        return items, bounds
