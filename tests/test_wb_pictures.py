"""`burstsr wb` on developed pictures: what it keeps of them, and what it reports."""

import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL.ExifTags import GPS
from PIL.ExifTags import Base as Tag
from skimage import data as samples
from test_wb import found, scene

from burstsr_cli.engine import balance
from burstsr_cli.engine.colour.angles import angular_error
from burstsr_cli.engine.colour.balancing import estimate_illuminant
from burstsr_cli.engine.colour.correcting import corrected, developed_gains
from burstsr_cli.engine.formats.camera.pipeline import SRGB_TO_XYZ
from burstsr_cli.engine.formats.datasets.photos import find_photos
from burstsr_cli.engine.formats.pictures.profiles import SRGB, make_profile
from burstsr_cli.engine.formats.pictures.reading import Picture, read_picture, to_depth
from burstsr_cli.engine.formats.pictures.srgb import srgb_to_linear
from burstsr_cli.engine.formats.pictures.tags import Exif
from burstsr_cli.engine.formats.pictures.writing import encode_picture
from burstsr_cli.engine.training.data.casts import trial_casts
from burstsr_cli.engine.training.recipe_files import load_recipe
from burstsr_cli.engine.training.tasks.wb_developed import split_photos

WARM = np.array([1, 0.7, 0.4])
ADOBE = make_profile("Adobe RGB", 2.2)
EXIF = Exif({Tag.Model: "Box"}, {Tag.ISOSpeedRatings: 800}, {GPS.GPSLatitudeRef: "N"})


def astronaut(cast=1):
    return srgb_to_linear(samples.astronaut()[::4, ::4] / 255) * cast


def stored(light, bits=8, profile=None, **rest):
    """Linear sRGB as a picture in the colours of `profile`."""
    space = profile or SRGB
    return Picture(
        to_depth(space.from_linear(light @ np.linalg.inv(space.to_srgb).T), bits), profile=profile, **rest
    )


def write(path, picture):
    path.write_bytes(encode_picture(picture, path.suffix, with_location=True))
    return path


def light_of(picture):
    return (picture.profile or SRGB).to_linear(to_depth(picture.pixels, 16) / 65535)


def entry(cli, *args):
    (only,) = json.loads(cli("wb", *args, "--json").out)["images"].values()
    return only


@pytest.mark.parametrize(
    ("name", "bits", "has_alpha"),
    [
        ("a.JPEG", 8, False),
        ("a.png", 8, True),
        ("a.png", 16, True),
        ("a.tif", 8, False),
        ("a.tiff", 16, True),
    ],
)
def test_a_picture_keeps_its_format_depth_alpha_profile_and_exif(cli, tmp_path, name, bits, has_alpha):
    alpha = to_depth(np.tile(np.linspace(0, 1, 128), (128, 1)), bits) if has_alpha else None
    source = read_picture(
        write(tmp_path / name, stored(astronaut(WARM), bits, ADOBE, alpha=alpha, exif=EXIF))
    )
    gains = entry(cli, tmp_path / name, "-o", tmp_path / "out", "--confidence")["gains"]
    result = read_picture(tmp_path / "out" / name)
    assert (result.format, result.pixels.dtype, result.profile) == (source.format, source.pixels.dtype, ADOBE)
    assert np.array_equal(result.alpha, alpha) and result.exif == replace(EXIF, location={})
    before, after = light_of(source), light_of(result)
    middle = ((before > 0.03) & (after < 0.7) & (before < 0.6)).all(2)
    assert np.median(after[middle] / before[middle], 0) == pytest.approx(gains, rel=0.01) and gains[2] > 1.3


def test_the_place_is_copied_on_request_and_a_new_tiff_is_deep(cli, tmp_path):
    photo = write(tmp_path / "a.jpg", stored(astronaut(), exif=EXIF))
    cli("wb", photo, "-o", tmp_path / "out", "--format", "tif", "--keep-location")
    result = read_picture(tmp_path / "out/a.tif")
    assert (result.exif, result.pixels.dtype, result.profile) == (EXIF, np.uint16, SRGB)


def test_every_profile_gives_the_same_light_and_no_second_gamma(cli, tmp_path):
    light, linear = astronaut(WARM), make_profile("BT.2020", 1)
    floats = Picture((light @ np.linalg.inv(linear.to_srgb).T).astype(np.float32), profile=linear)
    results = []
    for index, picture in enumerate(
        [stored(light), stored(light, 16, SRGB), stored(light, 16, ADOBE), floats]
    ):
        kelvin = entry(cli, write(tmp_path / f"{index}.tif", picture), "-o", tmp_path / "out")["kelvin"]
        result = read_picture(tmp_path / f"out/{index}.tif")
        assert result.pixels.dtype == picture.pixels.dtype
        mean = (result.profile or SRGB).to_srgb @ light_of(result).mean((0, 1))
        results.append([kelvin, SRGB_TO_XYZ[1] @ mean])
    assert np.allclose(results, results[0], rtol=0.04)


