import json
import os
import shutil
import time
import zipfile

import numpy as np
import pytest
from stored_sets import burstsr_burst, challenge_set, scene, write_png

from burstsr_cli.engine.burst.jobs.merge_log import record_merge
from burstsr_cli.engine.burst.scoring import submission
from burstsr_cli.engine.storage.settings import Settings, save_settings


@pytest.fixture
def args(tmp_path):
    return "submit", tmp_path / "pred", "--zip", "--bursts", challenge_set(tmp_path / "set")


def test_the_archive_is_flat_and_holds_the_predictions_only(cli, args, tmp_path):
    (tmp_path / "pred/0001.png").rename(tmp_path / "pred/0001.PNG")
    for clutter in ("._0000.png", "notes.txt", "0000.preview.png"):
        (tmp_path / "pred" / clutter).touch()
    cli(*args[:2], *args[3:])
    assert not (tmp_path / "pred.zip").exists()
    assert "no time per burst" in cli(*args).err
    with zipfile.ZipFile(tmp_path / "pred.zip") as archive:
        assert archive.namelist() == ["0000.png", "0001.png", "0002.png"]
        assert archive.read("0001.png") == (tmp_path / "pred/0001.PNG").read_bytes()
    assert "already done" in cli(*args).err
    write_png(tmp_path / "pred/0000.png", scene(5) * 2**14)
    cli(*args)  # our own archive follows its predictions
    with zipfile.ZipFile(tmp_path / "pred.zip") as archive:
        assert archive.read("0000.png") == (tmp_path / "pred/0000.png").read_bytes()
    (tmp_path / "pred.zip").write_text("mine")
    assert "--overwrite" in cli(*args, code=1).err


@pytest.mark.parametrize(
    ("name", "planes", "dtype", "cause"),
    [
        ("0001", np.full((3, 128, 128), 2**14 + 1), np.uint16, "wrong scale"),
        ("0001", np.ones((3, 128, 128)), np.uint8, "8 bits"),
        ("0001", np.ones((4, 128, 128)), np.uint16, "4 channels"),
        ("0001", np.ones((3, 64, 64)), np.uint16, "should be 128 x 128"),
        ("0003", np.ones((3, 128, 128)), np.uint16, "belong to no burst"),
    ],
)
def test_a_broken_rule_means_no_archive(cli, args, tmp_path, name, planes, dtype, cause):
    write_png(tmp_path / f"pred/{name}.png", planes, dtype)
    run = cli(*args, code=1)
    assert cause in run.err and f"{name}.png" in run.err
    assert not (tmp_path / "pred.zip").exists()


def test_an_official_set_is_known_by_its_count(cli, tmp_path):
    first = write_png(tmp_path / "pred/0000.png", np.full((3, 384, 384), 2**14))
    for index in range(1, 299):
        shutil.copy(first, first.with_stem(f"{index:04d}"))
    assert "holds 299 predictions" in cli("submit", first.parent, "--zip", code=1).err
    last = shutil.copy(first, first.with_stem("0300"))
    assert "missing: 0299.png" in cli("submit", first.parent, "--zip", code=1).err
    last.rename(first.with_stem("0299"))
    assert "challenge validation" in cli("submit", first.parent, "--zip", "--out", tmp_path / "s.zip").out
    with zipfile.ZipFile(tmp_path / "s.zip") as archive:
        assert len(archive.namelist()) == 300


def test_real_names_are_checked_against_the_installed_set(cli, tmp_path, monkeypatch):
    monkeypatch.setitem(submission.OFFICIAL_SETS, 1, submission.OFFICIAL_SETS[639])
    write_png(tmp_path / "pred/0007_0001.png", np.ones((3, 640, 640)))
    assert "names were not checked" in cli("submit", tmp_path / "pred").err
    burstsr_burst(tmp_path / "test/0007_0002", scene(0))
    save_settings(Settings(datasets={"burstsr-test": str(tmp_path / "test")}))
    assert "missing: 0007_0002.png" in cli("submit", tmp_path / "pred", code=1).err


def test_the_last_merge_gives_the_folder_and_the_time(cli, args, tmp_path):
    assert "no earlier" in cli("submit", "--zip", code=2).err
    record_merge(tmp_path / "pred", 0.125, "cpu", "challenge-x4")
    record_merge(tmp_path / "pred", None, "cpu", "challenge-x4")
    run = cli("submit", *args[2:])
    assert f"last output of infer: {tmp_path / 'pred'}" in run.err
    assert "0.125 s (challenge-x4 on cpu)" in run.out
    os.utime(tmp_path / "pred/0000.png", (time.time() + 60,) * 2)
    assert "Time per burst" not in cli(*args, "--overwrite").out


@pytest.mark.parametrize("track", ["challenge", "real"])
def test_from_infer_to_score_and_archive(cli, tmp_path, track):
    bursts = tmp_path / "set"
    if track == "real":
        burstsr_burst(bursts / "0001_0000", scene(0), scene(0))
    else:
        challenge_set(bursts, count=1)
    cli("infer", bursts, "--out", tmp_path / "merged", "--model", "baseline", "--preview")
    run = cli("score", "--track", track, tmp_path / "merged", bursts, "--json")
    assert 28 < json.loads(run.out)["mean"] < 40 and not run.err
    assert "s (baseline on " in cli("submit", "--zip", "--bursts", bursts).out
    with zipfile.ZipFile(tmp_path / "merged.zip") as archive:
        assert len(archive.namelist()) == 1
