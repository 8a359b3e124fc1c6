"""IDs match by their text. A model keeps them sorted, so that position order is ID order."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dhrec.core.errors import DataError, examples
from dhrec.core.limits import MAX_ID_CHARACTERS

TEXT = pa.large_string()
SPACES = " \t\u00a0"
# Fewer than this are looked up sooner one by one.
FEW_IDS = 16


def _bytes_text(value: bytes) -> str:
    """Hive and Impala store text as bytes. Other bytes, such as a UUID's, are written in hex."""
    text = value.decode(errors="surrogateescape")
    return text if text.replace("\u00a0", " ").isprintable() else value.hex()


def cell_text(value: object) -> str | None:
    """The text of a typed cell. A whole float is the integer that a data frame made it from."""
    if isinstance(value, str):
        return value
    if isinstance(value, int):
        return str(value)
    if isinstance(value, bytes):
        return _bytes_text(value)
    if isinstance(value, list | tuple | dict | np.ndarray):
        plain = value.tolist() if isinstance(value, np.ndarray) else value
        return json.dumps(plain, ensure_ascii=False, default=str) if len(value) else None
    if value is None or value is pd.NA or value is pd.NaT:
        return None
    if isinstance(value, float | np.floating):
        return None if np.isnan(value) else str(int(value)) if float(value).is_integer() else repr(float(value))
    return str(value)


def is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def _vectors_text(column: pa.Array) -> pa.Array:
    """Lists of floats as JSON, with no Python for each number."""
    numbers = pc.binary_join(column.cast(pa.large_list(TEXT)), pa.scalar(",", TEXT))
    return pc.binary_join_element_wise(pa.scalar("[", TEXT), numbers, pa.scalar("]", TEXT), pa.scalar("", TEXT))


def _decoded(column: pa.DictionaryArray) -> pa.Array:
    # Arrow cannot take from the string views that Polars keeps its categories in.
    values = column.dictionary
    return (values.cast(TEXT) if values.type == pa.string_view() else values).take(column.indices)


def as_text(column: Any) -> pa.Array:
    """Any column as text. Lists and objects become JSON."""
    if isinstance(column, pa.ChunkedArray):
        chunks = [as_text(chunk) for chunk in column.chunks]
        return chunks[0] if len(chunks) == 1 else pa.concat_arrays([pa.array([], TEXT), *chunks])
    if pa.types.is_dictionary(column.type):
        column = _decoded(column)
    if pa.types.is_integer(column.type) or column.type in (pa.string(), TEXT, pa.string_view(), pa.null()):
        return column.cast(TEXT)
    if is_list(column.type) and pa.types.is_floating(column.type.value_type):
        return _vectors_text(column)
    return pa.array([cell_text(value) for value in column.to_pylist()], TEXT)


def trimmed(text: pa.Array) -> pa.Array:
    """Text without the spaces around it, and null where nothing is left."""
    text = pc.utf8_trim(text, SPACES)
    return pc.if_else(pc.equal(text, ""), None, text)


def matches(text: pa.Array, pattern: str) -> np.ndarray:
    """A mask of the cells in which a regular expression is found."""
    return pc.match_substring_regex(text, pattern).fill_null(False).to_numpy(zero_copy_only=False)


def cells_column(cells: Any) -> pa.ChunkedArray:
    """A column of Python's or pandas' values. Mixed types, such as 17 beside "17A", meet as text."""
    try:
        column = pa.array(cells, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError, UnicodeError):
        # Arrow takes no lone surrogate.
        column = pa.array((text and text.encode(errors="replace") for text in map(cell_text, cells)), TEXT)
    return column if isinstance(column, pa.ChunkedArray) else pa.chunked_array([column])


def stacked(columns: list[pa.ChunkedArray]) -> pa.ChunkedArray:
    """One column from several parts, as text if their types differ."""
    kinds = {column.type for column in columns} - {pa.null()} or {pa.null()}
    if len(kinds) > 1:
        return pa.chunked_array([as_text(column) for column in columns])
    kind = kinds.pop()
    chunks = [chunk for column in columns for chunk in column.chunks]
    return pa.chunked_array([chunk if chunk.type == kind else pa.nulls(len(chunk), kind) for chunk in chunks], kind)


def distinct_cells(column: pa.ChunkedArray) -> tuple[np.ndarray, pa.Array]:
    """Codes and distinct values, a null among them, so that later work is done once for each value."""
    if pa.types.is_dictionary(column.type) and column.num_chunks:
        column = pa.chunked_array([_decoded(chunk) for chunk in column.chunks])
    unhashable = pa.types.is_nested(column.type) or isinstance(column.type, pa.BaseExtensionType)
    if unhashable or column.type in (pa.string_view(), pa.binary_view(), pa.null()) or not len(column):
        column = pa.chunked_array([as_text(column)])
    encoded = pc.dictionary_encode(column, null_encoding="encode").combine_chunks()
    return encoded.indices.to_numpy(), encoded.dictionary


_STR = pd.api.types.pandas_dtype("str")


