"""The CPU's compiled loops, held to the plain torch that they stand in for."""

import copy
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import torch
from cameras import psnr, shaken
from hypothesis import given
from hypothesis import strategies as st
from known_scenes import night_scene
from torch import nn

from burstsr_cli.engine import merge
from burstsr_cli.engine.burst.model import fused, sampling
from burstsr_cli.engine.burst.model.fused import FusedSampler, fused_enter
from burstsr_cli.engine.burst.model.int8 import Int8Block, Int8Single, Int8Up, Int8Winograd, Int8WinogradBlock
from burstsr_cli.engine.burst.model.network import Block, BurstNet
from burstsr_cli.engine.burst.model.sampling import sample_grid
from burstsr_cli.engine.burst.model.tuning import tune
from burstsr_cli.engine.burst.model.weighing import TorchSampler, Trust
from burstsr_cli.engine.burst.motion import filters
from burstsr_cli.engine.burst.motion.affine import realign
from burstsr_cli.engine.burst.motion.pyramid import warp
from burstsr_cli.engine.formats.camera import lossless_jpeg
from burstsr_cli.engine.runtime import devices

CPU = torch.device("cpu")
ROOT = Path(__file__).parents[1]


@pytest.fixture(autouse=True)
def seeded_and_without_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def random_samples(batch, frames, h, w, scale=2):
    """Some lie off the canvas, some are left out, and some count double."""
    burst = torch.rand(batch, frames, 4, h, w)
    places = sample_grid(h, w, CPU) + 2 * torch.randn(batch, frames, 2, 1, 1, 1)
    return burst, scale * places, torch.randint(3, burst.shape).float()


@given(
    st.integers(1, 2), st.sampled_from([1, 3, 23]), st.integers(1, 39), st.integers(1, 19), st.integers(1, 9)
)
def test_the_fused_sampler_equals_the_plain_one(batch, frames, h, w, rows):
    samples, cells, trust = random_samples(batch, frames, h, w), torch.rand(batch, rows, w, 48) - 0.1, Trust()
    trust.reference_bias += 0.3
    plain, fast = (kind(*samples, rows, w).weigh(cells, trust) for kind in (TorchSampler, FusedSampler))
    enter = nn.Conv2d(192, 192, 1)
    nn.init.dirac_(enter.weight)
    found = fused_enter(enter)(fast.summary.permute(0, 3, 1, 2))
    assert torch.allclose(found, enter(plain.summary.permute(0, 3, 1, 2)), atol=2e-3)
    assert torch.allclose(torch.cat(fast.trusts, 1), torch.cat(plain.trusts, 1), atol=1e-4)


def test_the_fused_slopes_equal_the_plain_ones():
    cells, (_, places, _) = torch.rand(2, 5, 7, 48), random_samples(2, 3, 5, 7)
    for found, expected in zip(*(each.read_with_slopes(cells, places) for each in (fused, sampling))):
        assert torch.allclose(found, expected, atol=1e-5)


def test_samples_in_no_place_are_left_out():
    burst, places, usable = random_samples(1, 2, 4, 4)
    places[0, 1, :, :, 0] = torch.tensor([torch.nan, torch.inf, -torch.inf, 1e30])
    evidence = FusedSampler(burst, places, usable, 4, 4).weigh(torch.rand(1, 4, 4, 48), Trust())
    assert evidence.summary.isfinite().all() and not evidence.trusts[0][0, 1, :, 0].any()


@pytest.mark.parametrize(("fine", "coarse", "trust"), [(64, 128, 32), (64, 64, 16), (10, 64, 5)])
def test_any_network_merges_alike_once_tuned(any_precision, fine, coarse, trust):
    plain = BurstNet(4, 0, fine=fine, coarse=coarse, depths=[1, 2], trust=trust).eval()
    tune(tuned := copy.deepcopy(plain), CPU)
    samples = random_samples(2, 3, 6, 7, scale=4)
    between = realign if any_precision == "float32" else None  # on mere noise, it magnifies any rounding
    (expected, places), (found, moved) = (network(*samples, between) for network in (plain, tuned))
    floor = {"float32": 90, "bfloat16": 50, "int8": 55}[any_precision]
    assert psnr(found[0].numpy(), expected[0].numpy()) > floor
    assert (moved - places).abs().max() < 0.01


