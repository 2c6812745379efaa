"""What the photographer opens: a DNG to keep, or a picture to share."""

import io
import struct

import cv2
import numpy as np
import pytest
import rawpy
import tifffile
from cameras import GAINS, expose, read_merged, save, save_all, scene, shaken
from PIL import Image, ImageCms, JpegImagePlugin
from PIL.ExifTags import GPS, IFD
from PIL.ExifTags import Base as Tag
from raw_files import BYTES, LONG, SHORT, counts_of, write

from burstsr_cli.engine import merge
from burstsr_cli.engine.formats.camera import tiff
from burstsr_cli.engine.formats.camera.exif import read_shot
from burstsr_cli.engine.formats.camera.metadata import read_metadata
from burstsr_cli.engine.formats.camera.raw import read_raw
from burstsr_cli.engine.formats.camera.tags import rationals, read_dng_tags
from burstsr_cli.engine.formats.pictures.tags import encode_directory

PLACE = {IFD.GPSInfo: (LONG, {GPS.GPSLatitudeRef: "N", GPS.GPSLatitude: rationals([53, 28, 1])[1]})}


@pytest.fixture
def picture(cli, tmp_path):
    def run(source, *options):
        cli("infer", source, "--out", tmp_path / "a.png", "--overwrite", *options)
        return cv2.imread(str(tmp_path / "a.png"), cv2.IMREAD_GRAYSCALE).astype(float)

    return run


def test_the_dng_is_lossless_small_and_has_previews(cli, tmp_path):
    folder = save_all(tmp_path / "in", shaken(scene() / 3, 2, noise=0.002))
    notes = cli("infer", folder, "--out", (out := tmp_path / "a.dng"), "--reference", 0).err
    expected = merge(np.array([read_raw(folder / f"IMG_{k}.dng")[0] for k in (8, 9)]), reference=0)
    assert abs(tifffile.imread(out) - 65535 * expected.clip(0, 1)).max() < 0.51
    with rawpy.imread(str(out)) as raw:
        assert Image.open(io.BytesIO(raw.extract_thumb().data)).size == (112, 96)
        assert np.array_equal(raw.raw_image[..., :3], tifffile.imread(out))
    with tifffile.TiffFile(out) as file:
        assert [page.is_reduced for page in file.pages.first.pages] == [True, True]
        assert sum(file.pages.first.databytecounts) < 0.6 * 2 * expected.size
    assert f"{out.stat().st_size // 1000 + 1} kB" in notes


def test_custom_illuminants_are_carried_over(cli, tmp_path):
    white_point = struct.pack("<H4I", 0, 3457, 10000, 3585, 10000)
    tags = {Tag.CalibrationIlluminant1: (SHORT, 255), 52533: (BYTES, white_point)}
    save(tmp_path / "in.dng", expose(scene(32, 32)), tags=tags)
    cli("infer", tmp_path / "in.dng", "--out", tmp_path / "a.dng")
    assert read_dng_tags(tmp_path / "a.dng")[52533][1] == white_point
    with tifffile.TiffFile(tmp_path / "a.dng") as file:
        assert file.pages.first.tags[Tag.DNGVersion].value == bytes((1, 6, 0, 0))


def test_illuminant_data_is_turned_to_our_byte_order(tmp_path):
    numbers = 0, 3457, 10000, 3585, 10000
    tags = [(52533, BYTES, 18, struct.pack(">H4I", *numbers), True)]
    tifffile.imwrite(tmp_path / "a.dng", np.zeros((8, 8), np.uint16), byteorder=">", extratags=tags)
    assert read_dng_tags(tmp_path / "a.dng")[52533][1] == struct.pack("<H4I", *numbers)


