"""A log of events, and its distinct pairs."""

import hashlib
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.sparse import csr_array

from dhrec.core.errors import DataError
from dhrec.data.catalogue import Catalogue, commonest_codes
from dhrec.data.ids import Ids
from dhrec.data.options import ReadOptions
from dhrec.data.orders import order_key as order_key
from dhrec.data.summary import fee_titles, matrix_summary, time_summary
from dhrec.data.values import SECONDS_PER_DAY

# Very old events keep a trace of weight, since a weight of 0 would be no edge.
LEAST_WEIGHT = 1e-6
# The optional fields of Interactions that hold one entry for each event.
EVENT_FIELDS = ("times", "weights", "positions", "kinds", "orders", "amounts", "title_codes")


def decay(age_seconds: Any, half_life: float) -> Any:
    return 0.5 ** (age_seconds / (half_life * SECONDS_PER_DAY))


@dataclass(frozen=True)
class Provenance:
    """How a log was read: the columns chosen, and the rows dropped and why."""

    options: ReadOptions = field(default_factory=ReadOptions)
    rows: int = 0
    columns: dict[str, str] = field(default_factory=dict)
    dropped: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    # Why there are no times. It becomes an error only when times are needed.
    no_times: str = "The log has no time column. Name one with --time-col."
    # How many events lost their time, as it lay far outside the rest.
    wild_times: int = 0
    # The distinct cells of the title column and, for a log that is to be written again, of the order column.
    title_text: pa.Array | None = None
    order_text: pa.Array | None = None


@dataclass(frozen=True, eq=False)
class Pairs:
    """The distinct pairs of some events, in ID order."""

    users: np.ndarray
    items: np.ndarray
    weights: np.ndarray | None
    shape: tuple[int, int]

    def _keys(self) -> np.ndarray:
        return self.users.astype(np.int64) * self.shape[1] + self.items

    @cached_property
    def of_event(self) -> np.ndarray:
        """Each event's pair."""
        return np.unique(self._keys(), return_inverse=True)[1].astype(np.int32)

    @cached_property
    def matrix(self) -> csr_array:
        """Each pair's summed weight, or 1 if there are no weights."""
        keys = self._keys()
        keys.sort()
        keys = keys[np.diff(keys, prepend=-1) > 0]
        values = np.ones(len(keys), np.float32)
        if self.weights is not None:
            # Summed in sorted order, so that the order of the rows changes no bit.
            order = np.argsort(self.weights)
            values[:] = np.clip(np.bincount(self.of_event[order], self.weights[order]), LEAST_WEIGHT, 1e30)
        indptr = keys.searchsorted(np.arange(self.shape[0] + 1) * self.shape[1]).astype(np.int32)
        return csr_array((values, (keys % max(self.shape[1], 1)).astype(np.int32), indptr), self.shape)


