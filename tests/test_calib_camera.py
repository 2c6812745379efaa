"""The camera, its sampler and the drawing of views. crop_cases.json: records by Hold-Geoffroy et al."""

import json
import math
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from burstsr_cli.engine.calib.camera import Camera, focal_for_angle, random_camera
from burstsr_cli.engine.calib.records import read_record
from burstsr_cli.engine.calib.rendering import crop, positions
from burstsr_cli.engine.errors import UsageError

CASES = json.loads((Path(__file__).parent / "vectors/crop_cases.json").read_text())

cameras = st.builds(
    Camera,
    width=st.integers(60, 300),
    height=st.integers(60, 300),
    f_px=st.floats(120, 900),
    yaw=st.floats(-7, 7),
    pitch=st.floats(-math.pi / 2, math.pi / 2),
    roll=st.floats(-3, 3),
    distortion=st.floats(0, 1),
)


def unit_vectors(longitude, latitude):
    flat = np.cos(latitude)
    return np.dstack(
        np.broadcast_arrays(flat * np.sin(longitude), np.sin(latitude), flat * np.cos(longitude))
    )


def compass(height):
    """A panorama whose every pixel holds its own direction."""
    longitude, latitude = np.linspace(-np.pi, np.pi, 2 * height), np.linspace(np.pi / 2, -np.pi / 2, height)
    return unit_vectors(longitude[None], latitude[:, None]).astype(np.float32)


COMPASS = compass(1024)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["record"][1])
def test_published_records_land_where_they_did(case, tmp_path):
    (tmp_path / "record.json").write_text(json.dumps(case["record"]))
    camera = read_record(tmp_path / "record.json").camera
    width, height = case["panorama_size"]
    ramps = np.indices((height, width), np.float32)[[1, 0, 0]].transpose(1, 2, 0).copy()
    view = crop(ramps, camera)
    for column, row, *expected in case["crop_xy_to_panorama_xy"]:
        exact = positions(camera, np.array([column]), np.array([row]), ramps.shape).ravel()
        assert exact == pytest.approx(expected, abs=0.001)
        assert view[row, column, :2] == pytest.approx(expected, abs=0.01)


@given(cameras)
def test_every_pixel_shows_its_direction_across_seam_and_poles(camera):
    rows, columns = np.indices((camera.height, camera.width))
    error = crop(COMPASS, camera) - unit_vectors(*camera.directions(columns, rows))
    assert np.abs(error).max() < 0.25 * (1 + camera.distortion) / camera.f_px  # of a pixel


def test_the_last_column_blends_into_the_first():
    panorama = np.full((64, 128), 100, np.uint8)
    panorama[:, 64:] = 200
    row = crop(panorama, Camera(200, 3, 1000, yaw=math.pi))[1].astype(int)
    assert (row[0], row[-1]) == (200, 100) and np.abs(np.diff(row)).max() <= 2


def test_the_widest_panorama_works_at_its_seam_and_pole():
    panorama = np.broadcast_to(np.uint8(77), (16384, 32768))
    for camera in (Camera(64, 48, 6000, yaw=math.pi), Camera(64, 48, 6000, pitch=math.pi / 2)):
        assert (crop(panorama, camera) == 77).all()


@pytest.mark.parametrize("shrink", [1.5, 2.5, 4, 9])
@pytest.mark.parametrize("axis", [0, 1])
def test_detail_too_fine_goes_grey_and_the_rest_stays(shrink, axis):
    camera = Camera(96, 96, 4096 / (2 * math.pi) / shrink, yaw=3.0, roll=0.3)

    def contrast(cycles_a_crop_pixel):
        wave = np.cos(2 * np.pi * cycles_a_crop_pixel / shrink * np.arange(2048 << axis), dtype=np.float32)
        stripes = np.broadcast_to(np.expand_dims(wave, 1 - axis), (2048, 4096))
        return crop(stripes, camera)[32:64, 32:64].std() / wave.std()

    assert contrast(0.75) < 0.08 and contrast(shrink / 2) < 0.08
    assert contrast(0.2) > 0.85