LAYERS = [
    {"in_channels": 64, "out_channels": 48, "kernel_size": 3, "padding": 1},
    {"in_channels": 8, "out_channels": 32, "kernel_size": 3, "padding": 2, "dilation": 2},
    {"in_channels": 64, "out_channels": 128, "kernel_size": 2, "stride": 2, "bias": False},
]


@given(st.sampled_from(LAYERS), st.integers(1, 2), st.integers(2, 9), st.integers(2, 27))
def test_int8_convolves_as_floats_do(layer, batch, h, w):
    conv, x = nn.Conv2d(**layer), torch.randn(batch, layer["in_channels"], h, w)
    assert torch.allclose(Int8Single(conv)(x), conv(x), atol=0.04)


@given(st.sampled_from([48, 64, 128]), st.integers(1, 2), st.integers(1, 9), st.integers(1, 27))
def test_int8_convolves_alike_in_winograds_form(outputs, batch, h, w):
    conv, x = nn.Conv2d(64, outputs, 3, padding=1), torch.randn(batch, 64, h, w)
    assert torch.allclose(Int8Winograd(conv, 0.5, relu=True)(x), 0.5 * conv(x).relu(), atol=0.04)


def test_int8_enlarges_as_floats_do():
    up, x = nn.ConvTranspose2d(64, 64, 2, stride=2, bias=False), torch.randn(2, 64, 3, 7)
    assert torch.allclose(Int8Up(up)(x), up(x), atol=0.04)


@pytest.mark.parametrize(
    ("form", "share", "reach", "cut"), [(Int8Block, 0.02, 2, 7), (Int8WinogradBlock, 0.03, 4, 8)]
)
def test_int8_keeps_the_dark_beside_the_bright_and_ignores_the_tile(form, share, reach, cut):
    block, x = Block(64), torch.randn(1, 64, 8, 20)
    x[..., :4] *= 1e4
    whole, exact = form(block)(x.clone()), block(x)
    assert (whole - exact)[..., 4 + reach :].std() < share * (exact - x)[..., 4 + reach :].std()
    assert torch.equal(form(block)(x[..., cut:].clone())[..., reach:], whole[..., cut + reach :])


@pytest.mark.parametrize("form", [Int8Single, Int8Winograd])
def test_int8_does_not_hide_values_that_are_not_finite(form):
    x = torch.ones(1, 64, 4, 4)
    x[0, 5, 1, 1] = torch.nan
    assert form(nn.Conv2d(64, 64, 3, padding=1))(x)[0, :, 1, 1].isnan().all()


def test_threads_do_not_change_the_result(monkeypatch):
    monkeypatch.setenv("BURSTSR_PRECISION", "int8")
    tune(network := BurstNet(2, 0.5, fine=64, coarse=64, depths=[1]).eval(), CPU)
    samples = random_samples(1, 3, 10, 8)
    alone = network(*samples)[0][0]
    monkeypatch.setattr(devices, "SAMPLES_A_THREAD", 1)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 7)
    assert torch.equal(network(*samples)[0][0], alone)


def test_int8_keeps_the_shadows_beside_lamps(monkeypatch):
    truth, scores = night_scene(), []
    frames = np.minimum(shaken(truth, 6, noise=0.0002), 1)
    dark = truth.max(2) < 0.005
    for precision in ("float32", "int8"):
        monkeypatch.setenv("BURSTSR_PRECISION", precision)
        image = merge(frames, reference=0, device="cpu")
        scores.append(psnr(*(x[dark].clip(1e-4) ** (1 / 2.2) for x in (image, truth))))
    assert 0 < abs(scores[0] - scores[1]) < 0.1


@pytest.mark.parametrize(
    ("abilities", "fast"),
    [(["avx2"], False), (["avx_vnni"], True), (["avx512_vnni"], True), (["avx512_vnni", "amx_bf16"], False)],
)
def test_int8_follows_the_processor(monkeypatch, abilities, fast):
    monkeypatch.delenv("BURSTSR_PRECISION")
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: dict.fromkeys(abilities, True))
    assert devices.int8_is_fast(CPU) == fast
    assert not devices.int8_is_fast(torch.device("cuda"))


