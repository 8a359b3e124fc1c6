"""Drawing negative items, by hashing, so that a draw does not depend on who makes it."""

import numpy as np

from dhrec.kernels.compile import allocating_kernel, inlined, kernel
from dhrec.kernels.dealing import below, mixed
from dhrec.kernels.intrinsics import dot, f32, prefetch


@inlined
def nth_outside(indices: np.ndarray, first: int, end: int, rank: int) -> int:
    """The item of that rank among those that the sorted indices[first:end] lack."""
    low, high = 0, end - first
    while low < high:
        middle = (low + high) >> 1
        if indices[first + middle] - middle <= rank:
            low = middle + 1
        else:
            high = middle
    return rank + low


@kernel
def draw_outside(
    start: int,
    stop: int,
    users: np.ndarray,
    indptr: np.ndarray,
    owned: np.ndarray,
    items: int,
    key: int,
    out: np.ndarray,
) -> None:
    """A uniform item outside each user's own, or -1 for a user who has them all. Nothing is rejected."""
    for pair in range(start, stop):
        first, end = indptr[users[pair]], indptr[users[pair] + 1]
        free = items - (end - first)
        out[pair] = nth_outside(owned, first, end, below(key, pair, free)) if free else -1


@allocating_kernel
def draw_hardest(
    start: int,
    stop: int,
    users: np.ndarray,
    anchors: np.ndarray,
    indptr: np.ndarray,
    owned: np.ndarray,
    points: np.ndarray,
    first_item: int,
    times: np.ndarray,
    offsets: np.ndarray,
    time_sign: float,
    draws: int,
    key: int,
    out: np.ndarray,
) -> None:
    """Of `draws` uniform items outside the user's own, the one nearest to the pair's anchor.

    That is the least offset - (anchor . item + time_sign anchor0 item0), which serves both distances.
    """
    if start == stop:
        return
    items, width = len(points) - first_item, points.shape[1]
    owner = np.full(items, -1, np.int32)
    candidates = np.zeros(draws, np.uint32)
    # A turn compares one pair's candidates while it draws and fetches the next pair's. The first turn only draws.
    for pair in range(start - 1, stop):
        coming, anchor = min(pair + 1, stop - 1), anchors[max(pair, start)]
        user, stream = users[coming], mixed(key, coming)
        first, end = indptr[user], indptr[user + 1]
        for edge in range(first, end):
            owner[owned[edge]] = user
        free, nearest, hardest = items - (end - first), np.inf, -1
        for draw in range(draws):
            item, drawn = candidates[draw], below(stream, draw, items)
            if owner[drawn] == user and free:
                drawn = nth_outside(owned, first, end, below(stream, draws + draw, free))
            candidates[draw] = drawn
            for line in range(0, width, 16):
                prefetch(points, (first_item + drawn) * width + line)
            node = first_item + item
            gap = offsets[item] - (dot(points, anchor, points, node) + f32(time_sign) * times[anchor] * times[node])
            if gap < nearest:
                nearest, hardest = gap, item
        if pair >= start:
            out[pair] = hardest if indptr[users[pair] + 1] - indptr[users[pair]] < items else -1
