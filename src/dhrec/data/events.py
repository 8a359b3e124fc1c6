"""Histories in a model's numbering: for each row, its events from the oldest to the newest."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dhrec.core.caching import unlocked_property
from dhrec.data.kinds import PURCHASE
from dhrec.data.raw_log import RawLog

# The time or position of an event that has none. It sorts first, so the event counts as one of the oldest.
UNKNOWN = -np.inf
# The optional columns, in the order in which they sort a row, with their types and what fills a gap in them.
COLUMNS: dict[str, tuple[type, float]] = {
    "times": (np.float64, UNKNOWN),
    "positions": (np.float64, UNKNOWN),
    "orders": (np.int64, 0),
    "kinds": (np.int16, 0),
    "values": (np.float32, 1),
    "quantities": (np.float32, np.nan),
    "prices": (np.float64, np.nan),
}
SORTED_AT_ONCE = 4096


@dataclass(frozen=True)
class Kinds:
    """The names of the kinds of event, by code. The first `targets` of them are the ones to predict."""

    names: tuple[str, ...] = ()
    targets: int = 0

    def including(self, names: Sequence[str], target: tuple[str, ...] | None) -> "Kinds":
        """With more kinds, under a target (None for every kind). Purchases alone need no names."""
        if not self.names and {*names, *(target or ())} <= {PURCHASE}:
            return self
        if target is not None and set(self.names[: self.targets]) != set(target):
            return Kinds(target, len(target)).including([*self.names, *names], target)
        joined = (*self.names, *(name for name in dict.fromkeys(names) if name not in self.names))
        return Kinds(joined, len(joined) if target is None else self.targets)

    def code(self, name: str) -> int:
        """-1 for a kind that it lacks."""
        names = self.names or (PURCHASE,)
        return names.index(name) if name in names else -1

    @property
    def has_evidence(self) -> bool:
        """Whether any kind is only evidence, and not predicted."""
        return len(self.names) > self.targets


@dataclass(frozen=True, eq=False)
class Events:
    """Row r holds the events indptr[r] to indptr[r + 1]. A row is a user, a guest's order or a request."""

    indptr: np.ndarray
    items: np.ndarray
    n_items: int
    times: np.ndarray | None = None
    positions: np.ndarray | None = None
    orders: np.ndarray | None = None
    kinds: np.ndarray | None = None
    values: np.ndarray | None = None
    vocabulary: Kinds = Kinds()
    quantities: np.ndarray | None = None
    prices: np.ndarray | None = None

    @classmethod
    def of(
        cls, rows: np.ndarray, items: np.ndarray, shape: tuple[int, int], vocabulary: Kinds, **columns: Any
    ) -> "Events":
        """Events in any order. Every column breaks ties, so that order leaves no trace."""
        given: dict[str, Any] = {
            name: np.asarray(columns[name], COLUMNS[name][0]) for name in COLUMNS if columns.get(name) is not None
        }
        if not given:
            # With no column to carry along, sorting one key is far faster than ordering by two.
            pairs = np.sort(rows.astype(np.int64) * shape[1] + items)
            return cls(_pointers(rows, shape[0]), (pairs % shape[1]).astype(np.int32), shape[1], vocabulary=vocabulary)
        first = [given[name] for name in ("times", "positions", "orders") if name in given]
        last = [given[name] for name in ("kinds", "values", "quantities", "prices") if name in given]
        order = sorting_order(rows, shape[0], [*first, items, *last])
        ordered = {name: values[order] for name, values in given.items()}
        items = np.asarray(items, np.int32)[order]
        return cls(_pointers(rows, shape[0]), items, shape[1], vocabulary=vocabulary, **ordered)

    @classmethod
    def of_raw(cls, log: RawLog, shape: tuple[int, int], vocabulary: Kinds) -> "Events":
        """Raw events whose users are the rows. The vocabulary has every kind that occurs."""
        columns = log.columns | {"kinds": None, "values": log.columns.get("weights")}
        for name in log.columns.keys() & {"times", "positions"}:
            columns[name] = np.fmax(log.columns[name], UNKNOWN)
        if vocabulary.names:
            columns["kinds"] = np.array([vocabulary.code(name) for name in log.kinds], np.int16)[log.column("kinds")]
        return cls.of(log.users, log.items, shape, vocabulary, **columns)

    def raw_columns(self) -> dict[str, np.ndarray]:
        """The columns as a raw log names and fills them."""
        columns = {"weights" if name == "values" else name: values for name, values in self.columns.items()}
        for name in columns.keys() & {"times", "positions"}:
            columns[name] = np.where(columns[name] == UNKNOWN, np.nan, columns[name])
        return columns

    @classmethod
    def stacked(cls, parts: Sequence["Events"]) -> "Events":
        """The rows of each part, one part after another. The parts have the same columns."""
        lengths = np.concatenate([[0], *(np.diff(part.indptr) for part in parts)])
        columns = {name: np.concatenate([part.columns[name] for part in parts]) for name in parts[0].columns}
        items = np.concatenate([part.items for part in parts])
        return cls(lengths.cumsum(), items, parts[0].n_items, vocabulary=parts[0].vocabulary, **columns)

    def __len__(self) -> int:
        return len(self.items)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.indptr) - 1, self.n_items

    @property
    def columns(self) -> dict[str, Any]:
        return {name: values for name in COLUMNS if (values := getattr(self, name)) is not None}

    @property
    def ordered(self) -> bool:
        return self.times is not None or self.positions is not None

    @unlocked_property
    def rows(self) -> np.ndarray:
        return np.arange(len(self.indptr) - 1, dtype=np.int32).repeat(self.indptr[1:] - self.indptr[:-1])

    @unlocked_property
    def is_target(self) -> np.ndarray:
        return np.ones(len(self), bool) if self.kinds is None else self.kinds < self.vocabulary.targets

    def of_kind(self, *kinds: str) -> np.ndarray:
        if self.kinds is None:
            return np.full(len(self), PURCHASE in kinds)
        return np.array([name in kinds for name in self.vocabulary.names], bool)[self.kinds]

    @property
    def pair_keys(self) -> np.ndarray:
        """One number for each row and item."""
        return self.rows * np.int64(self.n_items) + self.items

    @unlocked_property
    def last_time(self) -> float | None:
        return None if self.times is None else float(self.times.max(initial=UNKNOWN))

    @unlocked_property
    def steps(self) -> np.ndarray:
        """Each event's step, counted through all rows. A row's events with one time and position are one step."""
        return self.groups(self.times, self.positions)

    @unlocked_property
    def baskets(self) -> np.ndarray:
        """Each event's basket: a row's events with one order ID or, where there is none, with one time."""
        if self.orders is None:
            return self.groups(self.times)
        times = 0 if self.times is None else np.where(self.orders == 0, self.times, 0)
        keys = np.broadcast_arrays(self.rows, self.orders, times)
        order = np.lexsort(keys[::-1])
        baskets = np.empty(len(self), np.int64)
        baskets[order] = group_numbers([key[order] for key in keys])
        return baskets

    def groups(self, *keys: np.ndarray | None) -> np.ndarray:
        """A running number that rises wherever the row or one of the keys changes."""
        return group_numbers([self.rows, *(key for key in keys if key is not None)])

    @unlocked_property
    def steps_back(self) -> np.ndarray:
        """How many steps of its row come after each event."""
        return self.steps[self.indptr[1:][self.rows] - 1] - self.steps

    def _picked(self, indptr: np.ndarray, picks: Any) -> "Events":
        columns = {name: values[picks] for name, values in self.columns.items()}
        return Events(indptr, self.items[picks], self.n_items, vocabulary=self.vocabulary, **columns)

    def where(self, kept: np.ndarray) -> "Events":
        """The events of a mask. The rows stay as they are."""
        return self._picked(_pointers(self.rows[kept], self.shape[0]), kept)

    def take(self, rows: np.ndarray) -> "Events":
        """These rows, in this order. -1 gives an empty row."""
        if len(rows) == 1:
            row = rows.item(0)
            first, end = (self.indptr.item(row), self.indptr.item(row + 1)) if row >= 0 else (0, 0)
            return self._picked(np.array([0, end - first]), slice(first, end))
        firsts, indptr = self.indptr[rows], np.zeros(len(rows) + 1, np.int64)
        lengths = (self.indptr[rows + 1] - firsts) * (rows >= 0)
        lengths.cumsum(out=indptr[1:])
        return self._picked(indptr, np.arange(indptr[-1]) + (firsts - indptr[:-1]).repeat(lengths))

    def renumbered(self, items: np.ndarray, n_items: int) -> "Events":
        """With item i as items[i]. The new numbers must keep the old order."""
        return replace(self, items=items[self.items].astype(np.int32), n_items=n_items)

    def plus(self, other: "Events") -> "Events":
        """The events of both, row by row, and within a step these first. A column that one of them lacks is filled."""
        own, others, split = self.columns, other.columns, len(self)
        columns: dict[str, Any] = {}
        for name in own | others:
            dtype, fill = COLUMNS[name]
            columns[name] = np.empty(split + len(other.items), dtype)
            columns[name][:split], columns[name][split:] = own.get(name, fill), others.get(name, fill)
        keys = [columns[name] for name in ("positions", "times") if name in columns]
        order = np.lexsort([*keys, np.concatenate([self.rows, other.rows])])
        items = np.concatenate([self.items, other.items])[order]
        columns = {name: values[order] for name, values in columns.items()}
        return Events(self.indptr + other.indptr, items, self.n_items, vocabulary=other.vocabulary, **columns)

    def digest(self) -> str:
        digest = hashlib.sha256()
        for array in self.stored().values():
            digest.update(array.tobytes())
        return digest.hexdigest()

    def stored(self) -> dict[str, np.ndarray]:
        return {"indptr": self.indptr, "items": self.items} | self.columns

    @classmethod
    def from_stored(cls, arrays: Mapping[str, Any], n_items: int, vocabulary: Kinds) -> "Events":
        """Kernels trust indices, so stored events are checked in full."""
        events = cls(n_items=n_items, vocabulary=vocabulary, **arrays)
        indptr, items = events.indptr, events.items
        sound = indptr[0] == 0 and indptr[-1] == len(items) and (np.diff(indptr) >= 0).all() and items.dtype == np.int32
        sound = sound and all(column.shape == items.shape for column in events.columns.values())
        if not sound or items.min(initial=0) < 0 or items.max(initial=0) >= n_items:
            raise ValueError("its events do not fit its users and items")
        return events


