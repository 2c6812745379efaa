"""The cost of one more burst through `synth`, files included, against the earlier commit."""

import tempfile
from functools import partial
from pathlib import Path

import cv2
from inputs import photo_folder
from skimage.data import astronaut
from yardsticks import EARLIER, command, earlier_command

from burstsr_cli.engine.burst.synthesis.single import synthesise


def cases(folder):
    photo = astronaut()
    cv2.imwrite(str(folder / "photo.jpg"), photo[..., ::-1])
    for kind in ("challenge", "handheld"):
        for count in (3, 30):
            args = ["--src", folder / "photo.jpg", "--out", folder / f"{kind}-{count}", "--count", count]
            yield f"synth --kind {kind}", f"{count} bursts", ["synth", *args, "--kind", kind, "--overwrite"]
    for size in (384, 1216):
        yield "synthesise()", f"{size} px truth", partial(synthesise, photo, size=size)


def seconds_a_burst(run, folder, kind, few=2, many=202):
    args = "synth", "--src", photo_folder(folder), "--kind", kind
    short, long = (run(*args, "--count", n, "--out", Path(folder, f"{kind}-{n}"))[0] for n in (few, many))
    return (long - short) / (many - few)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for kind in ("challenge", "handheld"):
            before, now = (
                seconds_a_burst(run, folder, kind) for run in (partial(earlier_command, folder), command)
            )
            print(f"synth --kind {kind}: {1000 * now:.1f} ms a burst, {now / before:.2f}x {EARLIER}'s")
