import csv
import json
import os
import subprocess
import sys

import cv2
import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st
from skimage.data import astronaut

from burstsr_cli.engine.burst.model.network import BurstNet
from burstsr_cli.engine.burst.model.pruning import prune_into
from burstsr_cli.engine.burst.model.sampling import sample_grid
from burstsr_cli.engine.burst.synthesis.camera import look_up
from burstsr_cli.engine.burst.synthesis.handheld import VariedOptions, handheld_bursts
from burstsr_cli.engine.burst.synthesis.single import synthesise
from burstsr_cli.engine.formats.images import encode_rgb
from burstsr_cli.engine.reporting import QUIET
from burstsr_cli.engine.runtime.random import seeded
from burstsr_cli.engine.storage.model_files import encode_model, read_model
from burstsr_cli.engine.training import loop, run_folder
from burstsr_cli.engine.training.data.pool import Pool, set_aside
from burstsr_cli.engine.training.data.views import load_patch, random_views
from burstsr_cli.engine.training.optimiser import orthogonalise
from burstsr_cli.engine.training.recipe import Recipe
from burstsr_cli.engine.training.recipe_files import SHIPPED, load_recipe
from burstsr_cli.engine.training.tasks.real import prepare

TINY = """
extends: challenge
data: photos
steps: 4
batch: 2
warmup: 0
validation_size: 1
fine: 16
coarse: 16
depths: [1, 1]
synthesis: {size: 64, frames: 3, border: 8, max_shift: 4}
"""
OWN_NETWORK = """
import os, torch

class Net(torch.nn.Sequential):
    def forward(self, burst):
        if folder := os.environ.get("SEEN"):
            torch.save((burst, self.state_dict()), f"{folder}/{self.training}{os.environ['RANK']}.pt")
        return super().forward(burst.mean(1))

def build():
    return Net(torch.nn.Conv2d(4, 192, 1), torch.nn.Dropout(0.1), torch.nn.PixelShuffle(8))
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "tiny.yaml").write_text(TINY)
    (tmp_path / "own_network.py").write_text(OWN_NETWORK)
    (tmp_path / "photos").mkdir()
    for number in range(2):
        (tmp_path / f"photos/{number}.jpg").write_bytes(encode_rgb(astronaut()[number::2, ::2], ".jpg"))


def weights(run):
    return safetensors.torch.load_file(f"{run}/last.safetensors")


def same(first, second):
    return all(torch.equal(first[name], second[name]) for name in first)


def log(run):
    with (run / "log.csv").open() as file:
        return list(csv.DictReader(file))


def test_it_learns_and_fills_the_run_folder(cli, tmp_path):
    (tmp_path / "photos/cut.jpg").write_bytes(b"\xff\xd8")
    more = ("--steps", 20, "--rate", 0.01, "--set", "validations=2", "--set", "true_motion=yes")
    run = cli("train", "tiny.yaml", "--out", "run", *more, "--json")
    assert run.err.count("cut.jpg") == 1
    scores = [float(row["score"]) for row in log(tmp_path / "run") if row["score"]]
    assert len(scores) == 2 and scores[-1] > scores[0] + 0.1
    assert json.loads(run.out)["runs"]["run"]["best"] == pytest.approx(max(scores))
    assert all(cv2.imread(f"run/{name}").size for name in ("curves.png", "samples/0000020.jpg"))
    assert load_recipe("run/recipe.yaml").rate == 0.01
    assert len(read_model("run", "burst").build(BurstNet).stages) == 2


@pytest.mark.parametrize("killed_at", ["recipe.yaml", "best.safetensors", "resume.safetensors"])
def test_resuming_after_a_kill_gives_the_unbroken_run_s_weights(cli, tmp_path, monkeypatch, killed_at):
    monkeypatch.setattr(loop, "SAVE_SECONDS", 0)
    monkeypatch.setattr(run_folder.RunFolder, "save_curves", lambda *_: None)
    cli("train", "tiny.yaml", "--out", "whole", "--seed", 3)
    write = run_folder.write_atomic

    def write_and_die(path, content):
        write(path, content)
        if path.name == killed_at:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(run_folder, "write_atomic", write_and_die)
        cli("train", "tiny.yaml", "--out", "broken", "--seed", 3, code=130)
    cli("train", "tiny.yaml", "--out", "broken", "--resume")
    assert same(weights("whole"), weights("broken"))
    assert [row["loss"] for row in log(tmp_path / "whole")] == [
        row["loss"] for row in log(tmp_path / "broken")
    ]


def test_a_batch_taken_in_parts_gives_the_same_gradient(cli, monkeypatch, precision):
    cli("train", "tiny.yaml", "--out", "whole", "--steps", 1, "--batch", 3)
    monkeypatch.setattr("burstsr_cli.engine.training.tasks.burst.LAPTOP_PIXELS_AT_ONCE", 2 * 64**2)
    cli("train", "tiny.yaml", "--out", "parts", "--steps", 1, "--batch", 3)
    whole, parts = (safetensors.torch.load_file(f"{run}/resume.safetensors") for run in ("whole", "parts"))
    moment = "optimiser:stages.1.leave.weight/exp_avg"
    largest = float(whole[moment].abs().max())
    rounding = 1e-6 if precision == "float32" else largest / 50  # bfloat16 keeps 8 bits of each part
    assert largest > 1e-4 and torch.allclose(whole[moment], parts[moment], atol=rounding)


def test_a_run_is_never_started_over_and_only_its_budget_changes(cli, tmp_path):
    args = ("train", "tiny.yaml", "--out", "photos/run")
    cli(*args, "--minutes", 1e-9)
    assert "--resume" in cli(*args, code=1).err
    assert "batch = 2" in cli(*args, "--resume", "--batch", 3, code=2).err
    assert "not a training run" in cli("train", "tiny.yaml", "--out", "photos", code=1).err
    assert "1 to train on" in cli(*args, "--resume", "--steps", 2).err  # not the run's own pictures
    assert [row["step"] for row in log(tmp_path / "photos/run")] == ["1", "2"]


def test_a_loss_that_is_not_finite_ends_the_run_and_keeps_a_good_checkpoint(cli, monkeypatch):
    monkeypatch.setattr(loop, "SAVE_SECONDS", 0)
    cli("train", "tiny.yaml", "--out", "run", "--steps", 1)
    good = weights("run")
    with monkeypatch.context() as patch:
        patch.setattr("burstsr_cli.engine.training.tasks.simulated.log_error", lambda error: error.sum() / 0)
        assert "finite" in cli("train", "tiny.yaml", "--out", "run", "--resume", "--steps", 3, code=1).err
    assert same(good, weights("run"))
    assert "finite" in cli("train", "tiny.yaml", "--out", "wild", "--rate", 1e30, code=1).err


def test_init_brings_its_sizes_and_the_task_its_geometry(cli, tmp_path):
    cli("train", "tiny.yaml", "--out", "first", "--steps", 1)
    args = ("train", "handheld", "--data", "photos", "--steps", 1, "--batch", 1, "--set", "validation_size=1")
    cli(*args, "--init", "first", "--set", "synthesis.size=64", "--out", "second")
    sizes = {"fine": 16, "coarse": 16, "trust": 32, "depths": [1, 1]}
    expected = {"scale": 2, "phase": 0.5, "knee": 0.03} | sizes
    assert read_model("second", "burst").architecture == expected
    assert all(torch.allclose(weights("first")[k], v, atol=1e-3) for k, v in weights("second").items())
    assert "--init none" in cli(*args, "--init", "first", "--set", "fine=32", code=2).err
    (tmp_path / "wb.safetensors").write_bytes(encode_model({}, "wb", {}))
    assert "is a wb model" in cli(*args, "--init", "wb.safetensors", code=1).err


DISTILLING = "train", "fast", "--data", "photos", "--batch", 1, "--set", "synthesis={size: 64, frames: 3}"


def test_a_distilled_model_starts_from_its_teacher_and_serves_cameras(cli):
    """A rate near 0 leaves the pruned weights, each of which is one of the teacher's."""
    cli(*DISTILLING, "--steps", 1, "--rate", 1e-12, "--set", "validation_size=1", "--out", "small")
    small, large = read_model("small", "burst"), read_model("handheld-x2", "burst")
    assert small.purpose == "handheld" and small.architecture == read_model("fast-x2", "burst").architecture
    for name in ("stages.0.trust.b.weight", "stages.1.middle.1.a.weight", "stages.1.up.weight"):
        assert torch.isin(small.weights[name].half(), large.weights[name].half()).all()


