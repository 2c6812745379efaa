"""For each mechanism of the merge, a burst that cannot do without it: switch it off, and its test fails.

The hand-held network hides much of a wrong motion by distrusting the frame, and its weights change. So
these tests measure the motion itself, or compare a merge with that of an easier twin.
"""

import cv2
import numpy as np
import pytest
import torch
from cameras import expose, psnr, read_merged, save_all, scene, shaken
from known_scenes import bent, challenge_frames, stones

from burstsr_cli.engine import merge
from burstsr_cli.engine.burst.merge.boxes import Box
from burstsr_cli.engine.burst.merge.frames import make_frame
from burstsr_cli.engine.burst.merge.selection import align_frames
from burstsr_cli.engine.burst.merge.windows import cut
from burstsr_cli.engine.burst.motion.affine import affine_motion
from burstsr_cli.engine.burst.motion.tracking import Tracker
from burstsr_cli.engine.reporting import QUIET

CPU = torch.device("cpu")


def handheld(views, **options):
    """One frame of each view, under a slight shake."""
    frames = [expose(view, (0.7 * k, -0.45 * k), seed=k, **options) for k, view in enumerate(views)]
    return np.minimum(frames, 1)


def flow_between(reference, frame, gain=1):
    """(x, y) in mosaic pixels, at the centres of 8 x 8 blocks."""
    (track,) = Tracker(torch.from_numpy(reference)).track(torch.from_numpy(frame)[None], [gain])
    return track.flow.numpy()


def motion_error(truth, shift=(2.7, -1.2), degrees=0, light=1, noise=0.005):
    """In pixels, for a second frame of a square scene that is moved, and gets `light` times the light."""
    frame = expose(truth * light, shift, degrees, noise=noise, seed=1).clip(max=1)
    flow = flow_between(expose(truth, noise=noise), frame, 1 / light)
    centres = 8 * np.indices(flow.shape[1:])[::-1] + 3.5
    move = cv2.getRotationMatrix2D((len(frame) / 2,) * 2, degrees, 1)
    true = np.tensordot(move[:, :2], centres, 1) + (move[:, 2] + shift)[:, None, None] - centres
    return np.hypot(*(flow - true))[5:-5, 5:-5].mean()


# Hand-held motion


@pytest.mark.parametrize("degrees", [-4.5, 4.5])
def test_the_search_finds_a_frame_that_is_both_turned_and_far_off(degrees):
    assert motion_error(stones(256, 256), (22, -18), degrees) < 0.05


def test_the_camera_s_motion_carries_across_a_blank_wall():
    truth = stones(256, 256)
    truth[96:-96, 96:-96] = truth.mean((0, 1))
    assert motion_error(truth, degrees=0.7) < 0.06


def test_noise_does_not_bend_the_motion():
    assert motion_error(scene(192, 192, 0, 0), noise=0.1) < 0.2


def test_a_frame_that_is_largely_clipped_is_still_followed():
    assert motion_error(2 * stones(160, 160), light=4) < 0.2


def test_parallax_is_followed():
    """Hills of depth, which no motion of the camera alone explains."""
    truth = stones(64, 80)
    y, x = np.indices(truth.shape[:2])
    hills = 1.5 * np.sin(x / 20) * np.cos(y / 25)
    across = flow_between(expose(truth), expose(bent(truth, hills), seed=1))[0]
    assert np.abs(across - hills[8::16, 8::16])[1:-1, 1:-1].mean() < 0.24

    views = [bent(truth, sway * hills) for sway in (0, 1, -1, 0.8, -0.7, 0.9)]
    flat, deep = (merge(handheld(each, noise=0.03), reference=0) for each in ([truth] * 6, views))
    assert psnr(deep, truth, 16) - psnr(flat, truth, 16) > -0.6


def test_quick_motion_is_within_a_tenth_of_a_pixel():
    truth = stones(330, 512).repeat(2, 1)[:, :1402]
    reference, frame = (
        torch.from_numpy(expose(truth, shift, seed=k)) for k, shift in enumerate([(0, 0), (7.3, -2.6)])
    )
    full, quick = (Tracker(reference, each).track(frame[None], [1])[0].flow for each in (False, True))
    assert quick.shape == full.shape and not torch.equal(quick, full)
    assert (quick - torch.tensor([7.3, -2.6]).view(2, 1, 1))[:, 3:-3, 3:-3].norm(dim=0).mean() < 0.1


def test_motion_steps_at_the_outline_of_a_near_thing():
    truth, step = stones(128, 128), 3.0 * (np.arange(256) >= 128)
    across = flow_between(expose(truth), expose(bent(truth, step), seed=1))[0]
    beside_the_outline = np.s_[2:-2, 6:10]
    assert np.abs(across - step[8::16])[beside_the_outline].mean() < 0.15


# The challenge's motion. Its floors lie about halfway between the scores with and without the mechanism.


def challenge_psnr(truth, **options):
    frames, truth = challenge_frames(truth, noise=0.002, **options)
    return psnr(merge(frames, kind="challenge"), truth, 16)


