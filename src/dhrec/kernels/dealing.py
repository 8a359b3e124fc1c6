"""Deal each user's pairs to the steps of an epoch, by hashing, so that any shard deals alike."""

from typing import Any

import numpy as np

from dhrec.kernels.compile import inlined, kernel


@inlined
def mixed(key: Any, number: int) -> Any:
    """SplitMix64's output for the given position of the stream `key`."""
    value = np.uint64(key) + np.uint64(number + 1) * np.uint64(0x9E3779B97F4A7C15)
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return value ^ (value >> np.uint64(31))


@inlined
def below(key: Any, number: int, bound: int) -> Any:
    return np.intp(((mixed(key, number) >> np.uint64(32)) * np.uint64(bound)) >> np.uint64(32))


@kernel
def deal_pairs(
    start: int, stop: int, indptr: np.ndarray, first_user: int, key: int, steps: int, visits: int, step_of: np.ndarray
) -> None:
    """Give each user `visits` evenly spaced steps, and share their pairs evenly and at random among them."""
    for user in range(start, stop):
        stream = mixed(key, first_user + user)
        first, degree = indptr[user], indptr[user + 1] - indptr[user]
        phase = below(stream, np.intp(0), steps)
        for place in range(degree):
            other = first + below(stream, place + 1, place + 1)
            step_of[first + place] = step_of[other]
            step_of[other] = (phase + place % visits * steps // visits) % steps


@kernel
def assign_groups(users: np.ndarray, first_user: int, key: int, groups: int, out: np.ndarray) -> None:
    for place in range(len(users)):
        out[place] = below(key, first_user + users[place], groups)
