"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

Device = Annotated[
    str,
    typer.Option(
        help="auto, cpu, cuda, cuda:N or mps.", autocompletion=lambda: ["auto", "cpu", "cuda", "mps"]
    ),
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace existing outputs.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
Csv = Annotated[Path | None, typer.Option("--csv", help="Also write the results to this CSV file.")]
KeepLocation = Annotated[
    bool, typer.Option("--keep-location", help="Copy the place of the shot (GPS) into the result.")
]
Seed = Annotated[int, typer.Option(min=0, max=2**63 - 1, help="The same seed gives the same files.")]
Workers = Annotated[
    int | None, typer.Option(min=1, max=256, help="Items in work at once. Default: one a core.")
]


def out_option(help: str) -> Any:
    """For an --out that is a file or a folder."""

    def parse(text: str) -> Path:
        from burstsr_cli.engine.storage.destination import parse_out

        return parse_out(text)

    return typer.Option("--out", "-o", help=help, parser=parse, metavar="<path>")
