"""Try burstsr on this machine's GPU: its tests, each model against the CPU, and merge and training speeds.

It needs no data from outside, and takes under ten minutes. Every step runs, whatever becomes of the others.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import traceback
from functools import partial
from pathlib import Path

import numpy as np
import torch

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "benchmarks"))

from handheld import shaken_mosaics  # noqa: E402
from inputs import photo_folder, photos  # noqa: E402
from training import bursts_a_second  # noqa: E402
from yardsticks import seconds  # noqa: E402

from burstsr_cli.engine import BurstsrError, balance, denoise, merge, synthesise  # noqa: E402
from burstsr_cli.engine.burst.merge.loading import load_merger  # noqa: E402
from burstsr_cli.engine.runtime.devices import pick_device  # noqa: E402
from burstsr_cli.engine.storage.model_files import BUNDLED  # noqa: E402

AGREEMENT = 45  # dB; bfloat16 leaves about 55
TEST_SECONDS, TRAINING_SECONDS = 180, 300  # limits; compiling the training step takes about 170
TRAINING_STEPS = 600
GPU_TESTS = "test_devices.py", "test_merging.py", "test_score_alignment.py"


def run_tests(device, _tiny):
    """Each command, on the real device. Nothing is compiled here, since the training step covers that."""
    files = [ROOT / "tests" / name for name in GPU_TESTS]
    settings = {"BURSTSR_TEST_DEVICE": device, "TORCHDYNAMO_DISABLE": "1"}
    pytest = [sys.executable, "-m", "pytest", "-q", "-k", "on_a_gpu or cuda_agrees", *files]
    subprocess.run(pytest, env=os.environ | settings, timeout=TEST_SECONDS, check=True)


def jobs(tiny):
    """For each bundled model, a call that lacks only the model and the device."""
    photo, options = photos()[0], {"size": 64, "frames": 3} if tiny else {"size": 256}
    rng = np.random.default_rng(0)
    depth = np.where(photo[:64, :96, 1] > 128, 2.0, 1.5) + rng.normal(0, 0.005, (64, 96))
    challenge, handheld, developed = (
        synthesise(photo, kind, **options).frames for kind in ("challenge", "handheld", "developed")
    )
    return {
        "challenge-x4": partial(merge, challenge, kind="challenge"),
        "handheld-x2": partial(merge, handheld, reference=0),
        "fast-x2": partial(merge, handheld, reference=0),
        "developed-x2": partial(merge, developed, kind="developed", reference=0),
        "wb-universal": lambda **options: balance((photo / 255) ** 2.2 * [0.5, 1, 0.7], **options).illuminant,
        "wb-developed": lambda **options: balance(photo, developed=True, **options).illuminant,
        "depth-experts": partial(denoise, np.float32(depth)),
    }


def compare_models(device, tiny):
    calls, apart = jobs(tiny), []
    for model in sorted(path.stem for path in BUNDLED.glob("*.safetensors")):
        ours, theirs = (calls[model](model=model, device=where) for where in ("cpu", device))
        decibels = 10 * np.log10(ours.max() ** 2 / (np.mean((ours - theirs) ** 2) + 1e-20))
        print(f"{model}: equal to the CPU's result to {decibels:.0f} dB")
        if not decibels > AGREEMENT:
            apart.append(model)
    assert not apart, f"under {AGREEMENT} dB: {', '.join(apart)}"


def time_merges(device, tiny):
    """From frames in memory to a picture in memory, which also waits for the device."""
    size, batch, megapixels, frames = (64, 2, 0.005, 3) if tiny else (384, 32, 12, 20)
    burst = synthesise(photos()[0], "challenge", size=size).frames
    alone = partial(merge, burst, kind="challenge", device=device)
    alone()  # a CUDA graph is captured on the second call, which `seconds` does not count
    print(f"a challenge burst alone: {1000 * seconds(alone, 1 if tiny else 20):.1f} ms")

    merger, bursts = load_merger("challenge", device=device), torch.from_numpy(np.stack([burst] * batch))
    with torch.inference_mode():
        together = seconds(partial(merger.merge_challenge, bursts, 4), 1 if tiny else 5)
    print(f"a challenge burst in batches of {batch}: {1000 * together / batch:.1f} ms")

    mosaics = np.array(list(shaken_mosaics(megapixels, frames))).clip(max=1)
    merge(mosaics[:, :512, :512], device=device)  # loads the model
    taken = seconds(partial(merge, mosaics, device=device), 1, warm=False)
    print(f"{frames} frames of {megapixels} MP: {taken:.1f} s")


def burstsr(*args):
    program = [sys.executable, "-m", "burstsr_cli", *map(str, args)]
    subprocess.run(program, timeout=TRAINING_SECONDS, check=True)


def time_training(device, tiny, run=burstsr):
    """The `challenge` recipe, over the second half of a short run."""
    small = "--batch", 1, "--set", "fine=8", "--set", "coarse=8", "--set", "synthesis={frames: 2, size: 64}"
    budget = ("--steps", 4, *small) if tiny else ("--steps", TRAINING_STEPS)
    with tempfile.TemporaryDirectory() as folder:
        data = "--data", photo_folder(folder), "--out", Path(folder, "run")
        run("train", "challenge", *data, *budget, "--set", "validations=1", "--device", device)
        print(f"training: {bursts_a_second(Path(folder, 'run')):.0f} bursts a second")


STEPS = {"tests": run_tests, "models": compare_models, "merging": time_merges, "training": time_training}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("steps", nargs="*", help=f"some of {', '.join(STEPS)}; by default all")
    parser.add_argument("--device", default="auto", help="cpu tries this tool itself, on tiny jobs")
    options = parser.parse_args()
    if unknown := set(options.steps) - set(STEPS):
        parser.error(f"no step is called {unknown.pop()}")
    try:
        device = pick_device(options.device)
    except BurstsrError as error:
        sys.exit(str(error))
    if device.type == "cpu" and options.device == "auto":
        sys.exit("No working GPU was found. --device cpu tries this tool itself, on tiny jobs.")
    print(torch.cuda.get_device_name(device) if device.type == "cuda" else device, "torch", torch.__version__)

    failed = []
    for name in options.steps or STEPS:
        print(f"\n{name}", flush=True)
        try:
            STEPS[name](str(device), device.type == "cpu")
        except Exception:
            traceback.print_exc()
            failed.append(name)
    sys.exit(f"\nFailed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