WITHOUT_VNNI = """
import numpy as np
from burstsr_cli.engine.burst.model.int8_loops import *
random = np.random.default_rng(0)
codes, weights = random.integers(256, size=(PIXELS, 4), dtype="u1"), random.integers(-127, 128, (16, 4), "i1")
image = Image(codes, np.ones(PIXELS, "f4"), np.zeros(1, np.intp), 1)
ones, out = np.ones((1, 1, 16), "f4"), np.empty((1, 1, PIXELS, 16), "f4")
layer = Layer(weights.reshape(1, 1, 1, -1), np.zeros((1, 1, 16), "i4"), ones, 0 * ones[0], (0, 1))
convolve(image, np.zeros(1, np.intp), layer, out)
assert not NATIVE and np.array_equal(out[0, 0], codes.astype(int) @ weights.T)
"""


def test_int8_is_exact_on_a_processor_without_instructions_for_it(tmp_path):
    plain = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "", "NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", WITHOUT_VNNI], env=os.environ | plain, cwd=ROOT, check=True)


CACHED = """
from compiling import compiled
double = compiled(lambda x: 2 * x)
print(double(2), len(double.stats.cache_hits))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="moves the user's cache as on Linux")
@pytest.mark.parametrize("has_user_cache", [True, False])
def test_compiled_loops_on_an_install_that_cannot_be_written(tmp_path, has_user_cache):
    for name in ("compiling.py", "vectors.py"):
        shutil.copy(ROOT / "burstsr_cli/engine/runtime" / name, tmp_path)
    (script := tmp_path / "script.py").write_text(CACHED)
    (blocked := tmp_path / "__pycache__").touch()  # a file stops root too
    cache = {
        "XDG_CACHE_HOME": str((tmp_path if has_user_cache else blocked) / "cache"),
        "NUMBA_CACHE_DIR": "",
    }
    runs = [subprocess.check_output([sys.executable, script], env=os.environ | cache) for _ in range(2)]
    assert runs == [b"4 0\n", b"4 1\n" if has_user_cache else b"4 0\n"]
    (tmp_path / "vectors.py").write_text("# as after an upgrade")
    assert subprocess.check_output([sys.executable, script], env=os.environ | cache) == b"4 0\n"


@given(st.integers(1, 2), st.integers(32, 50), st.integers(33, 50), st.sampled_from([2, 4]))
def test_opencv_interpolates_as_torch_does(frames, h, w, factor):
    image, places = torch.rand(2, frames, h, w), 60 * torch.rand(2, frames, 64, 70) - 5
    fast = filters.enlarge(image, factor, places), warp(image, places), warp(image[:, :1], places)
    image = image.double()  # which goes without OpenCV
    plain = filters.enlarge(image, factor, places), *(warp(x, places.double()) for x in (image, image[:, :1]))
    for found, expected in zip(fast, plain):
        assert torch.allclose(found.double(), expected, atol=1e-4)


@given(
    st.integers(1, 40), st.integers(1, 40), st.sampled_from([1, 3]), st.integers(0, 16), st.integers(0, 999)
)
def test_lossless_jpeg_is_read_back_exactly(h, w, colours, bits, seed):
    """Also with the largest difference, which has no bits of its own, in a row that the code never met."""
    tile = np.random.default_rng(seed).integers(2**bits, size=(h, w, colours), dtype=np.uint16)
    tile[-1, -1] = tile[-1, w - 2] ^ 0x8000
    assert np.array_equal(np.atleast_3d(imagecodecs.jpeg8_decode(lossless_jpeg.encode(tile))), tile)


@pytest.mark.parametrize(
    ("threads", "free", "jobs"),
    [(2, 1000, 2), (16, 1000, 16), (16, 16, 8), (16, 20, 8), (6, 0, 3), (5, 0, 4)],
)
def test_every_core_works_as_far_as_memory_allows(monkeypatch, threads, free, jobs):
    """The items wait for each other, so they end only if that many run at once."""
    monkeypatch.setattr(devices, "free_memory", lambda: free)
    before, together = torch.get_num_threads(), threading.Barrier(jobs, timeout=30)

    def work(_):
        together.wait()
        return threading.get_ident(), torch.get_num_threads()

    torch.set_num_threads(threads)
    try:
        seen = set(devices.compute_map(work, range(2 * threads * jobs), CPU, bytes_each=1))
    finally:
        torch.set_num_threads(before)
    assert [own for _, own in seen] == [threads // jobs] * jobs
