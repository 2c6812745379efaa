"""`burstsr score`: predictions against their truth, on any track."""

import math
import os
from collections.abc import Iterable
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from burstsr_cli import terminal
from burstsr_cli.commands.options import Csv, Device, Json, Overwrite
from burstsr_cli.engine.errors import UsageError
from burstsr_cli.engine.reporting import Reporter
from burstsr_cli.engine.storage.spellings import own_name

if TYPE_CHECKING:
    from burstsr_cli.engine.burst.scoring.protocols import Protocol
    from burstsr_cli.engine.reports.standings import Standings
    from burstsr_cli.engine.storage.outputs import Outputs

WORST_IN_TABLE, WORST_IN_REPORT = 5, 24
OTHERS_A_WORST = 0.25  # the report's best and typical cases


class Track(StrEnum):
    challenge = "challenge"
    real = "real"
    wb = "wb"
    depth = "depth"


BURST_TRACKS = [Track.challenge, Track.real]


def parse_track(text: str) -> Track:
    if (name := own_name(text.lower())) not in list(Track):
        raise typer.BadParameter(f"'{text}' is not one of {', '.join(Track)}")
    return Track(name)


def score(
    predictions: Annotated[
        list[Path],
        typer.Argument(
            metavar="PRED", help="The predictions: one for each method, or with --track wb for each fold."
        ),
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
    table: Annotated[
        Literal["markdown", "latex"] | None,
        typer.Option(case_sensitive=False, help="Print just the table of methods, ready to paste."),
    ] = None,
    by_noise: Annotated[
        bool, typer.Option("--by-noise", help="With --table: a column for each noise level.")
    ] = False,
    names: Annotated[
        list[str] | None,
        typer.Option("--name", help="A method's name, once for each PRED. Default: its folder's."),
    ] = None,
    against: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="The method that the table's differences are from. Default: the first."
        ),
    ] = None,
    lpips: Annotated[
        bool, typer.Option("--lpips", help="Burst tracks: also LPIPS; needs `burstsr download lpips`.")
    ] = False,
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
    typical: Annotated[
        int | None,
        typer.Option(min=0, help="Images about the median in the report. Default: a quarter of --worst."),
    ] = None,
    best: Annotated[
        int | None, typer.Option(min=0, help="Best images in the report. Default: a quarter of --worst.")
    ] = None,
    crops: Annotated[
        Path | None,
        typer.Option(help="Burst tracks: also save crops of every method, for a figure, in this folder."),
    ] = None,
    crop: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME[:X,Y,W,H]",
            help="Which; may be repeated. Default: the worst, median and best image.",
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
    """Score predictions against their truth, or compare methods.

    The challenge track measures PSNR and SSIM, and the real track does so after aligning. wb measures the
    angular error of illuminants, and depth the error of depth maps.

    \b
    Examples:
      burstsr score pred/ synburst-val --report report.html
      burstsr score --track real pred/ burstsr-val --json
      burstsr score ours/ theirs/ synburst-val --table latex
    """
    for option, given, tracks in (
        ("--border", border is not None, BURST_TRACKS),
        ("--bursts", bursts, BURST_TRACKS),
        ("--lpips", lpips, BURST_TRACKS),
        ("--crops", crops, BURST_TRACKS),
        ("--flow", flow, [Track.real]),
        ("--white-balanced", white_balanced, [Track.real]),
        ("--units", units, [Track.depth]),
    ):
        if given and track not in tracks:
            raise UsageError(f"{option} needs --track {' or '.join(tracks)}")
    for wrong, message in (
        (table and json, "give --table or --json, not both"),
        (by_noise and not table, "--by-noise needs --table; the other outputs always have the noise levels"),
        (crop and not crops, "--crop needs --crops, the folder to save in"),
        ((typical, best) != (None, None) and not report, "--typical and --best need --report"),
    ):
        if wrong:
            raise UsageError(message)

    from burstsr_cli.commands import score_output

    truth, bursts = located(truth), bursts and located(bursts)
    methods = name_methods(predictions[:1] if track == Track.wb else predictions, names)
    comparing = bool(table) or len(methods) > 1
    job = {"PRED": predictions, "GT": truth, "track": str(track), "border": border, "flow": flow}
    job |= {"white-balanced": white_balanced, "units": units}
    inputs, targets = [*predictions, truth], [path for path in (csv, report) if path]
    outputs = claim(targets, inputs, job, overwrite) if targets else None  # refuse before the work

    with terminal.progress() as reporter:
        if track in BURST_TRACKS:
            from burstsr_cli.engine.burst.scoring.folders import score_bursts

            protocol = make_protocol(track, border, flow, white_balanced, lpips, device)
            standings = score_bursts(methods, truth, protocol, bursts, comparing, reporter)
        else:
            standings = score_other(track, methods, predictions, truth, units, reporter)
        if reporter.failures:
            reporter.note(f"no score: a mean without the {reporter.failures} named above would mislead")
    if against:
        standings.reference = standings.named(against)
    if track in BURST_TRACKS and (comparing or report):
        add_costs(standings, methods)
    figure = score_output.figure_files(standings, crops, crop or []) if crops else {}

    for name, cause in standings.sheet.left_out.items():
        terminal.note(f"{name} is left out: {cause}")
    if table:
        score_output.print_markup(standings, table, by_noise)
    elif json:
        terminal.print_json((standings if comparing else standings.sheet).to_json())
    elif comparing:
        score_output.print_several(standings)
    else:
        score_output.print_one(standings, WORST_IN_TABLE if worst is None else worst)

    if outputs:
        from burstsr_cli.engine.reports.files import encode_csv, encode_report

        outputs.protect(path for method in standings.methods for path in method.sheet.sources)
        if csv:
            outputs.write(csv, encode_csv(standings))
        if report:
            with terminal.progress() as reporter:
                outputs.write(
                    report, encode_report(standings, pictured(standings, worst, typical, best), reporter)
                )
        terminal.note(f"wrote {' and '.join(map(str, targets))}")
    if figure:
        saved = claim(list(figure), inputs, job, overwrite)
        for path, content in figure.items():
            saved.write(path, content)
        terminal.note(f"wrote {len(figure)} pictures to {crops}")


