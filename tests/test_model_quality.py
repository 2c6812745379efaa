"""Each bundled model's quality, held without any data from outside.

A floor lies 0.3 to 0.4 dB under what the model scores, and a ceiling about 5% over. Raise them when a model
improves.
"""

import shutil
from importlib.resources import files

import numpy as np
import pytest
from cameras import scene, shaken
from known_scenes import challenge_frames, kinect_view, night_scene, psnr_to_the_eye, room
from skimage import data

from burstsr_cli.engine import balance, denoise, merge, synthesise


def challenge(noise):
    frames, truth = challenge_frames(scene(88, 88, 30, 140), noise=noise)
    return frames, truth, "challenge-x4", {"kind": "challenge"}


def handheld(truth, noise):
    frames = np.minimum(shaken(truth, 6, noise=noise), 1)
    return frames, truth, "handheld-x2", {"reference": 0}


BURSTS = {
    "challenge, clean": (lambda: challenge(0.002), 32.6),
    "challenge, noisy": (lambda: challenge(0.03), 27.0),
    "daylight": (lambda: handheld(scene(48, 48, 60, 170), 0.002), 35.0),
    "dusk": (lambda: handheld(scene(48, 48, 60, 170) / 8, 0.004), 38.6),
    "lamps at night": (lambda: handheld(night_scene(), 0.0005), 44.5),
}


def unloaded_copy(model, stem):
    """A bundled model as a new file, since a model that is loaded already may keep its precision."""
    return shutil.copy(files("burstsr_cli") / f"models/{model}.safetensors", f"{stem}.safetensors")


@pytest.mark.parametrize("name", BURSTS)
def test_burst_models(name):
    make, floor = BURSTS[name]
    frames, truth, model, options = make()
    assert psnr_to_the_eye(merge(frames, model=model, device="cpu", **options), truth, 8) > floor


@pytest.mark.parametrize(("name", "floor"), [("daylight", 33.5), ("dusk", 38.2), ("lamps at night", 43.4)])
def test_the_fast_model(any_precision, name, floor):
    frames, truth, _, options = BURSTS[name][0]()
    assert psnr_to_the_eye(merge(frames, fast=True, device="cpu", **options), truth, 8) > floor


@pytest.mark.parametrize("name", ["challenge, clean", "daylight", "lamps at night"])
@pytest.mark.parametrize("coarse", ["bfloat16", "int8"])
def test_burst_models_in_less_precision(name, coarse, tmp_path, monkeypatch):
    """On any processor: without instructions for it, it is emulated."""
    make, floor = BURSTS[name]
    frames, truth, model, options = make()
    images = []
    for precision in ("float32", coarse):
        monkeypatch.setenv("BURSTSR_PRECISION", precision)
        images.append(
            merge(frames, model=unloaded_copy(model, tmp_path / precision), device="cpu", **options)
        )
    assert not np.array_equal(*images), f"{coarse} was not used"
    exact, rounded = (psnr_to_the_eye(image, truth, 8) for image in images)
    assert rounded > max(exact - 0.1, floor)


@pytest.mark.parametrize(("noise", "floor"), [(3e-4, 27.5), (1e-2, 25.8)])
def test_the_developed_model(noise, floor):
    burst = synthesise(data.astronaut(), "developed", seed=6, size=128, frames=6, noise_level=noise)
    image = merge(burst.frames, kind="developed", reference=0, model="developed-x2", device="cpu")
    assert -10 * np.log10(np.mean((image - burst.truth) ** 2)) > floor


def test_white_balance():
    """Photos through a made-up camera, in three lights. Grey world is 10.7 degrees off on them."""
    to_camera = np.array([[0.62, 0.32, 0.06], [0.08, 0.78, 0.14], [0.03, 0.27, 0.7]])
    lights = np.array([(0.85, 1, 0.35), (0.6, 1, 0.5), (0.42, 1, 0.72)])  # tungsten, sun and shade
    photos = data.astronaut(), data.stereo_motorcycle()[0], data.rocket(), data.coffee(), data.chelsea()
    errors = []
    for photo in photos:
        for light in lights:
            seen = 0.8 * (photo[::3, ::3] / 255) ** 2.2 @ to_camera.T * light
            found = balance(seen, model="wb-universal").illuminant
            errors.append(np.degrees(np.arccos(found @ light / np.linalg.norm(light))))
    assert np.mean(errors) < 1.8
    assert max(errors) < 5.2


def test_white_balance_of_developed_pictures():
    photos = data.astronaut(), data.stereo_motorcycle()[0], data.rocket(), data.coffee(), data.chelsea()

    def errors(cast):
        found = [
            balance((photo[::3, ::3] / 255) ** 2.2 * cast, developed=True).illuminant for photo in photos
        ]
        return np.degrees(np.arccos(np.dot(found, cast) / np.linalg.norm(cast)))

    assert errors((1, 1, 1)).mean() < 0.8
    assert errors((0.88, 1, 0.84)).mean() < 2.6  # of 4.3
    assert np.median(errors((1, 0.49, 0.2))) < 1.9  # of 30


def depth_errors_mm(noisy):
    return 1000 * np.abs(denoise(noisy, model="depth-experts", device="cpu") - room())[noisy > 0]


def test_depth_from_a_kinect():
    errors = depth_errors_mm(kinect_view(room()))
    on_the_wrong_surface = errors > 100
    assert errors[~on_the_wrong_surface].mean() < 0.86
    assert on_the_wrong_surface.sum() <= 45  # of 92 in the input


def test_depth_with_even_noise():
    noise = 0.01 * np.random.default_rng(0).standard_normal(room().shape, np.float32)
    assert depth_errors_mm(room() + noise).mean() < 0.49
