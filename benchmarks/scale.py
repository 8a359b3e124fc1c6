"""Large inputs: long files, copies of a log, a log of fifty million events, and a million items."""

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from harness import dhrec as command
from harness import part, python
from pyarrow import csv, table
from record import Record

import dhrec
from dhrec.model.base import fitted_of


def write(frame: pd.DataFrame, path: Path) -> Path:
    csv.write_csv(table(frame.reset_index(drop=True)), path)
    return path


def scaled(*sizes: int) -> list[int]:
    return [max(round(size * given.scale), 1) for size in sizes]


def generated(rows: int, users: int, items: int, path: Path) -> Path:
    """Written by another process, since a child inherits its parent's peak memory."""
    python(__file__, "generate", path, "--shape", *scaled(rows, users, items))
    return path


def generate(path: Path) -> None:
    rows, users, items = given.shape
    write(dhrec.generate_shop(users, items)[0][:rows], path)


def reading(record: Record, scratch: Path) -> None:
    for rows in (10**6, 10**7):
        run = command("inspect", generated(rows, rows // 10, rows // 50, scratch / "log.csv"), "--json")
        record.add(f"Reading {run.json()['rows']:,} rows", {"seconds": run.seconds, "peak GiB": run.peak_gib})


def copies(record: Record, scratch: Path) -> None:
    for count in (1, 10):
        # Every copy is the same log, so one is tested, against the items of all.
        for name, times in (("train", count), ("test", 1)):
            pairs = pd.read_csv(part(given.folder, name), dtype=str)
            write(pd.concat(f"{copy}-" + pairs for copy in range(times)), scratch / f"{name}.csv")
        fit = command("train", scratch / "train.csv", "--out", scratch / "model", "--preset", "fast")
        recall = command("evaluate", scratch / "model", scratch / "test.csv", "--json").json()["recall@20"]
        label = f"fast on {given.folder.name}" + (f", {count} copies" if count > 1 else "")
        record.add(label, {"seconds": fit.seconds, "peak GiB": fit.peak_gib, "recall@20": recall})


def growth(record: Record, scratch: Path, preset: str, events: int) -> None:
    shares, costs = {f"{preset}, a tenth of the size": 10, f"{preset}, the whole log": 1}, []
    for share in shares.values():
        # A generated customer has about 14 events.
        rows = events // share
        generated(rows, rows * 72 // 1000, rows * 6 // 1000, scratch / f"{share}.csv")

    def fit(share: int):
        return command("train", scratch / f"{share}.csv", "--out", scratch / str(share), "--preset", preset)

    rounds = [{share: fit(share) for share in shares.values()} for _ in range(given.rounds)]
    for label, share in shares.items():
        data = command("info", scratch / str(share), "--json").json()["data"]
        seconds = float(np.median([each[share].seconds for each in rounds]))
        costs.append(seconds / data["events"])
        figures = {name: data[name] for name in ("events", "users", "items")}
        figures |= {"seconds": seconds, "peak GiB": max(each[share].peak_gib for each in rounds)}
        record.add(label, figures | {"relative time an event": costs[-1] / costs[0]})


def large(record: Record, scratch: Path) -> None:
    growth(record, scratch, "default", 5_000_000)
    growth(record, scratch, "fast", 50_000_000)


def requests(model, **rules) -> tuple[pd.DataFrame, float]:
    """Some users' top 20, and the median milliseconds of a call."""
    users = fitted_of(model).snapshot.users.strings
    frames, seconds = [], []
    for user in users[:: max(len(users) // 200, 1)]:
        started = time.perf_counter()
        frames.append(model.recommend(user, 20, **rules))
        seconds.append(time.perf_counter() - started)
    return pd.concat(frames)[["user_id", "item_id"]], 1000 * float(np.median(seconds))


def index(record: Record, scratch: Path) -> None:
    if not (path := given.keep or scratch / "model").exists():
        log = generated(10**8, 600_000, 1_200_000, scratch / "log.csv")
        command("train", log, "--out", path, "--preset", "fast", "--set", "neighbours=50")
    exact = dhrec.load(path)
    small = given.folder and dhrec.DHRec(preset="fast").fit(part(given.folder, "train"))
    started, indexed = time.perf_counter(), exact.with_index()
    built = {"items": exact.info()["data"]["items"], "seconds to build": time.perf_counter() - started}
    boost = {"debias": 0.5, "boost": [{"items": fitted_of(exact).snapshot.items.strings[::10_000], "by": 3}]}
    for label, rules in {"debias 0": {}, "debias 0.5": {"debias": 0.5}, "debias 0.5 and a boost": boost}.items():
        (truth, exact_ms), (found, indexed_ms) = requests(exact, **rules), requests(indexed, **rules)
        figures = {"exact ms": exact_ms, "indexed ms": indexed_ms, "found": len(truth.merge(found)) / len(truth)}
        if small and rules is not boost:
            figures[f"to a request on {given.folder.name}"] = indexed_ms / requests(small, **rules)[1]
        record.add(label, built | figures)


CASES = {case.__name__: case for case in (reading, copies, large, index)}
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("case", choices=[*CASES, "generate"])
parser.add_argument("folder", type=Path, nargs="?", help="a train and a test file: to copy, or to set `index` against")
parser.add_argument("--keep", type=Path, help="a file that keeps the model of `index` for the next run")
parser.add_argument("--scale", type=float, default=1, help="multiply the sizes of the generated logs by this")
parser.add_argument("--rounds", type=int, default=3, help="how often `large` fits each log")
parser.add_argument("--shape", type=int, nargs=3, help=argparse.SUPPRESS)
given = parser.parse_args()
if given.case == "generate":
    generate(given.folder)
else:
    formats = {"peak GiB": ".2f", "found": ".1%"}
    with TemporaryDirectory() as name, Record(f"scale-{given.case}", "case", formats) as record:
        CASES[given.case](record, Path(name))
