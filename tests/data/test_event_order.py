"""Events come out in one order, however they went in."""

import numpy as np
import pytest

from dhrec.data.events import SORTED_AT_ONCE, Events, Kinds


@pytest.mark.parametrize("row_count", [1, 7, 5000])
@pytest.mark.parametrize("size", [50, 3 * SORTED_AT_ONCE])
def test_events_sort_by_row_then_time_then_item(size, row_count):
    rng = np.random.default_rng(0)
    rows, times, items = (rng.integers(limit, size=size) for limit in (row_count, 5, 30))
    events = Events.of(rows, items, (row_count, 30), Kinds(), times=times)
    found = list(zip(events.rows, events.times, events.items, strict=True))
    assert found == sorted(zip(rows, times, items, strict=True))


def test_plain_pairs_sort_by_row_then_item_past_the_range_of_int32():
    rng, shape = np.random.default_rng(0), (70_000, 90_000)
    rows, items = (rng.integers(limit, size=500, dtype=np.int32).repeat(2) for limit in shape)
    events = Events.of(rows, items, shape, Kinds())
    assert list(zip(events.rows, events.items, strict=True)) == sorted(zip(rows, items, strict=True))