@pytest.mark.parametrize(
    ("setting", "cause"), [("teacher=challenge-x4", "no hand-held model"), ("trust=48", "may not be wider")]
)
def test_a_teacher_that_does_not_fit_is_refused(cli, setting, cause):
    assert cause in cli(*DISTILLING, "--set", setting, "--out", "small", code=2).err


def test_vivid_and_clean_bursts_differ_in_nothing_else():
    photo = (
        torch.from_numpy(astronaut()[:112, 200:312] / np.float32(255)).permute(2, 0, 1).expand(8, -1, -1, -1)
    )
    plain, vivid, clean = (
        handheld_bursts(photo, seeded(3), VariedOptions(size=64, frames=2, **shares))
        for shares in ({}, {"vivid_share": 1}, {"clean_share": 1})
    )
    assert torch.equal(vivid.positions, plain.positions) and torch.equal(clean.truth, plain.truth)
    assert vivid.truth.amin(1).median() < 0.3 * plain.truth.amin(1).median()
    assert (clean.noise <= plain.noise).all() and clean.noise[:, 0].max() < 2 / 1500


def test_pruning_to_the_same_size_keeps_the_function():
    large, small = (BurstNet(2, 0.5, fine=8, coarse=12, depths=[1, 2], trust=4).eval() for _ in range(2))
    prune_into(small, large)
    burst, places = torch.rand(1, 2, 4, 4, 4), 2 * sample_grid(4, 4, "cpu") + torch.rand(1, 2, 2, 1, 1, 1)
    assert torch.allclose(
        *(net(burst, places, torch.ones(1, 2, 1, 1, 1))[0][0] for net in (small, large)), atol=1e-5
    )


