"""From a file, a table or a database to Interactions."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from dhrec.core.errors import ConfigError, DataError, examples
from dhrec.core.messages import note, warn
from dhrec.data.attributes import AGREEMENT
from dhrec.data.checks import check_items, warn_of_guest_ids
from dhrec.data.columns import LINE_TOTAL, Request, plain
from dhrec.data.filters import (
    RowFilter,
    counted_reasons,
    event_kinds,
    filter_kinds,
    filter_numbers,
    filter_times,
    outside_core,
)
from dhrec.data.ids import as_text, distinct_cells, encode_ids, trimmed
from dhrec.data.interactions import Interactions, Provenance
from dhrec.data.options import LASTING, ReadOptions
from dhrec.data.orders import order_keys, shared_by_order, tidy_orders
from dhrec.data.readers import describe, naming, read_parts
from dhrec.data.readers.source import EmptyLogError as EmptyLogError
from dhrec.data.roles import Table, asked, joined, take
from dhrec.data.split_files import SplitFile
from dhrec.data.values import iso_text, read_numbers, read_times, wild_times

MAX_KINDS = 1_000


def read_interactions(data: Any, **options: Any) -> Interactions:
    """Read a log from a file, a folder of parts, a database's URL, `-`, a data frame or a SciPy sparse matrix.

    Columns are found from their headers. The options are those of the command, such as
    `user_col`, `encoding`, `query` or `min_rating`; the reference lists them.
    """
    if isinstance(data, Interactions):
        if options:
            raise ConfigError(f"These interactions are already read, so {examples(options)} cannot apply.")
        return data
    return _read(data, Request(ReadOptions.parse(options)))


def read_like(data: Any, earlier: ReadOptions, options: dict[str, Any]) -> Interactions:
    """Read a later file as a model's own log was read. The given options come first.

    The result has no events of its own if the file holds only guests' rows or rejected ones.
    """
    if isinstance(data, Interactions):
        return read_interactions(data, **options)
    lasting = {key: value for key, value in earlier.chosen().items() if key in (*LASTING, "time_format")}
    return _read(data, Request(ReadOptions.parse(lasting | options), earlier=earlier, later=True))


def read_to_split(data: Any, options: dict[str, Any]) -> Interactions:
    """Read a log with what its parts need to be written again: its kinds, even with no target, and its order IDs."""
    return _read(data, Request(ReadOptions.parse(options), to_split=True))


def _read_log(data: Any, request: Request, lasting: ReadOptions) -> Interactions:
    name = describe(data)
    table = joined(read_parts(data, request, lambda source: take(source, request)), name)
    log = LogReader(name, table, request, lasting).read()
    guests = (0, 0) if log.guests is None else (len(log.guests.users), log.guests.n_users)
    report_reading(name, (log.n_users, log.n_items, len(log)), guests, log.provenance, table.advice)
    return log


def _read(data: Any, request: Request) -> Interactions:
    split_file = SplitFile.beside(data)
    if split_file is None:
        return _read_log(data, request, request.options)
    log = _read_log(data, split_file.request(request), split_file.lasting(request.options))
    if split_file.rejected is None:
        return log
    rejected = _read_log(split_file.rejected, Request(ReadOptions(exact_ids=log.item_ids.exact)), ReadOptions())
    return replace(log, rejected=rejected)


class LogReader:
    """One read of a log. Each step fills `fields`, which have an entry for every row, or drops rows.

    `lasting` is how the log counts as read, which for a file that `split` wrote is how its source was.
    """

    def __init__(self, name: str, table: Table, request: Request, lasting: ReadOptions) -> None:
        self.name, self.table, self.request, self.options = name, table, request, request.options
        self.rows = RowFilter(len(self.table.columns["item"]))
        self.fields: dict[str, Any] = {}
        if "weight" in self.table.names and lasting is request.options and lasting.weight_col is None:
            lasting = lasting.changed(weight_col=self.table.names["weight"])
        # A query is for this source alone, and may hold what a model file should not.
        lasting = lasting.changed(query=None, table=None)
        self.provenance = Provenance(
            lasting, len(self.rows.kept), table.names, self.rows.dropped, table.notes, table.no_times
        )
        self.order_codes: np.ndarray | None = None
        self.order_text: pa.Array | None = None

    def read(self) -> Interactions:
        with naming(self.name):
            self._read_ids()
            self._read_orders()
            self._drop_incomplete_rows()
            weights = filter_numbers(self.rows, self._numbers, set(self.table.columns), self.options)
            self.fields["weights"] = self._read_kinds(weights)
            self._read_times()
            if k := self.options.k_core:
                self.rows.drop(outside_core(self.users, self.items, self.rows.kept, k), f"outside the {k}-core")
            self._check_not_empty()
            self._read_positions()
            self._read_amounts()
        return self._assemble()

    def _is_named(self, role: str) -> bool:
        return self.options.column(role) is not None or self.request.earlier.column(role) is not None

    def _numbers(self, role: str) -> np.ndarray:
        return read_numbers(self.table.columns[role], role, self.options.decimal, self.table.decimal_comma)

    def _read_ids(self) -> None:
        columns, exact, notes = self.table.columns, self.options.exact_ids, self.table.notes
        self.users, self.user_ids = encode_ids(columns.pop("user"), "user", exact, notes)
        self.items, self.item_ids = encode_ids(columns.pop("item"), "item", exact, notes)
        header = self.table.names["item"]
        check_items(self.item_ids, header, header.startswith("column ") and self.options.item_col is None)
        if self.options.guest_id:
            self.users[np.isin(self.users, self.user_ids.positions(self.options.guest_id))] = -1
        else:
            warn_of_guest_ids(self.users, self.user_ids)

    def _read_orders(self) -> None:
        if "order" not in self.table.columns:
            return
        codes, text = tidy_orders(self.table.columns.pop("order"))
        keys = order_keys(text)[codes]
        owners, disputed = shared_by_order(codes, self.users, (self.users >= 0) & (keys != 0))
        if disputed.mean() > 0.5 and not self._is_named("order"):
            header = self.table.names.pop("order")
            self.table.notes.append(f"Users share the values of {header!r}, so it is no order. See --order-col.")
            return
        # Some exports name the customer only in an order's first row.
        if (missing := (self.users < 0) & ~np.isnan(owners)).any():
            self.users[missing] = owners[missing]
            self.table.notes.append(f"{missing.sum():,} rows with no user got the user of their order.")
        self.order_codes, self.order_text, self.fields["orders"] = codes, text, keys
        if self.request.to_split:
            self.provenance = replace(self.provenance, order_text=text)

    def _drop_incomplete_rows(self) -> None:
        users, items, names = self.users, self.items, self.table.names
        self.rows.drop((users < 0) & (items < 0), "no user and no item")
        self.rows.drop((users < 0) & (self.fields.get("orders", 0) == 0), "no user")
        self.rows.drop(items < 0, "no item")
        user_header = self.user_ids.text.index(names.get("user", "")).as_py()
        item_header = self.item_ids.text.index(names["item"]).as_py()
        self.rows.drop((users == user_header) & (items == item_header), "the header again")
        if not self.rows.kept.all():
            # A footer or a repeated header holds no values to complain about.
            for role, column in self.table.columns.items():
                self.table.columns[role] = _blanked(column, self.rows.kept)

    def _read_kinds(self, weights: np.ndarray | None) -> np.ndarray | None:
        """Keep the kinds where there is a target, and return the weights with those of the kinds."""
        if "event" not in self.table.columns:
            return weights
        options, (kinds, names) = self.options, event_kinds(self.table.columns.pop("event"))
        if options.events:
            weights = filter_kinds(self.rows, kinds, names, options.events, weights)
        found = [names[kind] for kind in np.flatnonzero(np.bincount(kinds[self.rows.kept])) if names[kind]]
        if options.target:
            self._check_target(options.target, found)
        elif 1 < len(found) <= 50 and not self.request.later:
            self.table.notes.append(
                f"The column {self.table.names['event']!r} has the kinds {examples(found, 10)}. To predict some "
                "and learn from the rest, name those to predict with --target."
            )
        if len(names) <= MAX_KINDS and (options.target or self.request.to_split):
            self.fields["kinds"], self.fields["kind_names"] = kinds.astype(np.int16), names
        elif options.target:
            raise DataError(f"It has {len(names):,} kinds of event, and the limit is {MAX_KINDS:,}. See --event-col.")
        elif not options.events:
            del self.table.names["event"]
        return weights

    def _check_target(self, target: tuple[str, ...], found: list[str]) -> None:
        absent = [kind for kind in target if kind not in found]
        if absent and target != self.request.earlier.target and self.rows.kept.any():
            message = f"--target: no row has the kind {examples(absent)}. The log has {examples(found, 20) or 'none'}."
            if len(absent) == len(target):
                raise DataError(message)
            warn(message)

    def _read_times(self) -> None:
        if "time" not in self.table.columns:
            return
        try:
            times = read_times(self.table.columns.pop("time"), self.options.time_format)
        except DataError as error:
            if asked(self.options, "time"):
                raise
            self.provenance = replace(self.provenance, no_times=f"{self.name}: {error}")
            self.table.notes.append(f"Times are not used. {error}")
            return
        if self.order_codes is not None and (missing := np.isnan(times)).any():
            of_order, _ = shared_by_order(self.order_codes, times, ~missing & (self.fields["orders"] != 0))
            times = np.where(missing, of_order, times)
        filter_times(self.rows, times, self.options)
        wild = wild_times(times if self.rows.kept.all() else np.where(self.rows.kept, times, np.nan))
        if count := int(wild.sum()):
            shown = examples(map(iso_text, np.unique(times[wild])), 3)
            warn(f"{self.name} has {count:,} time(s) far from all the others: {shown}. They count as the oldest.")
            times, self.provenance = np.where(wild, np.nan, times), replace(self.provenance, wild_times=count)
        self.fields["times"] = times

    def _check_not_empty(self) -> None:
        rows, advice = self.rows, "".join(f" {text}" for text in self.table.advice)
        if (rows.kept & (self.users >= 0)).any() or (self.request.later and (rows.kept | rows.rejected).any()):
            return
        if not rows.kept.any():
            raise EmptyLogError(f"The log is empty, as every row was dropped: {counted_reasons(rows.dropped)}.{advice}")
        raise EmptyLogError(
            "The log is empty of users, as every row is a guest's. "
            f"To learn from each order as from a user, pass --user-col {self.table.names['order']!r}.{advice}"
        )

    def _read_positions(self) -> None:
        if "position" not in self.table.columns:
            return
        try:
            positions = self._numbers("position")
        except DataError:
            if self.options.position_col is not None:
                raise
            positions = np.full(len(self.users), np.nan)
        if self._is_named("position") or _orders_each_user(positions, self.users, self.fields.get("times")):
            self.fields["positions"] = positions
        else:
            header = self.table.names.pop("position")
            self.table.notes.append(f"{header!r} is not each user's order of events. See --position-col.")

    def _read_amounts(self) -> None:
        names = self.table.names
        if "price" not in names:
            return
        try:
            amounts = self._numbers("price")
            if "quantity" in names and plain(names["price"]) != LINE_TOTAL:
                amounts = amounts * np.nan_to_num(self._numbers("quantity"), nan=1)
        except DataError as error:
            if self.options.price_col is not None:
                raise
            self.table.notes.append(f"Prices are not used. {error}")
            del names["price"]
        else:
            self.fields["amounts"] = amounts

    def _assemble(self) -> Interactions:
        if "title" in self.table.columns:
            self.fields["title_codes"], cells = distinct_cells(self.table.columns.pop("title"))
            self.provenance = replace(self.provenance, title_text=trimmed(as_text(cells)))
        self.table.columns.clear()
        kept, of_user = self.rows.kept, self.users >= 0
        log = every_row = Interactions(
            self.user_ids, self.item_ids, self.users, self.items, provenance=self.provenance, **self.fields
        )
        if not (kept & of_user).all() or self.options.guest_id:
            log = every_row.select(kept & of_user)
        if (kept & ~of_user).any():
            places, order_ids = encode_ids(pa.chunked_array([self.order_text]), "order", False, [])
            by_order = replace(every_row, user_ids=order_ids, users=places[self.order_codes])
            log = replace(log, guests=by_order.select(kept & ~of_user))
        if (rejected := self.rows.rejected & of_user).any():
            log = replace(log, rejected=every_row.select(rejected))
        log = log.with_own_titles(0 if self._is_named("title") else AGREEMENT)
        if log.titles is None:
            self.table.names.pop("title", None)
        return log


def report_reading(
    name: str, sizes: tuple[int, int, int], guests: tuple[int, int], source: Provenance, advice: list[str]
) -> None:
    """`sizes` counts users, items and pairs, and `guests` their rows and orders."""
    note("Read {}: {:,} users, {:,} items, {:,} pairs.".format(name, *sizes))
    note("Columns: " + ", ".join(f"{role} = {header}" for role, header in source.columns.items()) + ".")
    if any(guests):
        note("Guests: {:,} rows with no user, in {:,} orders.".format(*guests))
    for text in source.notes:
        note(text)
    if source.dropped:
        warn(f"Dropped rows of {name}: {counted_reasons(source.dropped)}.")
    for text in advice:
        warn(text)


def _orders_each_user(positions: np.ndarray, users: np.ndarray, times: np.ndarray | None) -> bool:
    """Whether positions are unique within each user and agree with any times. A place on a page is neither."""
    rows = np.flatnonzero((users >= 0) & ~np.isnan(positions))
    rows = rows[np.lexsort((positions[rows], users[rows]))]
    clash = np.diff(positions[rows]) == 0
    if times is not None:
        clash |= np.diff(times[rows]) < 0
    return len(rows) > 0 and not (clash & (np.diff(users[rows]) == 0)).any()


def _blanked(column: pa.ChunkedArray, kept: np.ndarray) -> pa.ChunkedArray:
    if column.type not in (pa.string(), pa.large_string()):
        return column
    return column.take(pa.array(np.arange(len(kept)), mask=~kept))
