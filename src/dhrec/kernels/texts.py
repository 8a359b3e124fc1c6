"""Taking a few strings from Arrow's buffers."""

import numpy as np

from dhrec.kernels.compile import kernel


@kernel
def take_texts(
    offsets: np.ndarray, data: np.ndarray, positions: np.ndarray, out_offsets: np.ndarray, out: np.ndarray
) -> int:
    """Write the chosen strings' bytes end to end, with their offsets, and return how many bytes that is."""
    size = out_offsets[0] = 0
    for place in range(len(positions)):
        for byte in range(offsets[positions[place]], offsets[positions[place] + 1]):
            out[size] = data[byte]
            size += 1
        out_offsets[place + 1] = size
    return size
