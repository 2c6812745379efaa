"""Holes by other names, sparse maps, frayed outlines, and the mask of changes."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from test_depth_denoise import NET, box_on_wall, millimetres, save

from burstsr_cli.engine import denoise, depth_changes
from burstsr_cli.engine.depth.outlines import is_ragged
from burstsr_cli.engine.depth.scenes import render_scene
from burstsr_cli.engine.depth.scoring import depth_errors
from burstsr_cli.engine.depth.sensor import Sensor
from burstsr_cli.engine.depth.survey import survey
from burstsr_cli.engine.formats.depth import read_depth, readings

HOLE = np.s_[55:65, 10:40]


@pytest.mark.parametrize(
    "to_metres", [lambda mm: mm / 1000, lambda mm: mm * np.float32(0.001), lambda mm: mm / 5000]
)
def test_the_16_bit_mark_is_still_a_hole_in_metres(to_metres):
    clean, noisy = map(millimetres, box_on_wall())
    noisy[HOLE] = 65535
    depth = to_metres(noisy)
    np.testing.assert_array_equal(denoise(depth, model=NET)[HOLE], depth[HOLE])
    np.testing.assert_allclose(denoise(depth, model=NET, fill=True), to_metres(clean), rtol=0.02)


def test_that_value_is_a_reading_in_a_map_that_goes_farther():
    assert readings(np.array([[13.107, 65.535, 80]])).all()


@pytest.mark.parametrize(("name", "scale", "marks"), [("a.png", 100, [255, 1]), ("a.npy", 1, [9.9])])
def test_invalid_names_other_holes(cli, tmp_path, name, scale, marks):
    clean, noisy = (scale * depth for depth in box_on_wall())
    noisy[HOLE], noisy[5:9, 5:9] = marks[0], marks[-1]
    source = save(tmp_path / name, noisy.round().astype(np.uint8) if name == "a.png" else noisy)
    options = [word for mark in marks for word in ("--invalid", mark)]
    assert "316 filled in" in cli("denoise", source, "--out", tmp_path / "out", "--fill", *options).out
    np.testing.assert_allclose(read_depth(tmp_path / "out" / name), clean, rtol=0.02)


def test_no_reading_turns_into_a_named_hole():
    depth = np.random.default_rng(0).choice([999, 1001], (40, 40)).astype(np.uint16)
    assert (denoise(depth, model=NET) == 1000).any()
    assert set(np.unique(denoise(depth, model=NET, invalid=[1000]))) <= {999, 1001}


@pytest.mark.parametrize("pattern", ["random", "scan lines", "grid", "half dense"])
def test_a_sparse_map_is_cleaned_and_keeps_its_jumps(pattern):
    clean, noisy = box_on_wall()
    rows, columns = np.indices(clean.shape)
    random = np.random.default_rng(1).random(clean.shape) < 0.08
    patterns = {"random": random, "scan lines": rows % 6 == 0, "grid": (rows % 3 == 0) & (columns % 3 == 0)}
    kept = patterns.get(pattern, random | (columns < 40))
    result = denoise(noisy * kept, model=NET)
    np.testing.assert_array_equal(result > 0, kept)
    before, after = (np.abs(depth - clean)[kept & (columns > 44)] for depth in (noisy, result))
    assert after.mean() < 0.5 * before.mean() and after.max() < 0.03


@given(st.integers(0, 1000), st.floats(0.01, 0.3))
def test_sparse_readings_on_a_plane_stay_on_it(seed, density):
    rng = np.random.default_rng(seed)
    plane = 1 / (1 + np.tensordot(rng.uniform(-0.005, 0.005, 2), np.indices((50, 60)), 1))
    depth = plane * (rng.random(plane.shape) < density)
    np.testing.assert_allclose(denoise(depth, model=NET), depth, rtol=1e-4)


def test_the_command_says_what_became_of_a_sparse_map(cli, tmp_path):
    noisy, chance = box_on_wall()[1], np.random.default_rng(0).random((72, 96))
    (
        save(tmp_path / "in/few.npy", noisy * (chance < 0.002)),
        save(tmp_path / "in/many.npy", noisy * (chance < 0.1)),
    )
    few, many = cli("denoise", tmp_path / "in", "--out", tmp_path / "out").out.splitlines()
    assert "not cleaned: a sparse map needs 32 readings" in few and "100% of them are sparse" in many


def test_frayed_outlines_are_mostly_told_from_a_cameras_jitter():
    rng = np.random.default_rng(0)
    scenes = [render_scene(np.random.default_rng(seed), 200, 260, roughness=0.15) for seed in range(8)]
    still, jittery = ([Sensor(jitter=jitter).read(clean, rng) for clean in scenes] for jitter in (0, 0.5))
    assert sum(is_ragged(survey(noisy)) for noisy in still) <= 1
    assert sum(is_ragged(survey(noisy)) for noisy in jittery) >= 7


def test_without_jitter_the_default_is_as_good_as_keeping_outlines(data):
    clean = read_depth(data / "depth/clean/1.png")[160:, :320] / np.float32(5000)
    noisy = Sensor(jitter=0).read(clean, np.random.default_rng(0))
    default, kept = (depth_errors(denoise(noisy, model=NET, keep_outlines=k), clean) for k in (False, True))
    assert default["rmse_mm"] <= 1.05 * kept["rmse_mm"]


def test_the_mask_tells_what_happened_to_each_pixel(cli, tmp_path):
    noisy = millimetres(box_on_wall()[1])
    noisy[HOLE], noisy[10, 70] = 0, 1300
    save(tmp_path / "in/a.png", noisy)
    cli("denoise", tmp_path / "in", "--out", tmp_path / "out", "--fill", "--mask")
    result, mask = (cv2.imread(str(tmp_path / "out" / name), -1) for name in ("a.png", "a.mask.png"))
    np.testing.assert_array_equal(mask > 0, result != noisy)
    np.testing.assert_array_equal(mask == 255, noisy == 0)
    assert np.argwhere(mask == 170).tolist() == [[10, 70]]
    np.testing.assert_array_equal(depth_changes(noisy, result), mask)
    assert len(cli("denoise", tmp_path / "out", "--out", tmp_path / "again").out.splitlines()) == 1
