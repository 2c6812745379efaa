"""`burstsr submit`: check predictions against the challenge's rules, and pack them."""

from pathlib import Path
from typing import Annotated

import typer

from burstsr_cli import terminal
from burstsr_cli.commands.options import Overwrite
from burstsr_cli.engine.errors import FileError, UsageError


def submit(
    predictions: Annotated[
        Path | None,
        typer.Argument(metavar="[PRED]", help="The predictions' folder. Default: infer's last output."),
    ] = None,
    pack: Annotated[bool, typer.Option("--zip", help="Write the archive once the checks pass.")] = False,
    bursts: Annotated[
        Path | None, typer.Option(help="The set that was merged. Default: the official set of this count.")
    ] = None,
    out: Annotated[Path | None, typer.Option("--out", "-o", help="The archive. Default: PRED.zip.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Check predictions, and pack them for the NTIRE challenge.

    It checks names, count, size, depth and range, and prints the time per burst for the factsheet.
    Nothing is uploaded.

    \b
    Example:
      burstsr submit pred/ --zip --out submission.zip
    """
    from burstsr_cli.engine.burst.jobs.merge_log import recall_merge
    from burstsr_cli.engine.burst.scoring.submission import check_submission, write_archive
    from burstsr_cli.engine.storage.settings import find_dataset

    if not predictions:
        if not (last := recall_merge()):
            raise UsageError("no earlier `burstsr infer` is on record; name the predictions' folder")
        predictions = Path(last.folder)
        terminal.note(f"taking the last output of infer: {predictions}")
    if predictions.is_file():
        raise UsageError(f"{predictions} is a file; name the predictions' folder")
    if out and out.suffix.lower() != ".zip":
        raise UsageError(f"--out should name a .zip file, not '{out}'")

    with terminal.progress() as reporter:
        submission = check_submission(predictions, bursts and find_dataset(bursts), reporter)
    run = recall_merge(predictions, submission.files.values())
    if run and run.untrained:
        raise FileError(predictions, f"made by {run.model} with random weights; give `infer` its --model")
    terminal.say(f"Valid: {len(submission.files)} predictions for {submission.title}")
    if pack or out:
        out = out or Path(f"{predictions.resolve()}.zip")
        with terminal.progress() as reporter:
            write_archive(submission, out, overwrite, reporter)
        terminal.say(f"Archive: {out} ({out.stat().st_size / 1e6:.1f} MB)")
    else:
        terminal.note("--zip writes the archive")
    if run:
        terminal.say(f"Time per burst: {run.seconds_per_burst:.3g} s ({run.model} on {run.device})")
    else:
        terminal.note("no time per burst: `burstsr infer` has no record of making these files")
