"""A soft lens's blur is measured on the frames, and undone in the merge."""

import cv2
import numpy as np
import pytest
from cameras import GAINS, read_merged, save_all, shaken
from known_scenes import psnr_to_the_eye

from burstsr_cli.engine.burst.merge.frames import make_frame
from burstsr_cli.engine.burst.merge.lens_blur import find_lens_blur, undo_lens_blur
from burstsr_cli.engine.burst.synthesis.handheld import QUAD_BAYER, X_TRANS
from burstsr_cli.engine.formats.camera.mosaics import RGGB, seen_through


def discs(side):
    """Edges as steep as a sharp photo's."""
    rng, image = np.random.default_rng(0), np.full((side, side), 0.1, np.float32)
    for x, y in rng.integers(side, size=(side**2 // 300, 2)):
        cv2.circle(
            image, (int(x), int(y)), int(rng.integers(10, 24)), float(rng.choice([0.04, 0.15, 0.5])), -1
        )
    return np.float32(cv2.GaussianBlur(image, (0, 0), 0.8)[..., None] / GAINS)


def seen(pattern, further_blur, noise=0.001):
    view = cv2.GaussianBlur(discs(512), (0, 0), np.hypot(0.8, 2 * further_blur))
    mosaic = seen_through(pattern, cv2.resize(view, (256, 256), interpolation=cv2.INTER_AREA))
    return make_frame(
        "", np.float32(mosaic + np.random.default_rng(1).normal(0, noise, mosaic.shape)), pattern
    )


@pytest.mark.parametrize("pattern", [RGGB, X_TRANS, QUAD_BAYER])
def test_a_soft_lens_is_measured_and_an_ordinary_one_is_left(pattern):
    assert find_lens_blur(seen(pattern, 0)) == 0
    assert find_lens_blur(seen(pattern, 0.65)) == pytest.approx(0.65, abs=0.1)


def test_frames_without_clear_edges_tell_nothing():
    assert find_lens_blur(seen(RGGB, 0.65, noise=0.05)) == 0
    assert find_lens_blur(make_frame("", np.zeros((16, 16), np.float32))) == 0


def test_stars_keep_their_light_and_clipped_lamps_stay_clipped():
    image = np.zeros((500, 500, 3), np.float32)
    image[447, 447] = 1, 2, 1.5  # where four tiles meet
    image = cv2.GaussianBlur(image, (0, 0), 1.8) + np.float32(0.01)
    image[40:60, 40:60] = 1
    before = image.copy()
    undo_lens_blur(image, seen(RGGB, 0), 0.7, 2, 1)
    assert image[447, 447, 1] > 1.5 * before[447, 447, 1]
    assert (image[430:464, 430:464] - 0.01).sum((0, 1)) == pytest.approx([1, 2, 1.5], rel=0.05)
    assert (image[40:60, 40:60] == 1).all()
    assert image[30:70, 30:70].min() > 0.007


def test_the_merge_of_a_soft_lens_comes_nearer_to_the_scene(cli, tmp_path):
    truth = discs(288)
    folder = save_all(tmp_path / "in", shaken(truth, 3, blur=1.6, noise=0.001))
    assert "lens blur of 0." in cli("infer", folder, "--out", tmp_path / "a.dng", "--reference", 0).err
    assert (
        "lens blur" not in cli("infer", folder, "-o", tmp_path / "b.dng", "--reference", 0, "--keep-blur").err
    )
    sharpened, kept = (psnr_to_the_eye(read_merged(tmp_path / name), truth) for name in ("a.dng", "b.dng"))
    assert sharpened > kept + 1
