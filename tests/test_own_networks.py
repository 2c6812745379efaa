"""Other people's networks: their weight files, their ways of being called, and training them."""

import argparse
import collections
import csv
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
import yaml
from own_networks import Plain
from skimage.data import astronaut
from stored_sets import challenge_set
from torch.utils.flop_counter import FlopCounterMode

from burstsr_cli.engine.burst.jobs.merge_log import recall_merge
from burstsr_cli.engine.burst.merge.loading import load_merger
from burstsr_cli.engine.burst.model.calling import Caller
from burstsr_cli.engine.burst.model.cost import cost_of_ours, multiply_adds_of_any
from burstsr_cli.engine.burst.model.factories import Factory
from burstsr_cli.engine.burst.model.network import BurstNet
from burstsr_cli.engine.formats.images import encode_rgb
from burstsr_cli.engine.storage.model_files import encode_model, read_model
from burstsr_cli.engine.training import run_folder
from burstsr_cli.engine.training.data import pool
from burstsr_cli.engine.training.losses import PENALTIES
from burstsr_cli.engine.training.tasks import simulated

CODE = Path(__file__).with_name("own_networks.py")
BURSTS = torch.rand(3, 2, 4, 8, 8, generator=torch.Generator().manual_seed(0))
TINY = ("--steps", 1, "--batch", 2, "--set", "validation_size=1", "--set", "synthesis={size: 64, frames: 2}")
NARROW = ("--set", "fine=16", "--set", "coarse=16", "--set", "depths=[1]")


@pytest.fixture(autouse=True)
def network(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(simulated, "VALIDATION_SIDE", 96)
    monkeypatch.setattr(pool, "FIRST_LOADS", 2)
    monkeypatch.setattr(run_folder.RunFolder, "save_curves", lambda *_: None)  # half a second each
    torch.save((network := Plain()).state_dict(), "plain.pth")
    return network


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "photos").mkdir()
    for number in range(2):
        (tmp_path / f"photos/{number}.jpg").write_bytes(encode_rgb(astronaut()[number::2, ::2], ".jpg"))
    return "--data", "photos"


def merged(model, factory="Plain"):
    return load_merger("challenge", model, "cpu", f"{CODE}:{factory}").merge_challenge(BURSTS, 4)


def prefixed(prefix, weights):
    return {prefix + name: tensor for name, tensor in weights.items()}


def log(run):
    return list(csv.DictReader(Path(run, "log.csv").read_text().splitlines()))


class Notes(dict):
    """Like the hyperparameters and callbacks that Lightning saves."""


def lightning(weights):
    notes = {Notes: Notes(rate=1e-4), "path": Path("logs"), "best": np.float64(42.8), "all": np.arange(3)}
    state = collections.defaultdict(dict, {0: {"exp_avg": torch.zeros(3)}})
    extras = {"callbacks": notes, "args": argparse.Namespace(lr=1), "optimizer_states": [state]}
    return extras | {"state_dict": prefixed("model.", weights)}


@pytest.mark.parametrize(
    ("name", "wrap", "options"),
    [
        ("a.pt", lambda weights: prefixed("module.", weights), {}),
        ("a.pth", lambda weights: {"epoch": 3, "net": prefixed("module._orig_mod.", weights)}, {}),
        ("a.pth", lambda weights: {"params": {}, "params_ema": weights}, {}),
        ("a.pth.tar", lambda weights: {"generator": weights, "optimizer": {"step": torch.ones(())}}, {}),
        ("a.ckpt", lightning, {}),
        ("a.ckpt", lightning, {"_use_new_zipfile_serialization": False}),
    ],
)
def test_checkpoints_load_as_people_save_them(network, name, wrap, options):
    torch.save(wrap(network.state_dict()), name, **options)
    assert torch.allclose(merged(name), network(BURSTS), atol=1e-6)


def test_plain_safetensors_and_a_wrapper_around_the_network(network):
    safetensors.torch.save_file(network.state_dict(), "a.safetensors")
    assert torch.allclose(merged("a.safetensors", "Wrapped"), network(BURSTS), atol=1e-6)


@pytest.mark.parametrize(
    "factory", ["FirstOnly", "Squeezed", "NoBatchAxis", "WithExtras", "Plain(4, bias=True)"]
)
def test_each_way_of_calling_gives_the_same_batch(network, factory):
    assert torch.allclose(merged("plain.pth", factory), network(BURSTS), atol=1e-6)


def test_trying_a_batch_leaves_no_trace():
    def run(takes_batches):
        torch.manual_seed(0)
        caller = Caller(torch.nn.Sequential(Plain(), torch.nn.BatchNorm2d(3), torch.nn.Dropout()))
        caller.takes_batches = takes_batches
        return caller(BURSTS), caller.network[1].running_mean

    assert all(map(torch.equal, run(None), run(True)))


class MakesAFile:
    def __reduce__(self):
        return open, ("made", "w")


