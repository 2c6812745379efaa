import shutil
import struct
from collections import namedtuple

import cv2
import numpy as np
import pytest
import rawpy
import tifffile
from cameras import GAINS, expose, psnr, read_merged, save, save_all, scene, shaken
from PIL.ExifTags import Base as Tag

from burstsr_cli.engine.formats.camera import dng
from burstsr_cli.engine.formats.camera.exif import read_shot
from burstsr_cli.engine.formats.camera.tags import read_dng_tags


@pytest.fixture
def merged(cli, tmp_path):
    """Merge a folder into a DNG: its linear pixels, and the notes."""

    def run(folder, *options, code=0):
        result = cli("infer", folder, "--out", tmp_path / "merged.dng", "--overwrite", *options, code=code)
        return read_merged(tmp_path / "merged.dng"), result.err

    return run


def developed(path):
    with rawpy.imread(str(path)) as raw:
        return raw.postprocess(gamma=(1, 1), use_camera_wb=True, no_auto_bright=True, output_bps=16) / 65535


@pytest.mark.parametrize("order", ["RGGB", "GRBG", "GBRG", "BGGR"])
def test_any_bayer_order_odd_size_and_black_levels(merged, tmp_path, order):
    truth = scene(61, 75)
    folder = save_all(tmp_path / "in", shaken(truth, order=order), order=order, blacks=(500, 700, 900, 600))
    image, _ = merged(folder, "--reference", 0)
    assert image.shape == truth.shape
    assert psnr(image, truth) > 37
    assert np.allclose(image.mean((0, 1)), truth.mean((0, 1)), atol=1e-3)


def test_fast_takes_the_small_model_and_a_rerun_tells_the_two_apart(cli, merged, tmp_path):
    truth = scene(48, 64)
    folder = save_all(tmp_path / "in", shaken(truth))
    (fast, _), (named, _), (full, _) = (
        merged(folder, "--reference", 0, *more) for more in (["--fast"], ["--model", "fast-x2"], [])
    )
    assert np.array_equal(fast, named) and psnr(full, truth) - 2.5 < psnr(fast, truth) < psnr(full, truth)
    cli("infer", folder, "--out", tmp_path / "out", "--fast")
    assert "fast was True" in cli("infer", folder, "--out", tmp_path / "out", code=1).err
    assert "--model" in cli("infer", folder, "--out", tmp_path / "out", "--fast", "--model", "x", code=2).err


def test_fast_gains_from_every_frame_of_a_long_burst(merged, tmp_path):
    """Its first stage sees only the first few."""
    truth = scene(32, 32)
    folder = save_all(tmp_path / "in", shaken(truth, 16, noise=0.03))
    few, every = (psnr(merged(folder, "--fast", "--reference", 0, "--frames", n)[0], truth) for n in (6, 16))
    assert every > few + 0.6


def test_fast_leaves_pictures_to_their_own_model(cli, tmp_path):
    (folder := tmp_path / "in").mkdir()
    for index in range(2):
        cv2.imwrite(str(folder / f"{index}.png"), np.uint8(255 * scene(32, 32, 60 + index, 170)))
    assert "merged by developed-x2" in cli("infer", folder, "--out", tmp_path / "out.png", "--fast").err


@pytest.mark.parametrize("scale", [1, 4])
def test_scales_cover_the_same_area(merged, tmp_path, scale):
    truth = scene(48, 64)
    image, _ = merged(save_all(tmp_path / "in", shaken(truth)), "--reference", 0, "--scale", scale)
    assert image.shape == (48 * scale, 64 * scale, 3)
    assert psnr(cv2.resize(image, (64, 48), interpolation=cv2.INTER_AREA), cv2.resize(truth, (64, 48))) > 40


def test_the_dng_carries_the_source_tags_and_colours(merged, tmp_path):
    warp = struct.pack(">5II8d", 1, 1, 0x01030000, 0, 68, 1, 1, 0.01, 0, 0, 0, 0, 0.5, 0.5)
    tags = {
        Tag.Orientation: (3, 6),
        Tag.DefaultCropOrigin: (4, (4, 2)),
        Tag.DefaultCropSize: (4, (56, 44)),
        Tag.OpcodeList3: (7, warp),
        Tag.ColorMatrix2: dng.rationals([0.7, -0.1, -0.1, -0.4, 1.2, 0.2, -0.1, 0.2, 0.6], signed=True),
        Tag.CalibrationIlluminant2: (3, 17),
    }
    folder = save_all(
        tmp_path / "in", shaken(scene(48, 64), 3), after=0, seconds=0.01, model="Cam", tags=tags
    )
    merged(folder, "--reference", 0)
    source, result = folder / "IMG_8.dng", tmp_path / "merged.dng"
    before, after = read_dng_tags(source), read_dng_tags(result)
    for tag in (Tag.ColorMatrix1, Tag.ColorMatrix2, Tag.AsShotNeutral, Tag.OpcodeList3):
        assert after[tag] == before[tag]
    assert (after[Tag.DefaultCropOrigin][1], after[Tag.DefaultCropSize][1]) == ((8, 4), (112, 88))
    old, new = read_shot(source), read_shot(result)
    for field in ("camera", "lens", "time", "seconds", "f_number", "iso"):
        assert getattr(new, field) == getattr(old, field)
    assert developed(result).shape == (128, 96, 3)
    assert np.allclose(developed(result).mean((0, 1)), developed(source).mean((0, 1)), rtol=0.02)


