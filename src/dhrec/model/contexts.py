"""A user's context: their stored events and the fresh ones of a request. A visitor simply has no stored ones."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from dhrec.core.errors import examples
from dhrec.core.messages import warn
from dhrec.data.events import UNKNOWN, Events
from dhrec.data.kinds import NEGATIVE, PURCHASE
from dhrec.data.merging import counted_once
from dhrec.data.netting import kept_shares, negative_kinds
from dhrec.data.raw_log import RawLog
from dhrec.embedding.graphs.rows import Rows
from dhrec.embedding.graphs.sparse import edge_rows
from dhrec.model.algorithm import Fitted
from dhrec.model.fresh import Fresh, recent_events
from dhrec.model.snapshot import Snapshot, denied_pairs
from dhrec.signals.contexts import Contexts, seen_in

# Fresh events come after any position that a log can have.
FIRST_FRESH_POSITION = 1e15


def _placed(snapshot: Snapshot, fresh: Events) -> Events:
    """Fresh events with the columns of the stored ones, among or after them. One with no time is its row's newest."""
    stored, times, values = snapshot.events_or_pairs, None, None
    given = np.full(len(fresh), UNKNOWN) if fresh.times is None else fresh.times
    undated = given == UNKNOWN
    if stored.times is not None:
        newest = np.maximum(given[fresh.indptr[1:] - 1], snapshot.last_time or 0.0)
        times = np.where(undated, newest[fresh.rows], given)
    if stored.values is not None:
        values = np.full(len(fresh), np.nan, np.float32) if fresh.values is None else fresh.values
        values = np.where(np.isnan(values), np.float32(snapshot.typical_value), values)
    # The events with no time sorted first, and now move behind the others.
    positions = FIRST_FRESH_POSITION + fresh.steps + undated * len(fresh)
    return replace(fresh, times=times, positions=positions, values=values)


def _earlier(snapshot: Snapshot, users: np.ndarray, stored: Events) -> list[Events]:
    """The users' `stored` events, and those that were set aside."""
    return [stored] if snapshot.set_aside_rows is None else [stored, snapshot.set_aside_rows.take(users)]


def _only_add(snapshot: Snapshot, users: np.ndarray, stored: Events, fresh: Events, has_positions: bool) -> bool:
    """Whether no fresh event takes anything back, or may be one of the earlier ones. Most requests are so."""
    if np.count_nonzero(fresh.of_kind(*NEGATIVE)):
        return False
    doubtful, earlier = np.ones(len(fresh), bool), _earlier(snapshot, users, stored)
    if fresh.times is not None and stored.times is not None:
        dated = fresh.times > UNKNOWN
        doubtful = fresh.of_kind(PURCHASE) | (dated & (fresh.times <= snapshot.last_time))
        if fresh.orders is None and not has_positions and not np.count_nonzero(dated):
            # Such events are always new, though one may be of an item that was sent back.
            earlier = earlier[1:]
    if not np.count_nonzero(doubtful):
        return True
    pairs = set(fresh.pair_keys[doubtful].tolist())
    return all(pairs.isdisjoint(each.pair_keys.tolist()) for each in earlier)


def _netted(snapshot: Snapshot, fresh: Events, earlier: list[Events], has_positions: bool) -> tuple[RawLog, RawLog]:
    """Of the earlier and the fresh events, each counted once, those that stand and the others. Users are the rows."""
    stored = reduce(RawLog.plus, (snapshot.raw_rows(each, guests=False) for each in earlier))
    as_given = stored.plus(snapshot.raw_rows(fresh, guests=False))
    unshared = ["positions"] * (not has_positions) + ["times"] * (snapshot.events_or_pairs.times is None)
    kept = counted_once(
        as_given.without_columns(*unshared), np.arange(len(as_given)) >= len(stored), undated_are_new=True
    )
    log = stored.plus(snapshot.raw_rows(_placed(snapshot, fresh), guests=False)).where(kept)
    stands = kept_shares(log, negative_kinds(snapshot.reading)) > 0
    log = log.without_columns(*["weights"] * (snapshot.events_or_pairs.values is None))
    return log.where(stands), log.where(~stands)


