"""`make gpu-check`'s own steps, on the pretend GPU."""

import runpy
import sys
from pathlib import Path

import pytest
import torch.nn.functional as F
from pretend_gpu import PretendGpu
from test_devices import unprobed  # noqa: F401 (a fixture)

from burstsr_cli.engine.training import loop
from burstsr_cli.engine.training.run_folder import RunFolder


@pytest.fixture
def tool(monkeypatch):
    """It imports the benchmarks, whose plain names must not outlive the test."""
    monkeypatch.setattr(sys, "path", [*sys.path])
    root = Path(__file__).parents[1]
    yield runpy.run_path(str(root / "tools/gpu_check.py"))
    for path in (root / "benchmarks").glob("*.py"):
        sys.modules.pop(path.stem, None)


def test_it_compares_every_model_and_times_merging_and_training(tool, cli, capsys, monkeypatch):
    monkeypatch.setattr(RunFolder, "save_curves", lambda *_: None)  # slow, and without tensors
    monkeypatch.setattr(loop, "CUDA_STEPS_BETWEEN_CHECKS", 1)
    with PretendGpu("cuda") as gpu:
        tool["compare_models"]("cuda", tiny=True)
        tool["time_merges"]("cuda", tiny=True)
        tool["time_training"]("cuda", tiny=True, run=cli)
    assert gpu.replays and not gpu.faults
    out = capsys.readouterr().out
    assert all(words in out for words in ("handheld-x2: equal", "in batches of 2", "bursts a second"))


def test_it_notices_a_gpu_that_computes_wrongly(tool, monkeypatch):
    convolve = F.conv2d

    def wrong(x, weight, *args, **options):
        is_right = x.is_cpu or x is weight  # or it would not pass for a GPU at all
        return convolve(x, weight if is_right else 1.5 * weight, *args, **options)

    monkeypatch.setattr(F, "conv2d", wrong)
    with PretendGpu("mps"), pytest.raises(AssertionError, match="under 45 dB: challenge-x4"):
        tool["compare_models"]("mps", tiny=True)
