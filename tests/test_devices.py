"""Each command that takes --device, on a pretend CUDA and a pretend Apple GPU."""

import json
import os
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
from cameras import psnr, read_merged, save_all, scene, shaken
from pretend_gpu import AMPERE, DeviceFault, PretendGpu
from skimage.data import astronaut
from stored_sets import burstsr_burst, challenge_set, write_png
from stored_sets import scene as textured
from test_lpips import stand_ins
from test_model_quality import unloaded_copy
from test_score_alignment import weight_file, weights  # noqa: F401 (fixtures)
from test_training import TINY, write_real_set
from test_wb import LIGHT
from test_wb import save as save_photo
from test_wb import scene as lit_scene

from burstsr_cli.app import app
from burstsr_cli.engine import merge, synthesise
from burstsr_cli.engine.burst.jobs import demo as demo_job
from burstsr_cli.engine.colour.angles import angular_error
from burstsr_cli.engine.formats.images import encode_rgb, read_rgb
from burstsr_cli.engine.runtime import devices
from burstsr_cli.engine.storage.config_keys import store
from burstsr_cli.engine.training import run_folder, step
from burstsr_cli.engine.training.tasks import depth as depth_task

KINDS = "cuda", "mps"
REAL_DEVICE = os.environ.get("BURSTSR_TEST_DEVICE")
ONE_STEP = "--steps", 1, "--batch", 1, "--out", "run"
SMALL_NETWORK = "--init", "none", "--set", "fine=8", "--set", "coarse=8", "--set", "depths=[1]"

# A case writes its inputs into the current folder, and yields the command's arguments. Then it is sent the
# run, and checks the results.
CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


@case
def demo(folder, request):
    make_options = demo_job.make_options
    request.getfixturevalue("monkeypatch").setattr(
        demo_job, "make_options", lambda kind, **options: make_options(kind, **options | {"size": 128})
    )
    yield ["demo", "--out", "demo"]
    assert read_merged(folder / "demo/merged.dng").mean() > 0.01


def merging(folder, option, floor):
    truth = scene(40, 48)
    save_all(folder / "in", shaken(truth, 3))
    yield "infer", "in", "--out", "merged.dng", "--reference", 0, option
    assert psnr(read_merged(folder / "merged.dng"), truth) > floor


@case
def infer_fast(folder, request):
    yield from merging(folder, "--fast", floor=35)


@case
def infer_camera_files(folder, request):
    yield from merging(folder, "--preview", floor=36)


@case
def infer_pictures(folder, request):
    burst = synthesise(astronaut(), "developed", seed=1, size=272, frames=3)
    (folder / "in").mkdir()
    for index, content in enumerate(burst.jpegs):
        (folder / f"in/{index}.jpg").write_bytes(content)
    yield "infer", "in", "--out", "merged.png", "--reference", 0, "--crop", "0,0,48,48"
    assert psnr(read_rgb(folder / "merged.png") / 255, burst.truth[:96, :96]) > 25


@case
def infer_challenge_set(folder, request):
    challenge_set(folder / "set", count=2, side=64)
    yield "infer", "set", "--out", "merged", "--preview"
    assert (folder / "merged/0001.png").exists()


@case
def infer_real_set(folder, request):
    burstsr_burst(folder / "set/0000", textured(0))
    yield "infer", "set", "--out", "merged"
    assert (folder / "merged/0000.png").exists()


@case
def score(folder, request):
    """Only PWC-Net uses the device: the built-in flow is OpenCV's."""
    seen = textured(0)
    burstsr_burst(folder / "set/0000", seen, seen)
    write_png(folder / "pred/0000.png", seen * 2**14)
    flow = request.getfixturevalue("weight_file")
    run = yield "score", "--track", "real", "pred", "set", "--flow", flow, "--json"
    assert json.loads(run.out)["mean"] > 20


@case
def score_lpips(folder, request):
    for name, tensors in stand_ins().items():
        torch.save(tensors, f"{name}.pth")
        store(f"datasets.{name}", str(folder / f"{name}.pth"))
    run = yield "score", "pred", challenge_set(folder / "set", count=1), "--lpips", "--json"
    assert json.loads(run.out)["means"]["lpips"] > 0


@case
def infer_own_network(folder, request):
    bursts, code = (
        challenge_set(folder / "set", count=2, side=64),
        Path(__file__).with_name("own_networks.py"),
    )
    yield "infer", bursts, "--out", "out", "--network", f"{code}:FirstOnly", "--model", "none"
    assert len(list(folder.glob("out/*.png"))) == 2


@case
def wb(folder, request):
    save_photo(folder / "room.png", lit_scene())
    run = yield "wb", "room.png", "--out", "out", "--confidence", "--json"
    assert angular_error(np.array(json.loads(run.out)["images"]["room"]["illuminant"]), LIGHT) < 3


@case
def wb_developed(folder, request):
    save_photo(folder / "room.png", lit_scene(np.ones(3)), 255)
    run = yield "wb", "room.png", "--out", "out", "--confidence", "--json"
    assert angular_error(np.array(json.loads(run.out)["images"]["room"]["illuminant"]), np.ones(3)) < 3


