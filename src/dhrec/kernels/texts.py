"""Taking a few strings from Arrow's buffers."""

import numpy as np

from dhrec.kernels.compile import allocating_kernel


@allocating_kernel
def take_texts(offsets: np.ndarray, data: np.ndarray, positions: np.ndarray, out_offsets: np.ndarray) -> np.ndarray:
    """The bytes of the chosen strings, end to end. `out_offsets` gets where each starts, and where the last ends."""
    out_offsets[0] = 0
    for place in range(len(positions)):
        out_offsets[place + 1] = out_offsets[place] + offsets[positions[place] + 1] - offsets[positions[place]]
    out = np.empty(out_offsets[len(positions)], np.uint8)
    for place in range(len(positions)):
        shift = offsets[positions[place]] - out_offsets[place]
        for byte in range(out_offsets[place], out_offsets[place + 1]):
            out[byte] = data[byte + shift]
    return out
