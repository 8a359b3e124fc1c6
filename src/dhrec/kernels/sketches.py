"""Shortlists that read few of the items' hyperbolic points, since a sketch of 16 bytes rules out most items.

A sketch is a point's time, its leading principal components, and the length of the rest of it. By the Cauchy-Schwarz
inequality, one product with it bounds x = cosh(distance) from below, and another from above.
"""

import math
from typing import Any

import numpy as np

from dhrec.kernels.bounds import BINS, PREFETCH_ITEMS, ROUNDING, RUN_BLOCKS, bin_of
from dhrec.kernels.compile import allocating_kernel, inlined, kernel
from dhrec.kernels.intrinsics import CODE_BLOCK, at_least, code_products, dot, f32, prefetch, prefetch_row
from dhrec.kernels.selection import (
    key_room,
    move_largest_first,
    pack,
    packed_index,
    packed_value,
    places_above,
    select_largest,
)

COLUMNS = 16
COMPONENTS = COLUMNS - 2
# The sum of a query's rounded factors, without their signs. Its product with any codes fits int32.
FACTOR_SUM = 32_000
# How far that product can be off: a code by 128 for each unit of its factor, and a factor by a half.
DOUBT = 129 * FACTOR_SUM + COLUMNS * 2**14
# A term is bounded by a constant plus so many of weight * max(bin, knot). That vectorises, as a table would not.
HINGES = 4
# The rows of `hinges`: the knots, and for each group of items its weights and, last, its constant.
KNOTS, OF_OTHERS, OF_NEW = range(3)
# This many items for each place of a shortlist are read first. They set the bar that the other items must pass.
SEEDS_PER_PLACE = 2


@allocating_kernel
def _round_factors(
    query: np.ndarray, side: int, axes: np.ndarray, scaling: np.ndarray, out: np.ndarray
) -> tuple[Any, Any]:
    """Fill `out`, and return (start, step). x is above start + step * (out . codes) if `side` is -1, else below."""
    factors, square = np.empty(COLUMNS), 0.0
    for value in query:
        square += np.float64(value) ** 2
    factors[0] = math.sqrt(1 + square)
    for axis in range(COMPONENTS):
        along = 0.0
        for column in range(len(query)):
            along += axes[axis, column] * query[column]
        factors[1 + axis], square = -along, square - along * along
    factors[-1] = side * math.sqrt(max(square, 0.0))
    start, total = side * ROUNDING * factors[0] * scaling[0, 0], 0.0
    for column in range(COLUMNS):
        start += factors[column] * scaling[0, column]
        factors[column] *= scaling[1, column]
        total += abs(factors[column])
    step = total / FACTOR_SUM
    for column in range(COLUMNS):
        out[column] = np.rint(factors[column] / step)
    return f32(start + side * DOUBT * step), f32(step)