def contexts_of(
    snapshot: Snapshot, users: np.ndarray, fresh: Fresh | None = None, rows: np.ndarray | None = None
) -> Contexts:
    """A context for each of `users`, with these `rows` of the fresh events (-1 for none).

    A visitor, who needs fresh events, is -1. What a user disliked or wholly returned is denied.
    """
    seen, denied = Rows.of(snapshot.seen, users), snapshot.denied_to(users)
    own = None if fresh is None else fresh.events if rows is None else fresh.events.take(rows)
    if fresh is None or own is None or not len(own):
        return Contexts(seen, users=users, denied=denied)
    stored = snapshot.events_or_pairs.take(users)
    if _only_add(snapshot, users, stored, own, fresh.has_positions):
        events = stored.plus(_placed(snapshot, own))
        seen = seen_in(own, seen) if np.count_nonzero(own.is_target) else seen
    else:
        standing, set_aside = _netted(snapshot, own, _earlier(snapshot, users, stored), fresh.has_positions)
        events = Events.of_raw(standing, own.shape, own.vocabulary.including(standing.kinds, snapshot.target))
        taken = seen_in(events)
        # An item that was seen before keeps its weight.
        before = seen.find(edge_rows(taken).astype(np.intp), taken.indices[:, None])[:, 0]
        taken.data[before >= 0] = seen.data[before[before >= 0]]
        seen, denied = taken, denied_pairs(set_aside, taken)
    if snapshot.events is None:
        return Contexts(seen, users=users, denied=denied)
    assert events.positions is not None
    is_fresh, has_fresh, now = events.positions >= FIRST_FRESH_POSITION, np.zeros(len(users), bool), None
    fresh_rows = events.rows[is_fresh]
    has_fresh[fresh_rows] = True
    if events.times is not None:
        now = np.full(len(users), snapshot.last_time or 0.0)
        # The last assignment to a row holds, and that is its newest event.
        now[fresh_rows] = events.times[is_fresh]
    if not snapshot.events.ordered:
        events = replace(events, positions=None)
    return Contexts(seen, users=users, events=events, now=now, fresh=has_fresh, denied=denied)


def warn_of_unknown_items(fresh: Fresh) -> None:
    if fresh.skipped:
        items = f"{len(fresh.unknown_items):,} unknown item(s)"
        warn(f"Skipped {items}, in {fresh.skipped:,} fresh event(s): {examples(fresh.unknown_items)}.")


def user_contexts(
    fitted: Fitted, users: Sequence[Any], recent: Any = None
) -> tuple[np.ndarray, Callable[[slice], Contexts]]:
    """A mask of the user IDs that the model can serve, and a function that gives the contexts of some of those.

    `recent` is a `Fresh`, or what `recent_events` takes. A user whom only it knows is served if the model can.
    """
    snapshot, positions = fitted.snapshot, fitted.snapshot.users.positions(users)
    known = positions >= 0
    if recent is None:
        served = positions[known]
        return known, lambda span: contexts_of(snapshot, served[span])
    fresh = recent_events(snapshot, recent)
    rows = fresh.users.positions(users)
    # The file may spell a known user otherwise than the request does, such as with `.0`.
    row_of = {user: row for row, user in enumerate(snapshot.users.positions(fresh.users.strings).tolist())}
    rows[known] = [row_of.get(user, -1) for user in positions[known].tolist()]
    if fitted.algorithm.reads_histories and not known.all():
        usable = fresh.events if snapshot.events is not None else seen_in(fresh.events)
        known |= np.append(np.diff(usable.indptr) > 0, False)[rows]
    served, rows = positions[known], rows[known]
    return known, lambda span: contexts_of(snapshot, served[span], fresh, rows[span])
