"""Every command keeps the user's files, redoes what is stale, and stays out of another run's way."""

import json
import os
import shutil
import subprocess
import sys
import zipfile

import cv2
import numpy as np
import pytest
from skimage.data import astronaut

from burstsr_cli.engine.formats.datasets.burst_sets import find_bursts
from burstsr_cli.engine.storage import fingerprints, outputs
from burstsr_cli.engine.storage.destination import Destination
from burstsr_cli.engine.storage.ledger import Ledger
from burstsr_cli.engine.storage.locks import folder_lock

SMALL = ("--size", 64, "--frames", 2)
COMMANDS = {
    "wb": lambda source: ("wb", source, "--method", "grey-world"),
    "denoise": lambda source: ("denoise", source),
}


def picture(path, command="wb", seed=0):
    """Files of one command all have one size."""
    shape = (24, 24) if command == "denoise" else (24, 24, 3)
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = np.random.default_rng(seed).integers(
        2000, 2020 if command == "denoise" else 30000, shape, np.uint16
    )
    cv2.imwrite(str(path), pixels, [cv2.IMWRITE_PNG_COMPRESSION, 0] * (path.suffix == ".png"))
    return path


def contents(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()
    }


def swap(path, content):
    """Other content under the same name, size and date."""
    dated = path.stat()
    assert len(content) == dated.st_size and content != path.read_bytes()
    path.write_bytes(content)
    os.utime(path, ns=(dated.st_atime_ns, dated.st_mtime_ns))


@pytest.fixture
def photo(tmp_path):
    cv2.imwrite(str(path := tmp_path / "photo.png"), astronaut()[:160, 150:310])
    return path


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("linked", [False, True])
def test_originals_in_an_input_folder_are_never_replaced(cli, tmp_path, command, linked):
    source = tmp_path / "in"
    out = tmp_path / "elsewhere" if linked else source / "day2"
    for seed, path in enumerate([source / "a.png", source / "b.png", out / "a.png"]):
        picture(path, command, seed)
    if linked:
        (source / "day2").symlink_to(out)
    original = (out / "a.png").read_bytes()
    for _ in range(2):
        run = cli(*COMMANDS[command](source), "-o", out, "--overwrite", code=1)
        assert run.err.count("never overwritten") == 1 and "not read" in run.err
        assert (out / "a.png").read_bytes() == original and (out / "b.png").exists()


def test_a_folder_that_another_worker_is_making_is_not_taken_for_a_file(tmp_path):
    class MadeMeanwhile(type(tmp_path)):
        def is_dir(self):
            answer = super().is_dir()
            self.mkdir()
            return answer

    assert not Destination.of(MadeMeanwhile(tmp_path / "out"), {".png"}).is_file


def test_wb_in_a_jpeg_s_own_folder_writes_a_png_once(cli, tmp_path):
    cv2.imwrite(str(tmp_path / "a.JPG"), np.full((24, 24, 3), (90, 120, 150), np.uint8))
    before = contents(tmp_path)["a.JPG"]
    for more in ((), (), ("--overwrite",)):
        cli(*COMMANDS["wb"](tmp_path), "-o", tmp_path, *more)
        assert set(contents(tmp_path)) == {"a.JPG", "a.png"}
    assert contents(tmp_path)["a.JPG"] == before


def test_wb_does_not_read_its_own_results(cli, tmp_path):
    folder = tmp_path / "p"
    picture(folder / "a.tif")
    for more in ((), (), ("--overwrite",)):
        cli(*COMMANDS["wb"](folder), "-o", folder, *more)
        assert set(contents(folder)) == {"a.tif", "a.png"}
    assert "1 already done" in cli(*COMMANDS["wb"](folder / "a.png"), folder / "a.tif", "-o", folder).err
    cli(*COMMANDS["wb"](folder), "-o", folder / "again")
    assert set(contents(folder / "again")) == {"a.png"}
    cli(*COMMANDS["wb"](folder / "again"), "-o", tmp_path / "twice")  # asked for, they are inputs
    assert set(contents(tmp_path / "twice")) == {"a.png"}


@pytest.mark.parametrize("command", COMMANDS)
def test_content_decides_what_is_done(cli, tmp_path, command):
    source, out = tmp_path / "job/in", tmp_path / "job/out"
    for seed, name in enumerate("abc"):
        picture(source / f"{name}.png", command, seed)
    cli(*COMMANDS[command](source), "-o", out)
    before = contents(out)
    swap(source / "a.png", picture(tmp_path / "other.png", command, 9).read_bytes())
    (source / "b.png").touch()
    (out / "c.png").write_bytes(b"edited")
    (tmp_path / "job").rename(moved := tmp_path / "moved")
    run = cli(*COMMANDS[command](moved / "in"), "-o", moved / "out", code=1)
    assert "1 already done" in run.err and "c.png: exists, and was edited" in run.err
    after = contents(moved / "out")
    assert after["a.png"] != before["a.png"] and after["c.png"] == b"edited"


