"""`burstsr wb`: estimate the light's colour, and correct photos for it."""

import math
from pathlib import Path
from typing import Annotated, Literal

import typer

from burstsr_cli import terminal
from burstsr_cli.commands import options
from burstsr_cli.engine.errors import UsageError


def wb(
    images: Annotated[
        list[Path],
        typer.Argument(
            metavar="IMAGE...", help="Camera RAW, DNG, PNG, TIFF or JPEG files, or folders of them."
        ),
    ],
    out: Annotated[
        Path | None,
        typer.Option(
            "--out", "-o", help="A folder, or a file name for one photo. Without it, no picture is written."
        ),
    ] = None,
    method: Annotated[
        Literal["fc4", "grey-world", "white-patch", "shades-of-grey", "grey-edge"],
        typer.Option(case_sensitive=False, help="The learned estimator, or a classical one."),
    ] = "fc4",
    confidence: Annotated[
        bool, typer.Option("--confidence", help="Also write NAME.confidence.png: which regions decided.")
    ] = False,
    file_format: Annotated[
        Literal["png", "jpg", "tif"],
        typer.Option("--format", case_sensitive=False, help="Of the pictures in a folder; tif has 16 bits."),
    ] = "png",
    encoding: Annotated[
        Literal["auto", "linear", "srgb"],
        typer.Option(
            case_sensitive=False, help="Of files other than RAW. auto: 8 bits are sRGB, more are linear."
        ),
    ] = "auto",
    black: Annotated[
        float | None,
        typer.Option(min=0, help="Black level in the file's counts. Default: a RAW's own, else 0."),
    ] = None,
    white: Annotated[
        float | None,
        typer.Option(min=0, help="The count at which files other than RAW clip. Default: detected."),
    ] = None,
    mask: Annotated[
        Path | None, typer.Option(help="A picture, stretched over each photo. Its black parts have no vote.")
    ] = None,
    model: Annotated[
        str | None, typer.Option(help="A model file or a training run. Default: the bundled model.")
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
      burstsr wb linear-pngs/ --black 2048 --csv illuminants.csv
    """
    if not math.isfinite((black or 0) + (white or 0)) or (white is not None and white <= (black or 0)):
        raise UsageError("--black and --white must be finite, with white above black")

    from burstsr_cli.engine.colour.balancing import Method
    from burstsr_cli.engine.colour.batch import Settings, balance_files
    from burstsr_cli.engine.storage.settings import find_dataset

    with terminal.progress() as reporter:
        estimates = balance_files(
            [find_dataset(name) for name in images],
            out,
            Method(method, model, device),
            Settings(encoding, black, white, mask, f".{file_format}", confidence),
            table=csv,
            overwrite=overwrite,
            workers=workers,
            reporter=reporter,
        )
        if as_json:
            results = {
                name: {"illuminant": found.illuminant.tolist(), "gains": found.gains.tolist()}
                for name, found in estimates.items()
            }
            terminal.print_json({"method": method, "images": results})
        elif estimates:
            terminal.print_table(
                ["Image", "R", "G", "B", "Red gain", "Blue gain"],
                (
                    [name, *(f"{value:.4f}" for value in (*found.illuminant, *found.gains[::2]))]
                    for name, found in estimates.items()
                ),
            )
