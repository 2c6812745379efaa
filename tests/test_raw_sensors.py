"""Bursts from other sensors and lenses than a perfect Bayer camera's, through the command."""

import struct

import cv2
import numpy as np
import pytest
import rawpy
from cameras import GAINS, psnr, read_merged, scene
from PIL.ExifTags import Base as Tag
from raw_files import QUAD_BAYER, X_TRANS, counts_of, gain_map, opcode_list, views, write, write_all

from burstsr_cli.engine import merge
from burstsr_cli.engine.formats.camera.fringes import measure_fringes
from burstsr_cli.engine.formats.camera.mosaics import RGGB, pattern_of, seen_through
from burstsr_cli.engine.formats.camera.patterns import demosaic

TRUTH = scene(60, 72)
FRAMES = views(TRUTH)


@pytest.fixture
def merged(cli, tmp_path):
    def run(source, *options):
        notes = cli(
            "infer", source, "--out", tmp_path / "a.dng", "--overwrite", "--reference", 0, *options
        ).err
        return read_merged(tmp_path / "a.dng"), notes

    return run


@pytest.mark.parametrize("order", [X_TRANS, QUAD_BAYER])
def test_other_patterns_merge_to_a_dng(merged, tmp_path, order):
    folder = write_all(tmp_path / "in", seen_through(pattern_of(order), FRAMES), order=order)
    bayer, _ = merged(write_all(tmp_path / "bayer", seen_through(RGGB, FRAMES)))
    assert psnr(merged(folder, "--preview")[0], TRUTH) > psnr(bayer, TRUTH) - 1.5


def test_the_library_takes_the_same_kinds_as_arrays():
    frames, truth = FRAMES[:2, :36, :36], TRUTH[:72, :72]
    assert psnr(merge(seen_through(pattern_of(X_TRANS), frames), bayer=X_TRANS, reference=0), truth) > 33
    assert psnr(merge(frames, reference=0), truth) > 33
    assert psnr(merge(frames[..., 1], bayer=None, reference=0), truth[..., 1]) > 33


def test_an_unknown_pattern_is_refused(cli, tmp_path):
    source = write(tmp_path / "in.dng", counts_of(FRAMES[0, ..., 1]), "RGBG")
    assert "colour pattern" in cli("infer", source, "--out", tmp_path / "a.dng", code=1).err


def test_a_linear_dng_merges_as_its_mosaic_does(merged, tmp_path):
    mosaics = seen_through(pattern := pattern_of("GRBG"), FRAMES)
    expected, _ = merged(write_all(tmp_path / "mosaics", mosaics, order="GRBG"))
    image, _ = merged(
        write_all(tmp_path / "linear", [demosaic(each, pattern) for each in mosaics], order=None)
    )
    assert abs(image - expected).max() < 1e-4


def test_a_linear_dng_without_a_phase_merges_too(merged, tmp_path):
    smooth = [cv2.GaussianBlur(frame, (0, 0), 0.6) for frame in FRAMES]
    assert psnr(merged(write_all(tmp_path / "in", smooth, order=None))[0], TRUTH) > 33


def test_a_monochrome_sensor_gives_a_monochrome_dng_and_a_grey_picture(merged, cli, tmp_path):
    folder = write_all(tmp_path / "in", FRAMES[..., 1], order=None)
    enlarged = cv2.resize(FRAMES[0, ..., 1], None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC)
    assert psnr(merged(folder)[0], TRUTH[..., 1]) > psnr(enlarged, TRUTH[..., 1]) + 2
    with rawpy.imread(str(tmp_path / "a.dng")) as raw:
        assert raw.num_colors == 1
    cli("infer", folder, "--out", tmp_path / "a.png", "--preview", "--grain", 0.3, "--wb", "auto")
    assert not np.ptp(cv2.imread(str(tmp_path / "a.png")), axis=2).any()


def test_frames_in_one_file_merge_as_files_do(merged, cli, tmp_path):
    mosaics = seen_through(RGGB, views(TRUTH, shifts=[(0, 0), (1, 0), (1, 1), (0, 1)]))
    expected, _ = merged(write_all(tmp_path / "four", mosaics))
    notes = cli(
        "infer", write(tmp_path / "shift.dng", list(counts_of(mosaics))), "-o", tmp_path / "b.dng"
    ).err
    assert np.array_equal(read_merged(tmp_path / "b.dng"), expected)
    assert "4 of 4 frames, on shift.dng (frame 0)" in notes
    assert "2 of 2 frames" in merged(tmp_path / "shift.dng", "--frames", 2)[1]


