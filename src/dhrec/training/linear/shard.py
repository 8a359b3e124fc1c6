"""Some users' edges and rows, and their half of each training step.

Only tables of items cross this boundary, so one machine runs one shard and a cluster runs many.
"""

from collections.abc import Mapping

import numpy as np
from scipy.sparse import csr_array

from dhrec.core.parallel import Pool
from dhrec.graphs.propagator import Propagator
from dhrec.graphs.sparse import inverse_power, transposing_order
from dhrec.kernels.compile import as_table, empty_table, zero_table
from dhrec.kernels.hiding import hide_edges, restore_edges
from dhrec.kernels.softmax import scatter_rows
from dhrec.training.linear.config import LinearConfig
from dhrec.training.linear.loss import softmax_loss
from dhrec.training.linear.sampler import BatchSampler, Negatives
from dhrec.training.optimisers import Adam

SECOND_DECAY = 0.99
# So few that they stay in the cache until they are used.
GATHERED_ROWS = 512


class UserShard:
    def __init__(self, matrix: csr_array, pool: Pool, config: LinearConfig, first_user: int, rows: np.ndarray) -> None:
        self.pool, self.config, self.matrix = pool, config, matrix
        self.optimiser = Adam(as_table(rows), config.weight_decay, (config.momentum, SECOND_DECAY))
        self.sampler = BatchSampler(matrix, first_user, config)
        self._user_totals = matrix.sum(axis=1, dtype=np.float64)
        # Copies in which a step zeroes its own pairs.
        self._by_user = matrix.copy()
        self._by_item, order = transposing_order(matrix)
        self._mirror = np.empty_like(order)
        self._mirror[order] = np.arange(len(order), dtype=order.dtype)
        self._hidden = np.empty(0, np.intp)
        self._work, self._gradient = zero_table(*rows.shape), zero_table(*rows.shape)
        # A step fills only a row for each of its users, and rows that are never written take no memory.
        self._output_gradient = empty_table(*rows.shape)

    def deal(self, step: int, groups: int) -> np.ndarray:
        """Choose the step's pairs. Returns how many edges each item would lose to them."""
        self._batch = self.sampler.batch(self.pool, step, groups)
        return np.bincount(self.matrix.indices[self._batch.edges], minlength=self.matrix.shape[1])

    def hide(self, spared_items: np.ndarray | None) -> np.ndarray:
        """Leave the step's pairs out of the graph, or with None restore it. Returns the weight each item lost.

        A node with no edge would sit at the origin, near everyone, so its last edges stay.
        """
        matrix, copies = self.matrix, (self._mirror, self._by_user.data, self._by_item.data)
        restore_edges(self._hidden, matrix.data, *copies)
        self._hidden = self._hidden[:0]
        user_losses, item_losses = np.zeros(matrix.shape[0]), np.zeros(matrix.shape[1])
        if spared_items is not None:
            batch, graph = self._batch, (matrix.indptr, matrix.indices, matrix.data)
            hide_edges(
                batch.users, batch.pair_ptr, batch.edges, *graph, spared_items, *copies, user_losses, item_losses
            )
            self._hidden = batch.edges
        self._user_scale = inverse_power(self._user_totals - user_losses)
        return item_losses

    def sweep(self, items: np.ndarray | None, item_scale: np.ndarray) -> np.ndarray:
        """Items to users and back: each item's mean of (user's row + user's mean of `items`)."""
        users = self.optimiser.rows
        if items is not None:
            users = Propagator.of(self._by_user, self._user_scale)(self.pool, items, self._work, plus=users)
        return Propagator.of(self._by_item, item_scale)(self.pool, users)

    def loss(self, items: np.ndarray, negatives: Negatives) -> tuple[float, np.ndarray]:
        """The loss after the last sweep, and its gradient for the items."""
        chosen = self._batch.users
        # A large log's tables cost more to allocate than to fill, so the loss borrows two that are idle.
        users, scratch, own = (table[: len(chosen)] for table in (self._gradient, self._work, self._output_gradient))

        def gather(start: int, stop: int) -> None:
            for low in range(start, stop, GATHERED_ROWS):
                span = slice(low, min(low + GATHERED_ROWS, stop))
                np.subtract(self._work.take(chosen[span], 0), self.optimiser.rows.take(chosen[span], 0), users[span])

        self.pool.rows(gather, len(chosen))
        return softmax_loss(self.pool, self.config, self.matrix, self._batch, negatives, users, items, scratch, own)

    def sweep_back(self, gradient: np.ndarray, item_scale: np.ndarray, first: bool, onward: bool) -> np.ndarray | None:
        """The transpose of `sweep`. `first` follows the loss; without `onward`, no items came in."""
        to_users = Propagator.of(self._by_user, None, item_scale)
        if not onward:
            to_users(self.pool, gradient, self._gradient, plus=self._gradient)
            return None
        users = to_users(self.pool, gradient, self._work)
        if first:
            self.pool.elementwise(np.positive, users, out=self._gradient)
            own, chosen = self._output_gradient, self._batch.users
            self.pool.rows(lambda start, stop: scatter_rows(own[start:stop], chosen[start:stop], users), len(chosen))
        else:
            self.pool.elementwise(np.add, self._gradient, users, out=self._gradient)
        return Propagator.of(self._by_item, None, self._user_scale)(self.pool, users)

    def descend(self, number: int, rate: float) -> None:
        self.optimiser.step(self.pool, self._gradient, number, rate)

    def user_rows(self) -> np.ndarray:
        return as_table(self.optimiser.rows)

    def tables(self) -> dict[str, np.ndarray]:
        return self.optimiser.tables("users")

    def restore(self, tables: Mapping[str, np.ndarray]) -> None:
        for name, table in self.tables().items():
            table[:] = tables[name]
