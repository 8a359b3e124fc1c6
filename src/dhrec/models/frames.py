"""From a result's columns to a data frame. The usual calls of pandas and Arrow would take longer than a request does."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.internals import create_dataframe_from_blocks

from dhrec.data.ids import TEXT, Ids
from dhrec.kernels.texts import take_texts

_TEXT_DTYPE = pd.StringDtype("pyarrow", na_value=np.nan)


def _text_column(length: int, offsets: pa.Buffer, data: Any) -> Any:
    text = pa.Array.from_buffers(TEXT, length, [None, offsets, pa.py_buffer(data)])
    return pd.arrays.ArrowStringArray(text, dtype=_TEXT_DTYPE)


@lru_cache(maxsize=1024)
def _even_offsets(length: int, size: int) -> pa.Buffer:
    return pa.py_buffer(np.arange(length + 1, dtype=np.int64) * size)


@dataclass(slots=True)
class Picked:
    """Some IDs by position. A data frame wants them as an array, and a reply as a list, so neither is made yet."""

    ids: Ids
    positions: np.ndarray

    def array(self) -> Any:
        if self.ids.dtype != "str":
            return self.ids.typed(self.positions)
        offsets = np.empty(len(self.positions) + 1, np.int64)
        data = take_texts(*self.ids.buffers, self.positions, offsets)
        return _text_column(len(self.positions), pa.py_buffer(offsets), data)

    def tolist(self) -> list[Any]:
        if self.ids.dtype != "str":
            return self.array().tolist()
        strings = self.ids.strings
        return [strings[place] for place in self.positions.tolist()]


@dataclass(slots=True)
class Repeated:
    """One ID, as a whole column."""

    ids: Ids
    position: int
    length: int

    def array(self) -> Any:
        if self.ids.dtype != "str":
            return self.ids.typed(np.full(self.length, self.position))
        data = self.ids.strings[self.position].encode()
        return _text_column(self.length, _even_offsets(self.length, len(data)), data * self.length)


@lru_cache
def _layout(names: tuple[str, ...], rows: int) -> tuple[pd.Index, pd.Index, list[np.ndarray]]:
    return pd.RangeIndex(rows), pd.Index(names), list(np.arange(len(names))[:, None])


def frame_of(columns: dict[str, Any]) -> pd.DataFrame:
    """A frame of these arrays, which it does not copy."""
    rows, names, places = _layout(tuple(columns), len(columns["rank"]))
    blocks = []
    for column, place in zip(columns.values(), places, strict=True):
        values = column.array() if isinstance(column, (Picked, Repeated)) else column
        blocks.append((values[None] if isinstance(values, np.ndarray) else values, place))
    return create_dataframe_from_blocks(blocks, rows.view(), names.view())
