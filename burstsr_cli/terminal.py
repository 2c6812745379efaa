"""What the commands print: results on stdout; progress, notes and errors on stderr."""

import json
import logging
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING

import typer

from burstsr_cli.engine.errors import describe
from burstsr_cli.engine.reporting import Reporter

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID


def printable(text: object) -> str:
    """Control characters in users' text are spelt out, so a file name cannot steer the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def say(line: object) -> None:
    print(printable(line))


def note(line: object) -> None:
    print(printable(line), file=sys.stderr)


def error(line: object) -> None:
    note(f"error: {line}")


class NoteHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(record.getMessage())


@contextmanager
def logged_notes() -> Iterator[None]:
    """Show the engine's warnings, which it logs where it has no reporter at hand."""
    log, handler = logging.getLogger("burstsr"), NoteHandler(logging.WARNING)
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)


def print_json(result: object) -> None:
    print(json.dumps(result, allow_nan=False))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich.console import Console
    from rich.table import Table

    table = Table(box=None, pad_edge=False)
    for title in header:
        table.add_column(title, overflow="fold")
    for row in rows:
        table.add_row(*map(printable, row))
    width = None if sys.stdout.isatty() else 10_000  # a script wants each row on one line
    Console(markup=False, emoji=False, highlight=False, width=width).print(table)


class ProgressDisplay(Reporter):
    """One bar with the time left. A failed item is named and counted, and the job goes on."""

    def __init__(self, bars: "Progress"):
        self.bars = bars
        self.task: TaskID | None = None
        self.failures = 0

    def start(self, label: str, total: float | None) -> None:
        if self.task is not None:
            self.bars.remove_task(self.task)
        self.task = self.bars.add_task(printable(label), total=total)

    def advance(self, amount: float = 1) -> None:
        if self.task is not None:
            self.bars.advance(self.task, amount)

    def note(self, text: str) -> None:
        note(text)

    def fail(self, cause: Exception) -> None:
        self.failures += 1
        error(describe(cause))


@contextmanager
def progress() -> Iterator[ProgressDisplay]:
    """The reporter to hand to the engine. On leaving, the command exits with 1 if any item failed."""
    from rich import progress as rich
    from rich.console import Console

    bars = rich.Progress(
        rich.TextColumn("{task.description}", markup=False),
        rich.BarColumn(),
        rich.TaskProgressColumn(),
        rich.TimeRemainingColumn(),
        console=Console(stderr=True),
        disable=not sys.stderr.isatty(),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
    )
    with nullcontext() if bars.disable else bars:  # on leaving, rich 14.0 prints a line even if disabled
        display = ProgressDisplay(bars)
        yield display
    if display.failures:
        raise typer.Exit(1)
