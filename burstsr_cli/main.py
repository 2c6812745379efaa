"""The `burstsr` app: lists the commands, and turns the engine's errors into a message and an exit code."""

import importlib
import os
import pkgutil
import signal
import sys
from typing import Annotated

import typer

from burstsr_cli import __version__, commands, terminal
from burstsr_cli.engine.errors import BurstsrError, UsageError, describe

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


for found in pkgutil.iter_modules(commands.__path__):
    if found.name != "options":
        module = importlib.import_module(f"{commands.__name__}.{found.name}")
        if hasattr(module, "app"):
            app.add_typer(module.app, name=found.name)
        else:
            app.command(found.name)(getattr(module, found.name))


def main() -> None:
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")  # our own messages name the file and the cause
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # clean up after a kill as after Ctrl-C
    try:
        app(prog_name="burstsr")
    except (BurstsrError, OSError, MemoryError) as error:
        terminal.error(describe(error))
        sys.exit(2 if isinstance(error, UsageError) else 1)
