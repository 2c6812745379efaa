import csv
import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from skimage.metrics import peak_signal_noise_ratio, structural_similarity
from stored_sets import burstsr_burst, challenge_set, scene, write_png

from burstsr_cli.engine.burst.scoring.protocols import score
from burstsr_cli.engine.errors import UsageError
from burstsr_cli.engine.storage.settings import Settings, save_settings

EXPECTED = [-20 * np.log10(offset / 128) for offset in (1, 2, 3)]


@pytest.fixture
def pair(tmp_path):
    return tmp_path / "pred", challenge_set(tmp_path / "set")


@pytest.fixture
def real(tmp_path):
    """Two good crops whose truth is shifted and tinted, a flat one, and one whose colours fit nowhere."""
    tinted = [np.roll(scene(seed), 3, 2) * np.array([1.3, 1, 0.8]).reshape(3, 1, 1) for seed in (0, 1)]
    crops = [(scene(0), tinted[0]), (scene(1), tinted[1]), (scene(2), scene(2) * 0), (scene(3) * 0, scene(3))]
    for index, (seen, truth) in enumerate(crops):
        burstsr_burst(tmp_path / f"val/0001_{index:04d}", seen, truth)
        write_png(tmp_path / f"pred/0001_{index:04d}.png", seen * 2**14)
    return "score", "--track", "real", tmp_path / "pred", tmp_path / "val"


@given(st.integers(0, 99), st.floats(0.001, 0.3), st.integers(0, 20))
def test_psnr_and_ssim_agree_with_scikit_image(seed, noise, border):
    truth = scene(seed, 64)[:, :, :60].transpose(1, 2, 0)
    prediction = truth + np.random.default_rng(seed).normal(0, noise, truth.shape)
    x, y = (image[border : 64 - border, border : 60 - border].astype(float) for image in (truth, prediction))
    ssim = structural_similarity(
        x, y, data_range=1, channel_axis=2, gaussian_weights=True, use_sample_covariance=False
    )
    result = score(prediction, truth, border=border)
    assert result[:2] == pytest.approx((peak_signal_noise_ratio(x, y, data_range=1), ssim), abs=1e-4)


def test_a_large_image_scores_the_same_in_any_bands():
    truth = np.tile(scene(0), (1, 1, 24))
    prediction = (
        truth + np.random.default_rng(0).normal(0, 0.1, truth.shape) * np.linspace(0, 1, 128)[:, None]
    )
    turned = score(prediction.swapaxes(1, 2), truth.swapaxes(1, 2), border=0)
    assert score(prediction, truth, border=0)[:2] == pytest.approx(turned[:2], abs=1e-5)


def test_the_library_call_refuses_what_it_would_misjudge():
    truth = scene(0)
    assert score(truth, truth) == (100, pytest.approx(1), "psnr")
    for prediction in (truth[:, 1:], truth[0], truth * np.nan, (truth * 2**14).astype(np.uint16)):
        with pytest.raises(UsageError):
            score(prediction, truth)
    with pytest.raises(UsageError, match="border of 60"):
        score(truth, truth, border=60)
    with pytest.raises(UsageError, match="8 times smaller"):
        score(truth, truth, np.zeros((4, 32, 32)))


def test_the_mean_of_each_images_decibels(cli, pair):
    result = json.loads(cli("score", *pair, "--json").out)
    assert result["metric"] == "psnr"
    assert result["mean"] == pytest.approx(np.mean(EXPECTED))
    assert [image["psnr"] for image in result["images"].values()] == pytest.approx(EXPECTED)
    lines = cli("score", *pair, "--worst", 1).out.splitlines()
    assert (lines[1].split()[:2], lines[2]) == (["0002", "32.60"], "")
    assert "linear camera RGB" in lines[-1]


