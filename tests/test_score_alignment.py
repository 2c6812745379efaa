"""The real track's maths. The reference results in vectors/ come from the NTIRE 2021 toolkit's code."""

import ctypes
import json
import shutil
import subprocess
import zlib
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from stored_sets import burstsr_burst, frame_of, scene, write_png

from burstsr_cli.engine.burst.scoring import cost_volume as costs
from burstsr_cli.engine.burst.scoring.alignment import aligned_error, find_alignment
from burstsr_cli.engine.burst.scoring.optical_flow import builtin_flow
from burstsr_cli.engine.burst.scoring.protocols import AlignedProtocol, score
from burstsr_cli.engine.burst.scoring.pwcnet import load_pwcnet
from burstsr_cli.engine.errors import FileError
from burstsr_cli.engine.storage.settings import Settings, save_settings

VECTORS = Path(__file__).with_name("vectors")


def batch(array, scale=1):
    return torch.from_numpy(array.astype(np.float32) / scale)[None]


def no_flow(truth, prediction):
    return torch.zeros_like(truth[:, :2])


@pytest.fixture(scope="module")
def weights():
    """Stand-ins in the official file's names and shapes, as the reference flow was computed with."""
    tensors = {}
    for key, shape in json.loads((VECTORS / "pwc_keys.json").read_text()).items():
        scale = 0.1 if "Up" in key or shape[0] == 2 else 1
        boost = 100 if "Upflow" in key else 1.3 if "Extractor" in key else 1
        scale *= boost * 1.2 / np.sqrt(np.prod(shape[1:])) if len(shape) > 1 else 0.01
        tensors[key] = batch(np.random.RandomState(zlib.crc32(key.encode())).standard_normal(shape) * scale)[
            0
        ]
    return tensors


@pytest.fixture(scope="module")
def weight_file(weights, tmp_path_factory):
    path = tmp_path_factory.mktemp("pwcnet") / "network-default.pth"
    torch.save(weights, path, _use_new_zipfile_serialization=False)
    return path


def test_aligned_psnr_matches_the_toolkit():
    case = np.load(VECTORS / "aligned_psnr.npz")
    images = [batch(case[key], 2**14) for key in ("prediction", "truth", "first_frame")]
    protocol = AlignedProtocol(flow="builtin", device="cpu")
    protocol.flow = lambda truth, prediction: batch(case["flow"])
    error, usable = aligned_error(*images, protocol.flow)
    assert usable.all()
    assert -10 * error.log10().item() == pytest.approx(case["aligned_psnr"], abs=1e-3)
    arrays = [image[0].numpy() for image in images]
    assert protocol.measure(protocol.compare(*arrays))[0] == pytest.approx(case["aligned_psnr"], abs=1e-3)
    assert score(*arrays[:2]).psnr == pytest.approx(case["psnr"], abs=1e-3)


def test_descending_the_aligned_error_finds_the_truth_in_the_bursts_colours():
    seen = batch(scene(0))
    truth, prediction = seen.flip(1) * 1.5, torch.zeros_like(seen, requires_grad=True)
    for _ in range(12):
        error, _ = aligned_error(prediction, truth, batch(frame_of(scene(0))), no_flow)
        prediction.data -= 1000 * torch.autograd.grad(error.sum(), prediction)[0]
    assert torch.allclose(prediction[..., 48:-48, 48:-48], seen[..., 48:-48, 48:-48], atol=1e-3)


def test_flat_truths_and_empty_masks_are_flagged_and_stay_finite():
    truth = torch.cat([batch(scene(0)), torch.zeros(1, 3, 128, 128), batch(scene(0))])
    frames = torch.cat([batch(frame_of(scene(0)))] * 2 + [torch.zeros(1, 4, 16, 16)])
    prediction = torch.zeros_like(truth, requires_grad=True)
    with torch.autocast("cpu", torch.bfloat16):
        error, usable = aligned_error(prediction, truth, frames, builtin_flow, power=1)
    error.sum().backward()
    assert usable.tolist() == [True, False, False]
    assert error.isfinite().all() and prediction.grad.isfinite().all()


@settings(max_examples=8)
@given(st.integers(-10, 10), st.integers(-10, 10), st.integers(0, 99))
def test_the_builtin_flow_undoes_a_shift_under_other_colours(dx, dy, seed):
    seen = scene(seed, 192)
    matrix = 1.4 * np.eye(3) + np.random.default_rng(seed).normal(0, 0.1, (3, 3))
    truth = np.einsum("ij,jhw->ihw", matrix, np.roll(seen, (-dy, -dx), (1, 2)))
    alignment = find_alignment(batch(seen), batch(truth), batch(frame_of(seen)), builtin_flow)
    assert (alignment.flow[0, :, 40:-40, 40:-40] - torch.tensor([dx, dy]).view(2, 1, 1)).abs().mean() < 0.3
    assert score(seen, truth, frame_of(seen)).psnr > 38


