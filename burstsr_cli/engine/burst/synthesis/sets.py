"""A set of synthetic bursts on disk: `bursts/NNNN/` holds the frames, and `gt/NNNN/` the truth."""

import io
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

from burstsr_cli.engine.burst.synthesis.camera import ChallengeOptions, Options
from burstsr_cli.engine.burst.synthesis.single import Synthetic, burst_from
from burstsr_cli.engine.errors import FileError
from burstsr_cli.engine.formats.camera.dng import colour_tags, write_mosaic_dng
from burstsr_cli.engine.formats.camera.pipeline import SRGB_TO_XYZ
from burstsr_cli.engine.formats.datasets.challenge import TRUTH_NAME, encode_linear, frame_name
from burstsr_cli.engine.formats.images import read_rgb
from burstsr_cli.engine.reporting import QUIET, Reporter
from burstsr_cli.engine.runtime.memory import free_memory
from burstsr_cli.engine.runtime.parallel import cores, run_batch
from burstsr_cli.engine.storage.documents import encode_json
from burstsr_cli.engine.storage.outputs import Outputs

FORMAT_VERSION = 1
DEFAULT_MAX_COUNT = 300
BLACK, WHITE = 4096, 65535  # the black level leaves room for noise below zero
BYTES_A_VALUE = 100  # a worker's peak memory, for each sample of the burst and pixel of the crop
OUR_FILE = re.compile(r"im_raw_\d+\.png|frame_\d+\.dng|flow\.npy|meta_info\.pkl")


def encode_dngs(burst: Synthetic) -> Iterator[bytes]:
    gains = burst.colour.gains / burst.colour.gains[1]
    tags = colour_tags(np.linalg.inv(SRGB_TO_XYZ @ burst.colour.to_srgb * gains), gains)
    for mosaic in F.pixel_shuffle(torch.from_numpy(burst.frames), 2)[:, 0].numpy():
        counts = np.rint(mosaic * (WHITE - BLACK) + BLACK).clip(0, WHITE).astype(np.uint16)
        write_mosaic_dng(file := io.BytesIO(), counts, BLACK, WHITE, tags)
        yield file.getvalue()


@contextmanager
def one_thread_each() -> Iterator[None]:
    """Workers share the cores better than torch does, and the last bit of a result depends on its threads."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def write_set(
    photos: Sequence[Path],
    out: Path,
    options: Options,
    *,
    count: int | None = None,
    seed: int = 0,
    flow: bool = False,
    workers: int | None = None,
    overwrite: bool = False,
    reporter: Reporter = QUIET,
) -> int:
    """Write `count` bursts, from each photo in turn. Returns how many there are now."""
    count = count or min(len(photos), DEFAULT_MAX_COUNT)
    challenge = isinstance(options, ChallengeOptions)
    frame_names = [frame_name(k) if challenge else f"frame_{k:02d}.dng" for k in range(options.frames)]
    truth_names = [TRUTH_NAME, "meta_info.json", *(["flow.npy"] if flow else [])]
    outputs = Outputs(out, photos[:count], (options, seed), overwrite)

    def files(number: int) -> list[Path]:
        name = f"{number:0{max(4, len(str(count - 1)))}d}"
        return [out / "bursts" / name / n for n in frame_names] + [out / "gt" / name / n for n in truth_names]

    def leftovers(targets: list[Path]) -> list[Path]:
        """Files of an earlier burst of this number, which would pass for part of the new one."""
        found = {path for target in (targets[0], targets[-1]) for path in target.parent.glob("*")}
        return sorted(path for path in found.difference(targets) if OUR_FILE.fullmatch(path.name))

    def claim(number: int) -> bool:
        wanted = outputs.wanted(targets := files(number), [photos[number % len(photos)]])
        if wanted and not overwrite and (old := leftovers(targets)):
            raise FileError(
                old[0], "belongs to another burst; pass --overwrite to replace that, or choose another --out"
            )
        return wanted

    def make(number: int) -> None:
        photo, targets = photos[number % len(photos)], files(number)
        burst = burst_from(read_rgb(photo), options, seed, number)
        about = {
            "version": FORMAT_VERSION,
            "kind": "challenge" if challenge else "handheld",
            "photo": photo.name,
            "seed": seed,
        }
        contents = [
            *(map(encode_linear, burst.frames) if challenge else encode_dngs(burst)),
            encode_linear(burst.truth.transpose(2, 0, 1)),
            encode_json(about | burst.meta | {"options": options.model_dump()}),
        ]
        if flow:
            np.save(file := io.BytesIO(), burst.flow)
            contents.append(file.getvalue())
        with ExitStack() as together:  # half of a burst must not pass for a short one
            for target, content in zip(targets, contents):
                with together.enter_context(outputs.open(target)) as part:
                    part.write(content)
            for path in leftovers(targets):
                path.unlink()

    wanted = [number for number in range(count) if claim(number)]
    outputs.note_skipped(reporter)
    if older := set((out / "bursts").glob("[0-9]*")) - {files(number)[0].parent for number in range(count)}:
        reporter.note(f"{len(older)} bursts of an earlier run stay in the set, from {min(older)} on")
    workers = min(
        workers or cores(), max(1, free_memory() // (BYTES_A_VALUE * (options.samples + options.crop**2)))
    )
    with one_thread_each():
        return outputs.skipped + sum(1 for _ in run_batch("synthesising", make, wanted, reporter, workers))
