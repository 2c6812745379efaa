"""The bundled model on the faults of cameras other than the first Kinect."""

from itertools import product

import cv2
import numpy as np
import pytest
from test_depth_denoise import NET, scene

from burstsr_cli.engine import denoise
from burstsr_cli.engine.depth.scoring import depth_errors
from burstsr_cli.engine.depth.sensor import Sensor
from burstsr_cli.engine.depth.survey import survey

STEREO = Sensor(noise=0.004, grain=4, step=0, jitter=0)


def seen(depth):
    """Through a camera whose noise is 6 mm at 2 m."""
    return Sensor(step=0, jitter=0, holes=0, shadow=0).read(depth, np.random.default_rng(0))


def wall():
    return np.full((160, 200), 2, np.float32)


def test_blotchy_noise_loses_two_fifths_and_more_than_to_a_bilateral_filter():
    clean, noisy = scene(STEREO, (200, 260))
    settings = product((0.02, 0.05, 0.1, 0.3), (4, 8))
    filtered = [cv2.bilateralFilter(noisy, -1, *setting) * (noisy > 0) for setting in settings]
    results = noisy, denoise(noisy, model=NET), *filtered
    before, ours, *theirs = (depth_errors(result, clean)["mae_mm"] for result in results)
    assert ours < 0.6 * before and ours < min(theirs)


@pytest.mark.parametrize("grain", [0, 2, 4])
def test_the_survey_finds_the_whole_of_a_blotchy_noise(grain):
    frame = survey(Sensor(grain=grain, step=0, jitter=0).read(wall(), np.random.default_rng(0)))
    assert frame.level * np.exp(frame.coarse_traits[0]) == pytest.approx(0.003, rel=0.25)


def test_folds_are_not_taken_for_blotches():
    curtain = wall() + 0.015 * np.sin(np.arange(200, dtype=np.float32) / 5)
    assert np.abs(denoise(seen(curtain), model=NET) - curtain).mean() < 0.002


def test_specks_go_and_wires_stay():
    truth = wall()
    truth[100], truth[120:122, 20:150], truth[:, 180] = 1.5, 1.85, 1.9
    truth[np.arange(128, 158), np.arange(30, 60)] = 1.2
    specked = truth.copy()
    for row, depth in enumerate([1, 1.5, 1.9, 2.1, 2.5]):
        for column, (height, width) in enumerate([(1, 1), (1, 2), (2, 1), (1, 3), (2, 2), (2, 3), (3, 3)]):
            specked[10 + 16 * row :, 10 + 20 * column :][:height, :width] = depth
    assert np.abs(denoise(seen(specked), model=NET) - truth).max() < 0.03


@pytest.mark.parametrize("scatter", [0.003, 0.15])
@pytest.mark.parametrize("keep_outlines", [False, True])
def test_a_straight_rim_of_flying_pixels_goes(scatter, keep_outlines):
    truth = wall()
    truth[30:130, 50:150] = 1.5
    depth = seen(truth)
    depth[30:130, 49], depth[29, 50:150] = 1.75 + np.random.default_rng(1).uniform(
        -scatter, scatter, (2, 100)
    )
    result = denoise(depth, model=NET, keep_outlines=keep_outlines)
    assert np.count_nonzero(np.abs(result - 1.75) < 0.2) <= 4
