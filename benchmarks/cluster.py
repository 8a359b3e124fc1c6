"""Training from a folder of Parquet parts on two Ray nodes of one machine: the traffic, and the driver's memory.

Ray calls outside addresses as it starts, so this script runs itself again in a network with only loopback, whose
counters then hold nothing else. That needs Linux, `unshare` and `ip`.
"""

import argparse
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from harness import dhrec as command
from harness import part, python
from record import Record

import dhrec

PRIVATE_RAY = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}
PARTS = 8
# Generated customers, who have about 14 events each, and items.
CUSTOMERS, ITEMS = (75_000, 300_000), 10_000


def run_isolated() -> None:
    with TemporaryDirectory() as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        isolated = "unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"
        variables = os.environ | PRIVATE_RAY | {"HOME": home}
        subprocess.run([*isolated, sys.executable, *sys.argv, "--isolated"], env=variables, check=True)


@contextmanager
def two_nodes(cpus: int) -> Iterator[str]:
    from ray.cluster_utils import Cluster

    node = {"num_cpus": cpus, "object_store_memory": 1_000_000_000}
    cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
    try:
        cluster.add_node(**node)
        yield cluster.address
    finally:
        cluster.shutdown()


def write_parts(log, folder: Path) -> Path:
    folder.mkdir()
    for number in range(PARTS):
        log[len(log) * number // PARTS : len(log) * (number + 1) // PARTS].to_parquet(folder / f"{number}.parquet")
    return folder


def generate(folder: Path) -> None:
    """A log that feeds every signal: it has times, orders and repeats, and a catalogue."""
    log, items = dhrec.generate_shop(given.customers, ITEMS)
    write_parts(log.assign(order_id=log.groupby(["user_id", "timestamp"]).ngroup()), folder / "log")
    items.to_parquet(folder / "items.parquet")


def traffic(record: Record, scratch: Path) -> None:
    import pandas as pd
    import psutil

    folder = write_parts(pd.read_csv(part(given.folder, "train")), scratch / "log")
    # Progress arrives a little late, which matters less over many epochs.
    model, cpus, sent = dhrec.DHRec("fast", epochs=12), 4, []
    with two_nodes(cpus) as address:
        model.fit(folder, ray=address, progress=lambda _: sent.append(psutil.net_io_counters().bytes_sent))
    # The first epoch also sends the shards, and the last one the results.
    step = (sent[-2] - sent[0]) / (len(sent) - 2) / model.config.steps
    table = 4 * model.config.dim * model.info()["data"]["items"]
    record.add(given.folder.name, {"CPUs a node": cpus, "MB a step": step / 1e6, "item tables": step / table})


def memory(record: Record, scratch: Path) -> None:
    for customers in CUSTOMERS:
        (folder := scratch / str(customers)).mkdir()
        # In another process, since a child inherits its parent's peak memory.
        python(__file__, "generate", folder, "--customers", customers)
        train = "train", folder / "log", "--items", folder / "items.parquet", "--out", folder / "model"
        alone = command(*train)
        with two_nodes(1) as address:
            driver = command(*train, "--ray", address)
        events = command("info", folder / "model", "--json").json()["data"]["events"]
        figures = {"one machine, GiB": alone.peak_gib, "driver, GiB": driver.peak_gib}
        figures |= {"driver to one machine": driver.peak_gib / alone.peak_gib}
        record.add(f"{events:,} events", figures | {"one machine, s": alone.seconds, "two nodes, s": driver.seconds})


CASES = {"traffic": traffic, "memory": memory}
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("case", choices=[*CASES, "generate"])
parser.add_argument("folder", type=Path, nargs="?", help="for `traffic`, a folder with a train file")
parser.add_argument("--customers", type=int, help=argparse.SUPPRESS)
parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
given = parser.parse_args()
if given.case == "generate":
    generate(given.folder)
elif given.isolated:
    formats = dict.fromkeys(("one machine, GiB", "driver, GiB", "driver to one machine"), ".2f")
    with TemporaryDirectory() as name, Record(f"ray-{given.case}", "log", formats) as record:
        CASES[given.case](record, Path(name))
else:
    run_isolated()
