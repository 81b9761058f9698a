"""A table as CSV, in which text stays text."""

import csv
from pathlib import Path

from shardwise.io.storage import FORMAT_VERSION
from shardwise.io.text import spreadsheet_safe
from shardwise.models.outcome import Table


def write_table(path: Path, rows: Table) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        for index, row in enumerate(rows):
            cells = [spreadsheet_safe(cell) if isinstance(cell, str) else cell for cell in row]
            writer.writerow([*cells, FORMAT_VERSION if index else "format_version"])
