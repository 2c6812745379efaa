"""A set of synthetic bursts on disk: `bursts/NNNN/` holds the frames, and `gt/NNNN/` the truth."""

import io
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from burstsr_cli.engine.burst.synthesis.camera import Options
from burstsr_cli.engine.burst.synthesis.leftovers import burst_files, is_synthesised, remove_files
from burstsr_cli.engine.burst.synthesis.single import KINDS, Synthetic, burst_from
from burstsr_cli.engine.errors import FileError
from burstsr_cli.engine.formats.camera.dng import colour_tags, write_mosaic_dng
from burstsr_cli.engine.formats.camera.mosaics import mosaic_of
from burstsr_cli.engine.formats.camera.pipeline import SRGB_TO_XYZ
from burstsr_cli.engine.formats.datasets.challenge import TRUTH_NAME, encode_linear, frame_name
from burstsr_cli.engine.formats.images import read_rgb
from burstsr_cli.engine.formats.pictures.srgb import srgb_to_linear
from burstsr_cli.engine.reporting import QUIET, Reporter
from burstsr_cli.engine.runtime.memory import free_memory
from burstsr_cli.engine.runtime.parallel import cores, run_batch
from burstsr_cli.engine.storage.documents import encode_json
from burstsr_cli.engine.storage.locks import folder_lock
from burstsr_cli.engine.storage.outputs import Outputs

FORMAT_VERSION = 1
DEFAULT_MAX_COUNT = 300
MIN_DIGITS = 4  # of a burst's number, as in the published sets
BLACK, WHITE = 4096, 65535  # the black level leaves room for noise below zero
BYTES_A_VALUE = 100  # a worker's peak memory, for each sample of the burst and pixel of the crop


def encode_dngs(burst: Synthetic) -> Iterator[bytes]:
    gains = burst.colour.gains / burst.colour.gains[1]
    tags = colour_tags(np.linalg.inv(SRGB_TO_XYZ @ burst.colour.to_srgb * gains), gains)
    for mosaic in mosaic_of(burst.frames):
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


@dataclass(frozen=True)
class SetPlan:
    """Which photo and which files each burst of a set has, and what goes into them."""

    photos: Sequence[Path]
    out: Path
    options: Options
    count: int
    seed: int
    flow: bool

    @property
    def kind(self) -> str:
        return next(kind for kind, options in KINDS.items() if isinstance(self.options, options))

    def frame_name(self, index: int) -> str:
        suffix = "jpg" if self.kind == "developed" else "dng"
        return frame_name(index) if self.kind == "challenge" else f"frame_{index:02d}.{suffix}"

    def photo(self, number: int) -> Path:
        return self.photos[number % len(self.photos)]

    def folders(self, number: int) -> tuple[Path, Path]:
        """Of the frames, and of the truth."""
        name = str(number).zfill(max(MIN_DIGITS, len(str(self.count - 1))))
        return self.out / "bursts" / name, self.out / "gt" / name

    def files(self, number: int) -> list[Path]:
        """In the order of `contents`."""
        frames, truth = self.folders(number)
        frame_names = map(self.frame_name, range(self.options.frames))
        truth_names = [TRUTH_NAME, "meta_info.json"] + ["flow.npy"] * self.flow
        return [frames / name for name in frame_names] + [truth / name for name in truth_names]

    def contents(self, number: int) -> list[bytes]:
        photo = self.photo(number)
        burst = burst_from(read_rgb(photo), self.options, self.seed, number)
        about = {
            "version": FORMAT_VERSION,
            "kind": self.kind,
            "photo": photo.name,
            "seed": self.seed,
        }
        if self.kind == "developed":
            contents, truth = list(burst.jpegs), srgb_to_linear(burst.truth)
        else:
            frames = map(encode_linear, burst.frames) if self.kind == "challenge" else encode_dngs(burst)
            contents, truth = list(frames), burst.truth
        contents.append(encode_linear(truth.transpose(2, 0, 1)))
        contents.append(encode_json(about | burst.meta | {"options": self.options.model_dump()}))
        if self.flow:
            np.save(file := io.BytesIO(), burst.flow)
            contents.append(file.getvalue())
        return contents


class SetWriter:
    """Writes a plan's bursts so that the folder never holds a mix of two sets, even after a kill."""

    def __init__(self, plan: SetPlan, outputs: Outputs, reporter: Reporter):
        self.plan, self.outputs, self.reporter = plan, outputs, reporter
        self.wanted = [n for n in range(plan.count) if outputs.wanted(plan.files(n), [plan.photo(n)])]
        self.old = self.old_files()
        self.clearing = threading.Lock()

    def old_files(self) -> list[Path]:
        """Those that must go before the first burst is written. Raises if one may not."""
        found = burst_files(self.plan.out)
        strangers = [path for path in found if path not in self.outputs.plans]
        if not self.outputs.overwrite:
            if strangers:
                cause = "belongs to an earlier set with more bursts or other files"
                raise FileError(
                    strangers[0], f"{cause}; pass --overwrite to replace that, or choose another --out"
                )
            return []
        own_folders = {path.parent for path in self.outputs.plans}
        for path in strangers:
            self.outputs.check_replaceable(path)
            if path.parent not in own_folders and not self.outputs.is_ours(path):
                raise FileError(
                    path, "is of a burst that synth did not make; move it, or choose another --out"
                )
        if surplus := {path.parent.name for path in strangers if path.parent not in own_folders}:
            self.reporter.note(f"{len(surplus)} bursts of an earlier run are removed, from {min(surplus)} on")
        return found

    def write(self, number: int) -> None:
        contents = self.plan.contents(number)
        with self.clearing:  # only now, so that a run which makes nothing removes nothing
            remove_files(self.old)
            self.old = []
        with ExitStack() as together:  # half of a burst must not pass for a short one
            for target, content in zip(self.plan.files(number), contents):
                with together.enter_context(self.outputs.open(target)) as part:
                    part.write(content)


def affordable_workers(options: Options, asked: int | None) -> int:
    bytes_each = BYTES_A_VALUE * (options.samples + options.crop**2)
    return min(asked or cores(), max(1, free_memory() // bytes_each))


def write_set(
    photos: Sequence[Path],
    out: Path,
    options: Options,
    *,
    photo_folders: Sequence[Path] = (),
    count: int | None = None,
    seed: int = 0,
    flow: bool = False,
    workers: int | None = None,
    overwrite: bool = False,
    reporter: Reporter = QUIET,
) -> int:
    """Write `count` bursts, from each photo in turn. Returns how many there are now."""
    plan = SetPlan(photos, out, options, count or min(len(photos), DEFAULT_MAX_COUNT), seed, flow)
    inputs, settings = [*photos, *photo_folders], options.model_dump() | {"seed": seed}
    with folder_lock(out), one_thread_each():
        outputs = Outputs(out, inputs, settings, overwrite, kind="synth", signed=is_synthesised)
        writer = SetWriter(plan, outputs, reporter)
        outputs.note_skipped(reporter)
        workers = affordable_workers(options, workers)
        written = list(run_batch("synthesising", writer.write, writer.wanted, reporter, workers))
    return outputs.skipped + len(written)
