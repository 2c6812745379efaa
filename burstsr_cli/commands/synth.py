"""`burstsr synth`: make bursts from photos."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from burstsr_cli import terminal
from burstsr_cli.commands import options


def synth(
    src: Annotated[
        Path, typer.Option(help="A folder of photos, one photo, Zurich's root, or a name from the config.")
    ],
    out: Annotated[Path, typer.Option("--out", "-o", help="The folder for bursts/ and gt/.")],
    kind: Annotated[
        Literal["challenge", "handheld", "developed"],
        typer.Option(
            case_sensitive=False,
            help="NTIRE's 4x PNG bursts, a hand-held camera's 2x DNG bursts, or a phone's JPEGs.",
        ),
    ] = "challenge",
    count: Annotated[
        int | None,
        typer.Option(min=1, max=100_000, help="Bursts to make. Default: one a photo, 300 at most."),
    ] = None,
    seed: options.Seed = 0,
    split: Annotated[
        Literal["train", "test"] | None,
        typer.Option(case_sensitive=False, help="Which of Zurich's splits. Default: train."),
    ] = None,
    frames: Annotated[int, typer.Option(help="Frames a burst, 1 to 100.")] = 14,
    size: Annotated[int, typer.Option(help="The truth's side in pixels, 4096 at most.")] = 384,
    scale: Annotated[
        int | None, typer.Option(help="challenge: truth pixels a mosaic pixel, 1 to 8. Default: 4.")
    ] = None,
    border: Annotated[
        int, typer.Option(help="Pixels of photo around the truth, for moved frames to see.")
    ] = 24,
    max_shift: Annotated[
        float | None, typer.Option(help="In truth pixels. Default: 24; 8 for handheld, 6 for developed.")
    ] = None,
    max_rotation: Annotated[
        float | None, typer.Option(help="In degrees. Default: 1 for challenge, else 0.573.")
    ] = None,
    max_shear: Annotated[float | None, typer.Option(help="challenge: shear jitter. Default: 0.")] = None,
    max_zoom: Annotated[
        float | None, typer.Option(help="challenge: scale jitter, as a natural log. Default: 0.")
    ] = None,
    max_aspect: Annotated[
        float | None, typer.Option(help="challenge: aspect jitter, as a natural log. Default: 0.")
    ] = None,
    interpolation: Annotated[
        Literal["bilinear", "lanczos"] | None,
        typer.Option(case_sensitive=False, help="challenge: for warping and shrinking. Default: bilinear."),
    ] = None,
    noise: Annotated[bool, typer.Option(help="Add shot and read noise.")] = True,
    noise_level: Annotated[
        float | None,
        typer.Option(metavar="SHOT", help="Fix the shot noise. NTIRE draws it from 0.0001 to 0.012."),
    ] = None,
    read_noise: Annotated[
        float | None,
        typer.Option(metavar="VARIANCE", help="Fix the read noise. Default: it follows the shot noise."),
    ] = None,
    random_ccm: Annotated[bool, typer.Option(help="Draw a colour matrix.")] = True,
    random_gains: Annotated[bool, typer.Option(help="Draw white-balance and brightness gains.")] = True,
    smoothstep: Annotated[bool, typer.Option(help="Undo the tone curve.")] = True,
    gamma: Annotated[bool, typer.Option(help="Undo the gamma.")] = True,
    flow: Annotated[
        bool, typer.Option("--flow", help="Also write the true motion, as gt/NNNN/flow.npy.")
    ] = False,
    workers: options.Workers = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Make noisy bursts, with their truth, from photos.

    \b
    Examples:
      burstsr synth --src photos/ --out set/
      burstsr synth --src zurich --split test --out val/ --count 50 --flow
      burstsr synth --src photos/ --out shaky/ --kind handheld --size 1024
    """
    from burstsr_cli.engine.burst.synthesis.sets import write_set
    from burstsr_cli.engine.burst.synthesis.single import make_options
    from burstsr_cli.engine.formats.datasets.photos import find_photos
    from burstsr_cli.engine.storage.settings import find_dataset

    shape = {"frames": frames, "size": size, "scale": scale, "border": border, "interpolation": interpolation}
    motion = {
        "max_shift": max_shift,
        "max_rotation": max_rotation,
        "max_shear": max_shear,
        "max_zoom": max_zoom,
        "max_aspect": max_aspect,
    }
    camera = {
        "random_ccm": random_ccm,
        "random_gains": random_gains,
        "smoothstep": smoothstep,
        "gamma": gamma,
        "noise": noise,
        "noise_level": noise_level,
        "read_noise": read_noise,
    }
    given = {key: value for key, value in {**shape, **motion, **camera}.items() if value is not None}
    chosen, source = make_options(kind, **given), find_dataset(src)
    photos = find_photos(source, split)
    with terminal.progress() as reporter:
        made = write_set(
            photos,
            out,
            chosen,
            photo_folders=[source],
            count=count,
            seed=seed,
            flow=flow,
            workers=workers,
            overwrite=overwrite,
            reporter=reporter,
        )
        terminal.say(f"{made} {kind} burst{'' if made == 1 else 's'} in {out}")
