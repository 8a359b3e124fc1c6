"""Upper bounds on a term of the score for every item, from the items' vectors rounded to one byte a coordinate.

The term is a function of x = a * time + b - query . vector, which is about 1 or more. See the three forms below.
"""

import math
from typing import Any

import numpy as np

from dhrec.kernels.compile import allocating_kernel, inlined, kernel
from dhrec.kernels.intrinsics import (
    CODE_BLOCK,
    at_least,
    at_most,
    code_products,
    dot,
    f32,
    float_bits,
    prefetch,
    prefetch_row,
)

# x is cosh(distance), 1 + distance^2 / 2, or 2 - cosine.
HYPERBOLIC, FLAT, COSINE = range(3)
# The rows of `facts`. An item's vector is LENGTH times the unit vector of its codes, which is the codes times
# SCALE, plus a rest of length REST at right angles to it. So the rest matters little for the queries that are near.
TIME, SCALE, LENGTH, REST = FACTS = range(4)
# x falls into bins by its leading bits: 128 for each doubling, from 1 to 2^40.
BIN_SHIFT, BINS, FIRST_BIN = 16, 128 * 40, 0x3F80
# A generous bound on the relative error of a few float32 operations.
ROUNDING = 4e-6
PREFETCH_ITEMS = 8
# So few scattered items that their rows stay in the nearest cache from one feature to the next.
ITEMS_AT_ONCE = 64
# Blocks that follow each other are taken together, up to this many, since a long loop costs less for each item.
RUN_BLOCKS = 8


