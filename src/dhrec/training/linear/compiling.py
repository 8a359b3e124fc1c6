"""The first training after an install, with its kernels compiled in two processes, since Numba uses one core.

Each process runs some parts of a fit on a tiny matrix, and the kernels meet in the cache. If the other process
fails, this one compiles what is missing when it gets there.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from subprocess import DEVNULL, Popen

import numpy as np
from scipy.sparse import csr_array

from dhrec.core.parallel import SERIAL
from dhrec.graphs.semantic import walk_graph
from dhrec.graphs.sharded import ShardedMatrix
from dhrec.graphs.sparse import compact
from dhrec.kernels.cache import has_empty_cache
from dhrec.kernels.compile import zero_table
from dhrec.kernels.maps import exp_rows_backward
from dhrec.kernels.softmax import softmax_tile
from dhrec.training.linear.config import LinearConfig
from dhrec.training.linear.loss import softmax_loss
from dhrec.training.linear.sampler import Batch, Negatives
from dhrec.training.linear.shard import UserShard

CONFIG, MATRIX = LinearConfig(), compact(csr_array(np.eye(2)))


def _compile_loss() -> None:
    both, rows = np.arange(2, dtype=np.int32), zero_table(2, CONFIG.dim)
    batch = Batch(both, np.array([0, 2]), np.arange(3), np.arange(2))
    softmax_loss(SERIAL, CONFIG, MATRIX, batch, Negatives.draw(both, CONFIG, 0), rows, rows, rows.copy(), rows.copy())


def _compile_the_rest() -> None:
    shard = UserShard(MATRIX, SERIAL, CONFIG, 0, zero_table(2, CONFIG.dim))
    shard.deal(0, 1)
    shard.hide(np.zeros(2, bool))
    rows = shard.sweep(None, np.ones(2, np.float32))
    shard.descend(1, CONFIG.lr)
    walk_graph(SERIAL, ShardedMatrix.of(MATRIX), 1)
    # The loss needs this one last, and this process has less to do.
    exp_rows_backward(0, 2, rows, 1.0, False, np.zeros(2, np.float32), rows)


@contextmanager
def compiling_side_by_side() -> Iterator[None]:
    """The other process starts at once. This one takes its share after the block, which can read the log meanwhile."""
    if not has_empty_cache(softmax_tile):
        yield
        return
    # -P keeps the working folder off the module path.
    with Popen([sys.executable, "-P", "-m", __name__], stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL) as other:
        try:
            yield
            _compile_the_rest()
        except BaseException:
            other.kill()
            raise


if __name__ == "__main__":
    _compile_loss()
