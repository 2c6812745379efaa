"""The one rule of the public calls: arrays or tensors, either layout, batches, modules, and `UsageError`."""

import inspect
import logging
import subprocess
import sys

import numpy as np
import pytest
import torch
from own_networks import FirstOnly, Plain
from skimage.data import astronaut

from burstsr_cli import engine
from burstsr_cli.engine import (
    Camera,
    Colour,
    UsageError,
    balance,
    crop,
    denoise,
    develop,
    merge,
    score,
    synthesise,
)
from burstsr_cli.engine.burst.merge import api
from burstsr_cli.engine.burst.model.network import BurstNet
from burstsr_cli.engine.colour import balancing
from burstsr_cli.engine.colour.networks import load_network
from burstsr_cli.engine.depth import denoising
from burstsr_cli.engine.storage.model_files import read_model

PHOTO = astronaut()[:128:2, 128:384:2]
PICTURES = np.float32([PHOTO, PHOTO[::-1]]) / 255 * np.float32([0.4, 0.8, 0.5])
DEPTHS = np.random.default_rng(0).normal(1500, 5, (2, 24, 40, 1)).astype(np.uint16)
VIEW = Camera(20, 12, 16)
BURSTS = np.stack([synthesise(PHOTO, seed=seed, size=64, frames=3, max_shift=3).frames for seed in (0, 1)])