def sorting_order(rows: np.ndarray, count: int, keys: Sequence[np.ndarray]) -> np.ndarray:
    """By row, and then by each key in turn. A long log is first dealt into ranges of rows, which sort in the cache."""
    keys = [*reversed(keys), rows]
    if len(rows) <= SORTED_AT_ONCE:
        return np.lexsort(keys)
    rows_in_range = -(-count // min(len(rows) // SORTED_AT_ONCE + 1, 2**16))
    # NumPy sorts 16-bit keys by counting.
    ranges = (rows // rows_in_range).astype(np.uint16)
    order = np.argsort(ranges, kind="stable")
    for part in np.split(order, np.bincount(ranges).cumsum()[:-1]):
        part[:] = part[np.lexsort([key[part] for key in keys])]
    return order


def _pointers(rows: np.ndarray, count: int) -> np.ndarray:
    indptr = np.zeros(count + 1, np.int64)
    np.bincount(rows, minlength=count).cumsum(out=indptr[1:])
    return indptr


def group_numbers(keys: Sequence[np.ndarray]) -> np.ndarray:
    """A running number that rises wherever one of the sorted keys changes."""
    starts = np.zeros(len(keys[0]), bool)
    for key in keys:
        starts[1:] |= key[1:] != key[:-1]
    return starts.cumsum()
