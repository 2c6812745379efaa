"""`burstsr wb`, `score --track wb` and the library call."""

import csv
import json

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from burstsr_cli.engine.colour.angles import angular_error, error_statistics
from burstsr_cli.engine.colour.balancing import METHODS, balance, estimate_illuminant
from burstsr_cli.engine.colour.fc4 import count_votes
from burstsr_cli.engine.errors import UsageError
from burstsr_cli.engine.formats.camera.dng import colour_tags, write_mosaic_dng
from burstsr_cli.engine.formats.camera.pipeline import SRGB_TO_XYZ
from burstsr_cli.engine.formats.datasets.illuminant_sets import read_labels
from burstsr_cli.engine.formats.images import read_rgb
from burstsr_cli.engine.formats.pictures.srgb import linear_to_srgb

LIGHT = np.array([0.55, 1.0, 0.6])
CANON = np.array([[0.6596, -0.2079, -0.0562], [-0.4782, 1.3016, 0.1933], [-0.097, 0.1581, 0.5181]])
CLASSICAL = METHODS[1:]


def scene(light=LIGHT, seed=0, side=128):
    """Patches of every shade that are grey on average, in linear RGB."""
    random = np.random.default_rng(seed)
    patches = random.uniform(0.05, 0.6, (12, 12, 1)) * random.uniform(0.92, 1.08, (12, 12, 3))
    return cv2.resize((patches * light).astype(np.float32), (side, side), interpolation=cv2.INTER_NEAREST)


def save(path, image, peak=65535):
    path.parent.mkdir(parents=True, exist_ok=True)
    counts = np.rint(image[..., ::-1] * peak).astype(np.uint8 if peak == 255 else np.uint16)
    path.write_bytes(cv2.imencode(path.suffix, counts)[1])
    return path


def found(cli, *args, code=0):
    images = json.loads(cli("wb", *args, "--json", code=code).out)["images"]
    return {name: np.array(entry["illuminant"]) for name, entry in images.items()}


@pytest.mark.parametrize("method", METHODS)
def test_every_method_finds_the_light_and_the_picture_comes_out_grey(cli, tmp_path, method):
    photo = save(tmp_path / "room.png", scene() / 20)
    assert angular_error(found(cli, photo, "--method", method, "-o", tmp_path / "out")["room"], LIGHT) < 2
    mean = read_rgb(tmp_path / "out/room.png").mean((0, 1))
    assert np.ptp(mean) < 6 and 80 < mean[1] < 180


def test_the_formula_gives_the_textbook_estimators():
    image = scene()
    pixels = image.reshape(-1, 3).astype(float)
    expected = {
        "grey-world": pixels.mean(0),
        "white-patch": pixels.max(0),
        "shades-of-grey": (pixels**6).mean(0) ** (1 / 6),
    }
    for method, rgb in expected.items():
        assert angular_error(estimate_illuminant(image, method), rgb) < 0.01
    veiled = image + np.float32([0.3, 0, 0])
    assert angular_error(*(estimate_illuminant(x, "grey-edge") for x in (image, veiled))) < 0.01


@given(st.sampled_from(CLASSICAL), st.lists(st.floats(0.2, 1), min_size=3, max_size=3))
def test_classical_estimates_follow_a_change_of_light(method, gains):
    before, after = (estimate_illuminant(scene(LIGHT * g), method) for g in (1, np.array(gains)))
    assert angular_error(before * gains, after) < 0.1


@given(st.sampled_from(METHODS), st.floats(1e-4, 1))
def test_exposure_does_not_matter(method, exposure):
    assert angular_error(*(estimate_illuminant(scene() * e, method) for e in (1, exposure))) < 0.01


@given(st.sampled_from(METHODS), st.integers(1, 300), st.integers(1, 300))
def test_any_shape_and_a_flat_picture_give_a_unit_colour(method, height, width):
    rgb = estimate_illuminant(np.full((height, width, 3), LIGHT / 2), method)
    assert np.linalg.norm(rgb) == pytest.approx(1) and angular_error(rgb, LIGHT) < 12


@pytest.mark.parametrize("method", METHODS)
def test_clipped_masked_and_undefined_pixels_have_no_vote(method):
    def estimate(value, mask=None):
        image = scene()
        image[:40] = value
        return estimate_illuminant(image, method, mask=mask)

    mask = np.ones((128, 128), bool)
    mask[:40] = False
    for other in (estimate(1), estimate((0.4, 1, 0.9)), estimate(np.nan), estimate((0.9, 0, 0), mask)):
        assert angular_error(estimate(0), other) < 1e-3