def test_pwcnet_matches_the_reference(weight_file):
    case = np.load(VECTORS / "pwc_flow.npz")
    flow = load_pwcnet(weight_file)(batch(case["truth"], 255), batch(case["prediction"], 255))
    assert (flow - batch(case["flow"])).abs().max() < 1e-3


@pytest.mark.parametrize(
    "change", [{"extra": torch.ones(1)}, {"moduleSix.moduleSix.0.bias": torch.ones(3)}, None]
)
def test_pwcnet_loads_strictly(weights, tmp_path, change):
    torch.save(weights | change if change else dict(list(weights.items())[1:]), tmp_path / "other.pth")
    with pytest.raises(FileError, match="do not fit"):
        load_pwcnet(tmp_path / "other.pth")


def test_pwcnet_is_the_default_once_installed(cli, tmp_path, weight_file):
    burstsr_burst(tmp_path / "val/0000_0000", scene(0), scene(0))
    write_png(tmp_path / "pred/0000_0000.png", scene(0) * 2**14)
    args = ["score", "--track", "real", tmp_path / "pred", tmp_path / "val", "--json"]
    assert "burstsr download pwcnet" in cli(*args, "--flow", "pwcnet", code=1).err
    assert "unknown flow" in cli(*args, "--flow", "raft", code=2).err
    by_file = json.loads(cli(*args, "--flow", weight_file).out)
    assert by_file["metric"] == "aligned_psnr"
    save_settings(Settings(checkpoints={"pwcnet": str(weight_file)}))
    assert json.loads(cli(*args).out) == by_file
    assert json.loads(cli(*args, "--flow", "builtin").out)["metric"] == "builtin_flow_psnr"
    save_settings(Settings(checkpoints={"pwcnet": "gone.pth"}))
    assert "gone.pth" in cli(*args, code=1).err


def features(device="cpu"):
    return torch.randn(2, 2, 5, 7, 11, generator=torch.Generator().manual_seed(0)).to(device)


def test_cost_volume_order_padding_and_leak():
    first, second = features()
    volume = costs.cost_volume(first, second).unflatten(1, (9, 9))
    products = (first[..., 2:, :-3] * second[..., :-2, 3:]).mean(1)
    assert products.min() < 0
    assert torch.allclose(volume[:, 4 - 2, 4 + 3, 2:, :-3], torch.maximum(products, products / 10))
    assert not volume[:, 4 - 2, :, :2].any()


@pytest.mark.skipif(not (torch.cuda.is_available() and find_spec("cupy")), reason="needs a GPU and CuPy")
def test_the_fused_cost_volume_on_a_gpu():
    pair = features("cuda")
    assert torch.allclose(costs.fused_cost_volume(*pair), costs.torch_cost_volume(*pair), atol=1e-5)


@pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
def test_the_kernels_source_run_thread_by_thread_on_the_cpu(tmp_path):
    source = (
        "#define __global__\nstruct { int x; } blockIdx, threadIdx, blockDim = {1};\n"
        + costs.KERNEL_SOURCE.read_text()
        + 'extern "C" void run(float* a, float* b, float* c, int n, int channels, int h, int w) {'
        "for (; blockIdx.x < 9999; ++blockIdx.x) cost_volume(a, b, c, n, channels, h, w, 0.1f); }"
    )
    subprocess.run(
        ["g++", "-shared", "-fPIC", "-xc++", "-", "-o", tmp_path / "k.so"],
        input=source,
        text=True,
        check=True,
    )
    first, second = features()
    volume = torch.full((2, 81, 7, 11), torch.nan)
    pointers = [ctypes.c_void_p(tensor.data_ptr()) for tensor in (first, second, volume)]
    ctypes.CDLL(tmp_path / "k.so").run(*pointers, *first.shape)
    assert torch.allclose(volume, costs.torch_cost_volume(first, second), atol=1e-6)


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_the_kernel_compiles_for_cuda(tmp_path):
    subprocess.run(
        ["nvcc", "--cubin", "-arch=sm_90", costs.KERNEL_SOURCE, "-o", tmp_path / "k.cubin"], check=True
    )
    assert b"cost_volume" in (tmp_path / "k.cubin").read_bytes()