def test_challenge_motion_is_refined_before_and_between_the_stages():
    truth = stones(88, 88)
    fine = truth - cv2.GaussianBlur(truth, (0, 0), 4) + truth.mean((0, 1))
    assert challenge_psnr(fine.clip(0), reach=24) > 34.9


def test_challenge_shifts_far_wider_than_the_detail_are_found():
    specks = torch.rand(4, 54, 54, generator=torch.Generator().manual_seed(0))
    burst = torch.stack([specks[:, 3:51, 3:51], specks[:, :48, 6:]])
    assert np.allclose(affine_motion(burst[None])[0, 1, :, 0], (6, -6), atol=0.05)


def test_a_repeating_pattern_is_merged_on_the_right_period():
    panes = np.random.default_rng(3).uniform(0.02, 0.3, (17, 17))
    facade = np.kron(panes, np.pad(np.ones((11, 11)), 2, constant_values=99)).clip(0, 0.5)[:240, :240]
    assert challenge_psnr(np.dstack([facade**2.2] * 3), count=14, reach=22) > 34.9


# Which frames and samples count


def test_a_sharp_stray_frame_does_not_become_the_reference(cli, tmp_path):
    frames = [expose(stones(96, 112), blur=0.4), *shaken(scene(), 3, blur=1.5)]
    run = cli(
        "infer", save_all(tmp_path / "in", frames), "--out", tmp_path / "out.dng", "--crop", "0,0,16,16"
    )
    assert "IMG_8.dng: dropped" in run.err and "3 of 4 frames" in run.err


def test_a_far_darker_frame_is_left_out(cli, tmp_path):
    truth = scene()
    folder = save_all(tmp_path / "in", handheld([truth, truth, truth / 8], noise=0.001))
    run = cli("infer", folder, "--out", tmp_path / "out.dng", "--reference", 0, "--crop", "0,0,16,16")
    assert "IMG_10.dng: dropped" in run.err


def usable_samples(mosaics):
    """How many samples of the second frame reach the network, whose own distrust would hide wrong ones."""
    frames = [make_frame(str(k), mosaic) for k, mosaic in enumerate(mosaics)]
    burst, _ = align_frames(frames, 0, CPU, QUIET)
    return int(cut(burst, Box(0, 0, *frames[0].mosaic.shape), CPU).usable[0, 1].count_nonzero())


def test_a_moved_frame_s_mirrored_border_is_not_merged():
    assert usable_samples(shaken(scene(48, 48), 2)) == 48 * 48


def test_what_a_longer_exposure_clips_is_not_merged():
    frames = handheld([scene(), 3 * scene()])
    unclipped = np.count_nonzero(frames[1] < 0.99)
    assert unclipped < 0.9 * frames[1].size
    assert usable_samples(frames) == pytest.approx(unclipped, rel=0.005)


# The network's input and output


def test_a_dim_burst_is_merged_as_its_bright_twin_is():
    frames = np.array(shaken(scene(40, 40) / 4, 3))
    bright, dim = merge(frames, reference=0), merge(frames / 16, reference=0)
    assert psnr(16 * dim, bright) > 70


def test_a_flat_field_stays_flat_to_its_corners():
    grey = np.full((64, 64, 3), 0.2, np.float32)
    assert np.abs(merge(np.array(shaken(grey, 3, noise=0.001)), reference=0) / grey - 1).max() < 0.012


def test_a_clipped_colour_does_not_ripple():
    truth = scene(40, 40)
    truth[16:64, 16:64, 1] = 3
    image = merge(np.minimum(shaken(truth, 3), 1), reference=0)
    assert image[24:56, 24:56, 1].min() >= 0.999


def test_a_crop_gets_the_samples_of_frames_that_moved_far(cli, tmp_path):
    truth, scores = stones(256, 256), []
    for name, reach in ("near", 1.3), ("far", 31.3):
        shifts = reach * np.array([(0, 0), (1, 1), (-1, 1), (1, -1)])
        frames = [expose(truth, shift, noise=0.03, seed=k) for k, shift in enumerate(shifts)]
        out = tmp_path / f"{name}.dng"
        cli(
            "infer", save_all(tmp_path / name, frames), "-o", out, "--reference", 0, "--crop", "112,112,32,32"
        )
        scores.append(psnr(read_merged(out), truth[224:288, 224:288]))
    assert scores[1] - scores[0] > -0.5


def test_soften_blurs_by_that_many_pixels(cli, tmp_path):
    folder = save_all(tmp_path / "in", shaken(stones(32, 32), 2))
    for name, sigma in ("sharp", 0), ("soft", 1.2):
        cli("infer", folder, "--out", tmp_path / f"{name}.dng", "--reference", 0, "--soften", sigma)
    sharp, soft = (read_merged(tmp_path / f"{name}.dng") for name in ("sharp", "soft"))
    assert psnr(soft, cv2.GaussianBlur(sharp, (0, 0), 1.2), 6) > 60
    assert psnr(soft, sharp, 6) < 45