def test_brightness_stays_and_highlights_neither_clip_nor_take_a_tint(cli, tmp_path):
    light = astronaut(WARM * 1.15).clip(0, 1)
    light[:6] = 1
    source = stored(light)
    cli("wb", write(tmp_path / "a.png", source), "-o", tmp_path / "out", "--method", "shades-of-grey")
    result = read_picture(tmp_path / "out/a.png")
    before, after = (light_of(picture).mean((0, 1)) @ SRGB_TO_XYZ[1] for picture in (source, result))
    assert after == pytest.approx(before, rel=0.03) and result.pixels[:6].min() == 255
    assert (result.pixels.max(2) == 255).mean() <= (source.pixels.max(2) == 255).mean()


@given(st.lists(st.floats(0.3, 1), min_size=3, max_size=3), st.sampled_from([8, 16]))
def test_any_correction_keeps_black_white_and_the_order_of_tones(cast, bits):
    ramp = Picture(to_depth(np.linspace(0, 1, 256)[None, :, None].repeat(3, 2), bits))
    result = corrected(ramp, developed_gains(np.array(cast), 1, np.eye(3))).pixels[0].astype(int)
    assert not result[0].any() and (result[-1] == 2**bits - 1).all() and np.diff(result, axis=0).min() >= 0


def test_strength_scales_the_correction(cli, tmp_path):
    source = stored(astronaut(WARM), 16, ADOBE)
    photo = write(tmp_path / "a.png", source)
    none, half, full = (
        np.log(entry(cli, photo, "--strength", strength, "-o", tmp_path / f"{strength}.png")["gains"])
        for strength in (0, 0.5, 1)
    )
    assert not none.any() and np.diff(half) == pytest.approx(np.diff(full) / 2, abs=1e-4)
    assert np.array_equal(read_picture(tmp_path / "0.png").pixels, source.pixels)
    assert "strength" in cli("wb", photo, "-o", tmp_path / "0.png", code=1).err
    for bad in "nan", -1, 3:
        cli("wb", photo, "--strength", bad, code=2)


@pytest.mark.parametrize("method", ["learned", "grey-world"])
def test_transparent_pixels_have_no_vote(cli, tmp_path, method):
    alpha, lights = np.full((128, 128), 255, np.uint8), []
    alpha[:70] = 0
    for hidden in (0.9, 0.1, 0.1), (0.1, 0.1, 0.9):
        light = scene(WARM)
        light[:70] = hidden
        lights += found(
            cli, write(tmp_path / "a.png", stored(light, alpha=alpha)), "--method", method
        ).values()
    assert angular_error(*lights) < 1e-3 and angular_error(lights[0], WARM) < 4
    assert "transparent" in cli("wb", write(tmp_path / "b.png", stored(light, alpha=0 * alpha)), code=1).err


def test_black_and_white_pictures_stay_as_they_are(cli, tmp_path):
    grey = samples.camera()[::4, ::4]
    for name, pixels in ("one.png", grey), ("three.png", np.dstack([grey] * 3)):
        cli("wb", write(tmp_path / name, Picture(pixels)), "-o", tmp_path / "out")
        assert np.array_equal(read_picture(tmp_path / "out" / name).pixels, pixels)


def test_the_library_call_does_as_the_command(cli, tmp_path):
    light = astronaut(WARM)
    printed = entry(
        cli, write(tmp_path / "a.png", stored(light, 16, SRGB)), "-o", tmp_path / "b.png", "--strength", 0.8
    )
    image, illuminant = balance(light, developed=True, strength=0.8)
    assert angular_error(illuminant, np.array(printed["illuminant"])) < 0.05
    assert np.abs(image - light_of(read_picture(tmp_path / "b.png"))).mean() < 1e-3


def test_heic_becomes_a_format_that_holds_it(cli, data, tmp_path):
    cli("wb", data / "heic/cat.hif", "-o", tmp_path, "--method", "grey-edge")
    assert read_picture(tmp_path / "cat.tif").pixels.dtype == np.uint16


def test_a_merge_of_pictures_is_balanced_as_wb_would(cli, tmp_path):
    (tmp_path / "burst").mkdir()
    for index in range(2):
        write(tmp_path / f"burst/{index}.png", stored(astronaut(WARM)[index : index + 64, 32:96]))
    cli("infer", tmp_path / "burst", "-o", tmp_path / "auto.png", "--wb", "auto")
    cli("infer", tmp_path / "burst", "-o", tmp_path / "plain.png")
    cli("wb", tmp_path / "plain.png", "-o", tmp_path / "after.png")
    auto, plain, after = (
        read_picture(tmp_path / f"{name}.png").pixels for name in ("auto", "plain", "after")
    )
    assert np.abs(auto - after.astype(int)).mean() < 0.1 and auto[..., 2].mean() > plain[..., 2].mean() + 10


def test_photos_that_it_never_saw_stay_as_they_are_or_lose_their_cast(data):
    photos = split_photos(find_photos(data / "photos"), load_recipe("wb-developed"))[2]
    errors, random = {}, np.random.default_rng(0)
    for photo in photos[::2]:
        light = srgb_to_linear(read_picture(photo).rgb[::4, ::4] / 255)
        for kind, cast in trial_casts(random).items():
            light_found = estimate_illuminant(light * cast, developed=True)
            errors.setdefault(kind, []).append(angular_error(light_found, cast))
    assert np.median(errors["untouched"]) < 1.5 and np.percentile(errors["untouched"], 95) < 6
    assert np.mean(errors["slight"]) < 4.5 and np.median(errors["tungsten"]) < 4
