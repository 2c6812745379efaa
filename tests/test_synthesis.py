import json

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from skimage.data import astronaut

from burstsr_cli.engine.burst.synthesis.camera import look_up
from burstsr_cli.engine.burst.synthesis.single import SyntheticBursts, make_bursts, make_options, synthesise
from burstsr_cli.engine.colour.unprocess import random_gains, random_matrices, unprocess
from burstsr_cli.engine.errors import UsageError
from burstsr_cli.engine.formats.camera.raw import read_linear
from burstsr_cli.engine.formats.datasets.burst_sets import find_bursts
from burstsr_cli.engine.formats.datasets.photos import find_photos
from burstsr_cli.engine.runtime.random import Dice, seeded

PHOTO = astronaut()
SMALL = ("--size", 64, "--frames", 3)
seeds = st.integers(0, 2**63 - 1)


def save(path, pixels=PHOTO[:160, 160:320], **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **options)
    return path


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*.*")}


def batch(kind, seed, count=1, **options):
    options = make_options(kind, **options)
    srgb = torch.from_numpy(PHOTO[: options.crop, 150 : 150 + options.crop]).permute(2, 0, 1) / 255
    return make_bursts(srgb.expand(count, -1, -1, -1), seeded(seed), options)


@given(seeds)
def test_the_official_view_undoes_unprocessing(seed):
    dice = Dice(seeded(seed), 2)
    srgb, matrices, gains = dice.uniform(0.3, 0.7, 3, 4, 4), random_matrices(dice), random_gains(dice)
    balanced = unprocess(srgb, matrices, gains) * gains[..., None, None]
    x = torch.linalg.solve(matrices, balanced.flatten(2)) ** (1 / 2.2)
    assert torch.allclose(3 * x**2 - 2 * x**3, srgb.flatten(2), atol=1e-4)


def test_white_keeps_its_level():
    white = unprocess(torch.ones(1, 3, 1, 1), torch.eye(3)[None], torch.tensor([[2.4, 1.2, 1.9]]))
    assert white.min() > 0.999