@pytest.mark.parametrize("saturation", [1, 0.9])
def test_clipped_highlights_stay_white(merged, tmp_path, saturation):
    truth = scene(64, 64)
    truth[30:90, 30:90] = 3
    merged(save_all(tmp_path / "in", np.minimum(shaken(truth), saturation)), "--reference", 0)
    assert developed(tmp_path / "merged.dng")[40:80, 40:80].min() > 0.99


@pytest.mark.parametrize("orientation", [1, 3, 5, 6, 8])
def test_finished_pictures_and_crops_are_upright(cli, tmp_path, orientation):
    folder = save_all(tmp_path / "in", shaken(scene(40, 56), 2), tags={Tag.Orientation: (3, orientation)})
    common = "infer", folder, "--reference", 0, "--exposure", 0, "--scale", 1, "--out"
    cli(*common, tmp_path / "whole.TIF", "--preview")
    cli(*common, tmp_path / "part.png", "--crop", "3,5,30,20")
    whole, part = (
        tifffile.imread(tmp_path / "whole.TIF") / 65535,
        cv2.imread(str(tmp_path / "part.png")) / 255,
    )
    assert np.corrcoef(whole.ravel(), developed(folder / "IMG_8.dng").ravel() ** (1 / 2.2))[0, 1] > 0.95
    assert psnr(part[..., ::-1], whole[5:25, 3:33]) > 48
    assert (tmp_path / "whole.preview.png").exists()


def test_the_sharpest_frame_is_the_reference(merged, tmp_path):
    truth = scene()
    frames = [expose(truth, (k, -k / 2), blur=0.8 if k == 2 else 2, seed=k) for k in range(4)]
    _, notes = merged(save_all(tmp_path / "in", frames))
    assert "4 of 4 frames, on IMG_10.dng" in notes


def test_duplicates_and_other_scenes_are_dropped_and_named(merged, tmp_path):
    frames = shaken(truth := scene(), 3)
    stray = expose(scene(top=290, left=250), blur=0.4)
    image, notes = merged(save_all(tmp_path / "in", [*frames, frames[1], stray]))
    assert "IMG_11.dng: dropped, as a duplicate of" in notes
    assert "IMG_12.dng: dropped, as it cannot be aligned" in notes
    assert "3 of 5 frames" in notes
    assert abs(image.mean() - truth.mean()) < 0.01


def test_flicker_is_evened_out(merged, tmp_path):
    frames = shaken(truth := scene())
    steady, _ = merged(save_all(tmp_path / "a", frames), "--reference", 0)
    uneven = [frame * gain for frame, gain in zip(frames, (1, 0.7, 1.3, 0.8, 1.25))]
    flickering, _ = merged(save_all(tmp_path / "b", uneven), "--reference", 0)
    assert psnr(flickering, truth) > psnr(steady, truth) - 0.3


def test_a_bracket_merges_on_to_its_shortest_frame(merged, tmp_path):
    truth = scene()
    for k, light in enumerate((4, 1, 4, 8)):
        frame = expose(truth * light, (1.3 * (k - 1), 0.7 * (1 - k)), noise=0.01, seed=k)
        save(tmp_path / "in" / f"{k}.dng", frame, seconds=light / 100)
    image, notes = merged(tmp_path / "in")
    assert "4 of 4 frames, on 1.dng" in notes
    assert psnr(image, truth) > psnr(merged(tmp_path / "in" / "1.dng")[0], truth) + 0.5
    bright = truth[..., 1] > 0.4
    assert abs((image - truth)[bright].mean()) < 0.005


