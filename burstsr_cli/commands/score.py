"""`burstsr score`: predictions against their truth, on any track."""

from collections.abc import Iterable
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from burstsr_cli import terminal
from burstsr_cli.commands.options import Csv, Device, Json, Overwrite
from burstsr_cli.engine.errors import UsageError
from burstsr_cli.engine.storage.spellings import own_name

if TYPE_CHECKING:
    from burstsr_cli.engine.reports.sheet import ScoreSheet
    from burstsr_cli.engine.storage.outputs import Outputs

WORST_IN_TABLE, WORST_IN_REPORT = 5, 24


class Track(StrEnum):
    challenge = "challenge"
    real = "real"
    wb = "wb"
    depth = "depth"


def parse_track(text: str) -> Track:
    if (name := own_name(text.lower())) not in list(Track):
        raise typer.BadParameter(f"'{text}' is not one of {', '.join(Track)}")
    return Track(name)


def score(
    predictions: Annotated[
        list[Path],
        typer.Argument(metavar="PRED", help="The predictions. --track wb takes one for each fold."),
    ],
    truth: Annotated[Path, typer.Argument(metavar="GT", help="The truth: a path, or a name in the config.")],
    track: Annotated[
        Track,
        typer.Option(
            parser=parse_track,
            metavar=f"<{'|'.join(Track)}>",
            help="What to measure.",
            autocompletion=lambda: list(Track),
        ),
    ] = Track.challenge,
    json: Json = False,
    csv: Csv = None,
    report: Annotated[Path | None, typer.Option(help="Also write one self-contained HTML page.")] = None,
    worst: Annotated[
        int | None,
        typer.Option(
            min=0,
            help=f"Worst images to show. Default: {WORST_IN_TABLE}, in the report {WORST_IN_REPORT}.",
        ),
    ] = None,
    border: Annotated[
        int | None, typer.Option(min=0, help="Burst tracks: pixels left out on each side. Default: 40.")
    ] = None,
    bursts: Annotated[
        Path | None, typer.Option(help="Burst tracks: where the frames are, if GT holds truth alone.")
    ] = None,
    flow: Annotated[
        str | None,
        typer.Option(
            help="Real track: pwcnet, builtin or a weight file. Default: pwcnet once it is downloaded.",
            autocompletion=lambda: ["auto", "pwcnet", "builtin"],
        ),
    ] = None,
    white_balanced: Annotated[
        bool, typer.Option("--white-balanced", help="Real track: white-balance and rescale before measuring.")
    ] = False,
    units: Annotated[
        str | None, typer.Option(help="Depth track: mm, cm, m, or a number of units a metre.")
    ] = None,
    device: Device = "auto",
    overwrite: Overwrite = False,
) -> None:
    """Score predictions against their truth.

    The challenge track measures PSNR and SSIM, and the real track does so after aligning. wb measures the
    angular error of illuminants, and depth the error of depth maps.

    \b
    Examples:
      burstsr score pred/ synburst-val --report report.html
      burstsr score --track real pred/ burstsr-val --json
    """
    for option, given, tracks in (
        ("more than one PRED", len(predictions) > 1, [Track.wb]),
        ("--border", border is not None, [Track.challenge, Track.real]),
        ("--bursts", bursts, [Track.challenge, Track.real]),
        ("--flow", flow, [Track.real]),
        ("--white-balanced", white_balanced, [Track.real]),
        ("--units", units, [Track.depth]),
    ):
        if given and track not in tracks:
            raise UsageError(f"{option} needs --track {' or '.join(tracks)}")

    truth, bursts = located(truth), bursts and located(bursts)
    job = {"PRED": predictions, "GT": truth, "track": str(track), "border": border, "flow": flow}
    job |= {"white-balanced": white_balanced, "units": units}
    targets = [path for path in (csv, report) if path]
    outputs = claim(targets, [*predictions, truth], job, overwrite)  # refuse before the work, not after it

    with terminal.progress() as reporter:
        if track == Track.wb:
            from burstsr_cli.engine.colour.scoring import score_illuminants

            sheet = score_illuminants(predictions, truth, reporter)
        elif track == Track.depth:
            from burstsr_cli.engine.depth.scoring import score_depth

            sheet = score_depth(predictions[0], truth, reporter=reporter, units=units)
        else:
            from burstsr_cli.engine.burst.scoring.folders import score_bursts
            from burstsr_cli.engine.burst.scoring.metrics import BORDER
            from burstsr_cli.engine.burst.scoring.protocols import AlignedProtocol, Protocol

            border = BORDER if border is None else border
            real = track == Track.real
            protocol = (
                AlignedProtocol(border, flow or "auto", device, white_balanced) if real else Protocol(border)
            )
            sheet = score_bursts(predictions[0], truth, protocol, bursts, reporter)
        if reporter.failures:
            reporter.note(f"no score: a mean without the {reporter.failures} named above would mislead")

    for name, cause in sheet.left_out.items():
        terminal.note(f"{name} is left out: {cause}")
    if json:
        terminal.print_json(sheet.to_json())
    else:
        print_sheet(sheet, WORST_IN_TABLE if worst is None else worst)

    if outputs:
        from burstsr_cli.engine.reports.files import encode_csv, encode_report

        outputs.protect(sheet.sources)
        if csv:
            outputs.write(csv, encode_csv(sheet))
        if report:
            with terminal.progress() as reporter:
                outputs.write(
                    report, encode_report(sheet, WORST_IN_REPORT if worst is None else worst, reporter)
                )
        terminal.note(f"wrote {' and '.join(map(str, targets))}")


def located(name: Path) -> Path:
    """Reading the config is slow next to scoring a few bursts, so an existing path goes without."""
    if name.exists():
        return name
    from burstsr_cli.engine.storage.settings import find_dataset

    return find_dataset(name)


def claim(targets: list[Path], inputs: Iterable[Path], job: object, overwrite: bool) -> "Outputs | None":
    """The same command may refresh its own files. Any other file needs --overwrite."""
    from burstsr_cli.engine.storage.outputs import Outputs

    if not targets:
        return None
    outputs = Outputs(targets[0], inputs, job, overwrite, kind="score")
    outputs.wanted(targets)
    return outputs


def print_sheet(sheet: "ScoreSheet", worst: int) -> None:
    if names := sheet.worst_first()[:worst]:
        header = ["Worst", *(column.heading for column in sheet.columns)]
        terminal.print_table(header, ([name, *sheet.formatted(sheet.images[name])] for name in names))
        terminal.say("")
    for label, value in sheet.totals():
        terminal.say(f"{label}: {value}")
    terminal.say(f"Measured in {sheet.space}.")
