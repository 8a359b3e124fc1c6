"""What a customer takes in each category of the catalogue, and in each band of prices."""

import re
from functools import cached_property

import numpy as np
import pyarrow.compute as pc

from dhrec.data.catalogue import Catalogue
from dhrec.data.ids import Ids
from dhrec.kernels.features import add_class_sums
from dhrec.signals.base import Scope, Signal
from dhrec.signals.contexts import Task
from dhrec.signals.demand import sales_shares
from dhrec.signals.features import ClassValues, Feature
from dhrec.signals.histories import Histories
from dhrec.signals.log import Log

_CATEGORY_NAME = re.compile(r"categor|kategor|class|aisle|department|commodit|genre|collection|type(?![a-z])", re.I)
# A column with fewer items than this for each of its values tells the items apart, and does not group them.
MIN_ITEMS_PER_CATEGORY = 3
# A customer's taste for categories is that of their own events and this many more, spread as the shop's sales are.
PRIOR_EVENTS = 100.0
# Prices fall into bands of this ratio, and a band's share is pulled toward the shop's by this many events.
BAND_RATIO, PRIOR_EVENTS_IN_BAND = 1.6, 5.0
NO_WEIGHTS = np.empty(0)


def category_numbers(catalogue: Catalogue, items: Ids) -> np.ndarray | None:
    """Each item's number in the catalogue's finest column of categories, or -1. None if there is no such column."""
    finest = None
    for name in sorted(filter(_CATEGORY_NAME.search, catalogue.columns)):
        cells = catalogue.column_for(name, items)
        values = pc.unique(cells.drop_null()).sort()
        groups_items = 1 < len(values) <= (len(cells) - cells.null_count) / MIN_ITEMS_PER_CATEGORY
        if groups_items and (finest is None or len(values) > finest.max() + 1):
            finest = pc.index_in(cells, values).fill_null(-1).to_numpy().astype(np.int32)
    return finest


def _by_class(histories: Histories, classes: np.ndarray, count: int, weights: np.ndarray | None) -> np.ndarray:
    """The sum of the events' weights, for each context and class. Class 0, which holds the items with none, gets 0."""
    events, sums = histories.events, np.zeros((histories.count, count), np.float32)
    add_class_sums(events.indptr, events.items, NO_WEIGHTS if weights is None else weights, classes, sums)
    return sums


def _classes(scope: Scope) -> np.ndarray:
    assert scope.categories is not None
    return scope.categories + np.int32(1)


def _prior_events(scope: Scope) -> np.ndarray:
    shares = np.bincount(scope.cached(_classes), scope.cached(sales_shares))
    return np.maximum(PRIOR_EVENTS * shares, 1e-6).astype(np.float32)


class Category(Signal):
    name, description = "category", "what the customer takes in that category"
    reads_catalogue = True

    def slopes(self, task: Task) -> dict[str, float]:
        if self.scope.categories is None or task in (Task.SIMILAR, Task.TRENDING):
            return {}
        return {"taste": 0.3} | ({"lately": 0.0} if self.scope.log.end is not None else {})

    def feature(self, view: str, histories: Histories) -> Feature:
        if self.scope.categories is None:
            return self.scope.no_evidence
        classes, prior = self.scope.cached(_classes), self.scope.cached(_prior_events)
        if view == "taste":
            return ClassValues(np.log1p(_by_class(histories, classes, len(prior), histories.decays) / prior), classes)
        # What was bought in the last days is stocked up, so this can count against a category.
        lately = histories.occasions * np.exp2(histories.ages / -(histories.weighing.horizon or 1.0))
        return ClassValues(np.log1p(_by_class(histories, classes, len(prior), lately)), classes)


def _price_sums(log: Log) -> tuple[np.ndarray, np.ndarray]:
    """For each item, the sum of the logarithms of its prices, and their number."""
    events = log.events
    assert events.prices is not None
    priced = events.prices > 0
    items = events.items[priced]
    return np.bincount(items, np.log(events.prices[priced]), events.n_items), np.bincount(items, None, events.n_items)


class Price(Signal):
    name, description = "price", "what the customer pays"

    @cached_property
    def _bands(self) -> np.ndarray:
        """Each item's band, from 1, by what it has sold for. An item with no price has 0."""
        sums, counts = self.scope.log.total(_price_sums)
        bands, priced = np.zeros(len(sums), np.int32), counts > 0
        bands[priced] = 1 + np.unique(sums[priced] / counts[priced] // np.log(BAND_RATIO), return_inverse=True)[1]
        return bands

    @cached_property
    def _shares(self) -> np.ndarray:
        events = np.bincount(self._bands, self.scope.log.event_counts).astype(np.float32)
        events[0] = 0
        return events / max(events.sum(), 1)

    def slopes(self, task: Task) -> dict[str, float]:
        if self.scope.log.events.prices is None or task in (Task.SIMILAR, Task.TRENDING):
            return {}
        return {"band": 0.3}

    def feature(self, view: str, histories: Histories) -> Feature:
        if self.scope.log.events.prices is None:
            return self.scope.no_evidence
        found = _by_class(histories, self._bands, len(self._shares), None)
        expected = found.sum(axis=1, keepdims=True) * self._shares
        return ClassValues(np.log((found + PRIOR_EVENTS_IN_BAND) / (expected + PRIOR_EVENTS_IN_BAND)), self._bands)