@kernel
def encode_rows(table: np.ndarray, times: np.ndarray, items: np.ndarray, codes: np.ndarray, facts: np.ndarray) -> None:
    """Fill zeroed blocks with the rows that `items` names, where -1 leaves a gap. `times` may be empty."""
    for place in range(len(items)):
        if items[place] < 0:
            continue
        row, block, lane = table[items[place]], place // CODE_BLOCK, place % CODE_BLOCK
        step, square, product, own_square = f32(1e-30), 0.0, 0.0, 0.0
        for value in row:
            step = max(step, abs(value) / f32(127 * 256))
        for word in range(len(row) // 2):
            column = word + word // 2 * 2
            first, second = np.float64(row[column]), np.float64(row[column + 2])
            # The second column takes the low byte. The first takes the nearest word that ends in that byte.
            low = np.rint(second / step / 256)
            whole = low + 256 * np.rint((first / step - low) / 256)
            codes[block, word // 2, lane, word % 2] = whole
            for code, exact in ((whole, first), (256 * low, second)):
                square, product, own_square = square + code * code, product + code * exact, own_square + exact * exact
        scale = 1 / math.sqrt(max(square, 1.0))
        facts[TIME, place] = times[items[place]] if len(times) else 0
        facts[SCALE, place], facts[LENGTH, place] = scale, product * scale
        facts[REST, place] = math.sqrt(max(own_square - (product * scale) ** 2, 0.0))


@inlined
def bin_of(x: Any) -> Any:
    leading = np.int32(float_bits(x) >> np.int32(BIN_SHIFT))
    return np.int32(at_most(at_least(leading, np.int32(FIRST_BIN)), np.int32(FIRST_BIN + BINS - 1)) - FIRST_BIN)


@inlined
def _time_terms(square: Any, form: int) -> tuple[Any, Any]:
    """(a, b) for a query of this squared length."""
    if form == HYPERBOLIC:
        return np.sqrt(f32(1) + square), f32(0)
    return (f32(1), square / f32(2)) if form == FLAT else (f32(0), f32(2))


@inlined
def _x(a: Any, b: Any, step: Any, product: Any, facts: np.ndarray, item: Any) -> tuple[Any, Any, Any]:
    """x from a product of codes, its part without the product, and the query's part along the item."""
    base, along = a * facts[TIME, item] + b, step * facts[SCALE, item] * f32(product)
    return base - along * facts[LENGTH, item], base, along


@allocating_kernel
def _rounded(queries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each query in whole steps, and its step, its squared length, and how far its part along an item can be off."""
    rounded, measures = np.empty(queries.shape, np.int16), np.empty((len(queries), 3), np.float32)
    # A row of codes is shorter than 2^15 * root, and products must fit int32. Rounding adds less than root.
    root = math.sqrt(queries.shape[1])
    longest = f32(2**16 / root - root)
    for row, query in enumerate(queries):
        square, lost = f32(0), f32(0)
        for value in query:
            square += value * value
        step = max(np.sqrt(square) / longest, f32(1e-20))
        for column, value in enumerate(query):
            rounded[row, column] = np.rint(value / step)
            lost += (value - step * f32(rounded[row, column])) ** 2
        measures[row, 0], measures[row, 1] = step, square
        measures[row, 2] = np.sqrt(lost) + f32(ROUNDING) * np.sqrt(square)
    return rounded, measures


@allocating_kernel
def add_bounds(
    queries: np.ndarray,
    placed: np.ndarray,
    form: int,
    codes: np.ndarray,
    facts: np.ndarray,
    groups: np.ndarray,
    blocks: np.ndarray,
    falling: np.ndarray,
    rising: np.ndarray,
    cautious: bool,
    scores: np.ndarray,
) -> None:
    """Add the bounds for some blocks to the rows of `scores`, for each feature whose query is `placed`.

    `placed` is (features, rows), and `queries` has each row's features in turn. A feature's term is the sum of a part
    that falls with x and a part that rises. Its rows of those tables hold the largest value in each bin, for one group
    after another, and those of `rising` may be empty. `groups` is in the order of the codes.
    Unless `cautious`, the result is an estimate.
    """
    width, place = queries.shape[1], 0
    rounded, measures = _rounded(queries)
    products = np.empty(RUN_BLOCKS * CODE_BLOCK, np.int32)
    lows = np.empty(len(products), np.uint32)
    highs = np.empty(len(products), np.uint32) if cautious else lows
    while place < len(blocks):
        run = 1
        while run < RUN_BLOCKS and place + run < len(blocks) and blocks[place + run] == blocks[place] + run:
            run += 1
        item, first = np.uintp(blocks[place] * CODE_BLOCK), np.uintp(place * CODE_BLOCK)
        count = np.uintp(min(run * CODE_BLOCK, scores.shape[1] - place * CODE_BLOCK))
        # Every query meets a run while its codes are in the cache.
        for query in range(len(queries)):
            row, feature = divmod(query, len(placed))
            if not placed[feature, row]:
                continue
            for block in range(run):
                # Rows lie far apart, so the processor would not fetch their cells ahead by itself.
                for cell in range(0, CODE_BLOCK, 16):
                    prefetch(scores, row * scores.shape[1] + (place + block) * CODE_BLOCK + cell)
                start = (blocks[place] + block) * CODE_BLOCK * (width // 2)
                code_products(codes, start, rounded[query], products[block * CODE_BLOCK :])
            step, square, doubt = measures[query]
            a, b = _time_terms(square, form)
            # The square of the query's whole length, at most.
            reach, line = square + f32(2) * doubt * np.sqrt(square) + doubt * doubt, scores[row]
            if cautious:
                for lane in range(count):
                    x, base, along = _x(a, b, step, products[lane], facts, item + lane)
                    across = np.sqrt(at_least(reach - along * along, f32(0)))
                    error = (
                        across * facts[REST, item + lane] + doubt * facts[LENGTH, item + lane] + f32(ROUNDING) * base
                    )
                    table = np.int32(groups[item + lane] * BINS)
                    # Under a condition, the second would be a masked store, which is slow on AMD's processors.
                    lows[lane], highs[lane] = table + bin_of(x - error), table + bin_of(x + error)
            else:
                for lane in range(count):
                    x, _, _ = _x(a, b, step, products[lane], facts, item + lane)
                    lows[lane] = np.int32(groups[item + lane] * BINS) + bin_of(x)
            for lane in range(count):
                line[first + lane] += falling[feature, lows[lane]]
            if rising.shape[1]:
                for lane in range(count):
                    line[first + lane] += rising[feature, highs[lane]]
        place += run


@kernel
def add_estimates(
    queries: np.ndarray,
    placed: np.ndarray,
    form: int,
    table: np.ndarray,
    times: np.ndarray,
    groups: np.ndarray,
    items: np.ndarray,
    falling: np.ndarray,
    rising: np.ndarray,
    scores: np.ndarray,
) -> None:
    """`add_bounds` as estimates, for one row and scattered items of the table itself."""
    for first in range(0, len(items), ITEMS_AT_ONCE):
        for feature in range(len(queries)):
            if not placed[feature, 0]:
                continue
            a, b = _time_terms(dot(queries, feature, queries, feature), form)
            for place in range(first, min(first + ITEMS_AT_ONCE, len(items))):
                prefetch_row(table, np.intp(items[min(place + PREFETCH_ITEMS, len(items) - 1)]))
                item = np.intp(items[place])
                time = f32(0) if form == COSINE else times[item]
                entry = groups[item] * BINS + bin_of(a * time + b - dot(queries, feature, table, item))
                scores[place] += falling[feature, entry] + (rising[feature, entry] if rising.shape[1] else f32(0))
