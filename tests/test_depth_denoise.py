import json

import cv2
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from burstsr_cli.engine.depth.denoising import denoise, load_denoiser, solve
from burstsr_cli.engine.depth.scenes import render_scene
from burstsr_cli.engine.depth.scoring import depth_errors
from burstsr_cli.engine.depth.sensor import Sensor
from burstsr_cli.engine.depth.survey import survey
from burstsr_cli.engine.errors import UsageError
from burstsr_cli.engine.formats.depth import encode_depth, read_depth, readings

NET = load_denoiser(device="cpu")


def box_on_wall(noise=0.006):
    """A box at 1 m before a sloping wall at about 2 m: the truth, and a noisy view, in metres."""
    clean = np.tile(1 / np.linspace(0.55, 0.45, 96, dtype=np.float32), (72, 1))
    clean[20:50, 30:60] = 1
    return clean, clean + noise * np.random.default_rng(0).standard_normal(clean.shape, np.float32)


def scene(sensor, size=(160, 208)):
    rng = np.random.default_rng(1)
    clean = render_scene(rng, *size)
    return clean, sensor.read(clean, rng)


def save(path, depth):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encode_depth(depth, path))
    return path


def millimetres(depth):
    return np.rint(1000 * depth).astype(np.uint16)


@pytest.mark.parametrize(
    "sensor", [Sensor(), Sensor(noise=0, jitter=0), Sensor(noise=0.02, growth=0, step=0)]
)
def test_it_beats_a_tuned_bilateral_filter(sensor):
    clean, noisy = scene(sensor)
    filtered = [
        cv2.bilateralFilter(noisy, -1, reach, space)
        for reach in (0.02, 0.05, 0.1, 0.3)
        for space in (1, 2, 4)
    ]
    theirs = [depth_errors(image * (noisy > 0), clean) for image in filtered]
    ours = depth_errors(denoise(noisy, model=NET), clean)
    assert ours["mae_mm"] < 0.6 * min(score["mae_mm"] for score in theirs)
    assert ours["rmse_mm"] < min(score["rmse_mm"] for score in theirs)


def test_clean_input_is_left_nearly_alone():
    for clean in scene(Sensor())[0], box_on_wall()[0], np.full((40, 50), 2, np.float32):
        assert depth_errors(denoise(clean, model=NET), clean)["mae_mm"] < 0.05


def test_edges_stay_and_no_pixel_flies():
    clean, noisy = box_on_wall()
    assert np.abs(denoise(noisy, model=NET) - clean).max() < 0.012
    ragged = denoise(Sensor(jitter=0.8).read(clean, np.random.default_rng(0)), model=NET, fill=True)
    assert ((np.abs(ragged - 1) < 0.02) | (ragged > 1.78)).all()


def test_ragged_outlines_are_straightened_unless_kept():
    clean, _ = box_on_wall()
    noisy = Sensor(holes=0, shadow=0).read(clean, np.random.default_rng(0))
    results = noisy, denoise(noisy, model=NET, keep_outlines=True), denoise(noisy, model=NET)
    before, kept, straightened = ((np.abs(result - clean) > 0.5).sum() for result in results)
    assert kept > 0.8 * before > 4 * straightened


@pytest.mark.parametrize("hole", [0, 65535, np.nan, np.inf, -1])
def test_holes_stay_and_do_not_drag_their_neighbours(hole):
    clean, noisy = box_on_wall()
    holes = np.random.default_rng(0).random(clean.shape) < 0.1
    holes[55:65, 10:40] = True
    noisy[holes] = hole
    result = denoise(noisy, model=NET)
    np.testing.assert_array_equal(result[holes], noisy[holes])
    error = (result - clean)[~holes]
    assert np.abs(error).max() < 0.015 and abs(error.mean()) < 0.0005


def test_filling_continues_planes_and_gives_shadows_to_the_background():
    clean, _ = box_on_wall()
    holed = clean.copy()
    holed[20:50, 26:30] = holed[55:68, 10:80] = holed[30:40, 40:50] = holed[:3] = holed[:, -1] = 0
    filled = denoise(holed, model=NET, fill=True)
    assert np.abs(filled - clean).max() < 0.02
    assert np.abs(filled - clean)[55:68, 10:80].max() < 0.001


def test_the_result_depends_on_neither_tiling_nor_unit():
    _, noisy = scene(Sensor(), (43, 901))
    for frame in survey(noisy), survey(noisy.T.copy()):
        apart = np.abs(solve(NET, frame, tile=100) - solve(NET, frame, tile=1000))
        assert (apart <= 0.05 * frame.noise).all()
    assert np.abs(denoise(noisy * 5000, model=NET) / 5000 - denoise(noisy, model=NET)).mean() < 1e-4


def test_strength_weighs_the_prior():
    _, noisy = scene(Sensor(jitter=0))
    moves = [np.abs(denoise(noisy, model=NET, strength=s) - noisy).mean() for s in (0, 0.01, 0.25, 1, 4)]
    assert moves[0] == 0 and (np.diff(moves) > 0).all()


@given(
    arrays(
        st.sampled_from(["u1", "<u2", ">u2", "i4", "f2", "f4", "f8"]),
        array_shapes(min_dims=2, max_dims=2, max_side=20),
    )
)
def test_any_array_keeps_its_type_and_its_holes(depth):
    result, holes = denoise(depth, model=NET), readings(depth) == 0
    assert result.dtype == depth.dtype
    np.testing.assert_array_equal(result[holes], depth[holes])
    np.testing.assert_array_equal(readings(result) == 0, holes)


