"""The illuminant data sets, the augmentation, and `burstsr train wb`."""

import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import savemat
from test_wb import save, scene

from burstsr_cli.engine.colour.angles import angular_error
from burstsr_cli.engine.errors import FileError
from burstsr_cli.engine.formats.datasets.illuminant_sets import read_labels
from burstsr_cli.engine.formats.weights import read_weights
from burstsr_cli.engine.training.data.casts import add_casts, random_casts
from burstsr_cli.engine.training.data.wb_patches import Augmentation, make_patches
from burstsr_cli.engine.training.recipe_files import load_recipe
from burstsr_cli.engine.training.tasks.wb import split
from burstsr_cli.engine.training.tasks.wb_developed import split_photos


@pytest.fixture
def labelled(tmp_path):
    """A camera whose greys lie far from where the bundled model expects them."""
    rows = ["file,r,g,b"]
    for index in range(12):
        light = np.array([0.5 + 0.02 * index, 1, 0.7 - 0.02 * index])
        save(tmp_path / f"set/photos/{index}.png", scene(light * (1.3, 1, 1), index, 64))
        rows.append(f"photos/{index}.png,{','.join(map(str, light))}")
    (tmp_path / "set/lights.csv").write_text("\n".join(rows))
    return tmp_path / "set"


def test_gehler_as_published(data, tmp_path):
    shutil.copytree(data / "illuminants/gehler-files", tmp_path / "coordinates")
    shutil.copy(tmp_path / "coordinates/8D5U5524_macbeth.txt", tmp_path / "IMG_0903_macbeth.txt")
    for name in ("8D5U5524", "IMG_0903"):
        save(tmp_path / f"images/{name}.png", np.full((270, 406, 3), (500, 900, 700)), 1)
    labels = {label.name: label for label in read_labels(tmp_path)}
    sheet = [label for label in read_labels(data / "illuminants") if label.camera == "gehler"]
    assert len(labels) == len(sheet) == 568
    assert all(labels[label.name].fold == label.fold for label in sheet)
    apart = [angular_error(labels[label.name].illuminant, label.illuminant) for label in sheet]
    assert np.percentile(apart, 90) < 0.2  # the thumbnails' labels are another reading of the same charts
    for name, black in (("8D5U5524", 1), ("IMG_0903", 129)):
        image, _ = labels[name].read()
        assert image[0, 0].tolist() == [500 - black, 900 - black, 700 - black]
        assert not image[165:255, 262:395].any() and image[:155].all() and image[:, :248].all()


def test_nus_as_published(tmp_path):
    for camera in ("Canon600D", "SonyA57"):
        for number in range(1, 7):
            save(tmp_path / f"images/{camera}_{number:04d}.PNG", np.full((40, 60, 3), 3000), 1)
        truth = {
            "groundtruth_illuminants": np.arange(1, 19).reshape(6, 3),
            "CC_coords": [[5, 10, 21, 40]] * 6,
        }
        savemat(tmp_path / f"{camera}_gt.mat", truth | {"darkness_level": 2048, "saturation_level": 15303})
    labels = read_labels(tmp_path)
    image, white = labels[1].read()
    assert (
        labels[1].name == "Canon600D_0002" and angular_error(labels[1].illuminant, np.array([4, 5, 6])) < 1e-6
    )
    assert white == 15303 - 2048 and image[0, 0, 0] == 952 and not image[4:10, 20:40].any()
    tested = []
    for fold in range(3):
        parts = split(labels, load_recipe("wb", {"fold": fold}))
        assert sorted(label.name for part in parts for label in part) == [label.name for label in labels]
        assert sum(label.camera == "SonyA57" for label in parts[2]) == 2
        tested += [label.name for label in parts[2]]
    assert len(set(tested)) == 12


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "name,r,g,b\na,0,0,0", "not all 0"),
        ("a.csv", "name,r,g,b\na,1,x,1", "line 2"),
        ("a.csv", "name,r,g,b\na,1,1,1\nA.png,1,1,1", "more than once"),
        ("a.csv", "name,r,g,b,fold\na,1,1,1,3", "0 to 2"),
        ("a.csv", "", "no header"),
        ("folds.mat", "MATLAB 5.0", "not a MATLAB file"),
        ("a_metadata.json", "[]", "published form"),
        ("notes.txt", "", "no illuminants"),
    ],
)
def test_bad_labels_are_refused_with_their_cause(tmp_path, name, content, cause):
    (tmp_path / name).write_text(content)
    with pytest.raises(FileError, match=cause):
        read_labels(tmp_path)


