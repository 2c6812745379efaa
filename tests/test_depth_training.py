import re

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from burstsr_cli.engine.depth.denoising import denoise, load_denoiser
from burstsr_cli.engine.depth.scenes import render_scene
from burstsr_cli.engine.depth.sensor import Sensor, draw_sensor
from burstsr_cli.engine.errors import FileError
from burstsr_cli.engine.formats.datasets.depth_pairs import read_pair_list
from burstsr_cli.engine.storage.model_files import encode_model, read_model
from burstsr_cli.engine.training.recipe_files import load_recipe
from burstsr_cli.engine.training.task import Setup
from burstsr_cli.engine.training.tasks import depth as task

QUICK = "--steps", 2, "--batch", 2, "--set", "crop=[32, 32]"


@pytest.fixture
def pairs(tmp_path, monkeypatch):
    monkeypatch.setattr(task, "VALIDATION_MAPS", 2)
    monkeypatch.setattr(task, "VALIDATION_SIZE", (32, 40))
    rng = np.random.default_rng(0)
    for name in "a", "b c":
        clean = render_scene(rng, 30, 50)
        for kind, depth in ("clean", clean), ("noisy", Sensor().read(clean, rng)):
            (tmp_path / kind).mkdir(exist_ok=True)
            np.save(tmp_path / kind / f"{name}.npy", depth)
    (tmp_path / "list.txt").write_text('noisy/a.npy clean/a.npy\n"noisy/b c.npy" "clean/b c.npy"\n')
    return tmp_path


@given(st.integers(0, 10**6))
def test_scenes_are_whole_and_sensors_stay_near_them(seed):
    rng = np.random.default_rng(seed)
    clean = render_scene(rng, 40, 56)
    noisy = draw_sensor(rng, np.median(clean)).read(clean, rng)
    assert 0.1 < clean.min() <= clean.max() < 20
    assert np.isfinite(noisy).all() and np.median(np.abs(noisy / clean - 1)[noisy > 0]) < 0.15


@pytest.mark.parametrize(
    "text",
    [
        "noisy/b c.npy clean/b c.npy",
        '\ufeff\r\n"noisy/b c.npy"\t"clean/b c.npy"\t\r\n\r\n',
        "My pairs;\nNoisy;Clean\nnoisy\\b c.npy;clean\\b c.npy\n;\n",
        "# first try\nclean,noisy\n'clean/b c.npy', 'noisy/b c.npy'  # the kitchen\n",
        "noisy/b c.npy clean/b c.npy kitchen 0.5",
        "Clean and noisy maps\nnoisy/b c.npy clean/b c.npy  # better than clean/a.npy",
        "7 noisy/b c.npy clean/b c.npy",
        "noisy,clean,scene\nnoisy/b c.npy,clean/b c.npy,kitchen",
        ",date,Clean path,Noisy path\n0,1/2/2024,clean/b c.npy,noisy/b c.npy",
        'colour;noisy;note;gt\nrgb/a.png;"noisy/b c.npy";"dim; far";clean/b c.npy',
    ],
)
def test_pair_lists_as_people_write_them(pairs, text):
    (pairs / "list.txt").write_bytes(text.encode())
    assert read_pair_list(pairs / "list.txt") == [(pairs / "noisy/b c.npy", pairs / "clean/b c.npy")]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "holds no"),
        ("\nnoisy/a.npy\n", "line 2: expected"),
        ("noisy/a.npy clean/z.npy", "line 1: there is no file .*z.npy"),
        ("noisy/a.npy clean/a.npy\nnoisy/b.jpg clean/b.jpg", "line 2: expected"),
        ("noisy/a.npy  # see clean/a.npy", "line 1: expected"),
        ("denoise/depth/train/train-0.t7", "Torch7"),
        ("a" * 3000, "longer than"),
    ],
)
def test_a_bad_pair_list_names_the_cause(pairs, text, cause):
    (pairs / "list.txt").write_text(text)
    with pytest.raises(FileError, match=cause):
        read_pair_list(pairs / "list.txt")


