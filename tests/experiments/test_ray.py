"""Ray, on real nodes. Ray calls outside addresses as it starts, so it gets a network with only loopback."""

import os
import shutil
import socket
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest


def can_isolate():
    return all(map(shutil.which, ("unshare", "ip"))) and not subprocess.run(["unshare", "-rn", "true"]).returncode


@pytest.mark.ray
@pytest.mark.parametrize("name", ["on_two_nodes.py", "on_a_busy_node.py"])
@pytest.mark.skipif(not find_spec("ray"), reason="needs the ray extra")
def test_a_script_passes_on_a_real_cluster(tmp_path, files, name):
    if not can_isolate():
        pytest.skip("needs unshare, ip, and the right to make a network namespace")
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    variables = {
        "HOME": str(tmp_path),
        "PYTHONPATH": os.pathsep.join([str(Path(__file__).parents[1]), *sys.path]),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }
    isolated = "unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"
    script = sys.executable, Path(__file__).with_name(name), files
    done = subprocess.run(
        [*isolated, *script], cwd=tmp_path, env=os.environ | variables, capture_output=True, text=True, timeout=900
    )
    assert done.returncode == 0, done.stderr[-4000:]


def test_an_address_that_does_not_answer_is_refused(run, files):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        run("train", files / "train.csv", "--out", "m", "--ray", address).refused(address, "does not answer")
