"""The challenge track: quality, repeating patterns and speed.

usage: challenge.py quality | speed [BURSTS] | patterns [FOLDER OF PHOTOS]
"""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch
from inputs import DATA, photo_folder
from patterns import draw_pattern
from yardsticks import EARLIER, command, convolution_seconds, earlier_command, earlier_seconds, seconds

from burstsr_cli.engine import merge, score
from burstsr_cli.engine.burst.merge.challenge import merge_whole
from burstsr_cli.engine.burst.merge.loading import load_merger
from burstsr_cli.engine.burst.motion.affine import affine_motion
from burstsr_cli.engine.burst.synthesis.single import make_bursts, make_options, random_crop
from burstsr_cli.engine.formats.datasets.burst_sets import find_bursts
from burstsr_cli.engine.formats.images import read_rgb
from burstsr_cli.engine.runtime.devices import compute_map
from burstsr_cli.engine.runtime.random import seeded


def quality():
    bursts = [(burst.read(), burst.read_truth()) for burst in find_bursts(DATA / "kodak-bursts")]
    for model, count in (("baseline", 1), ("challenge-x4", 1), ("challenge-x4", 4), ("challenge-x4", 14)):
        scores = [score(merge(b[:count], kind="challenge", model=model).clip(0, 1), t) for b, t in bursts]
        print(f"{model}, {count} frames: {np.mean([s.psnr for s in scores]):.3f} dB")


def patterns(folder=None):
    """How far below true motion each burst scores: with our motion, and with the plain search alone."""
    photos = list(map(read_rgb, sorted(Path(folder).iterdir())) if folder else map(draw_pattern, range(40)))
    network = load_merger("challenge", device="cpu").network

    def gaps(index):
        generator = seeded(11, index)
        made = make_bursts(random_crop(photos[index], 432, generator), generator, make_options("challenge"))
        true = network(made.frames, made.positions, torch.ones(1, 14, 1, 1, 1))[0][-1][0].numpy()
        ours = merge(made.frames[0].numpy(), kind="challenge", device="cpu")
        plain = merge_whole(network, made.frames, affine_motion(made.frames))[0].numpy()
        best, *others = (score(image.clip(0, 1), made.truth[0].numpy()).psnr for image in (true, ours, plain))
        return best - np.array(others)

    table = np.array(list(compute_map(gaps, range(len(photos)), torch.device("cpu"))))
    for name, gap in zip(("burstsr", "plain search"), table.T):
        print(f"{name}: mean {gap.mean():.2f} dB, worst {gap.max():.2f}, {sum(gap > 1)} of {len(gap)} over 1")
    print("each:", *table[:, 0].round(1))


def speed(count=40):
    count = int(count)
    with tempfile.TemporaryDirectory() as folder:
        command("synth", "--src", photo_folder(folder), "--out", f"{folder}/set", "--count", 4 + count)
        bursts = sorted(Path(folder, "set/bursts").iterdir())

        def one_more(run):
            few, many = (
                run("infer", *part, "--out", f"{folder}/{len(part)}")[0] for part in (bursts[:4], bursts)
            )
            return (many - few) / count

        call = partial(merge, find_bursts(bursts[0])[0].read(), kind="challenge")
        rows = {
            "one more burst through the command": (
                one_more(partial(earlier_command, folder)),
                one_more(command),
            ),
            "one burst alone through the library": (earlier_seconds(call, 5), seconds(call, 5)),
        }
    convolutions = convolution_seconds(frames=14, side=96, scale=4)
    for label, (before, now) in rows.items():
        print(
            f"{label}: {1000 * now:.0f} ms, {now / convolutions:.2f}x its convolutions, "
            f"{now / before:.2f}x {EARLIER}'s"
        )
    torch_import = seconds(lambda: subprocess.run([sys.executable, "-c", "import torch"]))
    for args in (["--help"], ["infer", "--help"], ["config"]):
        print(*args, f"takes {seconds(partial(command, *args)) / torch_import:.2f}x torch's import")


def cases(folder):
    for count in (3, 30):
        made = folder / f"challenge{count}"
        command("synth", "--src", photo_folder(folder), "--out", made, "--count", count, "--seed", 4)
        yield (
            "infer, challenge bursts",
            f"{count} bursts",
            ["infer", made, "--out", folder / f"merged{count}"],
        )
    for size in (384, 1216):
        made = folder / f"challenge{size}px"
        command("synth", "--src", photo_folder(folder), "--out", made, "--count", 1, "--size", size)
        frames = find_bursts(made)[0].read()
        yield "merge(), challenge", f"{size} px", partial(merge, frames, kind="challenge")


if __name__ == "__main__":
    {"quality": quality, "patterns": patterns, "speed": speed}[sys.argv[1]](*sys.argv[2:])
