"""The `burstsr` app: lists the commands, and turns the engine's errors into a message and an exit code."""

import atexit
import gc
import io
import os
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from burstsr_cli import __version__, terminal
from burstsr_cli.commands import calib, config
from burstsr_cli.commands.demo import demo
from burstsr_cli.commands.denoise import denoise
from burstsr_cli.commands.download import download
from burstsr_cli.commands.infer import infer
from burstsr_cli.commands.score import score
from burstsr_cli.commands.submit import submit
from burstsr_cli.commands.synth import synth
from burstsr_cli.commands.train import train
from burstsr_cli.commands.wb import wb
from burstsr_cli.engine.errors import BurstsrError, UsageError, describe, is_out_of_memory

app = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def show_version(asked: bool) -> None:
    if asked:
        print(f"burstsr {__version__}")
        raise typer.Exit


@app.callback()
def burstsr(
    version: Annotated[
        bool, typer.Option("--version", callback=show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Merge a burst of noisy RAW frames into one clean, sharper, larger picture.

    Start with `burstsr demo`, then `burstsr infer shots/ --out merged.dng`.
    """


for command in (demo, infer, synth, score, submit, download, train, wb, denoise):
    app.command()(command)
app.add_typer(calib.app, name="calib")
app.add_typer(config.app, name="config")


def main() -> None:
    # Importing torch makes a million objects that live on. Sweeping them at start and exit takes 0.25 s.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")  # our own messages name the file and the cause
    if Path("/sys/kernel/mm/transparent_hugepage").exists():
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # spares torch most page faults on large tensors
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # clean up after a kill as after Ctrl-C
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a pipe on Windows cannot hold every name
    try:
        app(prog_name="burstsr")
    except (BurstsrError, OSError) as error:
        terminal.error(describe(error))
        sys.exit(2 if isinstance(error, UsageError) else 1)
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        terminal.error("out of memory; try a smaller job, or --device cpu after a GPU")
        sys.exit(1)
