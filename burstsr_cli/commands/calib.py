"""`burstsr calib`: crops from panoramas, and the perceptual measure."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer.core import TyperCommand

from burstsr_cli import terminal
from burstsr_cli.commands.options import Csv, Json, Overwrite, Seed, Workers, out_option
from burstsr_cli.engine.errors import UsageError

if TYPE_CHECKING:
    from burstsr_cli.engine.calib.perception import Points

app = typer.Typer(no_args_is_help=True, help="Camera calibration: crops from panoramas, and their measure.")

PLOT_SUFFIXES = (".png", ".jpg", ".jpeg", ".svg", ".pdf")


def parse_size(text: str | None) -> int | tuple[int, int] | None:
    if text is None:
        return None
    if not (found := re.fullmatch(r"([1-9]\d{0,5})(?:[xX]([1-9]\d{0,5}))?", text)):
        raise UsageError(f"--size '{text}': give the short side, as 512, or WIDTHxHEIGHT, as 640x480")
    return (int(found[1]), int(found[2])) if found[2] else int(found[1])


@app.command()
def crops(
    panos: Annotated[Path, typer.Option(help="A panorama, a folder of them, or a name in the config.")],
    out: Annotated[Path, out_option("The folder to fill. For one crop, also a file name.")],
    metadata: Annotated[Path | None, typer.Option(help="Replay this record, or this folder of them.")] = None,
    count: Annotated[
        int | None, typer.Option(min=1, max=100_000, help="Crops a panorama. Default: 7.")
    ] = None,
    size: Annotated[str | None, typer.Option(help="The short side, or WIDTHxHEIGHT. Default: 1024.")] = None,
    kind: Annotated[
        Literal["jpg", "png", "tif", "webp"] | None,
        typer.Option("--format", case_sensitive=False, help="Default: jpg, or what a record names."),
    ] = None,
    seed: Seed = 0,
    yaw: Annotated[float | None, typer.Option(help="One view: degrees to the right.")] = None,
    pitch: Annotated[float | None, typer.Option(help="One view: degrees down.")] = None,
    roll: Annotated[
        float | None, typer.Option(help="One view: degrees that the horizon turns clockwise.")
    ] = None,
    focal: Annotated[float | None, typer.Option(help="One view: mm on a 36 mm width. Default: 30.")] = None,
    hfov: Annotated[
        float | None, typer.Option(help="One view: field of view in degrees, for --focal.")
    ] = None,
    distortion: Annotated[float | None, typer.Option(help="One view: xi, from 0 (pinhole) to 1.")] = None,
    preview: Annotated[
        bool, typer.Option("--preview", help="Also write preview.jpg: the crops with their horizons.")
    ] = False,
    overwrite: Overwrite = False,
    workers: Workers = None,
) -> None:
    """Cut views with known cameras out of 2:1 panoramas, each with a JSON record.

    The cameras are random, replayed from --metadata, or the one that the options marked "One view" give.

    Example: burstsr calib crops --panos panoramas/ --out crops/ --preview
    """
    from burstsr_cli.engine.calib import planning
    from burstsr_cli.engine.calib.cropping import make_crops
    from burstsr_cli.engine.calib.records import CROP_SUFFIXES
    from burstsr_cli.engine.storage.destination import Destination
    from burstsr_cli.engine.storage.settings import find_dataset

    view = {"yaw": yaw, "pitch": pitch, "roll": roll, "focal": focal, "hfov": hfov, "distortion": distortion}
    given = {name: value for name, value in view.items() if value is not None}
    if sum(map(bool, (metadata, count, given))) > 1:
        raise UsageError("--count, --metadata and the options of one view do not go together")
    shape, suffix = parse_size(size), kind and f".{kind}"
    destination = Destination.of(out, CROP_SUFFIXES)
    with terminal.progress() as reporter:
        panos = find_dataset(panos)
        panoramas = planning.find_panoramas(panos, out, reporter)
        inputs = [panos, *panoramas.values()]
        if metadata:
            if isinstance(shape, tuple):
                raise UsageError("records keep their shape, so with --metadata give --size as the short side")
            metadata = find_dataset(metadata)
            records = planning.find_records(metadata, out, reporter)
            jobs = planning.replay_jobs(panoramas, records, shape, suffix, reporter)
            inputs += [metadata, *records]
        elif given:
            jobs = planning.view_jobs(panoramas, shape, suffix, **given)
        else:
            jobs = planning.random_jobs(panoramas, shape, suffix, count or 7, seed)
        destination.expect(len(jobs), "crops")
        if destination.is_file:
            jobs = [replace(job, record=replace(job.record, name=out.name)) for job in jobs]
        written = make_crops(jobs, inputs, destination.folder, reporter, preview, overwrite, workers)
        terminal.say(f"{written} {'crop' if written == 1 else 'crops'} written to {destination.folder}")


class NumberLists(TyperCommand):
    """Lets --value and --error take several words, as in `--error -5 0 5`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        joined: list[str] = []
        for word in args:
            if joined[-2:-1] in (["--value"], ["--error"]) and re.match(r"[-+]?\.?\d", word):
                joined[-1] += f" {word}"
            else:
                joined.append(word)
        return super().parse_args(ctx, joined)