def test_lens_shading_is_undone(merged, tmp_path):
    truth = scene(64, 64) / 2
    falloff = 1 + (np.arange(64) + 0.5) / 64
    maps = b"".join(
        struct.pack(">4I10I4dI2f", 9, 0x01030000, 0, 84, y, x, 64, 64, 0, 1, 2, 2, 1, 2, 1, 1, 0, 0, 1, 1, 2)
        for y, x in np.ndindex(2, 2)
    )
    tags = {Tag.OpcodeList2: (7, struct.pack(">I", 4) + maps)}
    image, _ = merged(
        save_all(tmp_path / "in", shaken(truth, noise=0.002) / falloff, tags=tags), "--reference", 0
    )
    assert psnr(image, truth) > 42


def test_on_a_tripod_hot_pixels_go_and_stars_stay(merged, tmp_path):
    sky = np.full((128, 128, 3), 0.004, np.float32)
    stars = [(20, 21), (41, 80), (90, 32), (100, 103)]
    for y, x in stars:
        sky[y, x] += 2 / GAINS
    frames = np.array([expose(sky, noise=0.002, blur=1.1, seed=k) for k in range(6)])
    hot = [(8, 40), (31, 31), (33, 10), (58, 29)]
    for y, x in hot:
        frames[:, y, x] += 0.3
    image, _ = merged(save_all(tmp_path / "in", frames))
    assert all(image[2 * y - 2 : 2 * y + 4, 2 * x - 2 : 2 * x + 4].max() < 0.008 for y, x in hot)
    assert all(image[y - 4 : y + 5, x - 4 : x + 5, 1].sum() > 1.5 for y, x in stars)


def test_a_card_is_split_by_time_and_camera(cli, tmp_path):
    card = tmp_path / "DCIM [é] 1"
    frames = shaken(scene(32, 32), 2)
    for name, after, model in (
        ("A1", 0, "X"),
        ("A2", 1, "X"),
        ("A3", 60, "X"),
        ("A4", 61, "X"),
        ("B1", 0, "Y"),
    ):
        save(card / f"{name}.DNG", frames[after % 2], after=after, model=model)
        for clutter in (f"{name}.JPG", f"{name}.xmp", f"._{name}.DNG", ".DS_Store"):
            (card / clutter).write_bytes(b"clutter")
    assert "found 3 bursts" in cli("infer", card, "--out", tmp_path / "one.dng", code=2).err
    notes = cli("infer", card, "--out", tmp_path / "out").err
    assert "A3: 2 frames, A3.DNG to A4.DNG, Test X, 2026-05-01 12:01:00" in notes
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["A1.dng", "A3.dng", "B1.dng"]
    assert "3 already done" in cli("infer", *card.iterdir(), "--out", tmp_path / "out").err


def test_inputs_are_never_overwritten_and_an_earlier_merge_is_no_frame(cli, tmp_path):
    folder = save_all(tmp_path / "in", shaken(scene(32, 32), 2))
    before = (folder / "IMG_8.dng").read_bytes()
    assert "is an input" in cli("infer", folder, "--out", folder / "IMG_8.dng", "--overwrite", code=1).err
    assert (folder / "IMG_8.dng").read_bytes() == before
    cli("infer", folder, "--out", folder / "merged.dng")
    assert "exists" in cli("infer", folder, "--out", folder / "merged.dng", "--scale", 1, code=1).err
    assert "2 of 2 frames" in cli("infer", folder, "--out", folder / "more").err
    assert "1 already done" in cli("infer", folder, "--out", folder / "more").err


@pytest.mark.parametrize("keep", [0, 20, 0.5])
def test_a_broken_frame_is_named_and_the_rest_are_merged(merged, tmp_path, keep):
    folder = save_all(tmp_path / "in", shaken(scene(48, 48), 3))
    content = (folder / "IMG_9.dng").read_bytes()
    (folder / "IMG_9.dng").write_bytes(content[: int(keep * len(content)) if keep < 1 else keep])
    image, notes = merged(folder, code=1)
    assert "IMG_9.dng: " in notes
    assert image.shape == (96, 96, 3)


def test_jpeg_bursts_are_refused(cli, tmp_path):
    cv2.imwrite(str(tmp_path / "a.JPG"), np.zeros((32, 32, 3), np.uint8))
    for given in (tmp_path, tmp_path / "a.JPG"):
        assert "JPEG" in cli("infer", given, "--out", tmp_path / "out.dng", code=1).err


def test_jobs_too_large_are_refused_before_they_start(cli, tmp_path, monkeypatch):
    save(tmp_path / "small.dng", expose(scene(32, 32)))
    with (tmp_path / "huge.dng").open("wb") as file:
        dng.write_mosaic_dng(file, np.zeros((6400, 7200), np.uint16), 0, 1023, {})
    notes = cli("infer", tmp_path / "huge.dng", "--out", tmp_path / "out.dng", "--scale", 4, code=1).err
    assert "4 GB" in notes
    monkeypatch.setattr("psutil.virtual_memory", lambda: namedtuple("Memory", "available")(10**6))
    assert "--crop" in cli("infer", tmp_path / "small.dng", "--out", tmp_path / "out.dng", code=1).err