def test_a_large_file_is_read_once_until_it_changes(tmp_path, monkeypatch):
    content = bytearray(np.random.default_rng(0).bytes(10**6))
    (path := tmp_path / "frame").write_bytes(content)
    monkeypatch.setattr(fingerprints, "CLOCK_TICK_NS", -1)
    first = fingerprints.fingerprint(path, Ledger())
    with monkeypatch.context() as patch:
        patch.delattr(fingerprints, "hash_all")
        assert fingerprints.fingerprint(path, Ledger()) == first
    before = fingerprints.stamp(path)
    content[123_456] ^= 1
    while fingerprints.stamp(path) == before:  # until the clock has ticked
        path.write_bytes(bytes(len(content)))
        swap(path, content)
    assert fingerprints.fingerprint(path, Ledger()) not in (first, fingerprints.UNREADABLE)


@pytest.mark.parametrize("damage", ["garbage", "no folder"])
def test_a_broken_ledger_costs_no_result_and_no_file(cli, tmp_path, home, damage):
    args = (*COMMANDS["wb"](picture(tmp_path / "a.png")), "-o", tmp_path / "out")
    cli(*args)
    if damage == "garbage":
        (home / "state/ledger.sqlite").write_bytes(b"garbage" * 1000)
    else:
        shutil.rmtree(home / "state")
        (home / "state").touch()
    assert "--overwrite" in cli(*args, code=1).err
    cli(*args, "--overwrite")


@pytest.mark.parametrize("earlier", [False, True])
def test_a_file_saved_during_the_run_is_kept(cli, tmp_path, monkeypatch, earlier):
    target = tmp_path / "out/a.png"
    args = (*COMMANDS["wb"](picture(tmp_path / "a.png")), "-o", target.parent, "--overwrite")
    if earlier:
        cli(*args)
    record = outputs.record_result

    def user_saves(*args):
        target.write_bytes(b"mine")
        record(*args)

    monkeypatch.setattr(outputs, "record_result", user_saves)
    assert "during this run" in cli(*args, code=1).err
    assert contents(target.parent) == {"a.png": b"mine"}


HOLD_A_CLAIM = """
import sys, pathlib
from burstsr_cli.engine.storage.outputs import Outputs
target = pathlib.Path(sys.argv[1])
(outputs := Outputs(target.parent, [], {})).wanted([target])
print(flush=True)
input()
"""


