"""LPIPS, held equal to the `lpips` package 0.1.4 (Zhang et al. 2018) on stand-in weights."""

import json
import zlib

import numpy as np
import pytest
import torch
from stored_sets import challenge_set

from burstsr_cli.engine.burst.scoring.lpips import LAYERS, Lpips
from burstsr_cli.engine.downloads import installing
from burstsr_cli.engine.formats.datasets.challenge import read_counts, to_linear

# By (height, width): `lpips.LPIPS(net="alex")(first, second)` for `pair` below, with `stand_ins` loaded.
PACKAGE_GIVES = {(31, 31): 0.03152087, (64, 97): 0.03395208, (304, 304): 0.03487868}


def stand_ins():
    """Two files' tensors, under the names and shapes of the published ones."""

    def draw(key, shape, scale):
        values = np.random.RandomState(zlib.crc32(key.encode())).standard_normal(shape) * scale
        return {key: torch.from_numpy(np.abs(values) if key.startswith("lin") else values).float()}

    alexnet, linear = {}, {}
    for index, (number, kernel, _, _) in enumerate(LAYERS):
        alexnet |= draw(f"features.{number}.weight", kernel, 1.4 / np.sqrt(np.prod(kernel[1:])))
        alexnet |= draw(f"features.{number}.bias", kernel[:1], 0.1)
        linear |= draw(f"lin{index}.model.1.weight", (1, kernel[0], 1, 1), 1)
    return {"alexnet": alexnet, "lpips": linear}


def pair(height, width):
    first, other = np.random.RandomState(height).rand(2, 3, height, width).astype(np.float32)
    return first, 0.7 * first + 0.2 * other


@pytest.fixture
def installed(cli, tmp_path):
    for name, weights in stand_ins().items():
        torch.save(weights, tmp_path / f"{name}.pth")
        cli("download", name, "--from", tmp_path / f"{name}.pth")


def test_it_equals_the_package(installed):
    lpips = Lpips("cpu")
    assert {size: lpips(*pair(*size)) for size in PACKAGE_GIVES} == pytest.approx(PACKAGE_GIVES, rel=1e-5)
    assert lpips(*[pair(40, 40)[0]] * 2) == 0


def test_score_measures_linear_values_inside_the_border(cli, installed, tmp_path):
    args = ("score", tmp_path / "pred", challenge_set(tmp_path / "set", count=1), "--lpips")
    files = tmp_path / "pred/0000.png", tmp_path / "set/gt/0000/im_rgb.png"
    expected = Lpips("cpu")(*(to_linear(read_counts(file, 3))[:, 40:-40, 40:-40] for file in files))
    assert json.loads(cli(*args, "--json").out)["means"]["lpips"] == pytest.approx(expected)
    assert f"**{expected:.4f}**" in cli(*args, "--table", "markdown").out  # lower is better
    assert "31 px" in cli(*args, "--border", 50, code=1).err


def test_one_download_brings_both_files(cli, tmp_path, monkeypatch):
    args = ("score", tmp_path / "pred", challenge_set(tmp_path / "set", count=1), "--lpips")
    assert "burstsr download lpips" in cli(*args, code=1).err
    monkeypatch.setattr(installing, "install", lambda entry, *_: entry.name)
    assert list(json.loads(cli("download", "lpips", "--json").out)["installed"].values()) == [
        "lpips",
        "alexnet",
    ]
