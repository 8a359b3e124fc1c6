"""Stated limits, each far above real use. Input past one is refused before the work starts."""

from numbers import Integral, Real

from dhrec.core.errors import ConfigError

MAX_ID_CHARACTERS = 1_000
MAX_LINE_BYTES = 2_000_000
MAX_COLUMNS = 1_000
MAX_JSON_DEPTH = 64
MAX_XLSX_UNPACKED_BYTES = 1 << 30
MAX_K = 100_000
MAX_DIM = 4_096
MAX_THREADS = 1_024
MAX_SEED = 2**32 - 1
# A BLAS that loads while these are 1 starts no threads of its own.
BLAS_THREAD_VARIABLES = "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"


def check_whole(name: str, value: object, least: int, most: int) -> int:
    if isinstance(value, bool) or not isinstance(value, (int, Integral)) or not least <= int(value) <= most:
        raise ConfigError(f"{name} must be a whole number from {least:,} to {most:,}, not {value!r}.")
    return int(value)


def check_share(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise ConfigError(f"{name} must be a number from 0 to 1, not {value!r}.")
    return float(value)


def check_choice(name: str, value: object, choices: tuple[str, ...]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ConfigError(f"Unknown {name} {value!r}. Choose from: {', '.join(choices)}.")
    return value