def makers_note(make, offset):
    """As each maker lays it out, for this offset in the file."""
    lens_range = rationals([18, 55, 3.5, 5.6])
    if make == "NIKON":
        return b"Nikon\0\2\x10\0\0" + tiff.header() + tiff.directory({0x83: (1, 14), 0x84: lens_range}, 8)
    if make == "Canon":
        return tiff.directory(
            {1: (SHORT, (0,) * 23 + (55, 18, 1)), 0x95: (2, "EF-S18-55mm f/3.5-5.6 IS")}, offset
        )
    if make == "Panasonic":
        return b"Panasonic\0\0\0" + tiff.directory({0x51: (2, "LUMIX G 20/F1.7")}, offset + 12)
    equipment = tiff.directory({0x203: (2, "OLYMPUS M.17mm F1.8")}, 30)
    return b"OLYMPUS\0II\3\0" + tiff.directory({0x2010: (LONG, 30)}, 12) + equipment


@pytest.mark.parametrize(
    ("make", "name", "maker", "focal"),
    [
        ("NIKON", "18-55mm f/3.5-5.6G VR", None, (18, 55)),
        ("Canon", "EF-S18-55mm f/3.5-5.6 IS", "Canon", (18, 55)),
        ("Panasonic", "LUMIX G 20/F1.7", "Panasonic", ()),
        ("OLYMPUS", "OLYMPUS M.17mm F1.8", "Olympus", ()),
    ],
)
def test_the_lens_is_found_in_makers_notes(tmp_path, make, name, maker, focal):
    path, counts = tmp_path / "a.dng", counts_of(expose(scene(32, 32)))
    end = write(path, counts, tags={Tag.Make: (2, make), IFD.Exif: (LONG, 0)}).stat().st_size
    write(path, counts, tags={Tag.Make: (2, make), IFD.Exif: (LONG, end)})
    with path.open("ab") as file:
        file.write(encode_directory({Tag.MakerNote: makers_note(make, end + 18)}, end, IFD.Exif))
    photo = read_metadata(read_shot(path), {}).photo
    assert (photo[Tag.LensModel], photo.get(Tag.LensMake)) == (name, maker)
    assert photo.get(Tag.LensSpecification, ())[:2] == focal


def test_a_real_lens_reaches_the_dng(cli, data, tmp_path):
    source = data / "bursts" / "nikon-bracket" / "sample2.dng"
    cli("infer", source, "--out", tmp_path / "a.dng", "--crop", "0,0,32,32", "--keep-fringes")
    assert read_shot(tmp_path / "a.dng").lens == "Nikon AF-S DX VR Zoom-Nikkor 18-55mm f/3.5-5.6G"
    assert read_dng_tags(tmp_path / "a.dng")[Tag.LensInfo][1] == (18, 55, 3.5, 5.6)


def room_with_a_window(folder):
    truth = np.full((192, 192, 3), 0.001 / GAINS, np.float32)
    truth[:, :48] *= 0.5 + scene(96, 24) * GAINS
    truth[40:120, 100:160] = 0.5 / GAINS
    for k in range(3):
        save(folder / f"{k}.dng", expose(truth * 16**k, noise=2e-4, seed=k), seconds=16**k / 2000)
    return folder


def test_a_wide_bracket_is_stored_as_floats_with_a_stand_in(cli, tmp_path):
    notes = cli("infer", room_with_a_window(tmp_path / "in"), "--out", (out := tmp_path / "a.dng")).err
    assert "a bracket of 8.0 EV" in notes and "floats" in notes
    image = read_merged(out)
    shadows = 65535 * image[140:, 60:]
    assert shadows[..., 1].mean() == pytest.approx(65.5, rel=0.05)
    assert abs(shadows - shadows.round()).mean() > 0.1
    with tifffile.TiffFile(out) as file:
        assert abs(file.pages.first.pages[-1].asarray()[:192] / 32767 - image).max() < 1e-3


def test_a_brackets_shadows_are_lifted_without_halos(picture, tmp_path):
    folder = room_with_a_window(tmp_path / "in")
    whole = picture(folder)
    far, near, window = (
        np.median(part) for part in (whole[170:, 100:160], whole[128:134, 100:160], whole[60:100, 120:140])
    )
    assert 70 < far < 140 and abs(near - far) < 6 and far + 40 < window < 250
    assert abs(picture(folder, "--crop", "40,40,40,40") - whole[80:160, 80:160]).mean() < 1