@pytest.mark.parametrize("pitch", [-0.3, 0.0, 0.25])
@pytest.mark.parametrize("distortion", [0, 0.8])
def test_the_horizon_lies_on_a_marked_equator(pitch, distortion):
    panorama = np.zeros((1024, 2048), np.float32)
    panorama[511:513] = 1
    camera = Camera(320, 300, 250, 1.0, pitch, 0.2, distortion)
    view = crop(panorama, camera)
    marked = (view * np.arange(300)[:, None]).sum(0) / view.sum(0)
    assert np.interp(np.arange(320), *camera.horizon().T) == pytest.approx(marked, abs=0.25)
    assert (150 - marked[160]) / 300 == pytest.approx(camera.midpoint, abs=0.001)
    assert marked[-1] > marked[0]  # positive roll lowers the right end


@given(st.floats(0.1, 3), st.floats(0, 1))
def test_field_of_view_and_focal_length_are_inverses(angle, distortion):
    camera = Camera(640, 480, focal_for_angle(angle, 640, distortion), distortion=distortion)
    longitudes, _ = camera.directions(np.array([0, 640]), np.array([240, 240]))
    assert camera.hfov == pytest.approx(angle) == np.ptp(longitudes)


def test_a_magnified_view_is_plain_bilinear():
    panorama = np.random.default_rng(0).integers(0, 256, (256, 512, 3), np.uint8)
    camera = Camera(300, 200, 300, 0.5, 0.1, 0.1, 0.3)
    x, y = positions(camera, np.arange(300), np.arange(200), panorama.shape).astype(np.float32)
    assert np.abs(crop(panorama, camera) - cv2.remap(panorama, x, y, cv2.INTER_LINEAR).astype(int)).max() <= 2


@pytest.mark.parametrize("panorama", [np.zeros((8, 8, 3), np.uint8), np.zeros((8, 16), np.int64)])
def test_other_arrays_are_refused(panorama):
    with pytest.raises(UsageError, match="a panorama"):
        crop(panorama, Camera(4, 4, 4))


def test_random_cameras_follow_the_published_distributions():
    rng, count = np.random.default_rng(0), 7000
    drawn = [random_camera(rng, index % 7, 7) for index in range(count)]
    width, height, focal, yaw, pitch, roll, xi = (
        np.array([getattr(camera, name) for camera in drawn])
        for name in ("width", "height", "focal_mm", "yaw", "pitch", "roll", "distortion")
    )

    def fits(sample, cdf):
        return stats.kstest(sample, cdf).pvalue > 0.001

    assert (np.minimum(width, height) == 1024).all()
    sides = [(np.maximum(width, height) == side).sum() for side in (1024, 1280, 1365, 1536, 1820)]
    assert stats.chisquare(sides, count * np.array([0.09, 0.01, 0.66, 0.2, 0.04])).pvalue > 0.001
    oblong = width != height
    assert (height > width)[oblong].mean() == pytest.approx(0.2, abs=0.015)
    lengths = stats.lognorm(0.8, 14, 16)
    assert focal.max() == pytest.approx(100) and (focal > 99.999).mean() == pytest.approx(
        lengths.sf(100), abs=0.005
    )
    assert fits(focal[focal < 99.999], lambda x: lengths.cdf(x) / lengths.cdf(100))
    assert fits(yaw * 7 / (2 * np.pi) - np.arange(count) % 7, "uniform")
    midpoint = 0.5 - np.tan(pitch) * focal / np.where(height > width, 36, 24)
    assert fits(midpoint[oblong], stats.norm(0.523, 0.3).cdf)
    assert fits(xi, lambda x: 0.1 * stats.triang.cdf(x, 0) + 0.9 * stats.triang.cdf(x, 0.3))

    def turn(x):
        return 0.33 * np.arctan(x / 0.001) + 0.67 * np.arctan(x / 0.1)

    assert np.abs(roll).max() <= 0.75 and fits(roll, lambda x: 0.5 + turn(x) / turn(0.75) / 2)
