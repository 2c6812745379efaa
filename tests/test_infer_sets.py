import json
import shutil
import signal
import subprocess
import sys
import time

import cv2
import numpy as np
import pytest
from skimage.data import astronaut

from burstsr_cli.engine.storage.model_files import encode_model


@pytest.fixture
def make_set(cli, tmp_path):
    def make(*options):
        cv2.imwrite(str(tmp_path / "photo.png"), astronaut()[:300, 80:380, ::-1])
        cli("synth", "--src", tmp_path / "photo.png", "--out", tmp_path / "set", *options)
        return tmp_path / "set"

    return make


def mean_score(cli, predictions, truth):
    return json.loads(cli("score", predictions, truth, "--json").out)["mean"]


@pytest.mark.parametrize(
    "options", [("--frames", 1, "--size", 136), ("--size", 128), ("--kind", "handheld", "--size", 128)]
)
def test_synth_infer_score(cli, make_set, tmp_path, options):
    bursts = make_set("--count", 2, *options)
    cli("infer", bursts, "--out", tmp_path / "ours", "--preview")
    cli("infer", bursts / "gt", "--out", tmp_path / "base", "--model", "baseline")
    assert mean_score(cli, tmp_path / "ours", bursts) > mean_score(cli, tmp_path / "base", bursts) + 2
    assert cv2.imread(str(tmp_path / "ours" / "0001.preview.png")).mean() > 30


def test_one_burst_goes_to_a_file_however_it_is_named(cli, make_set, tmp_path):
    burst = make_set("--size", 64, "--frames", 3) / "bursts" / "0000"
    cli("infer", burst, "--out", tmp_path / "a.png")
    cli("infer", *sorted(burst.iterdir(), reverse=True), "--out", tmp_path / "b.png")
    cli("infer", burst, "--out", tmp_path / "c.jpg", "--scale", 2, "--model", "handheld-x2")
    assert (tmp_path / "a.png").read_bytes() == (tmp_path / "b.png").read_bytes()
    assert cv2.imread(str(tmp_path / "a.png"), cv2.IMREAD_UNCHANGED).max() <= 2**14
    assert cv2.imread(str(tmp_path / "c.jpg")).shape == (32, 32, 3)
    cli("infer", burst, "--out", tmp_path / "d.dng", code=2)
    cli("infer", burst, "--out", tmp_path / "e.webp", code=2)


def test_a_bad_burst_is_named_and_a_second_run_does_only_that(cli, make_set, tmp_path):
    bursts = make_set("--count", 3, "--size", 64, "--frames", 2)
    frame = bursts / "bursts" / "0001" / "im_raw_01.png"
    whole = frame.read_bytes()
    frame.write_bytes(whole[:50])
    assert str(frame) in cli("infer", bursts, "--out", tmp_path / "out", code=1).err
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["0000.png", "0002.png"]
    frame.write_bytes(whole)
    again = cli("infer", bursts, "--out", tmp_path / "out")
    assert "2 already done" in again.err
    assert "wrote 1" in again.out
    assert "exists" in cli("infer", bursts, "--out", tmp_path / "out", "--model", "baseline", code=1).err


def test_bursts_of_one_name_get_distinct_files(cli, make_set, tmp_path):
    bursts = make_set("--size", 64, "--frames", 2)
    shutil.copytree(bursts, tmp_path / "copy")
    cli("infer", bursts, tmp_path / "copy", "--out", tmp_path / "out")
    assert len(list((tmp_path / "out").iterdir())) == 2


def test_wrong_models_are_refused_by_name(cli, make_set, tmp_path):
    bursts = make_set("--size", 64, "--frames", 2)
    (tmp_path / "junk.safetensors").write_bytes(b"junk")
    giant = encode_model({}, "burst", {"scale": 4, "phase": 0, "fine": 10**6})
    (tmp_path / "giant.safetensors").write_bytes(giant)
    for model in ("depth-experts", "nonesuch", tmp_path / "junk.safetensors", tmp_path / "giant.safetensors"):
        assert str(model) in cli("infer", bursts, "--out", tmp_path / "out", "--model", model, code=1).err


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_a_kill_leaves_only_whole_files(make_set, tmp_path):
    bursts, out = make_set("--count", 40, "--size", 128, "--frames", 4), tmp_path / "out"
    process = subprocess.Popen(
        [sys.executable, "-m", "burstsr_cli", "infer", bursts, "--out", out], stderr=subprocess.PIPE
    )
    while process.poll() is None and not list(out.glob("*.png")):
        time.sleep(0.01)
    process.send_signal(signal.SIGTERM)
    assert b"Traceback" not in process.communicate()[1]
    assert process.returncode == 130
    assert all(cv2.imread(str(path)).shape == (128, 128, 3) for path in out.iterdir())


def test_demo(cli, tmp_path):
    rows = cli("demo", "--out", tmp_path / "demo").out.splitlines()
    single, merged = (float(row.split()[-2]) for row in rows[1:3])
    assert merged > single + 5
    assert cv2.imread(str(tmp_path / "demo" / "merged.preview.png")).mean() > 60
    assert cli("demo", "--out", tmp_path / "demo").out.splitlines() == rows


def test_kodak_bursts(cli, data, tmp_path):
    bursts = data / "kodak-bursts"
    cli("infer", bursts, "--out", tmp_path / "base", "--model", "baseline")
    assert np.isclose(mean_score(cli, tmp_path / "base", bursts), 26.86, atol=0.005)
    cli("infer", bursts / "bursts" / "0007", "--out", tmp_path / "0007.png")
    assert mean_score(cli, tmp_path / "0007.png", bursts / "gt" / "0007") > 31


def test_a_real_burst_gives_a_challenge_png(cli, data, tmp_path):
    cli("infer", data / "realbsr", "--out", tmp_path)
    image = cv2.imread(str(tmp_path / "022_0047.png"), cv2.IMREAD_UNCHANGED)
    assert (image.shape, image.dtype) == ((640, 640, 3), np.uint16)


def test_synth_removes_the_bursts_that_an_earlier_run_left(cli, make_set, tmp_path):
    bursts = make_set("--count", 3, "--size", 64, "--frames", 2)
    again = cli("synth", "--src", tmp_path / "photo.png", "--out", bursts, "--size", 64, "--overwrite")
    assert "2 bursts of an earlier run" in again.err
    assert [path.name for path in bursts.glob("*/*")] == ["0000", "0000"]