def test_every_way_to_name_pairs_finds_the_same_ones(pairs):
    expected = read_pair_list(pairs / "list.txt")
    for data in ["."], ["noisy", "clean"], ["clean", "noisy"], ["list.txt"]:
        assert task.find_sources([pairs / name for name in data]) == expected
    assert task.find_sources([pairs / "clean"]) == [clean for _, clean in expected]


@pytest.mark.parametrize(
    ("recipe", "data"), [("depth", None), ("depth-deep", "clean"), ("depth-original", "list.txt")]
)
def test_a_run_gives_a_model_that_denoise_takes(cli, pairs, recipe, data):
    cli("train", recipe, "--out", pairs / "run", *QUICK, *(["--data", pairs / data] if data else []))
    assert load_denoiser(pairs / "run").plan == load_recipe(recipe).model
    cli("denoise", pairs / "noisy", "--out", pairs / "out", "--model", pairs / "run")
    noisy, result = np.load(pairs / "noisy/a.npy"), np.load(pairs / "out/a.npy")
    assert np.diff(result, 2).std() != np.diff(noisy, 2).std()
    np.testing.assert_allclose(result, denoise(noisy, model=pairs / "run"), rtol=1e-5)


def test_a_list_with_its_columns_exchanged_is_refused(cli, pairs):
    (pairs / "list.txt").write_text("clean/a.npy noisy/a.npy\nclean/b c.npy noisy/b c.npy")
    run = cli("train", "depth", "--data", pairs / "list.txt", "--out", pairs / "run", *QUICK, code=1)
    assert "the noisy map comes first" in run.err


def test_training_lowers_the_error(cli, pairs):
    clean, noisy = np.load(pairs / "clean/b c.npy"), np.load(pairs / "noisy/b c.npy")
    errors = []
    for steps in 1, 25:
        run = pairs / f"run{steps}"
        cli("train", "depth", "--data", pairs, "--out", run, *QUICK, "--steps", steps)
        errors.append(np.abs(denoise(noisy, model=run / "last.safetensors") - clean)[noisy > 0].mean())
    assert errors[1] < 0.95 * errors[0]


def test_the_bundled_model_follows_the_shipped_recipe_and_can_be_tuned(cli, pairs):
    assert load_denoiser().plan == load_recipe("depth").model
    cli("train", "depth", "--init", "depth-experts", "--data", pairs, "--out", pairs / "run", *QUICK)
    assert not load_denoiser(pairs / "run/last.safetensors").log_gains.equal(load_denoiser().log_gains)


def test_a_run_with_no_word_of_blotches_opens_and_resumes(cli, pairs):
    """As release 0.1.0 stored its runs and models."""
    run, data = pairs / "run", ("--data", pairs / "list.txt")
    cli("train", "depth", *data, "--out", run, *QUICK, "--set", "model.blotches=false")
    recipe = (run / "recipe.yaml").read_text()
    (run / "recipe.yaml").write_text(re.sub(r" *(blotches|borrow):.*\n", "", recipe))
    for name in "best", "last":
        model = read_model(run / f"{name}.safetensors", "depth")
        del model.architecture["blotches"]
        assert not any(key.startswith("tuner.") for key in model.weights)
        model.path.write_bytes(encode_model(model.weights, "depth", model.architecture))
    cli("denoise", pairs / "noisy", "--out", pairs / "out", "--model", run)
    assert "from step 2" in cli("train", "depth", "--out", run, "--resume", "--steps", 3).err


def test_both_sides_of_the_trial_start_alike_but_for_the_prior(pairs):
    bundled = load_denoiser(device="cpu").state_dict()
    for name in "depth-trial", "depth-trial-deep":
        start = task.DepthTask(load_recipe(name), Setup([], torch.device("cpu"), pairs)).model.state_dict()
        for key, weight in start.items():
            assert (key in bundled and weight.equal(bundled[key])) != key.startswith("prior."), key
