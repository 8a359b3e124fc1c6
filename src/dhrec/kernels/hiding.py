"""Leaving a step's pairs out of the graph. Edge e is at e in the weights by user, and at mirror[e] in those by item."""

import numpy as np

from dhrec.kernels.compile import kernel


@kernel
def hide_edges(
    users: np.ndarray,
    pair_ptr: np.ndarray,
    edges: np.ndarray,
    indptr: np.ndarray,
    items: np.ndarray,
    weights: np.ndarray,
    spared_items: np.ndarray,
    mirror: np.ndarray,
    by_user: np.ndarray,
    by_item: np.ndarray,
    user_losses: np.ndarray,
    item_losses: np.ndarray,
) -> None:
    """Zero the users' edges, and add up what each node lost. A user who would lose every edge is spared."""
    for place in range(len(users)):
        user = users[place]
        if pair_ptr[place + 1] - pair_ptr[place] == indptr[user + 1] - indptr[user]:
            continue
        for pair in range(pair_ptr[place], pair_ptr[place + 1]):
            edge = edges[pair]
            if not spared_items[items[edge]]:
                by_user[edge] = by_item[mirror[edge]] = 0
                user_losses[user] += weights[edge]
                item_losses[items[edge]] += weights[edge]


@kernel
def restore_edges(
    edges: np.ndarray, weights: np.ndarray, mirror: np.ndarray, by_user: np.ndarray, by_item: np.ndarray
) -> None:
    for pair in range(len(edges)):
        edge = edges[pair]
        by_user[edge] = by_item[mirror[edge]] = weights[edge]
