"""The `burstsr` app: the list of its commands."""

from typing import Annotated

import typer

from burstsr_cli import __version__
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
    """Merge a burst of noisy frames into one clean, sharper, larger picture.

    Start with `burstsr demo`, then `burstsr infer shots/ --out merged.dng`.
    """


for command in (demo, infer, synth, score, submit, download, train, wb, denoise):
    app.command()(command)
app.add_typer(calib.app, name="calib")
app.add_typer(config.app, name="config")