def test_what_shading_lifts_past_white_is_kept_and_clipped_light_stays_white(merged, cli, tmp_path):
    truth = np.full((96, 192, 3), 0.2 / GAINS, np.float32)
    truth[24:72, 140:180], truth[24:72, 12:52] = 1.5 / GAINS, 9
    sensed = np.minimum(seen_through(RGGB, views(truth, 2, 0.002)) / (1 + 2 * (np.arange(96) + 0.5) / 96), 1)
    folder = write_all(tmp_path / "in", sensed, tags={Tag.OpcodeList2: opcode_list(gain_map([[1, 3]]))})
    image, _ = merged(folder)
    assert np.allclose(image[36:60, 150:170].mean((0, 1)), 1.5 / GAINS, rtol=0.02)
    assert np.allclose(image[:12].mean((0, 1)), 0.2 / GAINS, rtol=0.02)
    with rawpy.imread(str(tmp_path / "a.dng")) as raw:
        assert raw.postprocess(use_camera_wb=True, no_auto_bright=True)[36:60, 22:42].min() == 255
    cli("infer", folder, "--out", tmp_path / "a.png")
    assert cv2.imread(str(tmp_path / "a.png"))[36:60, 22:42].min() == 255


def test_grey_light_stays_grey_on_its_way_into_a_plateau(merged, tmp_path):
    truth = np.float32(np.linspace(0.1, 2, 256)[:, None] / GAINS * np.ones((64, 1, 1)))
    image, _ = merged(write_all(tmp_path / "in", np.minimum(seen_through(RGGB, views(truth, 2)), 0.75)))
    balanced = np.minimum(image.mean(0) * GAINS, 1)
    assert np.percentile(np.ptp(balanced, axis=1), 95) < 0.04


def fringed(truth, red=1.0, blue=-0.6):
    """With so many px of a frame in the corners."""
    height, width = truth.shape[:2]
    planes = list(cv2.split(truth))
    for colour, shift in (0, red), (2, blue):
        move = cv2.getRotationMatrix2D(
            ((width - 1) / 2, (height - 1) / 2), 0, 1 + 4 * shift / np.hypot(height, width)
        )
        flags = cv2.INTER_LANCZOS4 | cv2.WARP_INVERSE_MAP
        planes[colour] = cv2.warpAffine(
            planes[colour], move, (width, height), None, flags, cv2.BORDER_REFLECT
        )
    return cv2.merge(planes)


def test_colour_fringes_go_unless_the_dng_has_the_editor_remove_them(merged, tmp_path):
    truth = scene(192, 192, 0, 0)
    middle = "--crop", "0,128,64,64"
    clean, quiet = merged(write_all(tmp_path / "clean", seen_through(RGGB, views(truth))), *middle)
    warps = [value for k in (1.001, 1, 0.999) for value in (k, 0, 0, 0, 0, 0)]
    tags = {Tag.OpcodeList3: opcode_list((1, struct.pack(">I20d", 3, *warps, 0.5, 0.5)))}
    folder = write_all(tmp_path / "in", seen_through(RGGB, views(fringed(truth))), tags=tags)
    (image, notes), (kept, _) = merged(folder, *middle), merged(folder, *middle, "--keep-fringes")
    without, removed, left = (psnr(each, truth[256:, :128], 8) for each in (clean, image, kept))
    assert removed > without - 0.7 > left + 1
    assert "colour fringes of" in notes and "fringes" not in quiet
    assert "fringes" not in merged(folder / "0.dng", "--model", "baseline")[1]


@pytest.mark.parametrize("kind", ["flat", "noise", "coloured discs", "black"])
def test_no_fringes_are_found_where_there_are_none(kind):
    truth = np.full((512, 512, 3), 0.2 * (kind != "black"), np.float32)
    random = np.random.default_rng(0)
    for _ in range(60 * (kind == "coloured discs")):
        centre, radius = random.integers(0, 512, 2).tolist(), int(random.integers(8, 50))
        cv2.circle(truth, centre, radius, random.uniform(0.02, 0.7, 3).tolist(), -1)
    frames = views(truth, 3, {"noise": 0.1, "coloured discs": 0.004}.get(kind, 0))
    assert measure_fringes(list(seen_through(RGGB, frames)), RGGB) is None