@pytest.mark.parametrize("pooling", ["length", "separate", "uniform"])
def test_pooling_follows_the_paper(pooling):
    generator = torch.Generator().manual_seed(0)
    rgb, logit = torch.rand(1, 4, 3, 3, generator=generator).split(3, 1)
    unit = rgb / rgb.norm(dim=1, keepdim=True)
    expected = {"length": rgb, "separate": unit * logit.exp(), "uniform": unit}[pooling][..., 1:, :]
    voting = torch.ones(1, 1, 6, 6)
    voting[..., :2, :] = 0
    pooled = count_votes(rgb, logit, voting, pooling).illuminant
    assert angular_error(pooled.numpy(), expected.sum((2, 3)).numpy()) < 1e-3


def test_the_library_call_balances_and_checks_its_input():
    image = scene()
    image[:8] = 1
    balanced, light = balance((image * 65535).astype(np.uint16), "grey-world")
    assert angular_error(light, LIGHT) < 0.5 and balanced.dtype == np.float32
    assert np.allclose(balanced[:8], 1) and np.ptp(balanced[8:].mean((0, 1))) < 1e-3
    for bad in (image[..., 0], image.transpose(2, 0, 1), image * 0, image[:0]):
        with pytest.raises(UsageError):
            balance(bad)


def test_each_kind_of_file_gives_the_same_light(cli, tmp_path):
    image, folder = scene(side=256), tmp_path / "in"
    save(folder / "linear.TIF", image)
    mosaic = np.empty((256, 256), np.uint16)
    for row, column in np.ndindex(2, 2):
        mosaic[row::2, column::2] = 256 + 3839 * image[row::2, column::2, row + column]
    with (folder / "raw.dng").open("wb") as file:
        write_mosaic_dng(file, mosaic, 256, 4095, colour_tags(CANON, np.ones(3)))
    results = [
        *found(cli, folder).values(),
        *found(cli, folder / "raw.dng", "--black", 256).values(),
        *found(cli, save(tmp_path / "a.png", image / 2 + 2048 / 65535), "--black", 2048).values(),
        *found(cli, save(tmp_path / "b.png", image, 255), "--encoding", "linear").values(),
    ]
    assert len(results) == 5 and angular_error(np.array(results), estimate_illuminant(image)).max() < 0.7
    developed = [
        *found(cli, save(tmp_path / "c.png", linear_to_srgb(image), 255)).values(),
        *found(cli, save(tmp_path / "d.png", linear_to_srgb(image)), "--encoding", "srgb").values(),
    ]
    assert angular_error(*developed) < 0.7 and angular_error(np.array(developed), LIGHT).max() < 1.5


def test_highlights_of_12_bit_data_neither_vote_nor_turn_pink(cli, tmp_path):
    image = scene()
    image[:40] = 1
    photo = save(tmp_path / "sky.png", image, 3692)
    light = found(cli, photo, "--method", "grey-world", "-o", tmp_path / "sky.tif")["sky"]
    picture = read_rgb(tmp_path / "sky.tif")
    assert angular_error(light, LIGHT) < 0.5 and picture.dtype == np.uint16 and picture[:40].min() > 65000


def test_an_srgb_picture_keeps_its_exposure(cli, tmp_path):
    grey = scene(np.ones(3)) / 10
    cli("wb", save(tmp_path / "dusk.png", linear_to_srgb(grey * (1, 0.8, 0.5)), 255), "-o", tmp_path / "out")
    as_bright = grey * (SRGB_TO_XYZ[1] @ (1, 0.8, 0.5))
    assert np.abs(read_rgb(tmp_path / "out/dusk.png") - 255 * linear_to_srgb(as_bright)).mean() < 2


def test_a_mask_file_hides_a_region(cli, tmp_path):
    image, mask = scene(), np.ones((32, 32, 3))
    image[:64], mask[:16] = (0.8, 0.1, 0.1), 0
    args = (save(tmp_path / "a.png", image), "--method", "grey-world")
    assert angular_error(found(cli, *args, "--mask", save(tmp_path / "m.png", mask, 255))["a"], LIGHT) < 0.5