@pytest.mark.parametrize(
    "options",
    [("--reference", 5), ("--crop", "0,0,99,9"), ("--crop", "x"), ("--scale", 3), ("--device", "tpu")],
)
def test_bad_usage(cli, tmp_path, options):
    save(tmp_path / "a.dng", expose(scene(32, 32)))
    cli("infer", tmp_path / "a.dng", "--out", tmp_path / "out.dng", *options, code=2)
    assert not (tmp_path / "out.dng").exists()


def test_automatic_white_balance_replaces_a_wrong_one(merged, tmp_path):
    wrong = {Tag.AsShotNeutral: dng.rationals([1.5, 1, 0.2])}
    merged(save_all(tmp_path / "in", shaken(scene(), 2), tags=wrong), "--wb", "auto")
    neutral = np.array(read_dng_tags(tmp_path / "merged.dng")[Tag.AsShotNeutral][1], float)
    assert np.allclose(neutral, 1 / GAINS, atol=0.2)


def test_a_four_colour_sensor_is_refused(cli, data, tmp_path):
    source = data / "raw" / "canon_g1_gmyc.crw"
    assert "four-colour" in cli("infer", source, "--out", tmp_path / "out.dng", code=1).err


@pytest.mark.parametrize("name", ["blackmagic_pocket_gbrg.dng", "canon_550d_rggb.dng", "kodak_dc50_grbg.kdc"])
def test_real_files_keep_their_colours(merged, data, tmp_path, name):
    source = shutil.copy(data / "raw" / name, tmp_path / name.upper())
    merged(source, "--crop", "300,200,128,128", "--scale", 1)
    expected = developed(source)[200:328, 300:428].mean((0, 1))
    result = developed(tmp_path / "merged.dng").mean((0, 1))
    assert np.allclose(result / result.sum(), expected / expected.sum(), atol=0.02)


@pytest.mark.parametrize("dimming", [0, 0.02])
def test_a_misfire_never_becomes_the_reference(merged, tmp_path, dimming):
    frames = shaken(truth := scene(), 3)
    image, notes = merged(save_all(tmp_path / "in", [expose(truth * dimming, seed=7), *frames]))
    assert "IMG_8.dng: dropped" in notes
    assert abs(image.mean() - truth.mean()) < 0.01


def test_a_bracket_without_tags_keeps_its_highlights(merged, tmp_path):
    truth = scene()
    frames = [expose(truth * light, (k, -k), noise=0.003, seed=k) for k, light in enumerate((16, 4, 1))]
    assert "on IMG_10.dng" in merged(save_all(tmp_path / "in", frames))[1]


def test_odd_margins_keep_black_levels_and_shading_in_phase(merged, tmp_path):
    double_red = struct.pack(
        ">5I10I4dIf", 1, 9, 0x01030000, 0, 80, 0, 0, 48, 48, 0, 1, 2, 2, 1, 1, 1, 1, 0, 0, 1, 2
    )
    blacks = np.array([[500, 700], [900, 600]])
    stored = np.pad(np.tile(blacks + 1600, (24, 24)), ((3, 0), (5, 0))).astype(np.uint16)
    tags = {
        Tag.ActiveArea: (4, (3, 5, 51, 53)),
        Tag.BlackLevelRepeatDim: (3, (2, 2)),
        Tag.BlackLevel: (4, tuple(blacks.ravel().tolist())),
        Tag.OpcodeList2: (7, double_red),
        Tag.Artist: (2, "José"),
    }
    with (tmp_path / "a.dng").open("wb") as file:
        dng.write_mosaic_dng(file, stored, 0, 16383, tags)
    assert np.allclose(merged(tmp_path / "a.dng")[0].mean((0, 1)), [0.2, 0.1, 0.1], atol=0.005)
    assert read_dng_tags(tmp_path / "merged.dng")[Tag.Artist][1] == "José"


@pytest.mark.parametrize(
    "tags",
    [{Tag.DefaultCropSize: (4, 7)}, {Tag.OpcodeList3: (4, (1, 2))}, {Tag.OpcodeList2: (7, b"\0\0\0\1")}],
)
def test_damaged_tags_fail_their_burst_alone(cli, tmp_path, tags):
    save(tmp_path / "in" / "a" / "1.dng", expose(scene(32, 32)), tags=tags)
    save(tmp_path / "in" / "b" / "1.dng", expose(scene(32, 32)))
    assert "tags are damaged" in cli("infer", tmp_path / "in", "--out", tmp_path / "out", code=1).err
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["b.dng"]
