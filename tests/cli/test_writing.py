"""Writers that meet, are stopped, or write to a stream."""

import codecs
import errno
import os
import shutil
import signal
import stat
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest
from support import brief

import dhrec
from dhrec.core.files import BusyError, locked, replacing, replacing_all, write_text
from dhrec.data.writing import ROWS_PER_TASK, write_table


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def python(code, *arguments, **options):
    return subprocess.Popen([sys.executable, "-c", code, *map(str, arguments)], text=True, **options)


def test_a_lock_loses_no_change_though_its_file_comes_and_goes(tmp_path):
    (tmp_path / "count").write_text("0")
    (tmp_path / "link").symlink_to("count")

    def add(path):
        for _ in range(25):
            with locked(path):
                write_text(path, str(int(path.read_text()) + 1))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add, [tmp_path / "count", tmp_path / "link"] * 2))
    assert (tmp_path / "count").read_text() == "100"
    assert (tmp_path / "link").is_symlink()
    assert names(tmp_path) == ["count", "link"]


def test_a_lock_can_time_out(tmp_path):
    with locked(tmp_path / "m"), ThreadPoolExecutor(1) as pool, pytest.raises(BusyError, match="another process"):
        pool.submit(locked(tmp_path / "m", 0.01).__enter__).result()


@pytest.mark.parametrize("command", ["update m --forget C002", "calibrate m VALID --max-recall-loss 0"])
def test_a_command_that_waited_starts_from_what_the_other_saved(run, files, model, monkeypatch, command):
    shutil.copy(files / "shop.dhrec", "m")
    holding, waiting = threading.Event(), threading.Event()
    monkeypatch.setattr("dhrec.core.files.note", lambda _: waiting.set())

    def forget_first():
        with locked("m"):
            holding.set()
            assert waiting.wait(60)
            model.update(forget="C001").save("m")

    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(forget_first)
        holding.wait(60)
        assert run(*command.replace("VALID", str(files / "test.csv")).split(), "--out", "m").code == 0
        other.result()
    users = set(dhrec.load("m").embeddings("users")[0])
    assert "C001" not in users
    assert ("C002" in users) == command.startswith("calibrate")


def test_train_holds_its_file_while_it_fits(run, files, monkeypatch):
    fit, seen = dhrec.Recommender.fit, []

    def watched(*arguments, **options):
        with ThreadPoolExecutor(1) as pool:
            seen.append(type(pool.submit(locked("m", 0).__enter__).exception()))
        return fit(*arguments, **options)

    monkeypatch.setattr(dhrec.Recommender, "fit", watched)
    assert run("train", files / "train.csv", "--model", "popular", "--out", "m").code == 0
    assert seen == [BusyError]


HALF_WAY = """
import sys, time
from dhrec.cli.process import cleaning_up_on_signals
from dhrec.core.files import replacing
with cleaning_up_on_signals(), replacing(sys.argv[1]) as scratch:
    scratch.write_text("secret")
    print(scratch, flush=True)
    time.sleep(60)
"""


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_a_scratch_file_is_private_and_outlives_its_writer_only_until_the_next_write(tmp_path, stop):
    (tmp_path / "model").write_text("earlier")
    with python(HALF_WAY, tmp_path / "model", stdout=subprocess.PIPE) as child:
        scratch = Path(child.stdout.readline().strip())
        write_text(tmp_path / "other", "other")
        assert (scratch.read_text(), stat.S_IMODE(scratch.stat().st_mode)) == ("secret", 0o600)
        child.send_signal(stop)
    assert child.returncode == -stop
    assert scratch.exists() == (stop == signal.SIGKILL)
    (tmp_path / ".dhrec-0123456789ab.part").write_text("left by an earlier version")
    write_text(tmp_path / "other", "other")
    assert contents(tmp_path) == {"model": b"earlier", "other": b"other"}


@pytest.mark.slow
def test_sigterm_during_a_save_leaves_only_the_earlier_model(files, tmp_path):
    shutil.copy(files / "shop.dhrec", tmp_path / "m")
    before = contents(tmp_path)
    code = "import os, signal, dhrec.cli; os.fsync = lambda _: signal.raise_signal(15); dhrec.cli.main()"
    assert python(code, "update", "m", "--items", files / "items.csv", "--out", "m", cwd=tmp_path).wait() == -15
    assert contents(tmp_path) == before


