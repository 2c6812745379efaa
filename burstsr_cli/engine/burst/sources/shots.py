"""What bursts of RAW files and of developed pictures share: each file is a shot of one camera."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from burstsr_cli.engine.burst.merge.frames import WORKING_BYTES
from burstsr_cli.engine.formats.camera.grouping import CameraBurst
from burstsr_cli.engine.runtime.devices import jobs_that_fit
from burstsr_cli.engine.runtime.parallel import cores


@dataclass(frozen=True)
class ShotSource:
    burst: CameraBurst

    @property
    def name(self) -> str:
        return self.burst.name

    @property
    def files(self) -> list[Path]:
        return self.burst.frames

    def readers(self) -> int:
        """How many of its frames may be read at once."""
        return jobs_that_fit(cores(), WORKING_BYTES * math.prod(self.burst.shots[0].size))

    def describe(self) -> str:
        return self.burst.describe()

    def only(self, files: Sequence[Path], name: str) -> Self:
        shots = tuple(shot for shot in self.burst.shots if shot.path in files)
        return replace(self, burst=replace(self.burst, name=name, shots=shots))
