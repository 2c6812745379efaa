"""Going through a card's bursts: which are done, and which turn out to hold several scenes."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import torch

from burstsr_cli.engine.burst.jobs.camera import Alignment, CameraJob
from burstsr_cli.engine.burst.jobs.options import InferOptions
from burstsr_cli.engine.burst.jobs.scenes import Parts, Scene, SceneSplitter, are_a_burst, part_frames
from burstsr_cli.engine.burst.sources.source import CHALLENGE, Source
from burstsr_cli.engine.errors import FileError, some_of
from burstsr_cli.engine.formats.camera.dng import MERGE_SOFTWARE
from burstsr_cli.engine.formats.camera.exif import exif_tags, time_taken
from burstsr_cli.engine.reporting import CountingFailures, Reporter
from burstsr_cli.engine.runtime.parallel import run_batch

WHOLE: Parts = []  # the finding that a burst was merged as one, with no frame unreadable


def is_merge(path: Path) -> bool:
    """A DNG that burstsr wrote says so, in whichever version and on whichever machine."""
    return str(exif_tags(path).get("Software")).startswith(MERGE_SOFTWARE)


class CardJob(CameraJob):
    """Only aligning tells which frames belong together, so the ledger keeps that finding for the next run."""

    def __init__(
        self, sources: Sequence[Source], inputs: Iterable[Path], options: InferOptions, reporter: Reporter
    ):
        self.counting = CountingFailures(reporter)
        super().__init__(sources, inputs, options, self.counting)
        self.outputs.signed, self.outputs.taken = is_merge, time_taken
        self.splitter = SceneSplitter(sources)
        self.aligned: dict[tuple[Path, ...], Alignment] = {}  # of the scene just found, which is merged next

    @torch.inference_mode()
    def run(self) -> int:
        done = self.merge_all([Scene(source, self.options.reference) for source in self.share])
        self.outputs.note_superseded(self.reporter)
        self.conclude(done)
        return done

    def merge_all(self, scenes: Sequence[Scene]) -> int:
        return sum(count for _, count in run_batch(None, self.merge_scenes, scenes, self.reporter, workers=1))

    def merge_scenes(self, scene: Scene) -> int:
        """Returns how many pictures were written."""
        written, parts = self.merge_or_part(scene)
        if not parts:
            return written
        scenes = self.splitter.split(scene, parts)
        found, *others = (part.source.files for part in scenes)
        strays = some_of([file.name for files in others for file in files], shown=1)
        self.reporter.note(f"{strays} cannot be aligned with {found[0].name}, and will be merged apart")
        return self.merge_all(scenes)

    def merge_or_part(self, scene: Scene) -> tuple[int, Parts]:
        """Write the one picture, unless it is done or the frames fall into parts."""
        source, plan = scene.source, self.plan(scene.source)
        alignment = self.aligned.pop(tuple(source.files), None)
        # A benchmark wants one prediction for each burst, and a video one picture of the moment asked for.
        # The frames of a pixel-shift file stay together.
        divisible = plan.format != CHALLENGE and 1 < len(source.files) == source.shape[0]
        to_file = divisible and self.options.to_file
        tools = [*plan.tools, f"{divisible=}, {to_file=}"]
        findings = self.outputs.plan(self.options.out, plan.sources, tools)
        known = None if self.options.overwrite else findings.recall()
        if known:
            return 0, known
        if not self.claim(source, again=known != WHOLE):
            return 0, WHOLE

        findings.remember(None)
        failures = self.counting.failures
        if not (alignment := alignment or self.align(source, scene.reference, divisible)):
            return 0, WHOLE
        if alignment.strays and not to_file:
            parts = self.keep_for_parts(source, alignment)
            self.outputs.release(plan.targets)
        else:
            parts = WHOLE
            self.merge(source, alignment)
            self.report_strays(source, alignment)
        if self.counting.failures == failures:  # or the next run must fail as well, until the cause is gone
            findings.remember(parts)
        return int(not parts), parts

    def keep_for_parts(self, source: Source, alignment: Alignment) -> Parts:
        position = {str(file): index for index, file in enumerate(source.files)}
        strays = [position[frame.name] for frame in alignment.strays]
        found = [position[name] for name in alignment.read if position[name] not in strays]
        self.aligned[tuple(source.files[index] for index in found)] = alignment._replace(strays=[])
        return part_frames(found, strays)

    def report_strays(self, source: Source, alignment: Alignment) -> None:
        """One file holds one scene. Another one left out is a failure, unless the user chose the scene."""
        reference, strays = alignment.used[0].name, alignment.strays
        for frame in strays:
            self.reporter.note(f"{frame.name}: dropped, as it cannot be aligned with {reference}")
        advice = f"give --out a folder to merge {'them' if len(strays) > 1 else 'it'} too"
        if are_a_burst(strays, alignment.used) and self.options.reference is None:
            cause = f"{len(strays)} of {source.shape[0]} frames show something else; {advice}"
            self.reporter.fail(FileError(strays[0].name, cause))
        elif strays:
            self.reporter.note(advice)
