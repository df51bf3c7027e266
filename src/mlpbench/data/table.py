"""CSV files with an image on each row: a label and the pixels."""

import csv
import re
from dataclasses import dataclass
from itertools import islice, pairwise
from pathlib import Path

import numpy as np
import pandas as pd

from mlpbench.data.dataset import MAX_VALUES, Split, labelled_images, square
from mlpbench.data.idx import refuse_web_page
from mlpbench.errors import InputError
from mlpbench.network.spec import Array

MAX_BYTES = 2 * MAX_VALUES
MAX_LINES_ABOVE_DATA = 100
MIN_ROWS_TO_TELL = 10  # a blank first pixel from a first column of labels that happen to be 0
LABEL_NAMES = ("label", "labels", "class", "target", "digit", "y")
NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)


@dataclass(frozen=True)
class Layout:
    separator: str
    lines_above: int
    columns: int
    header: list[str]  # empty if there is none


def read_csv(path: Path) -> Split:
    if (size := path.stat().st_size) > MAX_BYTES:
        raise InputError(f"{path} has {size:,} bytes, past the limit of {MAX_BYTES:,}")
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        layout = _find_layout(path, list(islice(file, MAX_LINES_ABOVE_DATA)))
        file.seek(0)
        for _ in range(layout.lines_above):
            file.readline()
        try:
            table = pd.read_csv(
                file, sep=layout.separator, header=None, skipinitialspace=True, low_memory=False
            )
        except pd.errors.ParserError as error:
            raise InputError(f"{path} has rows of unequal length: {str(error).strip()}") from error
    table = table.dropna(how="all")
    while table.shape[1] > layout.columns and table.iloc[:, -1].isna().all():  # a separator ends each line
        table = table.iloc[:, :-1]
    values = _numbers(path, table, decimal_comma=layout.separator != ",")
    header = layout.header
    if header and header[0] in ("", "id", "index", "unnamed: 0"):  # row numbers, as pandas writes them
        values, header = values[:, 1:], header[1:]
    column = _label_column(path, values, header)
    pixels = np.delete(values, column, axis=1)[:, _pixel_order(header[:column] + header[column + 1 :])]
    return labelled_images(str(path), pixels, values[:, column])


def _pixel_order(names: list[str]) -> list[int] | slice:
    """By the numbers in names like pixel12 or 3x7, in case the columns were sorted as text or moved."""
    if len({re.sub(r"\d+", "0", name) for name in names}) != 1:
        return slice(None)
    return sorted(range(len(names)), key=lambda n: [int(part) for part in re.findall(r"\d{1,9}", names[n])])


def _find_layout(path: Path, lines: list[str]) -> Layout:
    refuse_web_page(path, "".join(lines)[:64].encode())
    last = next((line for line in reversed(lines) if re.search(r"\d", line)), "")
    separator = next((mark for mark in ";\t" if mark in last), ",")
    try:
        rows = [
            [cell.strip().lower() for cell in next(csv.reader([line], delimiter=separator), [])]
            for line in lines
        ]
    except csv.Error as error:
        raise InputError(f"{path} is not a CSV file: {error}") from error
    header: list[str] = []
    for number, cells in enumerate(rows):
        while cells and not cells[-1]:
            cells.pop()
        if _is_data(cells):
            if header and len(header) > len(cells) / 2 and len(header) != len(cells):
                raise InputError(
                    f"{path}: the header has {len(header)} columns, but the first row has {len(cells)}"
                )
            return Layout(separator, number, len(cells), header if len(header) == len(cells) else [])
        header = cells if len(cells) >= len(header) else header
    raise InputError(
        f"{path} has no rows of numbers. Save it as UTF-8 CSV, with a label and the pixels on each row."
    )


def _is_data(cells: list[str]) -> bool:
    """Mostly numbers, so that a row with a typing slip is reported and is not skipped as a title."""
    numbers = [float(cell.replace(",", ".")) for cell in cells if NUMBER.fullmatch(cell)]
    counts_up = all(b == a + 1 for a, b in pairwise(numbers))
    names_columns_by_number = counts_up and (len(numbers) < len(cells) or len(numbers) > 16)
    return len(numbers) > max(len(cells) / 2, 1) and not names_columns_by_number


def _numbers(path: Path, table: pd.DataFrame, decimal_comma: bool) -> Array:
    numeric = table.copy(deep=False)
    for name in table.select_dtypes(exclude="number").columns:
        text = table[name].astype(str).str.strip()
        numeric[name] = pd.to_numeric(text.str.replace(",", ".") if decimal_comma else text, errors="coerce")
    with np.errstate(over="ignore"):
        values = numeric.to_numpy(np.float32)
    if np.isnan(values).any():
        row, column = divmod(int(np.isnan(values).argmax()), values.shape[1])
        cell = table.iat[row, column]
        fault = (
            "is empty or NA; the row may be truncated"
            if pd.isna(cell)
            else f"is {cell!r}, which is not a number"
        )
        raise InputError(f"{path}: row {row + 1:,} of the data, column {column + 1}, {fault}")
    return values


def _label_column(path: Path, values: Array, header: list[str]) -> int:
    if named := [column for column, name in enumerate(header) if name in LABEL_NAMES]:
        if len(named) > 1:
            raise InputError(f"{path} has {len(named)} columns that could be the label. Keep one.")
        return named[0]
    columns: int = values.shape[1]
    if not square(columns):
        if not _like_a_pixel(values[:, 0]):
            return 0
        if not _like_a_pixel(values[:, -1]):
            if len(values) < MIN_ROWS_TO_TELL:
                raise InputError(
                    f"{path}: the label could be first or last. Add a header that names it 'label'."
                )
            return columns - 1
        if square(columns - 1) and not (values[:, 0] % 1).any():
            return 0
    raise InputError(
        f"{path} has no labels: its {columns} columns all look like pixels. Add one named 'label'."
    )


def _like_a_pixel(column: Array) -> bool:
    """A corner pixel is nearly always blank, or else it is fractional or ranges widely."""
    return bool((column == 0).mean() > 0.9 or (column != np.floor(column)).any() or column.max() >= 128)