def test_own_network_trains_and_is_named_in_no_file(cli, tmp_path):
    cli("synth", "--src", "photos", "--out", "set", "--size", 64)
    args = ("train", "tiny.yaml", "--network", "own_network:build")
    assert "not (2, 3, 64, 64)" in cli(*args, "--out", "run", "--set", "synthesis.scale=2", code=1).err
    cli(*args, "--out", "run")  # a run that never got going is not in the way
    assert not any(b"own_network:" in path.read_bytes() for path in (tmp_path / "run").glob("*.*"))
    assert "--network" in cli("train", "tiny.yaml", "--out", "run", "--resume", code=1).err
    cli("infer", "set", "--network", "own_network:build", "--model", "run", "--out", "merged")
    assert cv2.imread("merged/0000.png").shape == (64, 64, 3)
    assert "nowhere" in cli("train", "tiny.yaml", "--network", "nowhere:build", code=2).err


def test_two_processes_see_different_data_and_end_with_equal_weights(tmp_path):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    train = ["-m", "burstsr_cli", "train", "tiny.yaml", "--network", "own_network:build", "--out", "run"]
    done = subprocess.run(
        [*torchrun, "--nproc-per-node=2", *train, "--device", "cpu"],
        env=os.environ | {"SEEN": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    (first_burst, first), (second_burst, second) = torch.load("True0.pt"), torch.load("True1.pt")
    assert not torch.allclose(first_burst, second_burst, atol=0.01) and same(first, second)
    assert done.stdout.count("4 steps") == 1 and [path.name for path in tmp_path.glob("False*")] == [
        "False0.pt"
    ]


def write_real_set(folder, count):
    exposure = {"ExposureTime": 1, "ISOSpeedRatings": 100, "FNumber": 2}
    meta = {f"{group} {key}": value for group in ("Image", "EXIF") for key, value in exposure.items()}
    meta |= {"black_level": [0] * 4, "cam_wb": [2, 1, 1, 2], "color_matrix": np.eye(3).tolist()}
    for number in range(count):
        burst = synthesise(astronaut()[::2, ::2], seed=number, size=192, frames=2, max_shift=4)
        images = {f"samsung_{k:02d}": frame.transpose(1, 2, 0) * 1023 for k, frame in enumerate(burst.frames)}
        for name, image in (images | {"canon": np.roll(burst.truth, 3, 1) * 16383}).items():
            (camera := folder / f"{number:04d}_0000" / name).mkdir(parents=True)
            cv2.imwrite(str(camera / "im_raw.png"), image.astype(np.uint16))
            (camera / "meta_info.json").write_text(json.dumps(meta))


def test_real_fine_tunes_on_the_training_split_only(cli, tmp_path):
    write_real_set(tmp_path / "burstsr/train", 2)
    write_real_set(tmp_path / "burstsr/val", 3)
    args = (
        "train",
        "real",
        "--steps",
        1,
        "--batch",
        1,
        "--set",
        "frames=2",
        "--set",
        "crop=20",
        "--set",
        "warmup=0",
    )
    assert "1 to train on" in cli(*args, "--data", "burstsr", "--out", "run").err
    assert float(log(tmp_path / "run")[-1]["score"]) > 25
    assert not same(
        {k: v.float() for k, v in read_model("handheld-x2", "burst").weights.items()}, weights("run")
    )
    assert "never trained on" in cli(*args, "--data", "burstsr/val", code=1).err


def test_real_examples_keep_their_motion_through_a_crop_and_mask_a_dropped_frame():
    burst = synthesise(astronaut(), size=256, frames=3, max_shift=6, noise=False)
    frames = torch.from_numpy(burst.frames[[0, 1, 1, 2]])
    example = prepare(frames, torch.from_numpy(burst.truth).permute(2, 0, 1))
    assert example.usable.mean((1, 2, 3)).tolist() == [1, 1, 1, 0]
    flow = torch.pixel_shuffle(example.places[:3] - example.places[0], 2)[:, :, 0]
    assert (flow - torch.from_numpy(burst.flow)).abs().mean() < 0.15
    crop = example.random_crop(20, np.random.default_rng(0))
    assert torch.allclose(crop.places[0], sample_grid(20, 20, frames.device), atol=1e-4)
    seen = (look_up(crop.truth[None], 4 * crop.places[None] + off, "border")[0, 0] for off in (0, 1, -1))
    in_place, *a_pixel_off = ((samples - crop.frames[0]).abs().mean() for samples in seen)
    assert in_place < 0.5 * min(a_pixel_off)


def test_test_and_validation_sets_and_a_lone_photo_are_refused(cli, tmp_path):
    cli("synth", "--src", "photos", "--out", "val", "--size", 64)
    (tmp_path / "zurich/test").mkdir(parents=True)
    (tmp_path / "photos").rename("zurich/test/canon")
    for data in ("val", "val/gt", "zurich", "zurich/test/canon", "zurich/test/canon/0.jpg"):
        assert "holds no" in cli("train", "tiny.yaml", "--data", data, "--out", "run", code=1).err
    (tmp_path / "zurich/test/canon/0.jpg").rename("one.jpg")
    assert "two readable" in cli("train", "tiny.yaml", "--data", "one.jpg", "--out", "run", code=1).err
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("line", "options", "code", "message"),
    [
        ("raet: 1", (), 1, "unknown key 'raet'"),
        ("network: os:getcwd", (), 1, "unknown key 'network'"),
        ("", ("--set", "synthesis.sise=64"), 2, "unknown key 'synthesis.sise'"),
        ("", ("--set", "rate"), 2, "key=value"),
        ("", ("--minutes", -1), 2, "minutes"),
        ("", ("--fold", 0), 2, "no folds"),
    ],
)
def test_mistakes_are_named(cli, tmp_path, line, options, code, message):
    (tmp_path / "tiny.yaml").write_text(TINY + line)
    assert message in cli("train", "tiny.yaml", *options, code=code).err


def test_shipped_recipes_load_and_a_budget_replaces_theirs():
    for path in SHIPPED.glob("*.yaml"):
        recipe = load_recipe(path.stem, {"minutes": 2})
        assert (recipe.steps, recipe.minutes) == (None, 2)


@given(st.integers(2, 200), st.integers(1, 9), st.integers(0, 300))
def test_pool_is_bounded_repeatable_and_apart_from_validation(count, batch, step):
    items, held = set_aside({str(n): [n] for n in range(count)}, int, 8, QUIET)
    assert sorted(items + held) == list(range(count)) and items and held
    recipe = Recipe(task="challenge", batch=batch)
    walked, fresh = (Pool(items, lambda item, rng: (item, rng.random()), 16, recipe, QUIET) for _ in range(2))
    walked.draw(max(0, step - 1), np.random.default_rng(0))
    assert walked.draw(step, np.random.default_rng(1)) == fresh.draw(step, np.random.default_rng(1))
    assert len(walked.loads) <= 16 + batch


def test_a_large_photo_is_not_kept_whole(tmp_path):
    cv2.imwrite("large.png", np.zeros((900, 2000), np.uint16))
    patch = load_patch(tmp_path / "large.png", 448, np.random.default_rng(0))
    assert (patch.shape, patch.dtype, patch.base) == ((768, 768, 3), np.uint8, None)


def test_half_of_the_views_keep_exact_pixels():
    board = (255 * (torch.arange(24)[:, None] + torch.arange(24)).remainder(2)).byte().expand(100, 3, -1, -1)
    views = random_views(board, 16, seeded(0)).flatten(1)
    assert 35 < ((views < 0.01) | (views > 0.84)).all(1).sum() < 65


@given(st.integers(0, 1000))
def test_muon_s_update_is_nearly_orthogonal(seed):
    values = torch.linalg.svdvals(orthogonalise(torch.randn(2, 8, 40, generator=seeded(seed))))
    assert values.min() > 0.6 and values.max() < 1.3