def test_what_does_not_fit_is_named(cli, network, tmp_path):
    challenge_set(tmp_path / "set", count=1, side=64)
    torch.save({"state_dict": network.state_dict(), "hook": MakesAFile()}, "code.pth")
    torch.save(network, "whole.pth")
    torch.save(network.state_dict() | {"enter.bias": torch.full((4,), torch.nan)}, "nan.pth")
    Path("cut.pth").write_bytes(Path("plain.pth").read_bytes()[:900])
    for factory, model, code, cause in [
        ("Plain(width=6)", "plain.pth", 1, "enter.weight (4, 4, 1, 1) for (6, 4, 1, 1)"),
        ("Plain(bias=False)", "plain.pth", 1, "not in the network: enter.bias"),
        ("Tied", "plain.pth", 1, "missing: again.weight, again.bias"),
        ("Plain", "code.pth", 1, "never run"),
        ("Plain", "whole.pth", 1, "state_dict()"),
        ("Plain", "cut.pth", 1, "damaged"),
        ("Plain", "nan.pth", 1, "not finite"),
        ("Plain", "challenge-x4", 1, "leave out --network"),
        ("EightFrames", "plain.pth", 1, "own_networks.py, line"),
        ("Plain(depth=2)", "plain.pth", 2, "'depth'"),
        ("Plain(width=len('ab'))", "plain.pth", 2, "plain values"),
        ("Nowhere", "plain.pth", 2, "Nowhere"),
    ]:
        args = ("--network", f"{CODE}:{factory}", "--model", model)
        assert cause in cli("infer", "set", "--out", "out", *args, code=code).err
    assert "--network" in cli("infer", "set", "--out", "out", "--model", "plain.pth", code=1).err
    assert not Path("made").exists() and not list(tmp_path.glob("out/*"))


def test_random_weights_never_pass_for_a_result(cli, tmp_path):
    challenge_set(tmp_path / "set", count=1, side=64)
    infer = ("infer", "set", "--network")
    assert "needs its weights" in cli(*infer, f"{CODE}:Plain", "--out", "random", code=2).err
    assert "random weights" in cli(*infer, f"{CODE}:Plain", "--out", "random", "--model", "none").err
    refused = cli("submit", "random", "--bursts", "set", "--zip", code=1)
    assert "random weights" in refused.err and "Valid" not in refused.out
    run = cli(*infer, f"{CODE}:pretrained", "--out", "loaded", "--model", "none")
    assert "random weights" not in run.err and "may print" not in run.out
    assert "Valid" in cli("submit", "loaded", "--bursts", "set").out
    record = recall_merge(Path("loaded"))
    assert (record.parameters, record.multiply_adds) == (5 * 4 + 5 * 192, 8 * 8 * (4 * 4 + 4 * 192))


def test_a_network_s_neighbours_are_found_and_count_as_its_code(tmp_path):
    (tmp_path / "a repo").mkdir()
    shutil.copy(CODE, tmp_path / "a repo/its_layers.py")
    (tmp_path / "a repo/Network.py").write_text("from its_layers import Plain")
    assert set(tmp_path.glob("a repo/*.py")) <= set(Factory("a repo/Network.py:Plain").files())


def test_our_own_multiply_adds_agree_with_torch_s_counter():
    architecture = {"scale": 4, "phase": 0, "fine": 16, "coarse": 24, "depths": [1, 2]}
    network, burst = BurstNet(**architecture).eval(), torch.rand(1, 5, 4, 12, 8)
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        network(burst, torch.rand(1, 5, 2, 4, 12, 8), torch.ones_like(burst))
    assert cost_of_ours(architecture, burst.shape[1:])[1] == pytest.approx(
        counter.get_total_flops() / 2, 0.01
    )


def test_attention_counts_too():
    class Attending(Plain):
        def forward(self, bursts):
            tokens = torch.ones(1, 2, 64, 16)
            torch.nn.functional.scaled_dot_product_attention(tokens, tokens, tokens)
            return super().forward(bursts)

    plain, more = (multiply_adds_of_any(Caller(net), (2, 4, 8, 8), "cpu") for net in (Plain(), Attending()))
    assert more - plain == 2 * 2 * 64 * 64 * 16


def test_a_released_run_s_best_is_scored_again_on_resuming(cli, photos, monkeypatch):
    args = ("train", "published", *photos, *TINY, "--network", f"{CODE}:Plain", "--out", "run", "--json")
    with monkeypatch.context() as released:
        released.setattr(run_folder, "STATE_VERSION", 1)
        released.setattr(simulated, "decibels", lambda _: 99)  # its validation bursts were others
        cli(*args)
    assert json.loads(cli(*args, "--resume", "--steps", 2).out)["runs"]["run"]["best"] < 50


def test_a_model_knows_what_it_is_for(cli, photos):
    for name in ("challenge-x4", "handheld-x2", "developed-x2"):
        assert load_merger("handheld", name).purpose == name.partition("-")[0]
    cli("train", "challenge", *photos, *TINY, *NARROW, "--out", "run")
    file = read_model("run", "burst")
    Path("released.safetensors").write_bytes(encode_model(file.weights, "burst", file.architecture))
    assert file.purpose == load_merger("handheld", "released.safetensors").purpose == "challenge"


