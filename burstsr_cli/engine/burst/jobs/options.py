"""What the user asked of one `infer` run."""

from dataclasses import dataclass, field
from pathlib import Path

from burstsr_cli.engine.burst.sources.source import CHALLENGE, Request
from burstsr_cli.engine.errors import UsageError
from burstsr_cli.engine.formats.images import PREVIEW_ENDING
from burstsr_cli.engine.formats.pictures.writing import FORMAT_OF
from burstsr_cli.engine.storage.destination import Destination

FORMATS = {".dng": "dng"} | FORMAT_OF


@dataclass(frozen=True)
class InferOptions:
    """Its `repr` holds all that shapes a result, by which a second run knows what is done."""

    out: Path = field(repr=False)
    scale: int | None = None
    reference: int | None = None
    frames: int | None = None  # only the first so many of each burst, or so many of a clip
    at: float | None = None  # seconds into a clip
    fast: bool = False
    model: str | None = None
    network: str | None = None
    format: str | None = None
    crop: tuple[int, int, int, int] | None = None  # x, y, width, height in the upright frame
    auto_wb: bool = False
    soften: float = 0
    exposure: float | None = None  # EV, for finished pictures
    grain: float = 0
    quality: int | None = None
    location: bool = False
    keep_fringes: bool = False
    keep_blur: bool = False
    gap: float = field(default=3, repr=False)
    preview: bool = field(default=False, repr=False)
    device: str = field(default="auto", repr=False)
    overwrite: bool = field(default=False, repr=False)

    @property
    def destination(self) -> Destination:
        return Destination.of(self.out, FORMATS)

    @property
    def to_file(self) -> bool:
        return self.destination.is_file

    @property
    def gain(self) -> float | None:
        return None if self.exposure is None else 2**self.exposure

    def request(self, output_format: str, scale: int) -> Request:
        return Request(
            output_format,
            scale,
            cropped=bool(self.crop),
            auto_wb=self.auto_wb,
            exposure=self.gain,
            preview=self.preview,
            quality=self.quality,
            location=self.location,
        )

    def output_format(self, default: str) -> str:
        if not self.to_file:
            return self.format or default
        named = FORMATS[self.out.suffix.lower()]
        if named == "png" and (self.format or default) == CHALLENGE:
            return CHALLENGE
        if self.format not in (None, named):
            raise UsageError(f"--format {self.format} does not fit --out {self.out}")
        return named

    def targets(self, name: str, output_format: str) -> list[Path]:
        """The result's file, then the preview's if there is to be one."""
        suffix = "png" if output_format == CHALLENGE else output_format
        result = self.destination.target(f"{name}.{suffix}")
        return [result, result.with_name(result.stem + PREVIEW_ENDING)] if self.preview else [result]
