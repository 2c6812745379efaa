"""What merging a data set and merging camera files share: the model, the outputs, and what is left to do."""

import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Generic, TypeVar

from burstsr_cli.engine.burst.jobs.merge_log import record_merge
from burstsr_cli.engine.burst.jobs.options import CHALLENGE, InferOptions
from burstsr_cli.engine.burst.model.loading import load_model
from burstsr_cli.engine.formats.camera.grouping import RawBurst
from burstsr_cli.engine.formats.datasets.burst_sets import StoredBurst
from burstsr_cli.engine.reporting import Reporter
from burstsr_cli.engine.runtime.devices import own_share, process_rank
from burstsr_cli.engine.storage.outputs import Outputs
from burstsr_cli.engine.storage.settings import Role

Burst = TypeVar("Burst", bound=StoredBurst | RawBurst)


class MergeJob(Generic[Burst]):
    default_format: str
    default_scale: int

    def __init__(
        self,
        role: Role,
        bursts: Sequence[Burst],
        inputs: Iterable[Path],
        options: InferOptions,
        reporter: Reporter,
    ):
        self.role, self.options, self.reporter = role, options, reporter
        self.format, self.scale = (
            options.output_format(self.default_format),
            options.scale or self.default_scale,
        )
        self.bits = 16 if self.format == "tif" else 8  # of a finished picture
        self.model = model = load_model(role, options.model, options.device, options.network)
        self.outputs = Outputs(options.out, [*inputs, *model.files], options, options.overwrite)
        if len(share := own_share(bursts)) < len(bursts):
            reporter.note("process {} of {} takes {} bursts".format(*process_rank(), len(share)))
        self.todo: list[Burst] = [
            burst
            for burst in share
            if self.outputs.wanted(options.targets(burst.name, self.format), [*burst.frames, *model.files])
        ]
        self.began = time.perf_counter()

    def conclude(self, done: int) -> None:
        """Say what was skipped, and keep a challenge run's time for `submit`."""
        self.outputs.note_skipped(self.reporter)
        if self.format == CHALLENGE and not self.options.to_file and (done or self.outputs.skipped):
            each = (time.perf_counter() - self.began) / done if done else None
            record_merge(self.options.out, each, str(self.model.device), self.model.name)
            if each:
                self.reporter.note(f"{self.model.name} on {self.model.device}: {1000 * each:.0f} ms a burst")
