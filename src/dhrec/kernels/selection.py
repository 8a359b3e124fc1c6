"""The k largest of a row, with ties going to the smaller index."""

from typing import Any

import numpy as np

from dhrec.kernels.compile import allocating_kernel, inlined, kernel
from dhrec.kernels.intrinsics import MASK_LANES, bits_float, f32, float_bits, lanes_above, lowest_bit

_LOW = 0xFFFFFFFF


@inlined
def pack(value: Any, index: int) -> Any:
    """One integer that sorts by float32 value, then by falling index."""
    bits = np.int64(float_bits(f32(value) + f32(0)))
    return ((bits ^ ((bits >> 31) & 0x7FFFFFFF)) << 32) | (_LOW - index)


@inlined
def packed_index(key: int) -> int:
    return _LOW - (key & _LOW)


@inlined
def packed_value(key: int) -> Any:
    bits = key >> 32
    return bits_float(np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF)))


@kernel
def move_largest_first(keys: np.ndarray, count: int, k: int) -> None:
    """Quickselect on distinct keys: the k largest of keys[:count] come first, the k-th at k - 1."""
    low, high = 0, count - 1
    while low < high:
        pick = low + (keys[low] ^ (low * 2654435761 + high * 40503)) % (high - low + 1)
        pivot, keys[pick] = keys[pick], keys[high]
        split = low
        for place in range(low, high):
            # Always swapping spares the branch that a partition would mispredict.
            key = keys[np.uintp(place)]
            keys[np.uintp(place)] = keys[np.uintp(split)]
            keys[np.uintp(split)] = key
            split += key > pivot
        keys[high] = keys[split]
        keys[split] = pivot
        if split == k - 1:
            return
        if split < k - 1:
            low = split + 1
        else:
            high = split - 1


@allocating_kernel
def bar_below_largest(line: np.ndarray, k: int, keys: np.ndarray) -> Any:
    """A value that at least k cells exceed, and not many more: just below the k-th largest of some groups' maxima."""
    groups = len(keys) - len(keys) % MASK_LANES
    if len(line) < 4 * groups or k == 0:
        return f32(-np.inf)
    # Two arrays take turns. With one, the compiler would use masked stores, which are slow on AMD's processors.
    maxima, earlier = np.full(groups, -np.inf, np.float32), np.empty(groups, np.float32)
    for first in range(0, len(line) - groups + 1, groups):
        maxima, earlier = earlier, maxima
        for group in range(groups):
            value = line[np.uintp(first + group)]
            maxima[group] = value if value > earlier[group] else earlier[group]
    for group in range(groups):
        keys[group] = pack(maxima[group], group)
    move_largest_first(keys, groups, k)
    return np.nextafter(packed_value(keys[k - 1]), f32(-np.inf))


@inlined
def key_room(k: int) -> int:
    """How many keys `select_largest` needs."""
    return 2 * k + MASK_LANES


@inlined
def cells_above(line: np.ndarray, first: int, bar: Any) -> int:
    """`lanes_above`, which may also reach the line's end."""
    if first + MASK_LANES <= len(line):
        return lanes_above(line, first, bar)
    passing = 0
    for lane in range(len(line) - first):
        passing |= (1 << lane) if line[first + lane] > bar else 0
    return passing


@allocating_kernel
def select_largest(line: np.ndarray, k: int, keys: np.ndarray) -> int:
    """Pack the k largest values above -inf of a contiguous line into keys. Returns how many."""
    count = 0
    bar = bar_below_largest(line, k, keys)
    for first in range(0, len(line), MASK_LANES):
        passing = cells_above(line, first, bar)
        while passing:
            index = first + lowest_bit(passing)
            keys[np.uintp(count)] = pack(line[np.uintp(index)], index)
            count, passing = count + 1, passing & (passing - 1)
        if count >= 2 * k:
            move_largest_first(keys, count, k)
            count, bar = k, packed_value(keys[k - 1])
    count, found = min(count, k), count
    move_largest_first(keys, found, count)
    return count


@allocating_kernel
def largest_by_row(scores: np.ndarray, indices: np.ndarray) -> None:
    """Fill each row of indices with the columns of its largest scores, unordered, then -1."""
    k = indices.shape[1]
    keys = np.empty(key_room(k), np.int64)
    for row in range(len(scores)):
        count = select_largest(scores[row], k, keys)
        for place in range(k):
            indices[row, place] = packed_index(keys[place]) if place < count else -1


@kernel
def strike_out(scores: np.ndarray, allowed: np.ndarray, unseen: bool, indptr: np.ndarray, seen: np.ndarray) -> None:
    """Set to -inf the columns outside a mask, unless it is empty, and with `unseen` the cells of a CSR matrix."""
    for row in range(len(scores)):
        line = scores[row]
        for item in range(len(allowed)):
            line[item] += f32(0) if allowed[item] else f32(-np.inf)
        if unseen:
            for entry in range(indptr[row], indptr[row + 1]):
                line[seen[entry]] = -np.inf


@allocating_kernel
def shortlist_rows(scores: np.ndarray, rows: np.ndarray, slack: float, items: np.ndarray, bounds: np.ndarray) -> None:
    """Like largest_by_row for some rows, with the least chosen score plus slack, or -inf if no score was left out."""
    depth, width = items.shape[1], scores.shape[1]
    keys = np.empty(key_room(depth) if depth < width else 0, np.int64)
    for place, row in enumerate(rows):
        bounds[place] = -np.inf
        if depth == width:
            for item in range(width):
                items[place, item] = item if scores[row, item] > -np.inf else -1
            continue
        count = select_largest(scores[row], depth, keys)
        for slot in range(depth):
            items[place, slot] = packed_index(keys[slot]) if slot < count else -1
        if count == depth:
            bounds[place] = packed_value(keys[depth - 1]) + slack