@case
def denoise(folder, request):
    clean = np.tile(np.linspace(1.8, 2.2, 48, dtype=np.float32), (40, 1))
    np.save("wall.npy", clean + 0.006 * np.random.default_rng(0).standard_normal(clean.shape, np.float32))
    yield "denoise", "wall.npy", "--out", "clean.npy"
    assert np.abs(np.load("clean.npy") - clean).mean() < 0.002


def write_photos(folder):
    (folder / "photos").mkdir()
    for number in range(2):
        (folder / f"photos/{number}.jpg").write_bytes(encode_rgb(astronaut()[number::4, ::4], ".jpg"))


def training(*args):
    yield "train", *args, *ONE_STEP
    assert all(weight.isfinite().all() for weight in trained("run").values())


def trained(run):
    return safetensors.torch.load_file(f"{run}/last.safetensors")


@case
def train_challenge(folder, request):
    write_photos(folder)
    (folder / "tiny.yaml").write_text(TINY)
    yield from training("tiny.yaml")


@case
def train_on_a_stored_set(folder, request):
    bursts, narrow = (
        challenge_set(folder / "set", count=2, side=64),
        ("--set", "fine=16", "--set", "coarse=16"),
    )
    yield (
        "train",
        "challenge",
        "--data",
        bursts,
        "--out",
        "run",
        "--steps",
        1,
        "--batch",
        1,
        *narrow,
        "--set",
        "accumulate=2",
    )
    assert (folder / "run/best.safetensors").exists()


@case
def train_resumed_from_the_cpu(folder, request):
    args = next(train_challenge(folder, request))
    request.getfixturevalue("cli")(*args, "--device", "cpu")
    run = yield (*args, "--resume", "--steps", 2)
    assert "2 steps" in run.out


def simulated_training(folder, recipe):
    write_photos(folder)
    small = "--set", "synthesis.size=64", "--set", "synthesis.frames=2", "--set", "validation_size=1"
    yield from training(recipe, "--data", "photos", *small, *SMALL_NETWORK)


@case
def train_handheld(folder, request):
    yield from simulated_training(folder, "handheld")


@case
def train_distilled(folder, request):
    yield from simulated_training(folder, "fast")


@case
def train_real(folder, request):
    write_real_set(folder / "burstsr/train", 2)
    yield from training("real", "--data", "burstsr", "--set", "frames=2", "--set", "crop=20", *SMALL_NETWORK)


@case
def train_wb(folder, request):
    for number in range(6):
        save_photo(folder / f"set/{number}.png", lit_scene(seed=number, side=64))
    (folder / "set/lights.csv").write_text("file,r,g,b\n" + "".join(f"{n}.png,5,9,6\n" for n in range(6)))
    yield from training("wb", "--data", "set", "--set", "known_lights=10")


@case
def train_wb_developed(folder, request):
    for number in range(3):
        save_photo(folder / f"photos/{number}.png", lit_scene(seed=number, side=64), 255)
    yield from training("wb-developed", "--data", "photos")


@case
def train_depth(folder, request):
    monkeypatch = request.getfixturevalue("monkeypatch")
    monkeypatch.setattr(depth_task, "VALIDATION_MAPS", 1)
    monkeypatch.setattr(depth_task, "VALIDATION_SIZE", (32, 40))
    yield from training("depth", "--init", "depth-experts", "--set", "crop=[32, 32]")


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(run_folder.RunFolder, "save_curves", lambda *_: None)  # slow, and without tensors


@pytest.fixture(autouse=True)
def unprobed():
    """What the probe found out about one machine's GPU must not reach the next."""
    devices.gpu_problem.cache_clear()
    devices.works_or_warns.cache_clear()
    yield
    devices.gpu_problem.cache_clear()
    devices.works_or_warns.cache_clear()


def test_each_command_that_takes_a_device_has_a_case():
    commands = [command.callback for command in app.registered_commands]
    commands += [
        c.callback for group in app.registered_groups for c in group.typer_instance.registered_commands
    ]
    with_device = {command.__name__ for command in commands if "device" in command.__annotations__}
    assert with_device == {name.split("_")[0] for name in CASES}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", CASES)
def test_the_command_keeps_the_device_s_rules(cli, tmp_path, request, name, kind):
    steps = CASES[name](tmp_path, request)
    args = next(steps)
    with PretendGpu(kind) as gpu:
        run = cli(*args, "--device", "auto")
    assert gpu.faults == []
    assert gpu.operations > 20, "the work must not have fallen back to the CPU"
    with suppress(StopIteration):
        steps.send(run)


@pytest.mark.skipif(not REAL_DEVICE, reason="needs a GPU, which `make gpu-check` names")
@pytest.mark.parametrize("name", CASES)
def test_the_command_on_a_gpu(cli, tmp_path, request, name):
    steps = CASES[name](tmp_path, request)
    run = cli(*next(steps), "--device", REAL_DEVICE)
    with suppress(StopIteration):
        steps.send(run)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", ["demo", "infer_camera_files", "score", "wb", "denoise", "train_challenge"])