def name_methods(paths: list[Path], given: list[str] | None) -> dict[str, Path]:
    """By default a method has its folder's name, after as many parents as tell it from the others."""
    if given:
        if len(given) != len(paths) or len({name.casefold() for name in given}) < len(given):
            raise UsageError(f"--name takes {len(paths)} different names, one for each method")
        return dict(zip(given, paths))
    places = [Path(os.path.abspath(path)).parts for path in paths]  # noqa: PTH100 (folds `..`, keeps links)
    for depth in range(1, max(map(len, places)) + 1):
        if len(methods := {"/".join(parts[-depth:]): path for parts, path in zip(places, paths)}) == len(
            paths
        ):
            return methods
    raise UsageError("the same PRED is given twice")


def make_protocol(
    track: Track, border: int | None, flow: str | None, white_balanced: bool, lpips: bool, device: str
) -> "Protocol":
    from burstsr_cli.engine.burst.scoring.metrics import BORDER
    from burstsr_cli.engine.burst.scoring.protocols import AlignedProtocol, Protocol

    border = BORDER if border is None else border
    real = track == Track.real
    protocol = AlignedProtocol(border, flow or "auto", device, white_balanced) if real else Protocol(border)
    if lpips:
        from burstsr_cli.engine.burst.scoring.lpips import Lpips

        protocol.lpips = Lpips(device)
    return protocol


def score_other(
    track: Track,
    methods: dict[str, Path],
    folds: list[Path],
    truth: Path,
    units: str | None,
    reporter: Reporter,
) -> "Standings":
    from burstsr_cli.engine.reports.standings import Method, Standings

    if track == Track.wb:
        from burstsr_cli.engine.colour.scoring import score_illuminants

        scored = [Method(name, score_illuminants(folds, truth, reporter)) for name in methods]
    else:
        from burstsr_cli.engine.depth.scoring import score_depth

        scored = [
            Method(name, score_depth(path, truth, reporter=reporter, units=units))
            for name, path in methods.items()
        ]
    return Standings.on_shared_images(scored)


def add_costs(standings: "Standings", folders: dict[str, Path]) -> None:
    """From the record that `infer` keeps of each folder that it fills."""
    from burstsr_cli.engine.burst.jobs.merge_log import recall_merge
    from burstsr_cli.engine.reports.standings import Cost

    for method in (method for method in standings.methods if method.name in folders):
        if run := recall_merge(folders[method.name], method.files):
            method.cost = Cost(run.parameters, run.multiply_adds, run.seconds_per_burst, run.device)
            if run.untrained:
                terminal.note(f"{method.name} was made with random weights")
        elif len(standings.methods) > 1:
            terminal.note(f"no size or time for {method.name}: `burstsr infer` has no record of making it")


def pictured(
    standings: "Standings", worst: int | None, typical: int | None, best: int | None
) -> dict[str, list[str]]:
    """In a small set, each group gets no more than a third by default."""
    from burstsr_cli.engine.reports.cases import choose_cases

    names = standings.sheet.worst_first()
    others = int(OTHERS_A_WORST * (WORST_IN_REPORT if worst is None else worst))
    third = math.ceil(len(names) / 3)
    usual = min(WORST_IN_REPORT, third), min(others, third), min(others, third)
    return choose_cases(
        names, *(default if given is None else given for given, default in zip((worst, typical, best), usual))
    )


def located(name: Path) -> Path:
    """Reading the config is slow next to scoring a few bursts, so an existing path goes without."""
    if name.exists():
        return name
    from burstsr_cli.engine.storage.settings import find_dataset

    return find_dataset(name)


def claim(targets: list[Path], inputs: Iterable[Path], job: object, overwrite: bool) -> "Outputs":
    """The same command may refresh its own files. Any other file needs --overwrite."""
    from burstsr_cli.engine.storage.outputs import Outputs

    outputs = Outputs(targets[0], inputs, job, overwrite, kind="score")
    outputs.wanted(targets)
    return outputs
