"""Training speed in bursts a second, or with --learn, what the `small` recipe reaches on kodak-bursts.

Further arguments go to `burstsr train`, such as `--steps 5000` or `--device cuda`.
"""

import csv
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from inputs import DATA, photo_folder
from yardsticks import command

from burstsr_cli.engine.training.recipe_files import load_recipe


def cases(folder):
    photos = photo_folder(folder)
    for steps in (2, 20):
        args = [
            "--data",
            photos,
            "--out",
            folder / f"run-{steps}",
            "--steps",
            steps,
            "--set",
            "validations=1",
        ]
        yield "train small", f"{steps} steps", ["train", "small", *args]


def kodak_psnr(model, out):
    command("infer", DATA / "kodak-bursts", "--model", model, "--out", out)
    score = [sys.executable, "-m", "burstsr_cli", "score", out, DATA / "kodak-bursts", "--json"]
    return json.loads(subprocess.check_output(score))["mean"]


def learn(folder, options):
    command("train", "small", "--data", DATA / "photos", "--out", folder / "run", *options)
    baseline, learned = (
        kodak_psnr("baseline", folder / "before"),
        kodak_psnr(folder / "run", folder / "after"),
    )
    print(f"baseline {baseline:.2f} dB, small {learned:.2f} dB: {learned - baseline:+.2f} dB")


def throughput(folder, options):
    """Over the second half of a run, which leaves out compiling."""
    run = folder / "run"
    args = ("--data", photo_folder(folder), "--out", run, "--steps", 600, "--set", "validations=1")
    command("train", "challenge", *args, *options)
    print(f"{bursts_a_second(run):.1f} bursts a second")


def bursts_a_second(run):
    with (run / "log.csv").open() as file:
        rows = list(csv.DictReader(file))
    steps, seconds = (float(rows[-1][key]) - float(rows[len(rows) // 2][key]) for key in ("step", "seconds"))
    return load_recipe(run / "recipe.yaml").batch * steps / seconds


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        (learn if "--learn" in sys.argv else throughput)(
            Path(scratch), [a for a in sys.argv[1:] if a != "--learn"]
        )