def parse_numbers(option: str, texts: list[str]) -> list[float]:
    try:
        numbers = [float(word) for text in texts for word in re.findall(r"[^\s,;\[\]]+", text)]
    except ValueError:
        numbers = []
    if not numbers or not all(map(math.isfinite, numbers)):
        raise UsageError(f"{option} '{' '.join(texts)}': give a number, or a list such as -5,0,2.5")
    return numbers


@app.command(cls=NumberLists)
def measure(
    parameter: Annotated[
        Literal["pitch", "roll", "hfov", "distortion"] | None,
        typer.Argument(case_sensitive=False, help="With --pred, the default is all four."),
    ] = None,
    value: Annotated[list[str] | None, typer.Option(metavar="NUMBERS", help="True values.")] = None,
    error: Annotated[list[str] | None, typer.Option(metavar="NUMBERS", help="Truth less estimate.")] = None,
    pred: Annotated[
        Path | None, typer.Option(help="A method's cameras: a folder of records, or CSV.")
    ] = None,
    truth: Annotated[Path | None, typer.Option("--truth", "--gt", help="The true cameras, likewise.")] = None,
    plot: Annotated[
        Path | None, typer.Option(help="Draw the surface with these points, as PNG, JPEG, SVG or PDF.")
    ] = None,
    csv: Csv = None,
    as_json: Json = False,
    overwrite: Overwrite = False,
) -> None:
    """How noticeable a calibration error is, from 50 (not at all) to 100.

    Give --value and --error, or score a method with --pred and --truth. Pitch is the horizon's midpoint in
    image heights above the centre; roll and hfov are in degrees. Outside the study's range the result is nan.
    A method's score counts an error beyond that range as 100, and leaves out a truth outside it.

    Example: burstsr calib measure roll --value 15 --error -5,0,5
    """
    from burstsr_cli.engine.calib.perception import UNITS, Points

    if plot and plot.suffix.lower() not in PLOT_SUFFIXES:
        raise UsageError(f"--plot {plot}: the name must end in one of {', '.join(PLOT_SUFFIXES)}")
    if parameter and value and error and not (pred or truth):
        given = Points.measured(parameter, parse_numbers("--value", value), parse_numbers("--error", error))
        save_points({parameter: given}, [], [], plot, csv, overwrite)
        if as_json:
            terminal.print_json({"parameter": parameter, **given.lists()})
        else:
            print(*given.measure, sep="\n")
        return
    if not (pred and truth) or value or error:
        raise UsageError("give a parameter with --value and --error, or else --pred and --truth")

    from burstsr_cli.engine.calib.evaluation import evaluate
    from burstsr_cli.engine.storage.settings import find_dataset

    with terminal.progress() as reporter:
        result = evaluate(pred, find_dataset(truth), reporter)
    points = {name: found for name, found in result.points.items() if parameter in (None, name)}
    save_points(points, result.names, result.sources, plot, csv, overwrite)
    if as_json:
        parameters = {name: found.summary() | found.lists() for name, found in points.items()}
        terminal.print_json({"names": result.names, "parameters": parameters})
        return
    rows = []
    for name, found in points.items():
        mean, median, noticed, outside, beyond = found.summary().values()
        errors = f"{mean:.4g}", f"{median:.4g}"
        counts = (f"{count} of {len(result.names)}" for count in (outside, beyond))
        rows.append((name, UNITS[name], *errors, f"{noticed or math.nan:.2f}", *counts))
    header = "parameter", "unit", "mean error", "median error", "measure", "truth outside", "error beyond"
    terminal.print_table(header, rows)


def save_points(
    points: "Mapping[str, Points]",
    names: list[str],
    sources: list[Path],
    plot: Path | None,
    csv: Path | None,
    overwrite: bool,
) -> None:
    if not (plot or csv):
        return
    from burstsr_cli.engine.formats.tables import encode_table
    from burstsr_cli.engine.storage.outputs import Outputs

    columns = {f"{name}_{part}": x for name, found in points.items() for part, x in found.lists().items()}
    table = {"name": names, **columns} if names else columns
    files = [path for path in (plot, csv) if path]
    outputs = Outputs(files[0], sources, {"the points": table}, overwrite, kind="calib measure")
    outputs.wanted(files)
    if plot:
        from burstsr_cli.engine.calib.plots import plot_surfaces

        outputs.write(plot, plot_surfaces(points, plot.suffix))
    if csv:
        outputs.write(csv, encode_table(list(table), zip(*table.values())))
