"""The time and memory of items' word vectors and of their neighbours, as a catalogue grows.

python benchmarks/content.py data/beauty/items.csv.gz
"""

import argparse
import resource
import time
from pathlib import Path

import numpy as np
import pandas as pd
from record import Record

from dhrec.core.parallel import SERIAL
from dhrec.data.catalogue import read_catalogue
from dhrec.signals.content.neighbours import nearest_by_content
from dhrec.signals.content.vectors import content_hash, item_vectors

TARGETS, NEIGHBOURS = 10_000, 20


def timed(work, *arguments):
    start = time.process_time()
    return work(*arguments), time.process_time() - start


def measure(table: pd.DataFrame, count: int) -> dict[str, float]:
    """The table's rows over and over, each with a code of its own in its title."""
    rows = table.iloc[np.arange(count) % len(table)].reset_index(drop=True)
    codes = "x" + rows.index.astype(str)
    catalogue = read_catalogue(rows.assign(item_id=codes, title=rows["title"] + " " + codes))
    vectors, building = timed(item_vectors, catalogue, catalogue.ids, None)
    targets = np.random.default_rng(0).permutation(count)[:TARGETS]
    return {
        "vectors, s": building,
        "check for changes, s": timed(content_hash, catalogue, catalogue.ids)[1],
        "neighbours, s": timed(nearest_by_content, SERIAL, vectors, np.arange(count), targets, NEIGHBOURS)[1],
        "stored, MiB": sum(array.nbytes for array in vectors.arrays().values()) / 2**20,
        "peak, GiB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("catalogue", type=Path, help="a CSV file with the columns item_id and title")
    parser.add_argument("--sizes", type=int, nargs="+", default=[12_000, 100_000, 1_000_000])
    given = parser.parse_args()
    table = pd.read_csv(given.catalogue, dtype=str)
    # This loads the kernels.
    measure(table, 200)
    columns = ("vectors, s", "check for changes, s", "neighbours, s", "peak, GiB")
    with Record("content", "items", dict.fromkeys(columns, ".2f")) as record:
        for count in sorted(given.sizes):
            record.add(f"{count:,}", measure(table, count))


if __name__ == "__main__":
    main()