def test_two_runs_share_a_folder_but_never_a_file(cli, tmp_path):
    for name in "ab":
        picture(tmp_path / f"in/{name}.png")
    args = (*COMMANDS["wb"](tmp_path / "in"), "-o", tmp_path / "out")
    command = [sys.executable, "-c", HOLD_A_CLAIM, tmp_path / "out/a.png"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        assert "a.png: another burstsr" in cli(*args, code=1).err
        assert set(contents(tmp_path / "out")) == {"b.png"}
        other.kill()
    assert "1 already done" in cli(*args).err


def test_a_set_or_a_run_has_one_writer(cli, tmp_path, photo):
    with folder_lock(out := tmp_path / "out"):
        assert "another burstsr" in cli("synth", "--src", photo, "-o", out, *SMALL, code=1).err
        assert "another burstsr" in cli("train", "small", "--data", photo, "-o", out, code=1).err
    assert not out.exists()
    cli("synth", "--src", photo, "-o", out, *SMALL)
    assert sorted(path.name for path in out.iterdir()) == ["bursts", "gt"]


@pytest.mark.parametrize("known", [True, False])
@pytest.mark.parametrize("kind", ["challenge", "handheld"])
def test_synth_leaves_no_burst_of_an_earlier_set(cli, tmp_path, photo, monkeypatch, kind, known):
    args = ("synth", "--src", tmp_path, "-o", out := tmp_path / "set", *SMALL)
    cli(*args, "--count", 3)
    (out / "gt/0002/notes.txt").write_text("mine")
    before = contents(out)
    if not known:  # as a set from an older version is
        monkeypatch.setenv("BURSTSR_HOME", str(tmp_path / "another home"))
    assert "--overwrite" in cli(*args, "--count", 2, "--kind", kind, code=1).err
    assert contents(out) == before
    cli(*args, "--count", 2, "--kind", kind, "--overwrite")
    cli("synth", "--src", photo, "-o", tmp_path / "fresh", *SMALL, "--count", 2, "--kind", kind)
    assert contents(out) == contents(tmp_path / "fresh") | {"gt/0002/notes.txt": b"mine"}


def test_synth_removes_no_burst_that_it_did_not_make(cli, tmp_path, photo):
    picture(theirs := tmp_path / "set/bursts/0007/im_raw_00.png")
    run = cli("synth", "--src", photo, "-o", tmp_path / "set", *SMALL, "--overwrite", code=1)
    assert "did not make" in run.err and theirs.exists()


def test_a_bad_photo_leaves_no_old_burst_in_the_new_set(cli, tmp_path, photo):
    args = ("synth", "--src", tmp_path, "-o", tmp_path / "set", *SMALL, "--count", 2)
    cli(*args)
    (tmp_path / "z.png").write_bytes(b"damaged")
    cli(*args, "--seed", 1, "--overwrite", code=1)
    assert [burst.name for burst in find_bursts(tmp_path / "set")] == ["0000"]


NETWORK = """
import pathlib, sys, torch
sys.path.append(str(pathlib.Path(__file__).parents[1]))
import stale_helper

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = float(pathlib.Path(__file__).with_name("gain.txt").read_text()) * stale_helper.GAIN

    def forward(self, burst):
        return torch.nn.functional.interpolate(burst[:, 0, :3], scale_factor=8) * self.gain * 1
"""


@pytest.mark.parametrize("edited", ["code/net.py", "stale_helper.py", "code/gain.txt"])
def test_predictions_are_redone_when_the_networks_code_changes(cli, tmp_path, photo, monkeypatch, edited):
    monkeypatch.setattr(sys, "path", [*sys.path])
    (tmp_path / "code").mkdir()
    for name, text in {"code/net.py": NETWORK, "stale_helper.py": "GAIN = 1", "code/gain.txt": "1"}.items():
        (tmp_path / name).write_text(text)
    cli("synth", "--src", photo, "-o", tmp_path / "set", *SMALL)

    def predict():
        run = cli(
            "infer",
            tmp_path / "set",
            "-o",
            tmp_path / "pred",
            "--network",
            f"{tmp_path}/code/net.py:Net",
            "--model",
            "none",
        )
        del sys.modules["stale_helper"]
        return run.err, contents(tmp_path / "pred")

    _, before = predict()
    assert "1 already done" in predict()[0]
    (tmp_path / edited).write_text((tmp_path / edited).read_text().rstrip()[:-1] + "0.5")
    assert predict()[1] != before


def test_predictions_of_two_models_are_never_mixed(cli, tmp_path, photo):
    cli("synth", "--src", photo, "-o", tmp_path / "set", *SMALL, "--count", 2)
    args = ("infer", tmp_path / "set", "-o", tmp_path / "pred")
    cli(*args, "--model", "baseline")
    (tmp_path / "pred/0000.png").unlink()
    assert "model was 'baseline', now unset" in cli(*args, code=1).err
    assert set(contents(tmp_path / "pred")) == {"0001.png"}


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("name", ["my.merges/", "my.merges", "v1.2", "all.png/"])
def test_a_folders_name_may_have_a_dot(cli, tmp_path, command, name):
    cli(*COMMANDS[command](picture(tmp_path / "a.png", command)), "-o", f"{tmp_path}/{name}")
    assert (tmp_path / name / "a.png").is_file()


@pytest.mark.parametrize("command", COMMANDS)
def test_a_file_of_a_kind_that_is_not_written_is_refused(cli, tmp_path, command):
    cli(*COMMANDS[command](picture(tmp_path / "a.png", command)), "-o", tmp_path / "b.gif", code=2)


def zurich(folder, **photos):
    (folder / "train/canon").mkdir(parents=True, exist_ok=True)
    for name, content in photos.items():
        (folder / f"train/canon/{name}.jpg").write_bytes(content)
    return folder


@pytest.mark.parametrize("receipt", ["current", "version 1"])
def test_download_replaces_only_its_own_files(cli, tmp_path, home, receipt):
    cli("download", "zurich", "--from", zurich(tmp_path / "old", a=b"old a", b=b"old b"))
    installed = home / "data/zurich"
    if receipt == "version 1":
        (installed / ".burstsr-download.json").write_text(json.dumps({"version": 1, "from": "0" * 32}))
    written = (installed / ".burstsr-download.json").stat().st_mtime_ns
    mine = {"notes.txt": b"mine", ".hidden/x": b"mine", "train/canon/mine.jpg": b"mine"}
    for name, content in mine.items():
        (path := installed / name).parent.mkdir(exist_ok=True)
        while not path.exists() or path.stat().st_mtime_ns == written:
            path.write_bytes(content)
    with zipfile.ZipFile(tmp_path / "new.zip", "w") as archive:
        archive.writestr("train/canon/a.jpg", b"new a")
    for _ in range(2):
        assert "kept" in cli("download", "zurich", "--from", tmp_path / "new.zip", "--overwrite").err
        after = contents(installed)
        assert after.pop(".burstsr-download.json") and after == mine | {"train/canon/a.jpg": b"new a"}
    clashing = zurich(tmp_path / "clash", mine=b"theirs")
    assert "move it" in cli("download", "zurich", "--from", clashing, "--overwrite", code=1).err
    assert (installed / "train/canon/mine.jpg").read_bytes() == b"mine"


def test_download_notices_a_changed_folder(cli, tmp_path, home):
    args = ("download", "zurich", "--from", source := zurich(tmp_path / "given", a=b"1", b=b"2"))
    cli(*args)
    assert "installed already" in cli(*args).err
    swap(source / "train/canon/a.jpg", b"3")
    cli(*args)
    assert (home / "data/zurich/train/canon/a.jpg").read_bytes() == b"3"
    (source / "train/canon/b.jpg").unlink()
    assert "lacks train/canon/b.jpg" in cli(*args, code=1).err
    assert (home / "data/zurich/train/canon/b.jpg").exists()