def test_every_way_to_name_the_truth(cli, pair, tmp_path):
    predictions, root = pair
    expected = cli("score", *pair, "--json").out
    save_settings(Settings(datasets={"mine": str(root)}))
    (tmp_path / "flat").mkdir()
    for truth in root.glob("gt/*/im_rgb.png"):
        shutil.copy(truth, tmp_path / "flat" / f"{truth.parent.name}.png")
    (predictions / "0001.png").rename(predictions / "0001.PNG")
    for clutter in ("._0000.png", ".DS_Store", "0000.preview.png"):
        (predictions / clutter).touch()
    for truth in (root / "gt", root / "bursts", "mine", tmp_path / "flat"):
        run = cli("score", predictions, truth, "--json")
        assert (run.out, run.err) == (expected, "")
    for frame in root.glob("bursts/*/*.png"):
        frame.rename(frame.with_name(f"frame_{frame.stem[-2:]}.dng"))
    assert cli("score", *pair, "--json", "--report", tmp_path / "handheld.html").out == expected
    single = cli("score", predictions / "0002.png", root / "gt/0002/im_rgb.png", "--json")
    assert json.loads(single.out)["mean"] == pytest.approx(EXPECTED[2])
    assert "no truth of that name: 0001.png, 0002.png" in cli("score", predictions, root / "gt/0000").err


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.unlink(), "missing: 0001.png"),
        (lambda path: write_png(path, scene(1)[:, 8:] * 2**14), "is 128 x 120 px, and should be 128 x 128"),
        (lambda path: write_png(path, scene(1) * 255, np.uint8), "8 bits"),
        (lambda path: write_png(path, scene(1) * 65535), "wrong scale"),
        (lambda path: path.write_bytes(path.read_bytes()[:999]), "damaged or cut"),
        (lambda path: (path.parents[1] / "set/gt/0001/im_rgb.png").unlink(), "has no truth"),
    ],
)
def test_a_bad_file_means_no_score(cli, pair, tmp_path, spoil, cause):
    spoil(tmp_path / "pred/0001.png")
    run = cli("score", *pair, "--json", "--csv", tmp_path / "scores.csv", code=1)
    assert cause in run.err and "0001" in run.err
    assert not run.out and not (tmp_path / "scores.csv").exists()


def test_options_of_another_track_are_refused(cli, pair):
    assert "--flow needs --track real" in cli("score", *pair, "--flow", "builtin", code=2).err
    assert "--lpips needs --track challenge" in cli("score", *pair, "--track", "wb", "--lpips", code=2).err


@pytest.mark.skipif(os.name == "nt", reason="Windows allows no such name")
def test_names_stay_text_in_the_csv_and_the_report(cli, tmp_path):
    name = '=1+1"><script>\x1b[2J'
    for folder in ("pred", "truth"):
        write_png(tmp_path / folder / f"{name}.png", scene(0) * 2**14)
    run = cli(
        "score",
        tmp_path / "pred",
        tmp_path / "truth",
        "--csv",
        tmp_path / "s.csv",
        "--report",
        tmp_path / "r.html",
    )
    assert "\x1b" not in run.out
    assert list(csv.reader((tmp_path / "s.csv").read_text().splitlines()))[1][:2] == [f"'{name}", "100.0"]
    assert "<script>" not in (tmp_path / "r.html").read_text()


def test_the_report_holds_its_pictures_and_only_replaces_itself(cli, pair, tmp_path):
    report = tmp_path / "report.html"
    for _ in range(2):
        cli("score", *pair, "--report", report, "--worst", 2)
    page = report.read_text()
    assert page.count('src="data:image/') == page.count("src=") == 2 * 4
    report.write_text("mine")
    assert "--overwrite" in cli("score", *pair, "--report", report, code=1).err
    assert report.read_text() == "mine"
    assert "is an input" in cli("score", *pair, "--csv", pair[0] / "0000.png", "--overwrite", code=1).err


def test_the_challenge_track_does_without_torch(pair, tmp_path):
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "burstsr_cli",
        "score",
        *pair,
        "--report",
        tmp_path / "r.html",
    ]
    assert " torch" not in subprocess.run(command, capture_output=True, text=True, check=True).stderr


def test_the_real_track_aligns_and_names_what_it_leaves_out(cli, real, tmp_path):
    run = cli(*real, "--json", "--csv", tmp_path / "s.csv", "--report", tmp_path / "r.html")
    result = json.loads(run.out)
    assert list(result["images"]) == ["0001_0000", "0001_0001"]
    assert 42 < result["mean"] < 100 and result["means"]["builtin_flow_ssim"] > 0.99
    assert "flat" in result["left_out"]["0001_0002"] and "mask is empty" in result["left_out"]["0001_0003"]
    table = cli(*real).out
    assert "2, and 2 left out" in table
    for text in (run.out, table, (tmp_path / "s.csv").read_text(), (tmp_path / "r.html").read_text()):
        assert "flow" in text and "alignedpsnr" not in text.lower().replace("_", "").replace(" ", "")
    balanced = json.loads(cli(*real, "--json", "--white-balanced").out)
    assert balanced["metric"] == "builtin_flow_psnr_wb"
    assert 2 < result["mean"] - balanced["mean"] < 8
    assert "--track real" in cli("score", *real[3:], code=2).err
    assert "no burst has a score" in cli(*real[:4], real[4] / "0001_0002", code=1).err


def test_truth_alone_needs_the_bursts(cli, real, tmp_path):
    expected = cli(*real, "--json").out
    for canon in real[4].glob("*/canon"):
        shutil.move(canon, tmp_path / "truth" / canon.parent.name / "canon")
    args = [*real[:4], tmp_path / "truth", "--json"]
    assert "--bursts" in cli(*args, code=2).err
    assert cli(*args, "--bursts", real[4]).out == expected
    assert "holds no truth" in cli(*real, code=1).err
