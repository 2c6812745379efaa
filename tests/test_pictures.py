"""The picture reader and encoder."""

import io
from dataclasses import replace

import cv2
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms, ImageOps
from PIL.ExifTags import IFD
from PIL.ExifTags import Base as Tag
from PIL.TiffImagePlugin import IFDRational
from skimage.data import astronaut

from burstsr_cli.engine.errors import FileError
from burstsr_cli.engine.formats.images import read_image, read_rgb
from burstsr_cli.engine.formats.pictures.hdr import HLG, PQ, tone_map
from burstsr_cli.engine.formats.pictures.headers import read_header
from burstsr_cli.engine.formats.pictures.profiles import SRGB, Profile, make_profile
from burstsr_cli.engine.formats.pictures.reading import Picture, read_picture
from burstsr_cli.engine.formats.pictures.tags import Exif
from burstsr_cli.engine.formats.pictures.writing import encode_picture, kept_format

PHOTO = astronaut()[:192, 128:384]
P3 = make_profile("Display P3")
EXIF = Exif(
    image={Tag.Model: "Phone", Tag.Artist: "Zoë".encode().decode("latin-1")},
    photo={Tag.ExposureTime: IFDRational(1, 40), Tag.ExposureBiasValue: IFDRational(-1, 3)},
    location={1: "N", 2: (IFDRational(40), IFDRational(30), IFDRational(1, 2))},
)


def saved(pixels, kind="JPEG", **options):
    Image.fromarray(pixels).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("shape", [(600, 700, 3), (9, 7)])
@pytest.mark.parametrize("with_alpha", [False, True])
def test_lossless_formats_give_back_what_went_in(tmp_path, suffix, dtype, shape, with_alpha):
    rng = np.random.default_rng(0)
    pixels, alpha = (rng.integers(np.iinfo(dtype).max, size=size, dtype=dtype) for size in (shape, shape[:2]))
    path = tmp_path / f"a{suffix}"
    path.write_bytes(encode_picture(Picture(pixels, alpha if with_alpha else None), suffix))
    back = read_picture(path)
    assert back.pixels.dtype == dtype and np.array_equal(back.pixels, pixels)
    assert np.array_equal(back.alpha, alpha) if with_alpha else back.alpha is None
    assert kept_format(back) == suffix[1:]


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp"])
@pytest.mark.parametrize("with_location", [False, True])
def test_the_profile_and_exif_are_carried_and_the_place_only_if_asked(tmp_path, suffix, with_location):
    path = tmp_path / f"a{suffix}"
    path.write_bytes(encode_picture(Picture(PHOTO, None, P3, EXIF), suffix, with_location=with_location))
    back = read_picture(path)
    assert back.profile == P3 and np.abs(back.pixels - PHOTO.astype(int)).mean() < 2
    assert back.exif == (EXIF if with_location else replace(EXIF, location={}))
    with Image.open(path) as image:
        assert image.info["icc_profile"] == P3.icc
        assert image.getexif().get_ifd(IFD.Exif)[Tag.ExposureBiasValue] == IFDRational(-1, 3)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("mode", ["RGB", "P"])
def test_every_orientation_comes_upright(tmp_path, kind, mode):
    image = Image.fromarray(PHOTO[:24, :40]).convert("RGB" if kind == "JPEG" else mode)
    for orientation in range(1, 9):
        (exif := Image.Exif())[Tag.Orientation] = orientation
        image.save(path := tmp_path / "a", kind, exif=exif, lossless=True)
        expected = ImageOps.exif_transpose(Image.open(io.BytesIO(path.read_bytes()))).convert("RGB")
        assert np.array_equal(read_rgb(path), expected)
        assert read_picture(path, as_stored=True).pixels.shape[:2] == read_header(path).size == (24, 40)


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
@pytest.mark.parametrize("read", [read_rgb, read_image])
def test_a_jpeg_with_its_middle_missing_is_refused_by_name(tmp_path, capfd, options, read):
    content = saved(PHOTO, quality=90, **options)
    start, end = len(content) // 3, len(content) // 2
    for filling in b"", bytes(end - start):
        (path := tmp_path / "hole.jpg").write_bytes(content[:start] + filling + content[end:])
        with pytest.raises(FileError, match=r"hole\.jpg: .*damaged"):
            read(path)
    assert capfd.readouterr().err == ""


