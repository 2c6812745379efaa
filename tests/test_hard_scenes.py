"""Bursts that people really shoot, and that a plain merge gets wrong: each is held to its right value."""

import re

import cv2
import numpy as np
import pytest
import torch
from cameras import GAINS, expose, read_merged, save, scene, shaken
from hypothesis import given
from hypothesis import strategies as st
from known_scenes import psnr_to_the_eye, stones

from burstsr_cli.engine import merge
from burstsr_cli.engine.burst.merge.bands import own_bands
from burstsr_cli.engine.burst.merge.boxes import Box
from burstsr_cli.engine.burst.merge.frames import make_frame
from burstsr_cli.engine.burst.merge.highlights import with_highlights
from burstsr_cli.engine.burst.merge.packing import packing_of
from burstsr_cli.engine.burst.merge.selection import align_frames
from burstsr_cli.engine.burst.synthesis.handheld import QUAD_BAYER, X_TRANS
from burstsr_cli.engine.burst.synthesis.sensor import photons
from burstsr_cli.engine.formats.camera.mosaics import RGGB, mosaic_of, planes_of, seen_through
from burstsr_cli.engine.reporting import QUIET
from burstsr_cli.engine.runtime.random import Dice, seeded


def shot(views, shake=1.0, **options):
    frames = [
        expose(view, (0.7 * k * shake, -0.45 * k * shake), seed=k, **options) for k, view in enumerate(views)
    ]
    return np.minimum(frames, 1)


def aligned(mosaics):
    frames = [make_frame(str(k), mosaic) for k, mosaic in enumerate(mosaics)]
    return align_frames(frames, 0, torch.device("cpu"), QUIET)[0]


def soft(image):
    return cv2.GaussianBlur(image, (0, 0), 4)[16:-16, 16:-16]


# Colour patterns


@given(st.sampled_from([RGGB, X_TRANS, QUAD_BAYER]), *[st.integers(0, 5)] * 2, *[st.integers(16, 40)] * 2)
def test_any_pattern_is_packed_as_rggb_and_keeps_its_places(pattern, down, across, height, width):
    pattern = np.roll(pattern, (down, across), (0, 1))
    colours = np.broadcast_to(np.float32([0, 0.5, 1]), (height, width, 3))
    frame = make_frame("", colours, pattern)
    whole = Box(0, 0, *frame.mosaic.shape)
    assert np.array_equal(frame.visible, seen_through(pattern, colours))
    assert (planes_of(frame.as_bayer(whole)) == torch.tensor([0, 0.5, 0.5, 1]).view(4, 1, 1)).all()

    (x, y), own = packing_of(frame.pattern)
    rows, columns = np.indices(own.shape)
    sources = set(zip((rows + y.numpy())[own].tolist(), (columns + x.numpy())[own].tolist()))
    assert len(sources) == own.sum() == (34 if len(pattern) == 6 else pattern.size)


@given(st.integers(1, 3), st.integers(1, 6), st.integers(1, 6))
def test_planes_and_mosaics_are_inverses(count, height, width):
    planes = torch.arange(count * 4 * height * width).view(count, 4, height, width)
    assert torch.equal(mosaic_of(planes), torch.pixel_shuffle(planes, 2)[:, 0])
    assert np.array_equal(planes_of(mosaic_of(planes.numpy())), planes)


@pytest.mark.parametrize("pattern", [X_TRANS, QUAD_BAYER])
def test_motion_is_found_as_closely_in_other_patterns(pattern):
    fine = cv2.GaussianBlur(scene(128, 128), (0, 0), 0.8)
    views = [
        cv2.resize(part, (120, 120), interpolation=cv2.INTER_AREA)
        for part in (fine[:240, :240], fine[5:245, 3:243])
    ]
    frames = [make_frame(str(k), view, pattern) for k, view in enumerate(views)]
    flow = align_frames(frames, 0, torch.device("cpu"), QUIET)[0].flow[1, :, 2:-2, 2:-2]
    assert (flow - torch.tensor([1.5, 2.5]).view(2, 1, 1)).norm(dim=0).mean() < 0.05


