"""What merging a data set and merging camera files share: the models, the outputs, and what is left to do."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

import imagesize

from burstsr_cli.engine.burst.jobs.merge_log import record_merge
from burstsr_cli.engine.burst.jobs.options import InferOptions
from burstsr_cli.engine.burst.merge.loading import FAST_MODELS, load_merger
from burstsr_cli.engine.burst.merge.merger import Merger
from burstsr_cli.engine.burst.sources.source import CHALLENGE
from burstsr_cli.engine.reporting import Reporter
from burstsr_cli.engine.runtime.devices import own_share, process_rank
from burstsr_cli.engine.storage.outputs import Outputs, Tool
from burstsr_cli.engine.storage.settings import Role

KIND = "infer"
Burst = TypeVar("Burst")


@dataclass(frozen=True)
class Plan:
    """How one burst is to be merged. One card may hold bursts of several kinds."""

    merger: Merger
    format: str
    scale: int
    sources: list[Path]
    tools: list[Tool]
    targets: list[Path]  # the result's file, then the preview's if there is to be one


class MergeJob(ABC, Generic[Burst]):
    def __init__(
        self, bursts: Sequence[Burst], inputs: Iterable[Path], options: InferOptions, reporter: Reporter
    ):
        self.options, self.reporter = options, reporter
        self.mergers: dict[Role, Merger] = {}
        self.tools: dict[Role, list[Tool]] = {}
        self.plans = [self.plan(burst) for burst in bursts]
        models = [path for merger in self.mergers.values() for path in merger.files]
        self.outputs = Outputs(options.out, [*inputs, *models], options, options.overwrite, kind=KIND)
        for role, merger in self.mergers.items():
            if options.fast and role not in FAST_MODELS:
                reporter.note(f"--fast is for camera RAW, so {role} bursts are merged by {merger.name}")
            if merger.untrained:
                reporter.note(f"{merger.name} has random weights: its results serve for timing alone")
            elif merger.purpose not in (None, "handheld" if role == "real" else role):
                reporter.note(f"{merger.name} was trained on {merger.purpose} bursts, and these are {role}")
        if len(share := own_share(list(zip(bursts, self.plans)))) < len(bursts):
            reporter.note("process {} of {} takes {} bursts".format(*process_rank(), len(share)))
        self.share = [burst for burst, _ in share]
        self.began = time.perf_counter()

    @abstractmethod
    def plan(self, burst: Burst) -> Plan: ...

    def claim(self, burst: Burst, again: bool = False) -> bool:
        """Whether it is still to be merged."""
        plan = self.plan(burst)
        return self.outputs.wanted(plan.targets, plan.sources, plan.tools, again)

    def make_plan(
        self, name: str, files: Sequence[Path], role: Role, default_format: str, scale: int
    ) -> Plan:
        """The user's options, over a burst's own defaults."""
        options = self.options
        output_format = options.output_format(default_format)
        if role not in self.mergers:
            model = FAST_MODELS.get(role) if options.fast else options.model
            self.mergers[role] = load_merger(role, model, options.device, options.network)
            self.tools[role] = self.mergers[role].identity()
        merger, targets = self.mergers[role], options.targets(name, output_format)
        return Plan(merger, output_format, options.scale or scale, list(files), self.tools[role], targets)

    def cost(self) -> dict[str, int | None]:
        """The model's size, and its work for the first burst that has a result."""
        plan = next(plan for plan in self.plans if plan.targets[0].exists())
        w, h = (int(side) // (2 * plan.scale) for side in imagesize.get(plan.targets[0]))
        parameters, multiply_adds = plan.merger.cost((len(plan.sources), 4, h, w))
        return {"parameters": parameters, "multiply_adds": multiply_adds}

    def conclude(self, done: int) -> None:
        """Say what was skipped, and keep a challenge run's cost for `submit` and `score`."""
        self.outputs.note_skipped(self.reporter)
        if (done or self.outputs.skipped) and self.plans[0].format == CHALLENGE and not self.options.to_file:
            merger = self.plans[0].merger
            each = (time.perf_counter() - self.began) / done if done else None
            cost = self.cost() if done else {}
            record_merge(
                self.options.out, each, str(merger.device), merger.name, untrained=merger.untrained, **cost
            )
            if each:
                self.reporter.note(f"{merger.name} on {merger.device}: {1000 * each:.0f} ms a burst")
