"""The cost of one more burst through `synth`, files included, against the prototype's merge."""

import tempfile
from pathlib import Path

import cv2
from skimage.data import astronaut
from yardsticks import DATA, command, prototype_seconds

from burstsr_cli.engine.burst.synthesis.single import synthesise


def cases(folder):
    photo = astronaut()
    cv2.imwrite(str(folder / "photo.jpg"), photo[..., ::-1])
    for kind in ("challenge", "handheld"):
        for count in (3, 30):
            args = ["--src", folder / "photo.jpg", "--out", folder / f"{kind}-{count}", "--count", count]
            yield f"synth --kind {kind}", f"{count} bursts", ["synth", *args, "--kind", kind, "--overwrite"]
    for size in (384, 1216):
        yield "synthesise()", f"{size} px truth", lambda size=size: synthesise(photo, size=size)


def seconds_a_burst(kind, few=2, many=202):
    with tempfile.TemporaryDirectory() as folder:
        args = ("synth", "--src", DATA / "photos", "--kind", kind)
        short, long = (command(*args, "--count", n, "--out", Path(folder, str(n)))[0] for n in (few, many))
    return (long - short) / (many - few)


if __name__ == "__main__":
    merge = prototype_seconds()
    print(f"the prototype's merge: {1000 * merge:.0f} ms")
    for kind in ("challenge", "handheld"):
        each = seconds_a_burst(kind)
        print(f"synth --kind {kind}: {1000 * each:.1f} ms a burst, {each / merge:.3f}x the merge")