def test_a_replaced_file_keeps_its_mode_and_a_new_one_follows_the_umask(tmp_path):
    (tmp_path / "plain").touch()
    (tmp_path / "old").touch(0o440)
    os.utime(tmp_path / "old", (0, 0))
    for name in ("old", "new"):
        write_text(tmp_path / name, "fresh")
    assert stat.S_IMODE((tmp_path / "old").stat().st_mode) == 0o440
    assert (tmp_path / "old").stat().st_mtime > 0
    assert (tmp_path / "new").stat().st_mode == (tmp_path / "plain").stat().st_mode


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_root_keeps_the_owner(model, tmp_path):
    (tmp_path / "m").touch()
    os.chown(tmp_path / "m", 1234, 5678)
    model.save(tmp_path / "m")
    assert ((tmp_path / "m").stat().st_uid, (tmp_path / "m").stat().st_gid) == (1234, 5678)


def test_a_failed_export_leaves_the_earlier_files(model, parts, tmp_path, monkeypatch):
    import pyarrow.parquet as pq

    dhrec.export(brief("dhrec:fast").fit(parts[1]), tmp_path)
    before, write = contents(tmp_path), pq.write_table

    def fill_the_disk(table, file):
        if "source_id" in table.column_names:
            raise OSError(errno.ENOSPC, "No space left on device")
        write(table, file)

    monkeypatch.setattr(pq, "write_table", fill_the_disk)
    with pytest.raises(dhrec.DHRecError, match="Cannot write"):
        dhrec.export(model, tmp_path)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("failing", range(5))
def test_files_that_belong_together_go_back_if_any_rename_fails(tmp_path, monkeypatch, failing):
    for name in "ab":
        (tmp_path / name).write_text("old")
    rename, calls = Path.replace, iter(range(100))

    def unreliable(source, target):
        if next(calls) == failing:
            raise PermissionError(1, "Operation not permitted")
        return rename(source, target)

    monkeypatch.setattr(Path, "replace", unreliable)
    with pytest.raises(dhrec.DHRecError), replacing_all([tmp_path / name for name in "abc"]) as scratches:
        for scratch in scratches:
            scratch.write_text("new")
    assert contents(tmp_path) == {"a": b"old", "b": b"old"}


@pytest.mark.parametrize("name", ["/dev/stdout", "/dev/fd/1", "link"])
def test_standard_output_as_a_name_appends_where_the_shell_does(tmp_path, name):
    (tmp_path / "link").symlink_to("/dev/stdout")
    (tmp_path / "log.txt").write_text("earlier\n")
    code = "import sys; from dhrec.core.files import write_text; write_text(sys.argv[1], 'result\\n'); print('later')"
    with (tmp_path / "log.txt").open("a") as log:
        assert python(code, name, stdout=log, cwd=tmp_path).wait() == 0
    assert (tmp_path / "log.txt").read_text() == "earlier\nresult\nlater\n"


def test_out_may_name_an_open_file(run, files):
    Path("log.txt").write_text("earlier\n")
    with Path("log.txt").open("a") as log:
        assert run("recommend", files / "shop.dhrec", "--user", "C001", "--out", f"/dev/fd/{log.fileno()}").code == 0
    assert Path("log.txt").read_text() == "earlier\n" + run("recommend", files / "shop.dhrec", "--user", "C001").out


def test_a_loop_of_links_is_refused(tmp_path):
    (tmp_path / "a").symlink_to("a")
    with pytest.raises(dhrec.DHRecError, match="loop"), replacing(tmp_path / "a"):
        pass


@pytest.mark.parametrize(("spreadsheet", "formula"), [(False, "=A1"), (True, "'=A1")])
def test_a_columns_name_stays_text(tmp_path, spreadsheet, formula):
    write_table(
        [pd.DataFrame([["a", 1, 2]], columns=["item_id", 'größe, "cm"', "=A1"])], tmp_path / "a.csv", spreadsheet
    )
    assert list(pd.read_csv(tmp_path / "a.csv")) == ["item_id", 'größe, "cm"', formula]
    assert (tmp_path / "a.csv").read_bytes().startswith(codecs.BOM_UTF8) == spreadsheet


def test_a_long_table_keeps_its_rows_in_order(tmp_path):
    numbers = range(3 * ROWS_PER_TASK + 7)
    frame = pd.DataFrame({"item_id": [*(f"item {number}" for number in numbers[:-1]), 'a "b", c'], "rank": numbers})
    write_table([frame], tmp_path / "long.csv")
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "long.csv"), frame)
