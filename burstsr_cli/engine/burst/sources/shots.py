"""What bursts of RAW files and of developed pictures share: each file is a shot of one camera."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from burstsr_cli.engine.formats.camera.grouping import CameraBurst


@dataclass(frozen=True)
class ShotSource:
    burst: CameraBurst

    @property
    def name(self) -> str:
        return self.burst.name

    @property
    def files(self) -> list[Path]:
        return self.burst.frames

    def describe(self) -> str:
        return self.burst.describe()

    def only(self, files: Sequence[Path], name: str) -> Self:
        shots = tuple(shot for shot in self.burst.shots if shot.path in files)
        return replace(self, burst=replace(self.burst, name=name, shots=shots))
