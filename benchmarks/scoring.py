"""Scoring's speed against merging, the real track's figures, and how near the built-in flow is to the truth.

python benchmarks/scoring.py speed [CROPS] | quality | flow
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from inputs import DATA, photos
from yardsticks import command

from burstsr_cli.engine import score, synthesise
from burstsr_cli.engine.formats.datasets.burst_sets import RGB, ZOOM, find_bursts
from burstsr_cli.engine.formats.datasets.challenge import encode_linear
from burstsr_cli.engine.formats.images import encode_image


def copies(source, count):
    """A folder of `count` bursts that share the files of `source`, and one of their bilinear baselines."""
    (burst,) = find_bursts(source)
    bursts, predictions = (source.with_name(f"{source.name}-{count}{end}") for end in ("", "-pred"))
    baseline = encode_linear(
        np.stack([cv2.resize(plane, None, fx=ZOOM, fy=ZOOM) for plane in burst.read(1)[0, RGB]])
    )
    predictions.mkdir()
    for index in range(count):
        shutil.copytree(
            source, bursts / f"{index:04d}", copy_function=lambda old, new: Path(new).hardlink_to(old)
        )
        (predictions / f"{index:04d}.png").write_bytes(baseline)
    return predictions, bursts


def write_planes(path, counts):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encode_image(counts.round().astype(np.uint16), ".png"))


def challenge_burst(folder):
    burst = synthesise(photos()[0])
    for index, frame in enumerate(burst.frames):
        write_planes(folder / f"challenge/im_raw_{index:02d}.png", 2**14 * frame.transpose(1, 2, 0))
    write_planes(folder / "challenge/im_rgb.png", 2**14 * burst.truth)
    return folder / "challenge"


def burstsr_crop(folder):
    """A simulated burst in BurstSR's size, layout and levels."""
    burst = synthesise(photos()[0], size=640)
    exposure = {"ExposureTime": 1, "ISOSpeedRatings": 100, "FNumber": 2}
    meta = {f"{group} {key}": value for group in ("Image", "EXIF") for key, value in exposure.items()}
    meta |= {"black_level": [0] * 4, "cam_wb": [2, 1, 1, 2], "color_matrix": np.eye(3).tolist()}
    images = {f"samsung_{k:02d}": 1023 * frame.transpose(1, 2, 0) for k, frame in enumerate(burst.frames)}
    for name, counts in (images | {"canon": 16383 * burst.truth}).items():
        write_planes(folder / "real" / name / "im_raw.png", counts)
        (folder / "real" / name / "meta_info.json").write_text(json.dumps(meta))
    return folder / "real"


def cases(folder):
    challenge, real = challenge_burst(folder), burstsr_crop(folder)
    sets = {count: copies(challenge, count) for count in (30, 300)}
    for count, (predictions, bursts) in sets.items():
        yield "score", f"{count} bursts", ["score", predictions, bursts]
    for count, (predictions, bursts) in sets.items():
        rivals = [shutil.copytree(predictions, f"{predictions}-{name}") for name in "ab"]
        yield (
            "score --table",
            f"3 methods, {count} bursts",
            ["score", predictions, *rivals, bursts, "--table", "latex"],
        )
    for count in (3, 30):
        yield (
            "score --track real",
            f"{count} crops",
            ["score", "--track", "real", *copies(real, count), "--flow", "builtin"],
        )
    for count, (predictions, bursts) in sets.items():
        yield (
            "submit --zip",
            f"{count} bursts",
            ["submit", predictions, "--zip", "--bursts", bursts, "--overwrite"],
        )
    for side in (640, 2024):
        pair = np.random.default_rng(0).random((2, side, side, 3), np.float32)
        yield "score()", f"{side} x {side} px", partial(score, *pair)


def speed(folder, count=40):
    _, bursts = copies(burstsr_crop(folder), int(count))
    merging, _ = command("infer", bursts, "--out", folder / "merged")
    scoring, memory = command("score", "--track", "real", folder / "merged", bursts, "--flow", "builtin")
    print(f"{count} crops: merging {merging:.1f} s, scoring {scoring:.1f} s in {memory:.2f} GiB")
    print(f"scoring / merging: {scoring / merging:.2f} (target: 1 or less)")


def quality(folder):
    for model in ("handheld-x2", "baseline"):
        command("infer", DATA / "realbsr", "--model", model, "--out", folder / model)
        for space in ([], ["--white-balanced"]):
            args = ["score", "--track", "real", folder / model, DATA / "realbsr", "--json", *space]
            print(
                model,
                json.loads(subprocess.check_output([sys.executable, "-m", "burstsr_cli", *args]))["means"],
            )


def flow(folder):
    """Photos under a known smooth flow (every other one with a 4 px step), other colours, blur and noise."""
    import torch

    from burstsr_cli.engine.burst.scoring.alignment import aligned_error, recolour, resize, warp
    from burstsr_cli.engine.burst.scoring.optical_flow import builtin_flow

    def tensor(image):
        return torch.from_numpy(image).float().permute(2, 0, 1)[None]

    rng, gaps = np.random.default_rng(1), []
    for index, path in enumerate(sorted((DATA / "photos").iterdir())[7::14]):
        scene = (cv2.imread(path) / 255) ** 2.2 * rng.uniform(0.1, 0.5)
        known = cv2.resize(rng.normal(0, 1.5, (5, 5, 2)), scene.shape[1::-1], interpolation=cv2.INTER_CUBIC)
        known += rng.uniform(-12, 12, 2)
        known[:, 256:, 0] += 4 * (index % 2)
        matrix = torch.from_numpy(np.eye(3) + rng.normal(0, 0.08, (3, 3))).float()
        truth = warp(recolour(tensor(scene), matrix), tensor(known)) + tensor(
            rng.normal(0, 1e-3, scene.shape)
        )
        prediction = tensor(
            cv2.GaussianBlur(scene + rng.normal(0, 4e-3, scene.shape), (0, 0), rng.uniform(1.2, 4))
        )
        frame = resize(tensor(cv2.GaussianBlur(scene, (0, 0), 1.5)), (64, 64))[:, [0, 1, 1, 2]]
        flows = (lambda *_, known=known: tensor(known), builtin_flow, lambda image, _: 0 * image[:, :2])
        decibels = [-10 * aligned_error(prediction, truth, frame, each)[0].log10().item() for each in flows]
        gaps.append(np.subtract(decibels[1:], decibels[0]))
    for name, gap in zip(("built-in flow", "no flow"), np.transpose(gaps)):
        print(f"{name} less true flow: mean {gap.mean():+.2f} dB, {gap.min():+.2f} to {gap.max():+.2f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["BURSTSR_HOME"] = scratch  # bundled models, the built-in flow, and no trace left
        {"speed": speed, "quality": quality, "flow": flow}[sys.argv[1]](Path(scratch), *sys.argv[2:])
