"""Changing one option of a simulated burst leaves the other draws alone, for every kind of burst."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from skimage.data import astronaut

from burstsr_cli.engine import UsageError, synthesise
from burstsr_cli.engine.burst.synthesis.single import KINDS
from burstsr_cli.engine.formats.images import encode_rgb, read_rgb
from burstsr_cli.engine.runtime.random import Dice, seeded

PHOTO = astronaut()
LEVELS = ("shot_noise_level", "read_noise_level")
every_kind = pytest.mark.parametrize("kind", KINDS)


def burst(kind, seed, **options):
    return synthesise(PHOTO, kind, seed, **{"size": 64, "frames": 3} | options)


def pick(made, *keys):
    return [made.meta[key] for key in keys]


@given(st.integers(0, 2**63), st.integers(1, 70), st.integers(1, 70))
def test_a_longer_draw_begins_with_the_shorter_and_moves_no_other(seed, short, more):
    def draws(length):
        dice = Dice(seeded(seed), 1)
        fork = dice.fork()
        for _ in range(length):
            fork.normal()
        return torch.cat([dice.normal(length)[0, :short], dice.uniform(0, 1, length)[0, :short]])

    assert torch.equal(draws(short), draws(short + more))


def test_no_two_draws_are_alike():
    generator = seeded(0)
    dice = [Dice(generator, 500), Dice(generator, 500), Dice(generator, 500).fork()]
    draws = torch.stack([each.normal() for each in dice for _ in range(3)])
    assert (draws.corrcoef() - torch.eye(9)).abs().max() < 0.2


@every_kind
@pytest.mark.parametrize("seed", range(6))
def test_eight_frames_are_the_first_eight_of_fourteen(kind, seed):
    short, long = burst(kind, seed, frames=8), burst(kind, seed, frames=14)
    assert short.meta == long.meta
    assert np.allclose(short.truth, long.truth, atol=1e-5)
    assert np.allclose(short.flow, long.flow[:8], atol=1e-3)
    assert (np.abs(short.frames - long.frames[:8]) > 1e-4).mean() < 0.002  # a few round the other way


@every_kind
@pytest.mark.parametrize(
    "change", [{"size": 96}, {"border": 8}, {"max_shift": 0}, {"max_rotation": 5}, {"frames": 1}]
)
def test_the_camera_and_its_noise_level_stay(kind, change):
    keys = (*LEVELS, "rgb2cam", "red_gain")
    assert pick(burst(kind, 1), *keys) == pick(burst(kind, 1, **change), *keys)


@every_kind
def test_the_noise_level_can_be_fixed(kind):
    drawn, fixed = burst(kind, 2), burst(kind, 2, noise_level=0.004)
    assert pick(fixed, *LEVELS) == pytest.approx([0.004, np.exp(2.18 * np.log(0.004) + 1.2)], rel=1e-4)
    assert np.array_equal(drawn.flow, fixed.flow) and drawn.meta["rgb2cam"] == fixed.meta["rgb2cam"]
    quiet, loud = (burst(kind, 2, noise_level=shot, read_noise=1e-7) for shot in (1e-5, 0.02))
    assert pick(loud, *LEVELS) == pytest.approx([0.02, 1e-7])
    clean = burst(kind, 2, noise=False).frames
    assert np.abs(quiet.frames - clean).mean() < np.abs(loud.frames - clean).mean()
    with pytest.raises(UsageError, match="noise is off"):
        burst(kind, 2, noise_level=0.004, noise=False)


@every_kind
def test_infer_takes_the_first_frames(cli, tmp_path, kind):
    (photo := tmp_path / "photo.png").write_bytes(encode_rgb(PHOTO, ".png"))
    for count in (2, 4):
        cli(
            "synth",
            "--src",
            photo,
            "-o",
            tmp_path / f"{count}",
            "--kind",
            kind,
            "--size",
            96,
            "--frames",
            count,
        )
    for name, source, frames in (("short", "2", 3), ("cut", "4", 2), ("long", "4", 4)):
        run = cli("infer", tmp_path / source, "--out", tmp_path / name, "--frames", frames)
        assert ("fewer than" in run.err) == (name == "short")
    short, cut, long = (read_rgb(tmp_path / name / "0000.png") * 1.0 for name in ("short", "cut", "long"))
    assert np.abs(short - cut).mean() < 0.1 * np.abs(long - cut).mean()
