"""`burstsr denoise`: clean depth maps."""

from pathlib import Path
from typing import Annotated

import typer

from burstsr_cli import terminal
from burstsr_cli.commands import options


def denoise(
    depth: Annotated[
        list[Path], typer.Argument(help="Depth maps (16- or 8-bit PNG, TIFF, PFM, .npy), or folders of them.")
    ],
    out: Annotated[Path, options.out_option("A folder, or a file name for one map.")],
    strength: Annotated[
        float, typer.Option(help="The prior's weight: 0 changes nothing, 0.05 is gentle, 10 is strong.")
    ] = 1,
    fill: Annotated[bool, typer.Option("--fill", help="Fill the holes too.")] = False,
    keep_outlines: Annotated[
        bool, typer.Option("--keep-outlines", help="Leave ragged outlines as they are, as for foliage.")
    ] = False,
    invalid: Annotated[
        list[float] | None,
        typer.Option(
            metavar="VALUE",
            help="A stored value that also means 'no reading', such as 255. May be repeated.",
        ),
    ] = None,
    mask: Annotated[
        bool,
        typer.Option(
            "--mask", help="Also write NAME.mask.png: 0 unchanged, 85 smoothed, 170 replaced, 255 filled."
        ),
    ] = False,
    preview: Annotated[
        bool, typer.Option("--preview", help="Also write NAME.preview.png: lit surfaces, before and after.")
    ] = False,
    units: Annotated[
        str | None,
        typer.Option(
            help="mm, cm, m, or the units in a metre (5000 for TUM), for the figures printed. "
            "Default: mm for integers, m for floats.",
            autocompletion=lambda: ["mm", "cm", "m"],
        ),
    ] = None,
    model: Annotated[
        str | None, typer.Option(help="A model file or a training run. Default: the bundled model.")
    ] = None,
    device: options.Device = "auto",
    overwrite: options.Overwrite = False,
) -> None:
    """Clean a depth camera's frames, and keep their edges, holes, format and units.

    Example: burstsr denoise depth/ --out clean/ --preview
    """
    from burstsr_cli.engine.depth.batch import denoise_files
    from burstsr_cli.engine.storage.settings import find_dataset

    inputs = [find_dataset(name) for name in depth]
    with terminal.progress() as reporter:
        for path, summary in denoise_files(
            inputs,
            out,
            strength=strength,
            fill=fill,
            keep_outlines=keep_outlines,
            invalid=invalid or (),
            preview=preview,
            mask=mask,
            units=units,
            model=model,
            device=device,
            overwrite=overwrite,
            reporter=reporter,
        ):
            terminal.say(f"{path}: {summary}")
