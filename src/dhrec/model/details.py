"""What a model can tell of its items, beside their scores."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from dhrec.data.values import SECONDS_PER_DAY
from dhrec.model.snapshot import Snapshot

# An attribute with one of these names gets the prefix `item_` in a data frame.
RESULT_COLUMNS = ("user_id", "source_id", "placement", "item_id", "score", "rank", "fallback", "reason", "title")


def item_columns(snapshot: Snapshot, items: np.ndarray) -> dict[str, Any]:
    """The title, if the catalogue has one, and then every other attribute of some items, as text."""
    title, known = snapshot.catalogue and snapshot.catalogue.title, snapshot.rules.columns
    columns = {"title": known[title]} if title else {}
    for name, values in known.items():
        label = name
        while label in RESULT_COLUMNS or (label != name and (label in known or label in columns)):
            label = f"item_{label}"
        if name != title:
            columns[label] = values
    return {label: pd.array(values.take(items), "str") for label, values in columns.items()}


def item_details(snapshot: Snapshot, items: list[int], attributes: bool = True) -> list[dict[str, Any]]:
    """Each item's `title`, any `image`, `link` and `price`, and perhaps its other `attributes`, ready for JSON.

    An unknown item, -1, has no value for any of them.
    """
    details: list[dict[str, Any]] = [dict(card) for card in map(snapshot.rules.card_of, items)]
    if attributes:
        places = pa.array([item if item >= 0 else None for item in items], pa.int32())
        title = snapshot.catalogue and snapshot.catalogue.title
        columns = {
            name: each.take(places).to_pylist() for name, each in snapshot.rules.columns.items() if name != title
        }
        for row, of_item in enumerate(details):
            of_item["attributes"] = {name: cells[row] for name, cells in columns.items()}
    return details


def new_items(snapshot: Snapshot, days: float, buyers: int) -> list[str]:
    new, events = snapshot.degrees < buyers, snapshot.events
    if events is not None and events.times is not None and snapshot.last_time is not None:
        new[events.items[events.times < snapshot.last_time - days * SECONDS_PER_DAY]] = False
    return snapshot.items.subset(new).strings
