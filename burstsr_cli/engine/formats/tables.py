"""CSV, as spreadsheets save and open it."""

import csv
import io
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from burstsr_cli.engine.errors import FileError
from burstsr_cli.engine.storage.documents import read_text

MAX_TABLE_BYTES = 256 << 20
HEADER_WITHIN = 50  # lines


@dataclass(frozen=True)
class Row:
    path: Path
    line: int
    cells: dict[str, str]  # by column name: lower case, with underscores for spaces and hyphens

    def error(self, cause: str) -> FileError:
        return FileError(self.path, f"line {self.line}: {cause}")

    def number(self, column: str) -> float:
        """A finite number, written with a decimal point or a decimal comma."""
        text = self.cells.get(column, "")
        try:
            value = float(text.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise self.error(f"'{text}' under '{column}' is not a number")
        return value


def read_table(path: Path, required: Sequence[Sequence[str]]) -> list[Row]:
    """The rows under the first line that has, for each entry of `required`, one of its spellings.

    Such a column goes by its first spelling. Commas, semicolons and tabs all separate; titles above the
    header, blank rows and repeats of the header are passed over.
    """
    text = read_text(path, MAX_TABLE_BYTES)
    spellings = {other: names[0] for names in required for other in names}
    try:
        for delimiter in ",;\t|":
            reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
            for _, cells in zip(range(HEADER_WITHIN), reader):
                names = [re.sub(r"[\s-]+", "_", cell.strip().lower()) for cell in cells]
                header = [
                    name if spellings.get(name) in names else spellings.get(name, name) for name in names
                ]
                if set(header) >= set(spellings.values()):
                    lines = ((reader.line_num, row) for row in reader if row != cells)
                    return rows_under(header, lines, path)
    except csv.Error as error:
        raise FileError(path, f"not a CSV table ({error})") from error
    raise FileError(path, f"no header row with the columns {', '.join(names[0] for names in required)}")


def rows_under(header: list[str], lines: Iterable[tuple[int, list[str]]], path: Path) -> list[Row]:
    if len(set(filter(None, header))) < len(list(filter(None, header))):
        raise FileError(path, "two columns have the same name")
    rows = []
    for line, cells in lines:
        cells = [cell.strip() for cell in cells]
        row = Row(path, line, dict.fromkeys(header, "") | dict(zip(header, cells)))
        if any(cells[len(header) :]):
            raise row.error("more cells than the header has columns")
        if any(cells):
            rows.append(row)
    return rows


def encode_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> bytes:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    text = io.StringIO()
    csv.writer(text).writerows(
        [f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell for cell in row]
        for row in (header, *rows)
    )
    return text.getvalue().encode(errors="backslashreplace")