# A call that gives a picture, and a batch for it with the channels last.
CALLS = {
    "develop": (lambda image: develop(image, Colour()), PICTURES),
    "balance": (lambda image: balance(image, "grey-world").image, PICTURES),
    "synthesise": (
        lambda photo: (
            synthesise(photo, size=32, frames=2, random_gains=False, random_ccm=False, border=16).truth
        ),
        PICTURES[:, :, :64],
    ),
    "crop": (lambda panorama: crop(panorama, VIEW), PICTURES),
    "denoise": (denoise, DEPTHS),
    "depth_changes": (lambda before: engine.depth_changes(before, DEPTHS[0]), DEPTHS),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_picture_comes_back_as_it_was_given(name):
    call, batch = CALLS[name]
    expected = np.stack([call(picture) for picture in batch])
    first, expected_first = (np.ascontiguousarray(each.transpose(0, 3, 1, 2)) for each in (batch, expected))
    for given, wanted in [(batch, expected), (first, expected_first), (first[1], expected_first[1])]:
        array, tensor = call(given), call(torch.from_numpy(given))
        assert type(array) is np.ndarray and array.dtype == tensor.numpy().dtype == wanted.dtype
        np.testing.assert_allclose(array, wanted, atol=1e-6, strict=True)
        np.testing.assert_allclose(tensor.numpy(), wanted, atol=1e-6, strict=True)


def test_one_channel_may_go_without_its_axis():
    assert np.array_equal(denoise(DEPTHS[..., 0]), denoise(DEPTHS)[..., 0])
    assert crop(PICTURES[0, ..., 0], [VIEW] * 3).shape == (3, 12, 20)
    masks = torch.ones(2, 64, 128, dtype=torch.bool)
    masks[1, :32] = False
    lights = balance(torch.from_numpy(PICTURES), "grey-world", mask=masks).illuminant
    assert np.allclose(lights[1], balance(PICTURES[1], "grey-world", mask=masks[1].numpy()).illuminant)
    assert not np.allclose(lights[0], lights[1])


def test_merge_takes_tensors_and_batches():
    expected = np.stack([merge(burst, kind="challenge") for burst in BURSTS])
    assert np.array_equal(merge(BURSTS, kind="challenge"), expected)
    assert np.array_equal(merge(BURSTS[0].transpose(0, 2, 3, 1), kind="challenge"), expected[0])
    tensor = merge(torch.from_numpy(BURSTS).requires_grad_(), kind="challenge", device=torch.device("cpu"))
    assert torch.equal(tensor, torch.from_numpy(expected).permute(0, 3, 1, 2))
    assert tensor.mul_(2).shape == (2, 3, 64, 64)  # an ordinary tensor, not one of inference mode
    assert merge(torch.from_numpy(BURSTS[0]).bfloat16(), scale=np.int64(1)).shape == (3, 16, 16)


def test_developed_frames_keep_their_layout():
    frames = synthesise(PHOTO, "developed", size=64, frames=2).frames
    expected = merge(frames, model="developed-x2")
    assert np.array_equal(merge(torch.from_numpy(frames), kind="developed"), expected)
    assert np.array_equal(merge(frames.transpose(0, 3, 1, 2), kind="developed"), expected.transpose(2, 0, 1))


def test_the_calls_fit_together_on_batches_of_tensors():
    made = synthesise(torch.from_numpy(PICTURES).permute(0, 3, 1, 2), seed=4, size=64, frames=2)
    assert torch.equal(
        made.frames[1], torch.from_numpy(synthesise(PICTURES[1], seed=5, size=64, frames=2).frames)
    )
    merged = merge(made.frames, model="baseline", kind="challenge")
    scores = score(merged, made.truth, border=8)
    assert scores.psnr.tolist() == pytest.approx(
        [score(*pair, border=8).psnr for pair in zip(merged, made.truth)]
    )
    assert torch.equal(develop(merged, made.colour)[1], develop(merged[1], made.colour[1]))
    assert engine.roll_measure(torch.tensor([15.0]), 5).tolist() == pytest.approx([62.34])


def test_a_module_serves_as_the_model_and_stays_as_it_was():
    network = torch.nn.Sequential(FirstOnly(), torch.nn.Dropout())
    merged = merge(torch.from_numpy(BURSTS), model=network, kind="challenge")
    assert network[1].training and all(weight.requires_grad for weight in network.parameters())
    assert torch.allclose(merged, Plain.forward(network[0], torch.from_numpy(BURSTS)), atol=1e-6)
    assert merge(BURSTS[0], model=network).shape == (64, 64, 3)  # with no kind, as a challenge burst

    ours = read_model("challenge-x4", "burst").build(BurstNet).train()
    assert np.allclose(merge(BURSTS[0], model=ours), merge(BURSTS[0], kind="challenge"), atol=0.02)
    estimator = load_network(None, False, "cpu").network
    assert np.array_equal(balance(PICTURES[0], model=estimator).illuminant, balance(PICTURES[0]).illuminant)
    assert np.array_equal(denoise(DEPTHS[0], model=denoising.load_denoiser()), denoise(DEPTHS[0]))


def test_merge_follows_its_model_or_refuses():
    assert np.array_equal(merge(BURSTS[0], model="challenge-x4"), merge(BURSTS[0], kind="challenge"))
    for model, kind in [("challenge-x4", "handheld"), ("handheld-x2", "challenge"), ("developed-x2", None)]:
        with pytest.raises(UsageError, match=f"{model} is for"):
            merge(BURSTS[0], model=model, kind=kind)


def test_merge_never_clips_in_silence(caplog):
    frames = BURSTS[0] / BURSTS[0].max()
    with caplog.at_level(logging.WARNING):
        merge(frames, model="baseline")
        assert not caplog.text
        merge(1.1 * frames, model="baseline")
    assert "1.1" in caplog.text
    with pytest.raises(UsageError, match="white at 1"):
        merge(2 * frames)


GOOD = {
    "merge": {"frames": BURSTS[0, :1], "model": "baseline"},
    "synthesise": {"photo": PHOTO, "size": 32, "frames": 1},
    "develop": {"image": PICTURES[0], "colour": Colour()},
    "score": {"prediction": PICTURES[0], "truth": PICTURES[1], "border": 4},
    "balance": {"image": PICTURES[0]},
    "denoise": {"depth": DEPTHS[0], "strength": 0},
    "depth_changes": {"before": DEPTHS[0], "after": DEPTHS[1]},
    "crop": {"panorama": PHOTO, "camera": VIEW},
    "measure": {"parameter": "roll", "value": 1, "error": 1},
    "roll_measure": {"value": 1, "error": 1},
    "SyntheticBursts": {"photos": []},
}
NONSENSE = [
    *(None, "wrong", -1, 2.5, np.nan, np.inf, {"a": 1}, object(), [], [[1], [2, 3]], torch.nn.ReLU()),
    *(
        np.zeros((0, 8, 3)),
        np.zeros((5,) * 6),
        np.full((64, 128, 3), np.nan),
        PHOTO * 1j,
        PHOTO > 99,
        PHOTO.astype(int),
    ),
    *(torch.zeros(3, 8, 8, device="meta"), Colour(np.zeros(2)), Camera("wide", 1, None)),
]


@pytest.mark.parametrize("name", GOOD)
def test_a_wrong_argument_is_never_a_raw_error(name):
    call = getattr(engine, name)
    for key in inspect.signature(call).parameters:
        for value in NONSENSE:
            try:
                call(**GOOD[name] | {key: value})
            except UsageError:
                pass
            except engine.BurstsrError:  # a name that is no file, or a module that is no burst network
                assert key in ("model", "photos")
            except Exception as error:
                pytest.fail(f"{name}({key}={value!r:.50}) raised {error!r}")
    with pytest.raises(UsageError):
        call(**GOOD[name], misspelt=1)


@pytest.mark.parametrize("inner", [api.merge, balancing.balance, denoising.denoise])
def test_the_public_calls_offer_every_option(inner):
    def options(function):
        return {name: each.default for name, each in inspect.signature(function).parameters.items()}

    follows_the_model = {"kind": None} if inner is api.merge else {}
    assert options(getattr(engine, inner.__name__)) == options(inner) | follows_the_model


def test_calls_that_need_no_model_do_without_torch():
    code = """import sys, numpy, burstsr_cli.engine as e
x = numpy.full((16, 32, 3), 0.5)
e.score(x, x, border=0), e.develop(x, e.Colour()), e.balance(x, "grey-world"), e.roll_measure(1, 1)
sys.exit("torch" in sys.modules)"""
    subprocess.run([sys.executable, "-c", code], check=True)
