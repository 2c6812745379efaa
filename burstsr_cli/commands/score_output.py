"""What `burstsr score` prints and writes."""

from collections.abc import Sequence
from pathlib import Path

from burstsr_cli import terminal
from burstsr_cli.engine.errors import UsageError, some_of
from burstsr_cli.engine.reports import tables
from burstsr_cli.engine.reports.cases import choose_cases, crop_files, parse_crop
from burstsr_cli.engine.reports.standings import Standings


def print_table(table: tables.Table | None) -> None:
    if table:
        terminal.print_table(table.header, table.rows)
        terminal.say(table.caption)
        terminal.say("")


def print_one(standings: Standings, worst: int) -> None:
    sheet = standings.sheet
    if names := sheet.worst_first()[:worst]:
        header = ["Worst", *(column.heading for column in sheet.columns)]
        terminal.print_table(header, ([name, *sheet.formatted(sheet.images[name])] for name in names))
        terminal.say("")
    if len(sheet.bands) > 1:
        print_table(tables.noise_table(standings))
    for label, value in sheet.totals():
        terminal.say(f"{label}: {value}")
    terminal.say(f"Measured in {sheet.space}.")


def print_several(standings: Standings) -> None:
    for table in (tables.main_table, tables.pairs_table, tables.noise_table):
        print_table(table(standings))


def print_markup(standings: Standings, markup: str, by_noise: bool) -> None:
    if not (table := tables.noise_table(standings) if by_noise else tables.main_table(standings)):
        raise UsageError("--by-noise needs a set whose metadata has noise levels, as `synth` writes them")
    for line in tables.latex(table) if markup == "latex" else tables.markdown(table):
        terminal.say(line)


def figure_files(standings: Standings, folder: Path, crops: Sequence[str]) -> dict[Path, bytes]:
    """Without `crops`, those of the worst, the median and the best image."""
    names = standings.sheet.worst_first()
    usual = dict.fromkeys(name for (name,) in choose_cases(names, 1, 1, 1).values())
    files: dict[str, bytes] = {}
    for name, region in map(parse_crop, crops) if crops else usual.items():
        if name not in names:
            raise UsageError(
                f"--crop takes NAME or NAME:X,Y,W,H, with one of {some_of(sorted(names))}; not '{name}'"
            )
        files |= crop_files(name, standings.case(name), region)
    return {folder / name: content for name, content in files.items()}