def test_weights_left_on_the_cpu_are_noticed(cli, tmp_path, request, monkeypatch, name, kind):
    args = next(CASES[name](tmp_path, request))
    convolve = F.conv2d

    def forgetful(x, weight, *args, **options):
        is_the_probe = x is weight
        return convolve(x, weight if is_the_probe else weight.cpu(), *args, **options)

    monkeypatch.setattr(F, "conv2d", forgetful)
    with PretendGpu(kind) as gpu, suppress(DeviceFault, AssertionError):
        cli(*args, "--device", kind)
    assert "mixes CPU and GPU tensors" in gpu.faults[0]


def channels_last_batch_norm(x):
    image = x.expand(2, 4, 4, 3).clone().permute(0, 3, 1, 2).requires_grad_()
    F.batch_norm(image, None, None, training=True).sum().backward()


def captured(work):
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        work()


@pytest.mark.parametrize(
    ("kind", "mistake", "message"),
    [
        ("cuda", lambda x: x + torch.ones(3), "mixes"),
        ("mps", lambda x: torch.cat([x[1:].exp(), torch.arange(3)]), "mixes"),
        ("cuda", lambda x: torch.ones(3)[x.long()], "mixes"),
        ("cuda", lambda x: torch.zeros(()).add_(x.sum()), "into a CPU tensor"),
        ("mps", lambda x: np.asarray(2 * x), "numpy"),
        ("cuda", lambda x: torch.rand(3, device=x.device, generator=torch.Generator()), "generator"),
        ("mps", lambda x: x.double(), "float64"),
        ("mps", lambda x: torch.from_numpy(np.ones(3)).to(x.device), "float64"),
        ("mps", lambda x: F.adaptive_avg_pool2d(x.expand(1, 3, 3), 2), "whole blocks"),
        ("mps", channels_last_batch_norm, "batch norm"),
        ("mps", lambda x: torch.linalg.matrix_exp(x.diag()), "no kernel"),
        ("cuda", lambda x: captured(lambda: x.sum().item()), "capture"),
        ("cuda", lambda x: captured(lambda: x[x > 0]), "capture"),
        ("cuda", lambda x: captured(lambda: x.new_tensor([1, 2])), "capture"),
        ("cuda", lambda x: captured(lambda: torch.compile(torch.exp)(x)), "compiling"),
    ],
)
def test_each_rule_bites(kind, mistake, message):
    with PretendGpu(kind), pytest.raises(DeviceFault, match=message):
        mistake(torch.ones(3, device=kind))


def test_a_pretend_graph_acts_only_when_it_is_replayed():
    with PretendGpu("cuda"):
        given, total, graph = (
            torch.ones(2, device="cuda"),
            torch.zeros(2, device="cuda"),
            torch.cuda.CUDAGraph(),
        )
        with torch.cuda.graph(graph):
            total += 2 * given
        assert total.tolist() == [0, 0]
        graph.replay()
        given.fill_(5)
        graph.replay()
        assert total.tolist() == [12, 12]


def test_the_merge_s_graph_serves_one_burst_after_another():
    bursts = [synthesise(astronaut(), seed=seed, frames=3, size=64, max_shift=4) for seed in range(3)]
    with PretendGpu("cuda") as gpu:
        images = [merge(burst.frames, kind="challenge") for burst in bursts]
    assert gpu.replays == 2  # the first burst warms up
    for burst, image in zip(bursts, images):
        assert psnr(image, merge(burst.frames, kind="challenge", device="cpu")) > 45


def test_a_newer_card_merges_in_bfloat16(tmp_path, monkeypatch):
    truth = scene(32, 32)
    frames = np.array(shaken(truth, 3))
    exact = merge(frames, reference=0, device="cpu")
    monkeypatch.delenv("BURSTSR_PRECISION")
    with PretendGpu("cuda", AMPERE):
        rounded = merge(frames, reference=0, model=unloaded_copy("handheld-x2", tmp_path / "copy"))
    assert 50 < psnr(rounded, exact) < 90


def test_training_through_a_graph_gives_the_weights_of_plain_steps(cli, tmp_path, monkeypatch):
    write_photos(tmp_path)
    (tmp_path / "tiny.yaml").write_text(TINY)
    monkeypatch.setattr(step, "has_triton", lambda: True)
    monkeypatch.setattr(step, "STEPS_BEFORE_CAPTURE", 1)
    args = "train", "tiny.yaml", "--steps", 3, "--set", "validations=1", "--rate", 0.01
    with PretendGpu("cuda") as gpu:
        cli(*args, "--out", "graph")
    cli(*args, "--out", "plain", "--device", "cpu")
    assert gpu.replays == 2
    torch.testing.assert_close(trained("graph"), trained("plain"), atol=1e-4, rtol=0)
