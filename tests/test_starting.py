"""The program starts, and stops, on any machine."""

import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import torch

from burstsr_cli.engine.runtime import devices

OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 11040). Please update it.\nMore."


@pytest.fixture
def broken_gpu(monkeypatch):
    """A card that torch counts, and that fails as soon as it is used."""
    ones = torch.ones

    def failing(*size, device=None, **options):
        if str(device).startswith("cuda"):
            raise RuntimeError(OLD_DRIVER)
        return ones(*size, device=device, **options)

    def forget():
        devices.gpu_problem.cache_clear()
        devices.works_or_warns.cache_clear()

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    monkeypatch.setattr(torch, "ones", failing)
    forget()
    yield
    forget()


def test_a_gpu_that_does_not_work_gives_way_to_the_cpu(cli, tmp_path, broken_gpu):
    np.save(depth := tmp_path / "a.npy", np.full((24, 24), 2, np.float32))
    run = cli("denoise", depth, "-o", tmp_path / "out")
    assert run.err.count("too old (found version 11040)), so the CPU is used") == 1
    assert (tmp_path / "out/a.npy").exists()
    asked = cli("denoise", depth, "-o", tmp_path / "gpu", "--device", "cuda", code=1)
    assert "too old" in asked.err and "--device cpu" in asked.err


def test_the_precision_can_be_forced(precision):
    with devices.autocast(torch.device("cpu")):
        assert (torch.ones(2, 2) @ torch.ones(2, 2)).dtype == getattr(torch, precision)


@pytest.mark.parametrize(("ability", "fast"), [("avx2", False), ("avx512_bf16", True), ("amx_bf16", True)])
def test_otherwise_it_follows_the_processor(monkeypatch, ability, fast):
    monkeypatch.delenv("BURSTSR_PRECISION")
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {ability: True})
    assert devices.bfloat16_is_fast(torch.device("cpu")) == fast


CTRL_C_ON_IMPORT = """
import signal, sys, time

class Keyboard:
    def find_spec(self, name, *_):
        if name == {module!r}:
            sys.meta_path.remove(self)
            signal.raise_signal(signal.SIGINT)

sys.meta_path.insert(0, Keyboard())
from burstsr_cli.main import main
main()
"""


@pytest.mark.parametrize("module", ["typer", "numpy"])
def test_ctrl_c_during_start_up_prints_nothing(module, tmp_path):
    script = CTRL_C_ON_IMPORT.format(module=module)
    command = ["calib", "measure", "roll", "--value", "1", "--error", "1", "--plot", tmp_path / "a.png"]
    run = subprocess.run([sys.executable, "-c", script, *command], capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (130, "")


@pytest.mark.filterwarnings("error")
def test_ctrl_c_inside_a_finaliser_is_not_lost(cli, monkeypatch):
    class Struck:
        def __del__(self):
            signal.raise_signal(signal.SIGINT)

    def long_job(_as_json):
        Struck()
        for _ in range(500):
            time.sleep(0.01)

    monkeypatch.setattr(sys, "unraisablehook", sys.__unraisablehook__)
    monkeypatch.setattr("burstsr_cli.commands.download.list_downloads", long_job)
    assert not cli("download", code=130).err