# Defects and stars


@pytest.mark.parametrize("shake", [0, 1])
def test_dead_paired_and_blinking_pixels_go(shake):
    grey = np.full((96, 96, 3), 0.1, np.float32)
    frames = shot([grey] * 6, shake, noise=0.003)
    frames[:, 12, 13] = 0
    frames[:, 30, 20:22] = 0.6
    frames[::2, 22, 35] = 0.8
    assert np.abs(merge(frames, reference=0) / grey - 1).max() < 0.1


@pytest.mark.parametrize(("sky", "flux"), [(0.01, 3), (0.01, 1), (0.002, 3)])
def test_sharp_stars_keep_their_light_and_colour(sky, flux):
    stars = [
        (17 + 29 * row, 17 + 29 * column) for row, column in np.ndindex(4, 4)
    ]  # on every phase of the pattern
    points = np.zeros((128, 128), np.float32)
    points[tuple(np.transpose(stars))] = flux
    truth = ((cv2.GaussianBlur(points, (0, 0), 0.5)[..., None] + sky) / GAINS).astype(np.float32)
    image = merge(shot([truth] * 8, noise=0.001), reference=0) * GAINS - sky
    kept = np.mean([image[y - 7 : y + 8, x - 7 : x + 8].sum((0, 1)) for y, x in stars], 0) / flux
    assert np.abs(kept - 1).max() < 0.1


def test_light_past_white_is_spread_and_not_cut():
    image = torch.zeros(1, 3, 16, 16)
    image[..., 8, 8] = 2.5
    spread = with_highlights(image, torch.zeros_like(image))
    assert spread.max() <= 1 and spread.sum() > 0.99 * image.sum()


def test_drifting_stars_and_the_ground_are_both_followed():
    rng, ground = np.random.default_rng(0), stones(160, 160) / 8
    points = (rng.random(ground.shape[:2]) < 1e-3) * rng.uniform(0.1, 1, ground.shape[:2])
    sky = ((cv2.GaussianBlur(points, (0, 0), 1.3)[..., None] + 0.01) / GAINS).astype(np.float32)
    below = (np.arange(320) > 190)[:, None, None]
    burst = aligned(
        shot([np.where(below, ground, np.roll(sky, 2 * drift, 1)) for drift in (0, 9, 20)], 0, noise=0.002)
    )
    for across, drift in zip(burst.flow[1:, 0], (9, 20)):
        assert (across[1:8, 3:-1] + drift).abs().mean() < 0.3
        assert across[14:].abs().mean() < 0.1


# Light


def test_light_that_changes_colour_is_evened_out():
    truth = scene(64, 80)
    warming = shot([truth * np.float32([1 + 0.07 * k, 1, 1 - 0.07 * k]) for k in range(4)])
    lit = soft(truth).min(2) > 0.03
    assert np.percentile(np.abs(soft(merge(warming, reference=0))[lit] / soft(truth)[lit] - 1), 98) < 0.02


@pytest.mark.parametrize("axis", [0, 1])
def test_a_lamp_s_bands_go(axis):
    truth, phases = stones(128, 128), (0.3, 2.2, 4.0, 5.1, 1.4)
    lines = np.expand_dims(np.arange(256, dtype=np.float32), 1 - axis)[..., None]
    image = merge(shot([truth * (1 + 0.3 * np.sin(lines / 14 + phase)) for phase in phases]), reference=0)
    profile = soft(image).mean((1 - axis, 2)) / soft(truth).mean((1 - axis, 2))
    assert profile.std() / profile.mean() < 0.025  # 0.2 in one frame


