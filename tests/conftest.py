import contextlib
import io
import os
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

from burstsr_cli.main import main

SHARED = Path(__file__).parents[2] / "shared"

if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # the test workers already fill the cores

# Results must not depend on the processor. Tests that cover other precisions ask for a fixture.
os.environ["BURSTSR_PRECISION"] = "float32"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("BURSTSR_HOME", str(folder))
    return folder


@pytest.fixture(params=["float32", "bfloat16"])
def precision(request, monkeypatch):
    """Runs a test in each precision, on any processor: one without bfloat16 emulates it."""
    monkeypatch.setenv("BURSTSR_PRECISION", request.param)
    return request.param


@pytest.fixture(params=["float32", "bfloat16", "int8"])
def any_precision(request, monkeypatch):
    """Likewise with int8, which only burst models have, and only for inference on a CPU."""
    monkeypatch.setenv("BURSTSR_PRECISION", request.param)
    return request.param


@pytest.fixture(scope="session")
def data():
    if not SHARED.is_dir():
        pytest.skip("needs the data in ../shared")
    return SHARED / "data"


@dataclass
class Run:
    code: int
    out: str
    err: str


@pytest.fixture
def cli(monkeypatch):
    """Run the real command in this process, and check its exit code."""

    def run(*args, code=0):
        out, err = io.StringIO(), io.StringIO()
        monkeypatch.setattr(sys, "argv", ["burstsr", *map(str, args)])
        with (
            contextlib.redirect_stdout(out),
            contextlib.redirect_stderr(err),
            pytest.raises(SystemExit) as end,
        ):
            main()
        result = Run(end.value.code or 0, out.getvalue(), err.getvalue())
        assert result.code == code, result
        return result

    return run