def test_the_stored_recipe_says_what_was_trained(cli, photos):
    train = ("train", "published", *photos, *TINY, "--out", "run", "--network")
    assert "short_share would do nothing" in cli(*train, f"{CODE}:Tied", "--set", "short_share=1", code=2).err
    json.loads(cli(*train, f"{CODE}:Tied(  )", "--json").out)
    stored = yaml.safe_load(Path("run/recipe.yaml").read_text())
    assert stored["trained_network"] == {"module": str(CODE), "factory": "Tied", "arguments": ""}
    assert not {"short_share", "true_motion", "fine", "coarse", "depths", "knee", "compile"} & set(stored)
    assert "cannot change it" in cli(*train, f"{CODE}:Plain", "--resume", code=2).err
    assert "Tied; name its code" in cli("train", "run/recipe.yaml", "--out", "again", code=2).err

    del stored["trained_network"]  # as release 0.1.0 stored it
    Path("run/recipe.yaml").write_text(
        yaml.dump(stored | {"task": "synthetic", "fine": 128, "short_share": 0.15})
    )
    cli("train", "published", "--out", "run", "--network", f"{CODE}:Tied", "--resume", "--steps", 2)
    assert [row["step"] for row in log("run")] == ["1", "2"]


def test_fine_tuning_never_ends_worse_than_it_began(cli, network, photos):
    args = ("--network", f"{CODE}:FirstOnly", "--init", "plain.pth", "--rate", 30, "--out", "run", "--json")
    result = json.loads(cli("train", "published", *photos, *TINY, *args).out)["runs"]["run"]
    start, end = (float(row["score"]) for row in log("run"))
    assert (result["best_step"], result["best"]) == (0, pytest.approx(start)) and end < start
    assert torch.allclose(merged("run"), network(BURSTS), atol=1e-6)


def test_the_recipe_chooses_the_loss(cli, photos):
    losses = {}
    for name in (*PENALTIES, "log_mse"):
        args = ("--network", f"{CODE}:Plain", "--init", "plain.pth", "--set", f"loss={name}", "--out", name)
        cli("train", "challenge", *photos, *TINY, *args, "--batch", 1)
        losses[name] = float(log(name)[-1]["loss"])
    assert losses["l1"] ** 2 < losses["l2"] < losses["l1"] < losses["charbonnier"] < losses["l1"] + 1e-3
    assert losses["log_mse"] == pytest.approx(np.log(losses["l2"]), abs=0.7)
    assert PENALTIES["charbonnier"](torch.tensor([0, -3.0])).tolist() == pytest.approx([1e-3, 3])


def test_an_accumulated_step_has_the_mean_gradient_of_its_batches(cli, photos):
    def moment(out, *more):
        """Adam's first moment. The rate is too low to move the weights."""
        args = ("--network", f"{CODE}:Plain", "--init", "plain.pth", "--rate", 1e-12, "--set", "clip=0")
        cli("train", "published", *photos, *TINY, *args, "--set", "betas=[0, 0.9]", "--out", out, *more)
        return safetensors.torch.load_file(f"{out}/resume.safetensors")["optimiser:enter.weight/exp_avg"]

    first, second = (moment(f"step{n}", "--steps", n, "--set", "accumulate=1") for n in (1, 2))
    assert not torch.allclose(first, second, atol=1e-4)
    assert torch.allclose(moment("both", "--set", "accumulate=2"), (first + second) / 2, atol=1e-5)


@pytest.mark.parametrize("model", [NARROW, ("--network", f"{CODE}:Squeezed")], ids=["ours", "theirs"])
def test_training_on_a_stored_set(cli, photos, model):
    cli(
        "synth",
        "--src",
        "photos",
        "--out",
        "set",
        "--size",
        128,
        "--frames",
        3,
        "--count",
        3,
        "--max-shift",
        4,
    )
    train = ("train", "challenge", *TINY, *model, "--set", "warmup=0", "--set", "loss=l1", "--rate", 0.01)
    assert (
        "2 to train on"
        in cli(*train, "--data", "set", "--out", "run", "--steps", 11, "--set", "validations=11").err
    )
    scores = [float(row["score"]) for row in log("run") if row["score"]]
    assert scores[-1] > scores[0]
    stored = yaml.safe_load(Path("run/recipe.yaml").read_text())
    assert stored["synthesis"] == {"frames": 2, "size": 64, "scale": 4} and "lettering_share" not in stored
    assert "mixes" in cli(*train, "--data", "set", *photos, code=2).err
    assert "would do nothing" in cli(*train, "--data", "set", "--set", "synthesis.noise=no", code=2).err
    cli("config", "set", "datasets.synburst-val", "set")
    assert "validation or test set" in cli(*train, "--data", "set/bursts", code=1).err