def test_what_only_the_reference_shows_is_not_taken_for_its_bands():
    blinds = torch.sin(torch.arange(40) / 2).expand(5, -1) + 0.01 * torch.randn(5, 40, generator=seeded(0))
    assert own_bands(0.2 * blinds, torch.zeros(5), 0.5) is None


# Things that move


def test_a_faint_ghost_in_heavy_noise_is_left_out():
    wall = np.full((256, 256, 3), 0.02, np.float32)
    views = [wall.copy() for _ in range(3)]
    views[0][64:192, 64:192, 0] += 0.008  # under a sample's noise
    burst = aligned(shot(views, 0, noise=0.008))
    assert burst.agreement[1:, 0, 5:11, 5:11].max() == 0
    assert burst.agreement[1:, 0, :3].mean() > 0.97
    assert burst.fallback(burst.reference.picture) == pytest.approx(0.25, abs=0.08)


def test_a_dark_blank_wall_gains_from_every_frame():
    wall = np.full((192, 192, 3), 0.005, np.float32)
    burst = aligned(shaken(wall, 6, noise=0.003))
    assert len(burst.frames) == 6 and burst.agreement.mean() > 0.99 and burst.unbanding is None
    assert burst.flow.diff(dim=3).abs().mean() < 0.05  # it does not chase the noise
    assert (burst.light - 1).abs().mean() < 0.02


# Brackets

WINDOW, ROOM = np.s_[24:72, 24:88], np.s_[100:-12, 12:-12]


def wide_bracket():
    """A room 8 EV darker than its window. Only the middle frame is moved, so that all share one truth."""
    truth = scene(80, 80) / 256
    truth[WINDOW] = stones(80, 80)[WINDOW] + 0.1
    lights = (1, 4, 16, 64, 256)
    frames = [
        expose(truth * light, (1.3, 0.6) if light == 16 else (0, 0), noise=0.0005, seed=light)
        for light in lights
    ]
    return truth, dict(zip(lights, np.minimum(frames, 1)))


@pytest.mark.parametrize(("tagged", "reference"), [(True, None), (False, None), (True, 4), (False, 2)])
def test_a_wide_bracket_keeps_its_shadows_and_its_highlights(cli, tmp_path, tagged, reference):
    truth, frames = wide_bracket()
    for index, (light, frame) in enumerate(frames.items()):
        save(tmp_path / "in" / f"{index}.dng", frame, seconds=tagged * light / 1000)
    chosen = () if reference is None else ("--reference", reference)
    notes = cli("infer", tmp_path / "in", "--out", tmp_path / "out.dng", *chosen).err
    assert "5 of 5 frames" in notes and re.search(r"a bracket of (7.9|8.0|8.1) EV", notes)
    image = read_merged(tmp_path / "out.dng") / 4 ** (reference or 0)
    window = np.s_[32:64, 32:80]
    assert image[window].mean() == pytest.approx(truth[window].mean(), rel=0.03)
    assert image[ROOM].mean() == pytest.approx(truth[ROOM].mean(), rel=0.03)
    if reference == 4:  # then it lies on the longest frame's own grid
        longest = merge(frames[256][None])
        ours, its = (psnr_to_the_eye(x[ROOM], 256 * truth[ROOM]) for x in (256 * image, longest))
        assert ours > its - 0.1
    beside_the_window = np.s_[78:86, 24:88]  # 3 to 7 px from it
    assert np.abs(image - truth)[beside_the_window].max() < truth[ROOM].max() / 2


# The simulated sensor


@given(st.integers(0, 1000), st.sampled_from([0.05, 0.7, 4.9, 5.1, 300]))
def test_photon_counts_have_their_mean_as_variance(seed, mean):
    counts = photons(torch.full((1, 40_000), float(mean)), Dice(seeded(seed), 1))
    assert counts.min() >= 0
    assert [float(counts.mean()), float(counts.var())] == pytest.approx([mean, mean], rel=0.1)
