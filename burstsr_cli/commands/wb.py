"""`burstsr wb`: estimate the light's colour, and correct photos for it."""

import math
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from burstsr_cli import terminal
from burstsr_cli.commands import options
from burstsr_cli.engine.errors import UsageError

if TYPE_CHECKING:
    from burstsr_cli.engine.colour.batch import Finding


def table_cells(found: "Finding") -> list[str]:
    return [
        " ".join(f"{value:.3f}" for value in found.illuminant),
        "-" if found.kelvin is None else str(found.kelvin),
        "-" if found.tint is None else f"{found.tint:+}",
        "-" if found.uncertainty is None else f"{found.uncertainty:.1f} deg",
        " ".join(f"{value:.3f}" for value in found.gains),
    ]


def wb(
    images: Annotated[
        list[Path],
        typer.Argument(
            metavar="IMAGE...", help="Camera RAW, JPEG, HEIC, PNG or TIFF files, or folders of them."
        ),
    ],
    out: Annotated[
        Path | None,
        options.out_option("A folder, or a file name for one photo. Without it, no picture is written."),
    ] = None,
    method: Annotated[
        Literal["learned", "grey-world", "white-patch", "shades-of-grey", "grey-edge", "fc4"],
        typer.Option(case_sensitive=False, help="A network, or a formula. fc4 is learned's old name."),
    ] = "learned",
    strength: Annotated[
        float,
        typer.Option(min=0, max=2, help="Scales the correction; 0 keeps the photo's own balance."),
    ] = 1,
    confidence: Annotated[
        bool, typer.Option("--confidence", help="Also write NAME.confidence.png: which regions decided.")
    ] = False,
    file_format: Annotated[
        Literal["png", "jpg", "tif"] | None,
        typer.Option(
            "--format",
            case_sensitive=False,
            help="Of the pictures in a folder. Default: their own, and png for RAW.",
        ),
    ] = None,
    keep_location: options.KeepLocation = False,
    encoding: Annotated[
        Literal["auto", "linear", "srgb"],
        typer.Option(
            case_sensitive=False,
            help="Of files other than RAW. auto: by the profile; else 8 bits are sRGB, more are linear.",
        ),
    ] = "auto",
    black: Annotated[
        float | None,
        typer.Option(min=0, help="Black level, in counts. Default: a RAW's or a labelled set's, else 0."),
    ] = None,
    white: Annotated[
        float | None,
        typer.Option(min=0, help="The count at which files other than RAW clip. Default: detected."),
    ] = None,
    mask: Annotated[
        Path | None, typer.Option(help="A picture, stretched over each photo. Its black parts have no vote.")
    ] = None,
    model: Annotated[
        str | None, typer.Option(help="A model file or a training run. Default: the bundled models.")
    ] = None,
    as_json: options.Json = False,
    csv: options.Csv = None,
    device: options.Device = "cpu",
    workers: options.Workers = None,
    overwrite: options.Overwrite = False,
) -> None:
    """White-balance photos from any camera.

    \b
    Examples:
      burstsr wb photo.dng --out balanced/
      burstsr wb holiday/ --out balanced/ --strength 0.7
      burstsr wb linear-pngs/ --black 2048 --csv illuminants.csv
    """
    if not math.isfinite((black or 0) + (white or 0)) or (white is not None and white <= (black or 0)):
        raise UsageError("--black and --white must be finite, with white above black")

    from burstsr_cli.engine.colour.batch import Settings, balance_files
    from burstsr_cli.engine.colour.methods import Method
    from burstsr_cli.engine.storage.settings import find_dataset

    with terminal.progress() as reporter:
        estimator, suffix = Method(method, model, device), file_format and f".{file_format}"
        findings = balance_files(
            [find_dataset(name) for name in images],
            out,
            estimator,
            Settings(encoding, black, white, mask, suffix, confidence, strength, keep_location),
            table=csv,
            overwrite=overwrite,
            workers=workers,
            reporter=reporter,
        )
        if as_json:
            results = {name: asdict(found) for name, found in findings.items()}
            terminal.print_json({"method": estimator.name, "images": results})
        elif findings:
            terminal.print_table(
                ["Image", "Light (R G B)", "Kelvin", "Tint", "Unsure by", "Gains (R G B)"],
                ([name, *table_cells(found)] for name, found in findings.items()),
            )
