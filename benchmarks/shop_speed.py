"""dhrec against implicit's ALS on a shop's log, in one run: the fit, one request, an update, and the model's file."""

import argparse
import time
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import grocer
import numpy as np
import pandas as pd
import shop
from harness import compile_bytecode, python
from harness import dhrec as command
from implicit.cpu.als import AlternatingLeastSquares
from record import Record
from scipy.sparse import load_npz
from threadpoolctl import threadpool_limits

import dhrec

REQUESTS, TURN, K = 1000, 100, 20
PRODUCTS_PER_AISLE = 60


def generated_grocer(scale: float) -> pd.DataFrame:
    """A year of 1.2 million lines, by 2,500 households, of 60,000 products. Each has its aisles and staples."""
    rng = np.random.default_rng(0)
    users, aisles, count = (max(round(size * scale), 20) for size in (2500, 1000, 1_200_000))

    def skewed(size: int, power: float, shape: int | tuple[int, int]) -> np.ndarray:
        weights = np.arange(1, size + 1) ** -power
        return rng.choice(size, shape, p=weights / weights.sum())

    activity = rng.lognormal(0, 0.9, users)
    user = rng.choice(users, count, p=activity / activity.sum())
    # A household makes about one visit for ten lines, and its tastes are those of one of 50 kinds of household.
    visit = rng.integers(np.bincount(user, minlength=users)[user] // 10 + 1)
    day = (rng.random(users)[user] + visit * (5**0.5 - 1) / 2) % 1 * 365
    own_aisles = skewed(aisles, 0.7, (50, 200))[rng.integers(50, size=(users, 1)), rng.integers(200, size=(users, 150))]
    staples = own_aisles * PRODUCTS_PER_AISLE + skewed(PRODUCTS_PER_AISLE, 1.2, own_aisles.shape)
    staple = staples[user, skewed(150, 0.8, count)]
    aisle = np.where(rng.random(count) < 0.4, staple // PRODUCTS_PER_AISLE, skewed(aisles, 0.5, count))
    item = np.where(
        rng.random(count) < 0.45, staple, aisle * PRODUCTS_PER_AISLE + skewed(PRODUCTS_PER_AISLE, 0.8, count)
    )
    lines = {"user_id": user, "item_id": item, "category": item // PRODUCTS_PER_AISLE}
    lines["timestamp"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.rint(day * 1440), unit="min")
    lines["price"] = rng.lognormal(1, 0.7, aisles * PRODUCTS_PER_AISLE).round(2)[item]
    return pd.DataFrame(lines).astype({"user_id": str, "item_id": str})


def milliseconds(calls: dict[str, Callable[[int], object]], users: list[int]) -> dict[str, float]:
    """Each call takes some requests in a row, so that its tables stay in the cache as a server's would."""
    seconds: dict[str, list[float]] = {name: [] for name in calls}
    for first in range(0, len(users), TURN):
        for name, call in calls.items():
            for user in users[first : first + TURN]:
                started = time.perf_counter()
                call(user)
                seconds[name].append(time.perf_counter() - started)
    return {name: 1000 * median(each) for name, each in seconds.items()}


def requests(model: dhrec.Recommender, stem: Path, user_ids: pd.Index, item_ids: pd.Index) -> dict[str, float]:
    als, seen = AlternatingLeastSquares.load(f"{stem}.npz"), load_npz(f"{stem}.seen.npz")
    als.num_threads, names, boost = 1, user_ids.tolist(), [{"items": item_ids[:20].tolist(), "by": 2}]
    calls = {
        "ALS, one request": lambda user: als.recommend(user, seen[user], N=K),
        "one request": lambda user: model.recommend(names[user], K),
        "with a fresh event": lambda user: model.recommend_for_history([item_ids[0]], K, user=names[user]),
        "with that event as `recent`": lambda user: model.recommend(
            names[user], K, recent=[{"user_id": names[user], "item_id": item_ids[0]}]
        ),
        "with a boost": lambda user: model.recommend(names[user], K, boost=boost),
    }
    with threadpool_limits(1):
        return milliseconds(calls, np.random.default_rng(0).integers(len(names), size=REQUESTS).tolist())


def measure(record: Record, lines: pd.DataFrame, scratch: Path, rounds: int, threads: int) -> None:
    lines = lines.sort_values("timestamp", kind="stable")
    log, flags = lines.drop(columns="category", errors="ignore"), ["--threads", threads]
    # The last hundredth of the events is kept for the update.
    train, latest = log[: len(log) * 99 // 100], log[len(log) * 99 // 100 :]
    train.to_csv(scratch / "train.csv", index=False)
    if "category" in lines:
        lines.drop_duplicates("item_id")[["item_id", "category"]].to_csv(scratch / "items.csv", index=False)
        flags += ["--items", scratch / "items.csv"]
    known = train.dropna(subset="user_id")
    (users, user_ids), (items, item_ids) = pd.factorize(known.user_id), pd.factorize(known.item_id)
    pd.DataFrame({"user_id": users, "item_id": items}).to_csv(scratch / "pairs.csv", index=False)

    path, peer, als, fits = scratch / "model.dhrec", Path(__file__).with_name("als.py"), [], []
    for _ in range(rounds):
        als.append(
            python(peer, "train", scratch / "pairs.csv", scratch / "als", threads, OPENBLAS_NUM_THREADS="1").json()
        )
        fits.append(command("train", scratch / "train.csv", "--out", path, *flags))
    seconds = median(fit.seconds for fit in fits)
    record.add("ALS, the fit call alone", {"seconds": median(als), "to ALS": 1.0})
    costs = {"peak GiB": max(fit.peak_gib for fit in fits), "file MB": path.stat().st_size / 1e6}
    record.add("train, the whole process", {"seconds": seconds, "to ALS": seconds / median(als)} | costs)

    model = dhrec.load(path)
    timings = requests(model, scratch / "als", user_ids, item_ids)
    for name, each in timings.items():
        record.add(name, {"milliseconds": each, "to ALS": each / timings["ALS, one request"]})
    started = time.perf_counter()
    model.update(latest, threads=threads)
    updating = time.perf_counter() - started
    record.add("update with 1% more events", {"seconds": updating, "to a fit": updating / seconds})


def after_an_install(record: Record, scratch: Path, threads: int) -> None:
    """With no kernel compiled yet."""
    path, cache = scratch / "first.dhrec", {"NUMBA_CACHE_DIR": str(scratch / "kernels")}
    fit = command("train", scratch / "train.csv", "--out", path, "--threads", threads, **cache)
    listed = command("recommend", path, "--user", dhrec.load(path).ids("users").strings[0], **cache)
    record.add("the first train after an install", {"seconds": fit.seconds})
    record.add("the first recommend after that, the whole process", {"seconds": listed.seconds})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", choices=["online-retail", "tafeng", "grocer"], help="grocer is generated")
    parser.add_argument("orders", type=Path, nargs="?", help="the raw CSV of online-retail or tafeng")
    parser.add_argument("--scale", type=float, default=1, help="a share of the log, for a trial that stores nothing")
    parser.add_argument("--rounds", type=int, default=3, help="how often each model is fitted")
    parser.add_argument("--threads", type=int, default=2)
    given = parser.parse_args()
    warnings.simplefilter("ignore", dhrec.DHRecWarning)

    if given.log == "grocer":
        lines = generated_grocer(given.scale)
    else:
        lines = (shop if given.log == "online-retail" else grocer).read(given.orders)
        lines = lines[: int(len(lines) * given.scale)]
    record = Record(
        f"speed-{given.log}", "run", dict.fromkeys(("to ALS", "to a fit", "peak GiB", "milliseconds"), ".2f")
    )
    with TemporaryDirectory() as scratch, record if given.scale == 1 else nullcontext():
        compile_bytecode()
        measure(record, lines, Path(scratch), given.rounds, given.threads)
        if given.log == "online-retail":
            after_an_install(record, Path(scratch), given.threads)


if __name__ == "__main__":
    main()