@dataclass(frozen=True, eq=False, repr=False)
class Interactions:
    """Who interacted with what. `len` counts distinct pairs, and every ID has an event.

    The arrays have one entry for each event. `kinds` are places in `kind_names`, `orders` are hashes of the
    order IDs (0 for none), and `amounts` are price times quantity. `guests` holds the rows that have an order
    and no user, with their orders as its users. `rejected` holds the rows that were rated below `min_rating`.
    """

    user_ids: Ids
    item_ids: Ids
    users: np.ndarray
    items: np.ndarray
    times: np.ndarray | None = None
    weights: np.ndarray | None = None
    titles: Catalogue | None = None
    provenance: Provenance = field(default_factory=Provenance)
    positions: np.ndarray | None = None
    kinds: np.ndarray | None = None
    kind_names: tuple[str, ...] = ()
    orders: np.ndarray | None = None
    amounts: np.ndarray | None = None
    guests: "Interactions | None" = None
    rejected: "Interactions | None" = None
    title_codes: np.ndarray | None = None

    @property
    def n_users(self) -> int:
        return len(self.user_ids)

    @property
    def n_items(self) -> int:
        return len(self.item_ids)

    def __len__(self) -> int:
        return int(self.pairs.matrix.nnz)

    def __repr__(self) -> str:
        return f"Interactions({self.n_users:,} users, {self.n_items:,} items, {len(self):,} pairs)"

    @property
    def weighted(self) -> bool:
        return self.weights is not None or self.provenance.options.half_life is not None

    @property
    def last_time(self) -> float | None:
        return None if self.times is None or np.isnan(self.times).all() else float(np.nanmax(self.times))

    @property
    def is_target(self) -> np.ndarray:
        """A mask of the events that a model predicts: all of them, unless the log was read with `target`."""
        target = self.provenance.options.target
        if self.kinds is None or target is None:
            return np.ones(len(self.users), bool)
        return np.array([name in target for name in self.kind_names], bool)[self.kinds]

    @cached_property
    def pairs(self) -> Pairs:
        return self._pairs_of(slice(None))

    @cached_property
    def target_pairs(self) -> csr_array:
        """`pairs.matrix` of the target events alone, so some rows and columns may be empty."""
        return self.pairs.matrix if self.kinds is None else self._pairs_of(self.is_target).matrix

    def _pairs_of(self, events: np.ndarray | slice) -> Pairs:
        weights = None if self.weights is None else self.weights[events]
        if half_life := self.provenance.options.half_life:
            faded = decay((self.last_time or 0) - self.require_times()[events], half_life)
            weights = faded if weights is None else weights * faded
        return Pairs(self.users[events], self.items[events], weights, (self.n_users, self.n_items))

    def require_times(self) -> np.ndarray:
        """Every event's time. One that was set aside as wild counts as the oldest."""
        if self.times is None:
            raise DataError(self.provenance.no_times)
        unknown = np.isnan(self.times)
        if (missing := int(unknown.sum()) - self.provenance.wild_times) > 0:
            raise DataError(f"{missing:,} events have no time. Fill them in, or leave them out with --since.")
        if not unknown.any():
            return self.times
        return np.where(unknown, np.nanmin(self.times, initial=self.last_time or 0), self.times)

    def first_times(self) -> np.ndarray | None:
        """When each pair first occurred, or NaN if that is not known."""
        if self.times is None:
            return None
        first = np.full(len(self), np.nan)
        np.fmin.at(first, self.pairs.of_event, self.times)
        return first

    def select(self, kept: np.ndarray, guests: np.ndarray | None = None) -> "Interactions":
        """The events of a mask, without the IDs that are left with none. Guests need a mask of their own."""
        user_ids, users = _renumbered(self.user_ids, self.users[kept])
        item_ids, items = _renumbered(self.item_ids, self.items[kept])
        fields = {name: values[kept] for name in EVENT_FIELDS if (values := getattr(self, name)) is not None}
        any_guests = self.guests is not None and guests is not None and guests.any()
        fields["guests"] = self.guests.select(guests) if any_guests else None  # type: ignore[union-attr, arg-type]
        return replace(self, user_ids=user_ids, item_ids=item_ids, users=users, items=items, **fields)

    def with_own_titles(self, least_agreement: float = 0) -> "Interactions":
        """With each item's commonest title in these events and the guests', so that none comes from other rows.

        If a smaller share of the events agree with it, the column does not describe items, and is dropped.
        """
        if self.title_codes is None or self.provenance.title_text is None:
            return self
        logs = [self] if self.guests is None else [self, self.guests]
        ids = self.item_ids if self.guests is None else self.item_ids.joined(self.guests.item_ids)
        items = np.concatenate([ids.positions_of(log.item_ids)[log.items] for log in logs])
        codes = np.concatenate([log.title_codes for log in logs if log.title_codes is not None])
        text, agreement = commonest_codes(items, len(ids), codes, self.provenance.title_text)
        changes: dict[str, Any] = {"titles": Catalogue(ids, {"title": text}, "title")}
        if agreement < least_agreement:
            changes = {"title_codes": None, "provenance": replace(self.provenance, title_text=None)}
        return replace(self, guests=None if self.guests is None else replace(self.guests, **changes), **changes)

    def between(self, since: float | None, until: float | None) -> "Interactions":
        """The events from `since` on and before `until`, guests' too. One with no time counts as the oldest."""

        def inside(log: Interactions) -> np.ndarray:
            if log.times is None:
                raise DataError(self.provenance.no_times)
            after = np.ones(len(log.times), bool) if since is None else log.times >= since
            return after if until is None else after & ~(log.times >= until)

        part = self.select(inside(self), None if self.guests is None else inside(self.guests)).with_own_titles()
        if self.rejected is None:
            return part
        rejected = inside(self.rejected)
        return replace(part, rejected=self.rejected.select(rejected) if rejected.any() else None)

    def to_frame(self) -> pd.DataFrame:
        """One row for each pair: user_id, item_id and, where known, its first timestamp and its weight."""
        matrix, first = self.pairs.matrix, self.first_times()
        users = np.repeat(np.arange(self.n_users), np.diff(matrix.indptr))
        frame = pd.DataFrame({"user_id": self.user_ids.typed(users), "item_id": self.item_ids.typed(matrix.indices)})
        if first is not None:
            frame["timestamp"] = pd.to_datetime(np.round(first * 1e6), unit="us", utc=True)
        if self.weighted:
            frame["weight"] = matrix.data
        return frame

    def fingerprint(self) -> str:
        """A hash of the pairs, their weights and which are targets, the same for any row order and file format."""
        digest, matrix = hashlib.sha256(), self.pairs.matrix
        for ids in (self.user_ids, self.item_ids):
            digest.update("\0".join(ids.strings).encode() + b"\1")
        for array in (matrix.indptr, matrix.indices, matrix.data):
            digest.update(array.tobytes())
        if not self.is_target.all():
            digest.update(self.target_pairs.indptr.tobytes() + self.target_pairs.indices.tobytes())
        return digest.hexdigest()

    def summary(self) -> dict[str, Any]:
        """What was read, what was dropped and why, and how long the tail is."""
        matrix, source = self.pairs.matrix, self.provenance
        first_time = None if self.times is None or self.last_time is None else float(np.nanmin(self.times))
        items = self.item_ids if self.guests is None else self.item_ids.joined(self.guests.item_ids)
        counts = {
            "rows": source.rows,
            "events": len(self.users),
            "repeats": len(self.users) - matrix.nnz,
            "guest_orders": 0 if self.guests is None else self.guests.n_users,
            "guest_events": 0 if self.guests is None else len(self.guests.users),
            "possible_fees": fee_titles(items, self.titles),
            "columns": source.columns,
            "dropped": source.dropped,
            "notes": source.notes,
        }
        return matrix_summary(matrix) | counts | time_summary(first_time, self.last_time)


def _renumbered(ids: Ids, positions: np.ndarray) -> tuple[Ids, np.ndarray]:
    used = np.zeros(len(ids), bool)
    used[positions] = True
    return ids.subset(used), (np.cumsum(used, dtype=np.int32) - 1)[positions]