def test_bad_photos_are_named_and_the_rest_finish(cli, tmp_path):
    folder = tmp_path / "my shöts [1]"
    good = save(folder / "=good.png", scene())
    save(folder / "black.png", scene() * 0)
    (folder / "cut.png").write_bytes(good.read_bytes()[:200])
    (folder / "empty.dng").touch()
    (folder / "._junk.png").write_bytes(b"junk")
    args = ("wb", folder, "-o", folder / "out", "--csv", tmp_path / "e.csv", "--confidence")
    run = cli(*args, code=1)
    assert all(name in run.err for name in ("black.png", "cut.png", "empty.dng")) and "junk" not in run.err
    assert sorted(path.name for path in (folder / "out").iterdir()) == ["=good.confidence.png", "=good.png"]
    again = cli(*args, code=1)
    assert again.out == run.out and "1 already done" in again.err
    assert [row[0] for row in csv.reader((tmp_path / "e.csv").read_text().splitlines())] == ["name", "'=good"]


def test_inputs_are_safe_and_bad_usage_exits_2(cli, tmp_path):
    photo = save(tmp_path / "a.png", scene())
    before = photo.read_bytes()
    assert "is an input" in cli("wb", photo, "-o", tmp_path, "--overwrite", code=1).err
    assert "is an input" in cli("wb", photo, "--csv", photo, "--overwrite", code=1).err
    assert photo.read_bytes() == before
    for args in (
        ["--confidence"],
        ["--confidence", "--method", "grey-edge", "-o", tmp_path / "out"],
        ["--black", "nan"],
        ["--black", 9, "--white", 9],
        ["-o", tmp_path / "a.dng"],
    ):
        cli("wb", photo, *args, code=2)


def test_the_six_statistics():
    figures = error_statistics([8, 1, 2, 3, 4, 5, 6, 15])
    assert list(figures.values()) == pytest.approx([5.5, 4.5, 4.5625, 1.5, 11.5, 12.55])


def test_scoring_joins_folds_and_reads_untidy_labels(cli, tmp_path):
    truth = tmp_path / "labels.csv"
    truth.write_text(
        "\ufeffMy labels\r\nFile;Red;Green;Blue\r\n\r\nA.PNG;0,5;0;0\r\nday\\e\u0301.png;1;1;0\r\n"
    )
    (tmp_path / "0.csv").write_text("name,r,g,b\na,1,1,0\n")
    (tmp_path / "1.json").write_text(json.dumps({"images": {"\u00e9": {"illuminant": [2, 2, 0]}}}))
    score = ("score", "--track", "wb", tmp_path / "0.csv")
    result = json.loads(cli(*score, tmp_path / "1.json", truth, "--json").out)
    assert result["mean"] == pytest.approx(22.5) and result["worst25"] == pytest.approx(45)
    assert "only 1 of the 2" in cli(*score, truth).err
    assert "a second time" in cli(*score, tmp_path / "0.csv", truth, code=1).err
    (tmp_path / "1.json").write_text("[]")
    assert "1.json" in cli(*score, tmp_path / "1.json", truth, code=1).err


def test_several_cameras_get_a_geometric_mean(cli, tmp_path):
    (tmp_path / "t.csv").write_text("name,camera,r,g,b\na,x,1,0,0\nb,y,1,0,0\n")
    (tmp_path / "p.csv").write_text("name,r,g,b\na,1,1,0\nb,0,1,0\n")
    result = json.loads(cli("score", "--track", "wb", tmp_path / "p.csv", tmp_path / "t.csv", "--json").out)
    assert result["mean_over_cameras"] == pytest.approx((45 * 90) ** 0.5)


def test_real_raw_files_all_develop(cli, data, tmp_path):
    assert len(found(cli, data / "raw", "-o", tmp_path, "--format", "jpg")) == len(
        list((data / "raw").iterdir())
    )
    for path in tmp_path.iterdir():
        assert 30 < read_rgb(path).mean() < 180


def test_the_bundled_model_beats_grey_world_on_unseen_cameras(data):
    labels = [label for label in read_labels(data / "illuminants") if "tau" not in label.camera][::12]
    ours, grey = (
        np.mean([angular_error(estimate_illuminant(x.read()[0], method), x.illuminant) for x in labels])
        for method in ("learned", "grey-world")
    )
    assert ours < 2.8 and ours < 0.7 * grey


def test_a_large_noisy_photo_does_as_well_as_its_thumbnail(data):
    random = np.random.default_rng(0)
    for label in read_labels(data / "illuminants/full"):
        image, white = label.read()
        small, large = (
            cv2.resize(image.astype(np.float32) / white, size) for size in ((64, 64), (1536, 1024))
        )
        large += np.sqrt(2e-4 * large) * random.standard_normal(large.shape, np.float32)
        assert angular_error(estimate_illuminant(small), estimate_illuminant(large)) < 1