@given(st.integers(0, 2**32), st.sampled_from([0, 0.5]))
def test_a_grey_surface_keeps_the_colour_of_its_label(seed, extra):
    random = np.random.default_rng(seed)
    lights = random.uniform(0.2, 1, (4, 3))
    photos = [np.rint(random.uniform(2e4, 6e4, (50, 70, 1)) * light).astype(np.uint16) for light in lights]
    how = Augmentation(size=32, sensors=extra, wild=extra, developed=extra, sideways=extra, sharp=extra)
    patches, labels = make_patches(photos, lights, how, random)
    assert angular_error(patches, labels[:, None, None]).max() < 0.1
    assert extra or (np.abs(labels / lights - 1) <= 0.4001).all()


def test_three_folds_learn_a_camera_and_score_together(cli, labelled, tmp_path):
    run, small = tmp_path / "run", ("--steps", 40, "--batch", 4, "--rate", 0.01, "--set", "augment.size=32")
    result = json.loads(
        cli("train", "wb", "--data", labelled, "--out", run, "--fold", "all", *small, "--json").out
    )
    score = json.loads(cli("score", "--track", "wb", run, labelled, "--json").out)
    assert score["count"] == 12 and score["mean"] == pytest.approx(result["test"]["mean"], abs=1e-3)
    assert cv2.imread(str(run / "fold0/patches.png")).any()

    def error(name, *args):
        cli("wb", labelled, "--csv", tmp_path / name, *args)
        return json.loads(cli("score", "--track", "wb", tmp_path / name, labelled, "--json").out)["mean"]

    assert max(score["mean"], error("own.csv", "--model", run / "fold0")) < 0.6 * error("bundled.csv")


def test_plain_fc4_starts_from_imagenet_and_runs(cli, data, labelled, tmp_path):
    imagenet, run = data / "squeezenet1_1.safetensors", tmp_path / "run"
    settings = [f"--set={text}" for text in (f"imagenet={imagenet}", "model.side=96", "augment.size=48")]
    cli("train", "wb-fc4", "--data", labelled, "--out", run, "--steps", 2, "--batch", 2, *settings)
    trained, start = read_weights(run / "best.safetensors"), read_weights(imagenet)
    moved = (trained["features.11.squeeze.weight"] - start["features.11.squeeze.weight"]).abs().max()
    assert 0 < moved < 2.1 * 3e-5
    cli("wb", labelled / "photos/0.png", "--model", run, "--out", tmp_path / "out", "--confidence")
    assert (tmp_path / "out/0.confidence.png").exists()


def test_training_names_what_is_wrong_with_its_data(cli, labelled, tmp_path):
    train = ("train", "wb", "--out", tmp_path / "run")
    assert "--data" in cli(*train, code=2).err
    (labelled / "photos/3.png").write_bytes(b"cut")
    assert "3.png" in cli(*train, "--data", labelled, "--steps", 1).err
    assert (tmp_path / "run/best.safetensors").exists()


def test_a_model_for_developed_pictures_trains_resumes_and_serves_only_those(cli, labelled, tmp_path):
    for index in range(8):
        save(tmp_path / f"photos/{index}.png", scene(np.ones(3), index, 64), 255)
    run = tmp_path / "run"
    train = ("train", "wb-developed", "--data", tmp_path / "photos", "--out", run, "--batch", 4, "--json")
    train += ("--set", f"labelled={labelled}", "--set", "model.width=16")
    cli(*train, "--steps", 2)
    result = json.loads(cli(*train, "--steps", 3, "--resume").out)
    assert set(result["test"]) == {"untouched_median", "slight_median", "tungsten_median"}
    assert (
        "run"
        in json.loads(cli("wb", tmp_path / "photos/0.png", "--model", run, "--json").out)["images"]["0"][
            "model"
        ]
    )
    assert "developed pictures" in cli("wb", labelled / "photos/0.png", "--model", run, code=1).err


def test_held_out_photos_are_never_trained_on():
    photos, recipe = [Path(f"{index}.jpg") for index in range(100)], load_recipe("wb-developed")
    parts = split_photos(photos, recipe)
    assert [len(part) for part in parts] == [70, 14, 16] and set().union(*parts) == set(photos)
    assert split_photos(photos[::-1], recipe) == parts


@given(st.integers(0, 2**32), st.booleans())
def test_middle_grey_takes_the_colour_of_its_cast(seed, in_camera):
    random = np.random.default_rng(seed)
    casts = random_casts(8, random)
    lit, labels = add_casts(torch.full((8, 3, 1), 0.18), casts, np.full(8, in_camera), random)
    assert angular_error(lit[..., 0].numpy(), labels).max() < 0.01
    softening = 0.3 * angular_error(casts, np.ones(3)) * in_camera  # at most, by the tone curve
    assert (angular_error(labels, casts) < softening + 0.01).all()