@pytest.mark.parametrize("interpolation", ["bilinear", "lanczos"])
@pytest.mark.parametrize("scale", [2, 3, 4])
def test_frames_equal_whole_pictures_warped_and_shrunk_by_opencv(scale, interpolation):
    jitter = {"max_shear": 0.05, "max_zoom": 0.1, "max_aspect": 0.05, "interpolation": interpolation}
    made = batch("challenge", 1, size=96, border=0, scale=scale, frames=4, noise=False, **jitter)
    picture = (made.truth[0] * 255).byte().permute(1, 2, 0).contiguous().numpy()
    method = {"bilinear": cv2.INTER_LINEAR, "lanczos": cv2.INTER_LANCZOS4}[interpolation]
    for frame, positions in zip(made.frames[0], made.positions[0]):
        corners = np.float32([[0, 0], [10, 0], [0, 10]]) * 2 * scale + np.float32((scale - 1) / 2)
        warp = cv2.getAffineTransform(positions[:, 0, [0, 0, 10], [0, 10, 0]].T.contiguous().numpy(), corners)
        rgb = cv2.resize(
            cv2.warpAffine(picture, warp, (96, 96), flags=method), (96 // scale,) * 2, interpolation=method
        )
        planes = np.stack([rgb[::2, ::2, 0], rgb[::2, 1::2, 1], rgb[1::2, ::2, 1], rgb[1::2, 1::2, 2]])
        assert np.abs(planes - frame.numpy() * 255).mean() < 0.15


def test_motion_gains_and_noise_follow_the_protocol():
    noisy, clean = (batch("challenge", 0, 200, size=32, frames=4, noise=noise) for noise in (True, False))
    assert torch.equal(noisy.positions[0, 0, :, 0, 2, 1], torch.tensor([8.0, 16]))
    shifts = (noisy.positions[:, 1:] - noisy.positions[:, :1]).mean((3, 4, 5)) - 1.5
    assert 23.5 < shifts.abs().max() < 24.1
    assert (1 / noisy.gains[:, 1]).mean() == pytest.approx(0.8, abs=0.02)
    shot, read = noisy.noise.T
    assert 1e-4 <= shot.min() < 1.2e-4 and 0.01 < shot.max() <= 0.012
    assert (read.log() - 2.18 * shot.log() - 1.2).square().mean().sqrt() == pytest.approx(0.26, abs=0.04)
    unit = (noisy.frames - clean.frames).flatten(1) / (
        clean.frames.flatten(1) * shot[:, None] + read[:, None]
    ).sqrt()
    assert unit[clean.frames.flatten(1) > 0.15].std() == pytest.approx(1, abs=0.03)


@given(seeds)
def test_handheld_reference_frame_samples_the_blurred_truth(seed):
    made = batch("handheld", seed, size=48, frames=2, noise=False)
    seen = look_up(made.blurred, made.positions, "border")[:, 0]
    assert torch.equal(made.positions[0, 0, :, 3, 0, 0], torch.tensor([2.5, 2.5]))
    assert made.blurred.max() == 1 or torch.allclose(seen, made.frames[:, 0], atol=1e-4)
    assert made.frames.isfinite().all() and made.frames.max() <= 1


def test_flow_leads_from_each_frame_to_the_first():
    burst = synthesise(cv2.GaussianBlur(PHOTO, (0, 0), 6), size=192, frames=3, noise=False)
    y, x = np.mgrid[:24, :24].astype(np.float32)
    for frame, (dx, dy) in zip(burst.frames[1:], burst.flow[1:, :, ::2, ::2] / 2):
        moved = cv2.remap(burst.frames[0, 0], x + dx, y + dy, cv2.INTER_LINEAR)
        assert (
            np.abs(moved - frame[0])[4:-4, 4:-4].mean() < 0.3 * np.abs(burst.frames[0, 0] - frame[0]).mean()
        )


def test_library_call_takes_any_depth_and_refuses_nonsense():
    forms = (PHOTO, PHOTO.astype(np.uint16) * 257, PHOTO / 255)
    first, *others = (synthesise(photo, seed=3, size=64) for photo in forms)
    assert first.frames.shape == (14, 4, 8, 8) and first.truth.shape == (64, 64, 3)
    assert all(np.allclose(first.truth, other.truth, atol=1e-5) for other in others)
    for photo, options in [
        (PHOTO[..., 0], {}),
        (PHOTO * 1.0, {}),
        (PHOTO, {"sise": 64}),
        (PHOTO, {"size": 60}),
    ]:
        with pytest.raises(UsageError):
            synthesise(photo, **options)


def test_dataset_feeds_a_data_loader(tmp_path):
    save(tmp_path / "a.png"), save(tmp_path / "b.png")
    bursts = SyntheticBursts(tmp_path, size=64, frames=2)
    frames, truth, flow, meta = next(iter(torch.utils.data.DataLoader(bursts, 2)))
    assert (frames.shape, truth.shape, flow.shape) == ((2, 2, 4, 8, 8), (2, 3, 64, 64), (2, 2, 2, 16, 16))
    assert meta["cam2rgb"].shape == (2, 3, 3) and not torch.equal(bursts[0][0], bursts[0][0])


@pytest.mark.parametrize("kind", ["challenge", "handheld"])
def test_same_seed_gives_same_files_with_any_workers(cli, tmp_path, kind):
    args = ("synth", "--src", save(tmp_path / "a.jpg"), "--kind", kind, "--count", 3, *SMALL)
    for name, more in {"one": ("--workers", 1), "three": ("--workers", 3), "other": ("--seed", 1)}.items():
        cli(*args, "--out", tmp_path / name, *more)
    assert contents(tmp_path / "one") == contents(tmp_path / "three") != contents(tmp_path / "other")
    assert len(set(contents(tmp_path / "one").values())) == 3 * 5


def test_challenge_files_hold_the_library_call_s_burst(cli, tmp_path):
    cli("synth", "--src", save(tmp_path / "a.png", PHOTO), "--out", tmp_path / "set", "--flow", "--seed", 5)
    (stored,), burst = find_bursts(tmp_path / "set"), synthesise(PHOTO, seed=5)
    assert np.allclose(stored.read(), burst.frames, atol=2**-14)
    assert np.allclose(stored.read_truth(), burst.truth.transpose(2, 0, 1), atol=2**-14)
    assert np.allclose(stored.colours().gains, burst.colour.gains / burst.meta["rgb_gain"])
    assert np.load(tmp_path / "set/gt/0000/flow.npy").shape == (14, 2, 96, 96)


def test_handheld_files_open_in_libraw_with_their_colours(cli, tmp_path):
    cli(
        "synth",
        "--src",
        save(tmp_path / "a.png", PHOTO),
        "--out",
        tmp_path / "set",
        "--kind",
        "handheld",
        "--no-noise",
    )
    image, colour = read_linear(tmp_path / "set/bursts/0000/frame_00.dng")
    burst = synthesise(PHOTO, "handheld", noise=False)
    assert image.shape == (192, 192, 3)
    assert np.allclose(colour.to_srgb, burst.colour.to_srgb, atol=1e-3)
    assert np.allclose(colour.gains / colour.gains[1], burst.colour.gains / burst.colour.gains[1], atol=1e-3)
    assert np.allclose(image.mean((0, 1)) / 65535, burst.truth.mean((0, 1)), rtol=0.05)


@pytest.mark.parametrize("kind", ["challenge", "handheld"])
def test_a_set_can_be_merged_and_scored(cli, tmp_path, kind):
    cli(
        "synth",
        "--src",
        save(tmp_path / "a.png", PHOTO),
        "--out",
        tmp_path / "set",
        "--kind",
        kind,
        "--size",
        128,
        "--max-shift",
        8,
    )
    cli("infer", tmp_path / "set", "--out", tmp_path / "merged")
    assert json.loads(cli("score", tmp_path / "merged", tmp_path / "set", "--json").out)["mean"] > 33


def test_takes_the_photos_that_people_have(cli, tmp_path):
    src, square, turned = tmp_path / "my [photos] é", PHOTO[:112, 200:312], Image.Exif()
    turned[0x0112] = 6
    save(src / "1.png", square)
    save(src / "2.PNG", np.rot90(square), exif=turned)
    save(src / "3.png", np.dstack([square, np.full((112, 112), 255, np.uint8)]))
    cv2.imwrite(str(src / "4.tiff"), square[..., ::-1].astype(np.uint16) * 257)
    save(src / "5.webp", square, lossless=True)
    save(src / "more" / "grey.JPG", square[:9, :30, 0])
    (src / "._1.png").write_bytes(b"junk")
    (src / "z.jpg").write_bytes(b"broken")
    run = cli(
        "synth", "--src", src, "--out", src / "set", *SMALL, "--no-random-ccm", "--no-random-gains", code=1
    )
    assert "z.jpg" in run.err and run.out.startswith("6 challenge bursts")
    truths = [burst.read_truth() for burst in find_bursts(src / "set")]
    assert len(truths) == 6 and all(np.allclose(truth, truths[0], atol=1e-3) for truth in truths[:5])
    assert len(find_photos(src)) == 7  # not the bursts just written


def test_zurich_gives_one_split(cli, tmp_path):
    for name in ("train/canon/1", "test/canon/2", "train/huawei/3", "full_resolution/canon/4"):
        save(tmp_path / "zurich" / f"{name}.jpg")
    cases = [
        (".", (), "1"),
        ("zurich", ("--split", "test"), "2"),
        ("zurich/test", (), "2"),
        ("zurich/train", (), "1"),
    ]
    for source, more, stem in cases:
        run = cli(
            "synth", "--src", tmp_path / source, "--out", tmp_path / "set", *SMALL, "--overwrite", *more
        )
        assert run.out.startswith("1 challenge burst ")
        assert json.loads((tmp_path / "set/gt/0000/meta_info.json").read_text())["photo"] == f"{stem}.jpg"


def test_second_run_skips_and_never_mixes_two_bursts(cli, tmp_path):
    args = ("synth", "--src", save(tmp_path / "a.png"), "--out", tmp_path / "set", "--size", 64)
    cli(*args, "--flow")
    assert "1 already done" in cli(*args, "--flow", "--count", 2).err
    assert "--overwrite" in cli(*args, "--frames", 2, code=1).err
    cli(*args, "--frames", 2, "--overwrite")
    assert (
        len(find_bursts(tmp_path / "set")[0].frames) == 2 and not (tmp_path / "set/gt/0000/flow.npy").exists()
    )


def test_a_failed_write_leaves_no_short_burst(cli, tmp_path):
    (tmp_path / "set").mkdir()
    (tmp_path / "set/gt").touch()
    assert (
        "cannot be written"
        in cli("synth", "--src", save(tmp_path / "a.png"), "--out", tmp_path / "set", code=1).err
    )
    assert not contents(tmp_path / "set")


@pytest.mark.parametrize(
    "options",
    [
        ("--size", 100),
        ("--frames", 0),
        ("--max-shift", "nan"),
        ("--split", "test"),
        ("--kind", "handheld", "--max-shear", 0.1),
    ],
)
def test_bad_options_are_usage_errors(cli, tmp_path, options):
    cli("synth", "--src", save(tmp_path / "a.png"), "--out", tmp_path / "set", *options, code=2)
    assert not (tmp_path / "set").exists()
