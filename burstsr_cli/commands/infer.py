"""`burstsr infer`"""

import re
from pathlib import Path
from typing import Annotated, Literal

import typer

from burstsr_cli import terminal
from burstsr_cli.commands.options import Device, KeepLocation, Overwrite, out_option


def parse_crop(text: str) -> tuple[int, int, int, int]:
    numbers = re.fullmatch(r"\s*(\d+)[,; ]+(\d+)[,; ]+([1-9]\d*)[,;x ]+([1-9]\d*)\s*", text)
    if not numbers:
        raise typer.BadParameter("give X,Y,WIDTH,HEIGHT in whole pixels", param_hint="--crop")
    x, y, width, height = map(int, numbers.groups())
    return x, y, width, height


def infer(
    inputs: Annotated[
        list[Path],
        typer.Argument(
            metavar="INPUT...",
            help="RAW files, JPEG, HEIC or other pictures, video clips, folders of them, or a data set.",
        ),
    ],
    out: Annotated[Path, out_option("A .dng, .tif, .png, .jpg or .webp file for one burst, or a folder.")],
    scale: Annotated[
        Literal["1", "2", "4"] | None,
        typer.Option(help="Size, in frames. Default: 2, or 4 for challenge bursts."),
    ] = None,
    reference: Annotated[
        int | None,
        typer.Option(
            min=0,
            help="The base frame, from 0 in name order. Default: the sharpest; in data sets, 0.",
        ),
    ] = None,
    frames: Annotated[
        int | None,
        typer.Option(
            min=1, metavar="N", help="Use only the first N frames of each burst. Of a clip: default 16."
        ),
    ] = None,
    at: Annotated[
        float | None,
        typer.Option(
            min=0, max=1e6, metavar="SECONDS", help="The moment in a clip. Default: its sharpest stretch."
        ),
    ] = None,
    fast: Annotated[
        bool,
        typer.Option("--fast", help="For camera RAW: half the time, and a little less fine detail."),
    ] = False,
    model: Annotated[
        str | None,
        typer.Option(
            help="challenge-x4, handheld-x2, fast-x2, developed-x2, baseline, a model file or a run. "
            "Default: by the input.",
            autocompletion=lambda: ["challenge-x4", "handheld-x2", "fast-x2", "developed-x2", "baseline"],
        ),
    ] = None,
    network: Annotated[
        str | None,
        typer.Option(
            metavar="MODULE:FACTORY",
            help="Your own network, or FILE.py:FACTORY(KEY=VALUE, ...). --model has its weights.",
        ),
    ] = None,
    output_format: Annotated[
        Literal["dng", "tif", "png", "jpg", "webp", "bmp", "challenge"] | None,
        typer.Option(
            "--format",
            case_sensitive=False,
            help="For a folder. Default: dng for RAW, jpg for HEIC and video, else the input's own.",
        ),
    ] = None,
    preview: Annotated[
        bool, typer.Option("--preview", help="Also write NAME.preview.png: before and after.")
    ] = False,
    crop: Annotated[
        str | None,
        typer.Option(metavar="X,Y,W,H", help="Merge just this region, in pixels of an upright frame."),
    ] = None,
    wb: Annotated[
        Literal["camera", "auto"], typer.Option(help="White balance: as shot, or estimated from the merge.")
    ] = "camera",
    exposure: Annotated[
        float | None,
        typer.Option(min=-8, max=12, metavar="EV", help="Add to a finished picture's automatic exposure."),
    ] = None,
    soften: Annotated[
        float,
        typer.Option(
            min=0, max=5, metavar="PX", help="Blur the result; 0.6 tames a very sharp lens's halos."
        ),
    ] = 0,
    grain: Annotated[
        float,
        typer.Option(min=0, max=1, metavar="G", help="Keep this share of one frame's noise; try 0.3."),
    ] = 0,
    quality: Annotated[
        int | None, typer.Option(min=1, max=100, metavar="Q", help="Of a JPEG. Default: 95.")
    ] = None,
    location: KeepLocation = False,
    keep_blur: Annotated[
        bool, typer.Option("--keep-blur", help="Do not sharpen a merge of RAW files for a soft lens.")
    ] = False,
    keep_fringes: Annotated[
        bool, typer.Option("--keep-fringes", help="Leave the lens's colour fringes in a merge of RAW files.")
    ] = False,
    gap: Annotated[
        float, typer.Option(min=0, metavar="SECONDS", help="A longer pause between shots starts a new burst.")
    ] = 3,
    device: Device = "auto",
    overwrite: Overwrite = False,
) -> None:
    """Merge bursts of RAW files, pictures or video frames, each into one clean, sharper, larger picture.

    \b
    burstsr infer shots/ --out merged.dng
    burstsr infer card/DCIM --out merged/ --format jpg
    burstsr infer card/DCIM --out merged/ --fast
    burstsr infer clip.mov --at 1.5 --frames 16 --out still.jpg
    burstsr infer synburst-val --out predictions/
    """
    region = parse_crop(crop) if crop is not None else None
    if fast and (model or network):
        raise typer.BadParameter("it picks the model; leave out --model and --network", param_hint="--fast")

    from burstsr_cli.engine.burst.jobs import run
    from burstsr_cli.engine.burst.jobs.options import InferOptions

    options = InferOptions(
        out=out,
        scale=int(scale) if scale else None,
        reference=reference,
        frames=frames,
        at=at,
        fast=fast,
        model=model,
        network=network,
        format=output_format,
        crop=region,
        auto_wb=wb == "auto",
        soften=soften,
        exposure=exposure,
        grain=grain,
        quality=quality,
        location=location,
        keep_fringes=keep_fringes,
        keep_blur=keep_blur,
        gap=gap,
        preview=preview,
        device=device,
        overwrite=overwrite,
    )
    with terminal.progress() as reporter:
        if count := run.infer(inputs, options, reporter):
            terminal.say(f"wrote {out}" if options.to_file else f"wrote {count} merged to {out}")