@inlined
def _run_products(codes: np.ndarray, first: int, width: int, factors: np.ndarray, products: np.ndarray) -> Any:
    """The products of as many items from `first` on as there is room for. Returns their number."""
    count = min(len(products), width - first)
    for lane in range(0, count, CODE_BLOCK):
        code_products(codes, (first + lane) * (COLUMNS // 2), factors, products[lane:])
    return np.uintp(count)


@inlined
def _hinged(position: Any, hinges: np.ndarray, group: int) -> Any:
    total = hinges[group, HINGES]
    for hinge in range(HINGES):
        total += hinges[group, hinge] * at_least(position, hinges[KNOTS, hinge])
    return total


@allocating_kernel
def add_sketched(
    query: np.ndarray,
    side: int,
    axes: np.ndarray,
    scaling: np.ndarray,
    codes: np.ndarray,
    is_new: np.ndarray,
    hinges: np.ndarray,
    line: np.ndarray,
) -> None:
    """line += the hinges at each item's least x if `side` is -1, or at its greatest if that is 1."""
    factors, products = np.empty(COLUMNS, np.int16), np.empty(RUN_BLOCKS * CODE_BLOCK, np.int32)
    start, step = _round_factors(query, side, axes, scaling, factors)
    for first in range(0, len(line), len(products)):
        item, count = np.uintp(first), _run_products(codes, first, len(line), factors, products)
        if len(is_new):
            for lane in range(count):
                position = f32(bin_of(start + step * f32(products[lane])))
                term, new_term = _hinged(position, hinges, OF_OTHERS), _hinged(position, hinges, OF_NEW)
                line[item + lane] += new_term if is_new[item + lane] else term
        else:
            for lane in range(count):
                line[item + lane] += _hinged(f32(bin_of(start + step * f32(products[lane]))), hinges, OF_OTHERS)


@allocating_kernel
def greatest_nearness(
    query: np.ndarray, axes: np.ndarray, scaling: np.ndarray, codes: np.ndarray, nearness: np.ndarray
) -> None:
    """Minus each item's least x."""
    factors, products = np.empty(COLUMNS, np.int16), np.empty(RUN_BLOCKS * CODE_BLOCK, np.int32)
    start, step = _round_factors(query, -1, axes, scaling, factors)
    for first in range(0, len(nearness), len(products)):
        item, count = np.uintp(first), _run_products(codes, first, len(nearness), factors, products)
        for lane in range(count):
            nearness[item + lane] = -start - step * f32(products[lane])


@kernel
def _tighten(
    keys: np.ndarray,
    row: int,
    queries: np.ndarray,
    placed: np.ndarray,
    points: np.ndarray,
    times: np.ndarray,
    groups: np.ndarray,
    tables: np.ndarray,
) -> None:
    """Add to each key the bounds that follow from its item's own point."""
    for place in range(len(keys)):
        prefetch(times, packed_index(keys[place]))
        if place < PREFETCH_ITEMS:
            prefetch_row(points, packed_index(keys[place]))
    for view in range(len(queries)):
        own = queries[view]
        time = np.sqrt(f32(1) + dot(own, row, own, row))
        for place in range(len(keys) if placed[view, row] else 0):
            prefetch_row(points, packed_index(keys[min(place + PREFETCH_ITEMS, len(keys) - 1)]))
            item = packed_index(keys[place])
            level, first = time * times[item], groups[item] * BINS
            x, error = level - dot(own, row, points, item), f32(ROUNDING) * level
            term = tables[view, 0, first + bin_of(x - error)] + tables[view, 1, first + bin_of(x + error)]
            keys[place] = pack(packed_value(keys[place]) + term, item)


@allocating_kernel
def keep_best(
    line: np.ndarray, base: np.ndarray, items: np.ndarray, best: np.ndarray, kept: int, row: int, whole: Any
) -> tuple[int, int]:
    """Merge candidates into the keys best[:kept], and return how many keys there are now and how many points it read.

    A candidate's key is its `base` plus the bounds from its point, and `line`, which is used up, is at least that.
    `items` names the candidates, or is empty if they are all items. `whole` is the last arguments of `_tighten`.
    Once `best` is full, its last key is the least.
    """
    depth, read = len(best), 0
    keys, seeds = np.empty(depth + len(line), np.int64), np.empty(key_room(SEEDS_PER_PLACE * depth), np.int64)
    for place in range(kept):
        keys[place] = best[place]
    for seeding in (True, False):
        bar, end = packed_value(keys[depth - 1]) if kept == depth else f32(-np.inf), kept
        if seeding:
            for key in seeds[: select_largest(line, SEEDS_PER_PLACE * depth, seeds)]:
                keys[end], line[packed_index(key)] = packed_index(key), -np.inf
                end += packed_value(key) > bar
        else:
            end += places_above(line, bar, keys[end:])
        for place in range(kept, end):
            keys[place] = pack(base[keys[place]], items[keys[place]] if len(items) else keys[place])
        _tighten(keys[kept:end], row, *whole)
        read, kept = read + end - kept, min(end, depth)
        move_largest_first(keys, end, kept)
    for place in range(kept):
        best[place] = keys[place]
    return kept, read


@inlined
def unpack_shortlist(best: np.ndarray, kept: int, slack: float, items: np.ndarray) -> float:
    """Fill `items`, with -1 after the kept ones, and return the bound on the scores of all others."""
    for slot in range(len(best)):
        items[slot] = packed_index(best[slot]) if slot < kept else -1
    return packed_value(best[-1]) + slack if kept == len(best) else -np.inf


@allocating_kernel
def shortlist_by_sketch(
    bases: np.ndarray,
    rows: np.ndarray,
    queries: np.ndarray,
    placed: np.ndarray,
    slack: float,
    items: np.ndarray,
    bounds: np.ndarray,
    points: np.ndarray,
    times: np.ndarray,
    axes: np.ndarray,
    scaling: np.ndarray,
    codes: np.ndarray,
    groups: np.ndarray,
    is_new: np.ndarray,
    tables: np.ndarray,
    hinges: np.ndarray,
) -> int:
    """`shortlist_rows` on `bases` plus the bounds on some views' terms, for queries (views, contexts, columns).

    `tables` and `hinges` go by view, and then have the part of the term that falls with x and the part that rises.
    Returns how many points it read.
    """
    line, best, every = np.empty(bases.shape[1], np.float32), np.empty(items.shape[1], np.int64), np.empty(0, np.int32)
    whole, read = (queries, placed, points, times, groups, tables), 0
    for place, row in enumerate(rows):
        base = bases[row]
        for item in range(len(line)):
            line[item] = base[item]
        for view in range(len(queries)):
            for part in range(2):
                if placed[view, row] and hinges[view, part, OF_OTHERS:].any():
                    query, side = queries[view, row], 2 * part - 1
                    add_sketched(query, side, axes, scaling, codes, is_new, hinges[view, part], line)
        kept, row_read = keep_best(line, base, every, best, np.intp(0), row, whole)
        bounds[place], read = unpack_shortlist(best, kept, slack, items[place]), read + row_read
    return read