@dataclass(frozen=True, eq=False)
class Ids:
    """Sorted, distinct IDs. `dtype` is the type that results give back; `exact` turns tidying off."""

    text: pa.Array
    dtype: str = "str"
    exact: bool = False

    def __len__(self) -> int:
        return len(self.text)

    @cached_property
    def strings(self) -> list[str]:
        return self.text.to_pylist()

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {text: position for position, text in enumerate(self.strings)}

    @cached_property
    def _numbers(self) -> np.ndarray:
        return self.text.cast(pa.from_numpy_dtype(np.dtype(self.dtype))).to_numpy()

    def texts(self, positions: np.ndarray) -> list[str]:
        return list(map(self.strings.__getitem__, positions.tolist()))

    def typed(self, positions: np.ndarray) -> Any:
        """The IDs as a column of a data frame. A position of -1 may get any value."""
        if self.dtype != "str":
            return self._numbers.take(positions)
        # Arrow's take and pd.array cost several times as much, which shows in a single request.
        return pd.arrays.ArrowStringArray(pa.chunked_array([self.texts(positions)], TEXT), dtype=_STR)

    def position(self, value: object) -> int:
        """-1 for an unknown ID."""
        text, known = cell_text(value), self._positions
        if text is None:
            return -1
        if text in known or self.exact:
            return known.get(text, -1)
        text = text.strip(SPACES)
        if text not in known and text.endswith(".0") and text[:-2].isdigit():
            text = text[:-2]
        return known.get(text, -1)

    def positions(self, values: Iterable[object]) -> np.ndarray:
        given: list[Any] = list(values)
        if len(given) < FEW_IDS or not set(map(type, given)) <= {str}:
            return np.array(list(map(self.position, given)), np.int32)
        # With no Python between them, the lookups' waits for memory overlap.
        found = np.fromiter(map(self._positions.get, given, repeat(-1)), np.int32, len(given))
        for place in (found < 0).nonzero()[0].tolist():
            found[place] = self.position(given[place])
        return found

    def positions_of(self, other: "Ids") -> np.ndarray:
        """Where each of another file's IDs is. That file may have tidied `.0` away, or kept it."""
        found = pc.index_in(other.text, self.text).fill_null(-1).to_numpy().copy()
        for place in np.flatnonzero(found < 0).tolist():
            found[place] = self.position(other.strings[place])
        return found

    def holds(self, text: pa.Array) -> np.ndarray:
        """A mask of the texts that are among these IDs, exactly."""
        return pc.is_in(text, self.text).to_numpy(zero_copy_only=False)

    def subset(self, kept: np.ndarray) -> "Ids":
        return Ids(self.text.filter(kept), self.dtype, self.exact)

    def joined(self, other: "Ids") -> "Ids":
        """These and the other's new IDs. The type stays if the new IDs are of it."""
        new = other.text.filter(self.positions_of(other) < 0)
        both = Ids(pa.concat_arrays([self.text, new]).sort(), self.dtype, self.exact)
        try:
            fits = self.dtype == "str" or as_text(new.cast(pa.from_numpy_dtype(np.dtype(self.dtype)))).equals(new)
        except pa.ArrowInvalid:
            fits = False
        return both if fits else Ids(both.text, "str", self.exact)


def _ranked(text: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """Each value's position among the sorted distinct values, or -1 for a null, and those values."""
    present = np.flatnonzero(text.is_valid())
    # Nulls rank last, so they leave no gap.
    ranks = pc.rank(text, tiebreaker="dense").to_numpy()[present].astype(np.int32) - 1
    positions, sources = np.full(len(text), -1, np.int32), np.empty(ranks.max(initial=-1) + 1, np.intp)
    positions[present], sources[ranks] = ranks, present
    return positions, text.take(sources)


def encode_ids(column: pa.ChunkedArray, role: str, exact: bool, notes: list[str]) -> tuple[np.ndarray, Ids]:
    """Each row's position among the column's sorted IDs, or -1 for an empty cell."""
    if pa.types.is_nested(column.type):
        raise DataError(f"The {role} column holds {column.type} values, which cannot be IDs.")
    codes, cells = distinct_cells(column)
    numeric = pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)
    text = as_text(cells)
    text = pc.if_else(pc.equal(text, ""), None, text) if exact else trimmed(text)
    too_long = text.filter(pc.greater(pc.utf8_length(text), MAX_ID_CHARACTERS))
    if len(too_long):
        raise DataError(
            f"The {role} ID {examples(too_long[:1])}... is longer than the limit of {MAX_ID_CHARACTERS:,} characters."
        )
    suffixed = not exact and pc.any(pc.ends_with(text, ".0")).as_py()
    if suffixed and pc.all(pc.match_substring_regex(text, r"^[0-9]+(\.0)?$")).as_py():
        text = pc.replace_substring(text, ".0", "")
        notes.append(f"Dropped the suffix .0 from {role} IDs (--exact-ids keeps it).")
    positions, distinct = _ranked(text)
    return positions[codes], Ids(distinct, np.dtype(cells.type.to_pandas_dtype()).name if numeric else "str", exact)


def id_list(values: Any) -> list[object]:
    """A lone ID is a list of one, not a string's characters."""
    if isinstance(values, (str, int, bytes)) or not isinstance(values, Iterable):
        return [values]
    return values.to_pylist() if isinstance(values, pa.Array | pa.ChunkedArray) else list(values)