def test_a_picture_follows_the_cameras_preview_but_not_a_blank_one(picture, tmp_path):
    truth = scene() / 6
    preview = np.uint8(255 * np.clip(7 * truth * GAINS, 0, 1) ** 0.8)
    counts, levels = counts_of(expose(truth, noise=5e-4)), (1, 10, 50, 90)
    result = picture(write(tmp_path / "a.dng", counts, preview=preview))
    expected = np.percentile(cv2.cvtColor(preview, cv2.COLOR_RGB2GRAY), levels)
    assert abs(np.percentile(result, levels) - expected).max() < 6
    blank = picture(write(tmp_path / "b.dng", counts, preview=np.full_like(preview, 128)))
    assert np.array_equal(blank, picture(write(tmp_path / "c.dng", counts)))


@pytest.mark.parametrize(("seconds", "least", "most"), [(15, 20, 50), (0, 20, 50), (1 / 4000, 90, 130)])
def test_night_stays_night_and_a_dark_day_is_lifted(picture, tmp_path, seconds, least, most):
    save(tmp_path / "a.dng", expose(scene(48, 48) * 0.015, noise=2e-4), seconds=seconds)
    assert least < np.median(picture(tmp_path / "a.dng")) < most


def test_exposure_adds_to_the_automatic_one_and_a_crop_is_metered_on_the_whole_frame(picture, tmp_path):
    save(source := tmp_path / "a.dng", expose(scene(48, 64) * 0.05, noise=2e-4))
    whole = picture(source)
    assert np.array_equal(picture(source, "--exposure", 0), whole)
    assert 1.4 < np.median(picture(source, "--exposure", 1)) / np.median(whole) < 2
    assert abs(picture(source, "--crop", "0,24,24,24") - whole[48:, :48]).mean() < 0.5


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".dng"])
def test_results_carry_exif_and_their_place_only_on_request(cli, tmp_path, suffix):
    save(source := tmp_path / "in.dng", expose(scene(32, 32)), after=0, seconds=0.01, model="Cam", tags=PLACE)
    for options in [], ["--keep-location"]:
        cli("infer", source, "--out", (out := tmp_path / f"a{suffix}"), "--overwrite", *options)
        with out.open("rb") as file:
            if suffix == ".dng":
                (exif := Image.Exif()).load_from_fp(file)
            else:
                exif, icc = (image := Image.open(file)).getexif(), image.info["icc_profile"]
                assert "sRGB" in ImageCms.getProfileDescription(io.BytesIO(icc))
            assert (exif[Tag.Model], exif.get_ifd(IFD.Exif)[Tag.LensModel]) == ("Cam", "35 mm")
            assert exif.get_ifd(IFD.GPSInfo).get(GPS.GPSLatitude) == ((53, 28, 1) if options else None)


def test_jpegs_have_full_chroma_and_the_quality_asked_for(cli, tmp_path):
    save(source := tmp_path / "in.dng", expose(scene(32, 32)))
    for quality in 40, 98:
        cli("infer", source, "--out", tmp_path / f"{quality}.jpg", "--quality", quality)
    assert (tmp_path / "40.jpg").stat().st_size < 0.7 * (tmp_path / "98.jpg").stat().st_size
    with Image.open(tmp_path / "40.jpg") as image:
        assert JpegImagePlugin.get_sampling(image) == 0


def test_grain_gives_back_that_share_of_the_noise_without_colour(cli, tmp_path):
    folder = save_all(tmp_path / "in", shaken(scene(48, 48), 3, noise=0.02))
    for amount in 0, 0.5:
        cli("infer", folder, "--out", tmp_path / f"{amount}.dng", "--grain", amount)
    grain = read_merged(tmp_path / "0.5.dng") - read_merged(tmp_path / "0.dng")
    assert 0.3 < grain.mean(2).std() / 0.02 < 0.55 and abs(grain.mean()) < 5e-4
    assert np.corrcoef(grain[..., 0].ravel(), grain[..., 2].ravel())[0, 1] > 0.95