@pytest.mark.parametrize("depth", [np.ones((8, 8, 3)), np.ones(8), np.ones((0, 8)), np.ones((8, 8), bool)])
def test_the_library_refuses_what_is_no_depth_map(depth):
    with pytest.raises(UsageError, match="depth map"):
        denoise(depth, model=NET)


def test_each_format_comes_back_as_it_was(cli, tmp_path):
    clean, noisy = box_on_wall(0.02)
    maps = {
        "a.PNG": (1000, millimetres(noisy)),
        "grey.png": (100, np.rint(100 * noisy).astype(np.uint8)),
        "grey.tif": (1000, millimetres(noisy)),
        "c.tiff": (1, noisy),
        "d.pfm": (1, noisy),
        "é [1].npy": (1, noisy[..., None].astype(np.float64)),
    }
    for name, (_, depth) in maps.items():
        save(tmp_path / "in" / name, depth)
    (tmp_path / "in/._a.png").write_bytes(b"junk")
    arguments = "denoise", tmp_path / "in", "--out", tmp_path / "in/out", "--preview"
    assert len(cli(*arguments).out.splitlines()) == len(maps)
    for name, (units, depth) in maps.items():
        result = read_depth(tmp_path / "in/out" / name)
        assert (result.dtype, result.shape) == (depth.dtype, depth.shape)
        assert np.abs(result.squeeze() / units - clean).mean() < 0.005
    assert cv2.imread(str(tmp_path / "in/out/a.preview.png")).shape[1] > 2 * 96
    assert "6 already done" in cli(*arguments).err


def test_a_pfm_keeps_its_scale_and_its_stored_values(cli, tmp_path):
    clean, header = box_on_wall()[0], b"Pf\n96 72\n-0.003922\n"
    (tmp_path / "a.pfm").write_bytes(header + clean.astype("<f4").tobytes())
    cli("denoise", tmp_path / "a.pfm", "--out", tmp_path / "b.pfm")
    stored = (tmp_path / "b.pfm").read_bytes().removeprefix(header)
    np.testing.assert_allclose(np.frombuffer(stored, "<f4"), clean.ravel(), atol=0.001)


def test_bad_files_are_named_and_the_rest_finish(cli, tmp_path):
    folder, depth = tmp_path / "in", millimetres(box_on_wall()[1])
    good = save(folder / "good.png", depth)
    cv2.imwrite(str(folder / "colour.png"), np.random.default_rng(0).integers(0, 255, (9, 9, 3), np.uint8))
    tifffile.imwrite(folder / "stack.tif", np.stack([depth] * 2), photometric="minisblack")
    np.save(folder / "pickle.npy", np.array([{}]))
    (folder / "cut.npy").write_bytes(save(tmp_path / "whole.npy", depth).read_bytes()[:300])
    (folder / "half.png").write_bytes(good.read_bytes()[:300])
    (folder / "huge.pfm").write_bytes(b"Pf\n90000 90000\n-1\n")
    (folder / "empty.npy").touch()
    run = cli("denoise", folder, "--out", tmp_path / "out", code=1)
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["good.png"]
    assert all(path.name in run.err for path in folder.iterdir() if path != good)
    assert "colour picture" in run.err and "several frames" in run.err


def test_one_file_its_units_and_its_safety(cli, tmp_path):
    source = save(tmp_path / "a.png", millimetres(np.full((20, 20), 10.0)))
    assert "at 2 m" in cli("denoise", source, "--out", tmp_path / "b.npy", "--units", 5000).out
    assert "cannot hold" in cli("denoise", source, "--out", tmp_path / "b.pfm", code=1).err
    assert "never overwritten" in cli("denoise", source, "--out", tmp_path, "--overwrite", code=1).err
    for option, value in ("--units", "feet"), ("--strength", "nan"), ("--strength", -1):
        cli("denoise", source, "--out", tmp_path / "out", option, value, code=2)


def test_scores_cover_the_valid_pixels_in_any_unit(cli, tmp_path):
    truth, guess = (
        np.array([[1000, 2000, 0, 4000]], np.uint16),
        np.array([[1.003, 1.996, 9, np.nan]], np.float32),
    )
    save(tmp_path / "truth/a.png", truth), save(tmp_path / "guess/a.npy", guess)
    psnr = 20 * np.log10(4000 / 12.5**0.5)
    expected = {"psnr": psnr, "rmse_mm": 12.5**0.5, "mae_mm": 3.5, "coverage": 2 / 3}
    assert depth_errors(guess, truth) == pytest.approx(expected, rel=1e-4)
    arguments = "score", "--track", "depth", tmp_path / "guess", tmp_path / "truth"
    assert json.loads(cli(*arguments, "--json").out)["mean"] == pytest.approx(psnr, rel=1e-4)
    save(tmp_path / "guess/a.npy", guess * 1000)
    assert "units" in cli(*arguments, code=1).err
    save(tmp_path / "truth/b.png", truth)
    assert "b.png" in cli(*arguments, code=1).err


def test_a_real_kinect_frame_loses_its_staircase_and_stays_put(data):
    before = read_depth(data / "depth/kinect/frame-000050.depth.png").astype(np.float32)
    after, wall = denoise(before, model=NET), np.s_[60:180, 40:160]
    assert np.diff(after[wall], 2).std() < 0.1 * np.diff(before[wall], 2).std()
    assert abs((after - before)[wall].mean()) < 0.2 and abs((after - before).mean()) < 0.5