def test_harmless_slips_of_jpeg_encoders_pass(tmp_path, capfd):
    content = saved(PHOTO)
    scan, table = content.index(b"\xff\xda") + 11, content.index(b"\xff\xdb")
    for variant in (
        content[:scan] + bytes(3) + content[scan + 3 :],
        content[:table] + bytes(5) + content[table:],
        content[:-2] + bytes(900) + content[-2:],
        content + b"a motion photo's clip" * 50,
    ):
        (path := tmp_path / "a.jpg").write_bytes(variant)
        assert np.array_equal(read_rgb(path), Image.open(io.BytesIO(content)))
    assert capfd.readouterr().err == ""


def test_planar_and_compressed_tiffs(tmp_path):
    deep = PHOTO * np.uint16(250)
    options = {"photometric": "rgb", "planarconfig": "separate", "compression": "lzw"}
    tifffile.imwrite(path := tmp_path / "a.tif", deep.transpose(2, 0, 1), **options)
    assert np.array_equal(read_rgb(path), deep)


def test_our_profiles_mean_the_same_to_little_cms():
    def convert(profile):
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile.icc))
        return np.array(
            ImageCms.profileToProfile(Image.fromarray(PHOTO), source, ImageCms.createProfile("sRGB"))
        )

    for profile in SRGB, P3, make_profile("Adobe RGB", 2.2), make_profile(gamma=1):
        ours = 255 * SRGB.from_linear(profile.to_linear(PHOTO / 255) @ profile.to_srgb.T)
        assert np.abs(convert(profile) - ours).mean() < 0.6
    assert make_profile(gamma=1).is_linear and not P3.is_linear


@given(st.integers(0, len(P3.icc)), st.binary(max_size=8))
def test_a_damaged_profile_still_gives_a_curve(at, noise):
    profile = Profile(P3.icc[:at] + noise + P3.icc[at + len(noise) :] if noise else P3.icc[:at])
    assert np.isfinite(profile.to_linear(np.linspace(0, 1, 5))).all() and profile.to_srgb.shape == (3, 3)


@pytest.mark.parametrize(("transfer", "grey_card"), [(PQ, 0.38), (HLG, 0.38)])
def test_hdr_puts_a_grey_card_where_bt2408_has_it(transfer, grey_card):
    signal = np.rint(65535 * np.array([0, grey_card, 0.9, 1])).astype(np.uint16)
    mapped = tone_map(cv2.merge([signal[None]] * 3), 9, transfer)[0]
    light = SRGB.to_linear(mapped[:, 1] / 65535)
    assert light[0] == 0 and light[1] == pytest.approx(26 / 203, rel=0.05) and 0.8 < light[2] < light[3] < 1


def test_real_heic_files(data):
    turned, deep = read_picture(data / "heic/arrow.heic"), read_picture(data / "heic/cat.hif")
    assert turned.pixels.shape == (4032, 3024, 3) and turned.exif.image[Tag.Model] == "iPhone 8 Plus"
    assert np.allclose(turned.profile.to_srgb, P3.to_srgb, atol=0.003) and kept_format(turned) == "jpg"
    assert deep.pixels.dtype == np.uint16 and deep.pixels.max() > 60000 and kept_format(deep) == "tif"


@pytest.mark.parametrize("name", ["arrow.heic", "cat.hif"])
def test_a_heic_that_has_lost_tiles_is_refused(data, tmp_path, name):
    content = (data / "heic" / name).read_bytes()
    most = len(content) * 9 // 10
    for damaged in content[:most], content[:most].ljust(len(content), b"\0"):
        (path := tmp_path / name).write_bytes(damaged)
        with pytest.raises(FileError, match="damaged"):
            read_picture(path)


def test_a_damaged_png_is_refused_in_our_words_alone(tmp_path, capfd):
    content = saved(PHOTO, "PNG")
    (path := tmp_path / "a.png").write_bytes(content[:900] + bytes(500) + content[1400:])
    with pytest.raises(FileError, match="damaged"):
        read_picture(path)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(("mode", "options"), [("1", {}), ("P", {"bits": 2}), ("P", {"transparency": 3})])
def test_small_pngs_are_expanded(tmp_path, mode, options):
    Image.fromarray(PHOTO[:9, :13]).quantize(4).convert(mode).save(path := tmp_path / "a.png", **options)
    picture, expected = read_picture(path), np.array(Image.open(path).convert("RGBA"))
    assert np.array_equal(picture.rgb, expected[..., :3])
    assert np.array_equal(picture.alpha, expected[..., 3]) == ("transparency" in options)
