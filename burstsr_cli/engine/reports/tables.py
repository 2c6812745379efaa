"""The tables of a comparison, for the terminal and the report, and as Markdown or LaTeX to paste."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from burstsr_cli.engine.reports.sheet import Column
from burstsr_cli.engine.reports.standings import CONFIDENCE, Cost, Standings

UNKNOWN = "-"
INTERVAL = f"{CONFIDENCE:.0%} confidence interval"
LATEX_WORDS = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    **{sign: f"{{{sign}}}" for sign in "[*"},  # which would join the line break before them
}


@dataclass(frozen=True)
class Table:
    """The first column holds names, and the others numbers."""

    caption: str
    header: list[str]
    rows: list[list[str]]
    best: set[tuple[int, int]] = field(default_factory=set)  # (row, column)


def best_cells(
    values: Sequence[float], column: Column, lower_is_better: bool, at: int
) -> set[tuple[int, int]]:
    """Those that show the best value, if there is a rival."""
    best = column.format(min(values) if lower_is_better else max(values))
    return {(row, at) for row, value in enumerate(values) if column.format(value) == best and len(values) > 1}


def in_units(value: float | None, unit: float) -> str:
    if value is None:
        return UNKNOWN
    return f"{value / unit:.0f}" if value >= 100 * unit else f"{value / unit:.3g}"


def cost_cells(cost: Cost) -> list[str]:
    return [in_units(cost.parameters, 1e6), in_units(cost.multiply_adds, 1e9), in_units(cost.seconds, 1e-3)]


def about_time(standings: Standings) -> str:
    devices = {method.name: method.cost.device for method in standings.methods if method.cost.device}
    each = ", ".join(f"{device} ({name})" for name, device in devices.items())
    where = each if len(set(devices.values())) > 1 else next(iter(devices.values()))
    return f" Multiply-adds and time are for one burst; the time is on {where}, with reading and writing."


def main_table(standings: Standings) -> Table:
    sheet, methods, reference = standings.sheet, standings.methods, standings.reference
    count = len(sheet.images)
    caption = f"Means over {count} image{'' if count == 1 else 's'}, measured in {sheet.space}."
    header = ["Method", *(column.heading for column in sheet.columns)]
    rows = [[method.name, *sheet.formatted(method.sheet.means)] for method in methods]
    best = set()
    for index, (column, means) in enumerate(zip(sheet.columns, zip(*(m.sheet.means for m in methods)))):
        best |= best_cells(means, column, sheet.lower_is_better or column.lower_is_better, index + 1)
    if len(methods) > 1:
        caption += f" Differences are paired by image, with their {INTERVAL}."
        header.append(f"{sheet.metric.title} vs. {reference.name}")
        for row, method in zip(rows, methods):
            difference = standings.differences(method, reference)[0]
            row.append(UNKNOWN if method is reference else difference.format(sheet.metric))
    if any(method.cost.device for method in methods):
        caption += about_time(standings)
        header += ["Params (M)", "MACs (G)", "Time (ms)"]
        rows = [row + cost_cells(method.cost) for row, method in zip(rows, methods)]
    return Table(caption, header, rows, best)


def pairs_table(standings: Standings) -> Table | None:
    columns, rows = standings.sheet.columns, []
    for first, second in standings.pairs():
        cells = [found.format(column) for found, column in zip(standings.differences(first, second), columns)]
        rows.append([f"{first.name} - {second.name}", *cells])
    caption = f"Mean differences, paired by image, with their {INTERVAL}."
    return Table(caption, ["Difference", *(column.heading for column in columns)], rows) if rows else None


def noise_table(standings: Standings) -> Table | None:
    sheet, bands = standings.sheet, standings.sheet.bands
    if not bands:
        return None
    means = [[method.sheet.means_of(names)[0] for names in bands.values()] for method in standings.methods]
    rows = [[method.name, *map(sheet.metric.format, own)] for method, own in zip(standings.methods, means)]
    best = set()
    for index, values in enumerate(zip(*means)):
        best |= best_cells(values, sheet.metric, sheet.lower_is_better, index + 1)
    header = ["Method", *(f"{band} (n = {len(names)})" for band, names in bands.items())]
    return Table(f"Mean {sheet.metric.heading} by the bursts' shot noise.", header, rows, best)


def one_line(text: str) -> str:
    return "".join(letter if letter.isprintable() else "?" for letter in text)


def laid_out(table: Table, text: Callable[[str], str], number: Callable[[str, bool], str]) -> list[list[str]]:
    """The header and the rows, in a markup's spelling, padded so that the source lines up too."""
    lines = [list(map(text, table.header))]
    for row, (name, *cells) in enumerate(table.rows):
        lines.append(
            [text(name), *(number(cell, (row, at) in table.best) for at, cell in enumerate(cells, 1))]
        )
    first, *widths = (max(map(len, column)) for column in zip(*lines))
    return [[name.ljust(first), *map(str.rjust, cells, widths)] for name, *cells in lines]


def markdown(table: Table) -> list[str]:
    def text(words: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~$@#]", r"\\\g<0>", one_line(words))

    header, *rows = laid_out(table, text, lambda cell, best: f"**{cell}**" if best else cell)
    rule = ["-" * len(header[0]), *("-" * (len(title) - 1) + ":" for title in header[1:])]
    return [*(f"| {' | '.join(line)} |" for line in (header, rule, *rows)), "", text(table.caption)]


def latex(table: Table) -> list[str]:
    """It needs no package."""

    def text(words: str) -> str:
        return "".join(LATEX_WORDS.get(letter, letter) for letter in one_line(words))

    def number(cell: str, best: bool) -> str:
        if cell == UNKNOWN:
            return "--"
        cell = re.sub(r"[+-]\d[\d.]*", r"$\g<0>$", cell) if cell[0] in "+-" else cell  # for true minus signs
        return rf"\textbf{{{cell}}}" if best else cell

    header, *rows = ("    " + " & ".join(line) + r" \\" for line in laid_out(table, text, number))
    rule = r"    \hline"
    return [
        r"\begin{table*}",
        r"  \centering\small",
        rf"  \caption{{{text(table.caption)}}}",
        rf"  \begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}",
        *(rule, header, rule, *rows, rule),
        r"  \end{tabular}",
        r"\end{table*}",
    ]
