"""From a RAW file to samples: levels, patterns, marked pixels and damage."""

import shutil
import struct

import cv2
import numpy as np
import pytest
import rawpy
from cameras import BLACK, GAINS, WHITE, expose, read_merged, save_all, scene, shaken
from hypothesis import given
from hypothesis import strategies as st
from PIL.ExifTags import Base as Tag
from raw_files import LONG, QUAD_BAYER, SHORT, X_TRANS, counts_of, gain_map, opcode_list, views, write

from burstsr_cli.engine.errors import FileError
from burstsr_cli.engine.formats.camera.damage import damaged_by_rows
from burstsr_cli.engine.formats.camera.mosaics import RGGB, pattern_of, seen_through
from burstsr_cli.engine.formats.camera.phases import find_pattern
from burstsr_cli.engine.formats.camera.raw import read_linear, read_raw
from burstsr_cli.engine.formats.camera.tags import rationals


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("raw")


@given(st.integers(0, 99), st.sampled_from(["RGGB", "GBRG", X_TRANS, QUAD_BAYER]), st.sampled_from([1, 2, 4]))
def test_black_and_pattern_are_what_the_file_says_behind_any_margin(scratch, seed, order, repeat):
    random = np.random.default_rng(seed)
    (top, left), (height, width) = random.integers(0, 8, 2).tolist(), (48, 1100)  # over 1024 fractions
    tile, by_row, by_column = (random.integers(0, 160, shape) / 4 for shape in ((repeat,) * 2, height, width))
    black = np.tile(60 + tile, (height // repeat, width // repeat)) + by_row[:, None] + by_column
    colours = seen_through(pattern_of(order), np.broadcast_to([0, 1, 2], (height, width, 3)))
    counts = 300 + 100 * colours
    tags = {
        Tag.ActiveArea: (LONG, (top, left, top + height, left + width)),
        Tag.BlackLevelRepeatDim: (SHORT, (repeat, repeat)),
        Tag.BlackLevel: rationals(60 + tile.ravel()),
        Tag.BlackLevelDeltaV: rationals(by_row, signed=True),
        Tag.BlackLevelDeltaH: rationals(by_column, signed=True),
    }
    samples, sensor = read_raw(
        write(scratch / "a.dng", np.pad(counts, ((top, 0), (left, 0))), order, 0, 1023, tags)
    )
    kept = np.s_[-samples.shape[0] :, -samples.shape[1] :]
    assert np.allclose(samples, ((counts - black) / (1023 - black))[kept], atol=1e-6)
    assert np.array_equal(
        seen_through(sensor.pattern, np.broadcast_to([0, 1, 2], (*samples.shape, 3))), colours[kept]
    )


def with_highlight():
    """Counts with shot noise, and the mask of a lamp in them."""
    light = expose(scene(), noise=0)
    lamp = np.zeros(light.shape, bool)
    lamp[20:60, 30:70] = True
    noise = np.random.default_rng(0).standard_normal(light.shape)
    return counts_of(light + noise * np.sqrt(2e-4 * light + 1e-6)), lamp, noise


@pytest.mark.parametrize("fault", ["uneven black", "hot pixel", "noise", "by colour"])
def test_a_plateau_below_white_counts_as_clipped(tmp_path, fault):
    counts, lamp, noise = with_highlight()
    counts[lamp], tags = 14500, {}
    if fault == "uneven black":
        tags = {Tag.BlackLevelRepeatDim: (SHORT, (2, 2)), Tag.BlackLevel: (LONG, (200, 500, 900, 512))}
    elif fault == "hot pixel":
        counts[0, :2] = counts[1, :2] = WHITE
    elif fault == "noise":
        counts += lamp * 10 * noise
    else:
        counts -= lamp * seen_through(RGGB, np.broadcast_to([900, 0, 400], (*lamp.shape, 3)))
    samples, _ = read_raw(write(tmp_path / "a.dng", counts, tags=tags))
    assert (samples[lamp] == 1).mean() > 0.999
    assert samples[2:][~lamp[2:]].max() < 0.8


def test_a_bright_wall_is_no_plateau(tmp_path):
    counts, lamp, noise = with_highlight()
    counts[lamp] = counts_of(0.85 + noise * np.sqrt(2e-4 * 0.85))[lamp]
    assert read_raw(write(tmp_path / "a.dng", counts))[0].max() < 0.95


def test_the_makers_limit_clips_a_sensor_that_has_no_sharp_plateau(tmp_path):
    counts, lamp, noise = with_highlight()
    counts[lamp] = counts_of(0.9 + 0.012 * noise)[lamp]
    samples, _ = read_raw(
        write(tmp_path / "a.dng", counts, tags={Tag.LinearResponseLimit: rationals([0.85])})
    )
    assert samples[lamp].min() == 1


def test_a_makers_white_replaces_the_bit_depths(data):
    with rawpy.imread(str(path := data / "raw" / "nikon_d2h.nef")) as raw:
        expected = raw.raw_image_visible.mean() / raw.camera_white_level_per_channel[0]
    assert read_raw(path)[0].mean() == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("order", ["GRBG", X_TRANS])
def test_pixels_that_the_file_marks_are_mended(tmp_path, order):
    clean = np.pad(counts_of(seen_through(pattern_of(order), np.full((48, 48, 3), 0.5 / GAINS))), (6, 0))
    counts = clean.copy()
    counts[20, 21], counts[30:32, 9], counts[6:, 40:42] = 7, 15000, 14000
    marks = opcode_list(
        (4, struct.pack(">2I", 7, 1)), (5, struct.pack(">11I", 1, 2, 1, 30, 9, 31, 9, 0, 40, 54, 42))
    )
    tags = {Tag.ActiveArea: (LONG, (6, 6, 54, 54)), Tag.OpcodeList1: marks}
    samples, _ = read_raw(write(tmp_path / "a.dng", counts, order, tags=tags))
    assert np.allclose(samples, (clean[6:, 6:] - BLACK) / (WHITE - BLACK))


@pytest.mark.parametrize("order", ["RGGB", X_TRANS, QUAD_BAYER])
def test_wb_undoes_lens_shading_in_any_pattern(tmp_path, order):
    flat = seen_through(pattern_of(order), np.full((48, 48, 3), 0.4 / GAINS)) / (
        1 + (np.arange(48) + 0.5) / 48
    )
    tags = {Tag.OpcodeList2: opcode_list(gain_map([[1, 2]]))}
    image, _ = read_linear(write(tmp_path / "a.dng", counts_of(flat), order, tags=tags))
    assert np.allclose(image[4:-4, 4:-4] / 65535, 0.4 / GAINS, rtol=0.02)


def test_greens_with_maps_of_their_own_come_to_agree(tmp_path):
    mosaic = np.full((48, 48), 0.3)
    mosaic[0::2, 1::2] /= 1.2
    tags = {Tag.OpcodeList2: opcode_list(gain_map([[1.2]], (0, 1, 48, 48), 2))}
    image, _ = read_linear(write(tmp_path / "a.dng", counts_of(mosaic), tags=tags))
    assert np.allclose(image / 65535, 0.3, atol=1e-3)


@pytest.mark.parametrize("method", ["LINEAR", "VNG", "PPG", "AHD", "DCB"])
def test_the_mosaic_behind_a_demosaicked_picture_is_found(tmp_path, method):
    path = write(tmp_path / "a.dng", counts_of(expose(scene(128, 128), order="GBRG")), "GBRG")
    with rawpy.imread(str(path)) as raw:
        settings = {"output_color": rawpy.ColorSpace.raw, "gamma": (1, 1), "output_bps": 16}
        image = raw.postprocess(demosaic_algorithm=rawpy.DemosaicAlgorithm[method], **settings) / 65535
    assert np.array_equal(find_pattern(image), pattern_of("GBRG"))
    assert find_pattern(cv2.resize(image, None, fx=1.13, fy=1.13)) is None


def test_measured_colours_need_no_phase():
    assert find_pattern(views(scene(), 1, noise=0.01)[0]) is not None


def zero_tail(path, share):
    content = path.read_bytes()
    kept = int((1 - share) * len(content))
    path.write_bytes(content[:kept].ljust(len(content), b"\0"))


@pytest.mark.parametrize("share", [0.05, 0.2])
def test_a_frame_that_ends_in_zeros_is_named_and_left_out(cli, tmp_path, share):
    folder = save_all(tmp_path / "in", shaken(truth := scene(48, 48), 3))
    zero_tail(folder / "IMG_8.dng", share)
    notes = cli("infer", folder, "--out", tmp_path / "a.dng", code=1).err
    assert "IMG_8.dng: damaged" in notes and "2 of 3 frames" in notes
    assert read_merged(tmp_path / "a.dng")[-4:].mean() > truth[-4:].mean() / 2
    assert "damaged" in cli("wb", folder / "IMG_8.dng", "--method", "grey-world", code=1).err


@pytest.mark.parametrize("name", ["nikon_d2h.nef", "canon_550d_rggb.dng", "blackmagic_pocket_gbrg.dng"])
def test_real_files_that_end_in_zeros_are_refused_but_not_padded_ones(data, tmp_path, name):
    shutil.copyfile(data / "raw" / name, path := tmp_path / name)
    content = path.read_bytes()
    path.write_bytes(content + bytes(len(content) // 10))
    assert not read_raw(path)[1].blank_rows
    path.write_bytes(content)
    zero_tail(path, 0.05)
    with pytest.raises(FileError):
        read_linear(path)


def test_compressed_tiles_that_end_in_zeros_are_damage_and_black_ones_are_not(tmp_path):
    assert not read_raw(write(tmp_path / "a.dng", np.zeros((48, 48)), black=0, tiled=True))[0].any()
    content = write(path := tmp_path / "a.dng", counts_of(expose(scene())), tiled=True).read_bytes()
    end = content.index(b"\xff\xd9") + 2
    path.write_bytes(content[: end - 900] + bytes(900) + content[end:])
    with pytest.raises(FileError, match="zeros"):
        read_raw(path)


@pytest.mark.parametrize(
    ("kind", "black", "damaged"),
    [
        ("zeros", 512, True),
        ("zeros", 0, False),
        ("tail", 0, True),
        ("at black", 512, False),
        ("clipped noise", 0, False),
        ("dark ground", 0, False),
        ("letterbox", 512, False),
    ],
)
def test_black_is_told_from_damage(tmp_path, kind, black, damaged):
    truth = scene()
    if kind == "dark ground":
        truth[150:] = 0
    counts = counts_of(expose(truth, noise=0), black)
    if kind in ("zeros", "at black"):
        counts[:] = black * (kind == "at black")
    elif kind == "clipped noise":
        counts = 3 * (np.random.default_rng(0).random(counts.shape) < 0.002)
    elif kind != "dark ground":
        counts[-12:], counts[: 12 * (kind == "letterbox")] = 0, 0
    _, sensor = read_raw(write(tmp_path / "a.dng", counts, black=black))
    assert damaged_by_rows([sensor.blank_rows], len(counts)) == [damaged]


def test_a_border_that_all_frames_share_is_no_damage():
    assert damaged_by_rows([40, 40, 90], 500) == [False, False, True]
    assert damaged_by_rows([0, 0, 3], 500) == [False, False, True]
    assert damaged_by_rows([500, 500], 500) == [True, True]


def test_jpeg_xl_is_refused_by_name(cli, tmp_path):
    path = write(tmp_path / "a.dng", np.ones((48, 48, 3)), None, tags={Tag.Compression: (SHORT, 52546)})
    assert "JPEG XL" in cli("infer", path, "--out", tmp_path / "out.dng", code=1).err
