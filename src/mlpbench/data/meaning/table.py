"""Tells a table's labels from its pixels."""

import re
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from mlpbench.data.blocks import packed
from mlpbench.data.dataset import square
from mlpbench.data.formats.opening import NotData
from mlpbench.data.meaning.images import Images, labelled_images
from mlpbench.data.meaning.labels import one_hot_rows
from mlpbench.data.meaning.pixels import extent
from mlpbench.errors import InputError, first_few
from mlpbench.network.encoding import Scale
from mlpbench.network.spec import Array

LABEL_NAMES = ("label", "labels", "class", "target", "digit", "y", "category", "letter", "character")
# Columns that only say which row this is.
ROW_NAMES = ("", "id", "index", "unnamed: 0", "imageid", "image_id", "filename", "path", "__index_level_0__")
MIN_ROWS_TO_TELL = 10  # a blank first pixel from a first column of labels that happen to be 0
MIN_ROWS_COUNTED = 128  # a shorter column that counts up may be one label for each class
MOST_ONE_HOT_COLUMNS, ROWS_SAMPLED = 256, 1000
MOSTLY = 0.9
SMALLEST_IMAGE = 4 * 4  # a narrower table is a log, a list of classes or a submission
BRIGHT = 128  # a pixel often reaches this, and a label seldom does


@dataclass(frozen=True, eq=False)
class Table:
    """An array as a file holds it. Only a CSV file has a header and texts."""

    source: str  # for messages
    values: Array  # a column of text holds zeros
    header: list[str] = field(default_factory=list)
    texts: dict[int, list[str]] = field(default_factory=dict)  # the cells of each column of text

    @cached_property
    def numbers(self) -> list[int]:
        """The columns of numbers, without one that only numbers the rows."""
        rows, width = self.values.shape
        counts_rows = rows >= MIN_ROWS_COUNTED and width > 1 and (np.diff(self.values[:, 0]) == 1).all()
        unused = {*self.texts, *(column for column, name in enumerate(self.header) if name in ROW_NAMES)}
        return [column for column in range(int(counts_rows), width) if column not in unused]

    @property
    def has_labels(self) -> bool:
        """Whether it plainly holds more than pixels."""
        return bool(self.texts) or (len(self.numbers) > 2 and square(len(self.numbers) - 1) is not None)

    def label_texts(self) -> list[int]:
        """The one column of text that holds the labels, if there is any text."""
        found = named_labels(self.header) or list(self.texts)
        if len(found) > 1:
            places = first_few([str(column + 1) for column in found])
            raise InputError(
                f"{self.source} has {len(found)} columns that could be the label ({places}). Keep one."
            )
        return found

    def labels(self, columns: list[int]) -> Array:
        return np.array(self.texts[columns[0]]) if set(columns) & set(self.texts) else self.values[:, columns]

    def pixels(self, without: list[int]) -> Array:
        """This takes over the table's memory, so take the labels first."""
        columns = [column for column in self.numbers if column not in without]
        if len(columns) < 2:
            raise NotData(f"{self.source} holds no images: it has too few columns")
        if self.header:
            columns = [columns[place] for place in pixel_order([self.header[column] for column in columns])]
        return packed(self.values, columns)


def named_labels(names: list[str]) -> list[int]:
    """The columns that are named like labels. One named `label` settles the matter."""
    like_labels = [column for column, name in enumerate(names) if name.lower() in LABEL_NAMES]
    return [column for column in like_labels if names[column].lower() == "label"] or like_labels


def pixel_order(names: list[str]) -> list[int]:
    """By the numbers in names like pixel12 or 3x7, in case the columns were sorted as text or moved."""
    if len(set(map(_pattern, names))) != 1:
        return list(range(len(names)))
    return sorted(range(len(names)), key=lambda n: [int(part) for part in re.findall(r"\d{1,9}", names[n])])


def _pattern(name: str) -> str:
    return re.sub(r"\d+", "0", name)


def images_in(table: Table) -> Images:
    extent(table.source, table.values)  # NaN would upset the search
    odd = _named_unlike_pixels(table)
    chosen = table.label_texts() or _one_hot_columns(table, odd) or _label_column(table, odd)
    notes = []
    if not named_labels(table.header):
        places = (
            f"columns {min(chosen) + 1} to {max(chosen) + 1}" if chosen[1:] else f"column {chosen[0] + 1}"
        )
        notes.append(f"took the labels from {places}")
    used = {*table.numbers, *chosen}
    if unused := [name for column, name in enumerate(table.header) if name and column not in used]:
        notes.append(f"left out the columns named {first_few(unused)}")
    if extra := [table.header[column] for column in odd if column not in chosen]:
        notes.append(f"these columns count as pixels too, so remove them if they are not: {first_few(extra)}")
    labels = table.labels(chosen)
    return labelled_images(table.source, table.pixels(chosen), labels, *notes)


def _named_unlike_pixels(table: Table) -> list[int]:
    """The columns whose names stand out, if most of the header has names like pixel0, pixel1 and so on."""
    patterns = {column: _pattern(table.header[column]) for column in table.numbers if table.header}
    usual = [pattern for pattern, times in Counter(patterns.values()).items() if times > len(patterns) / 2]
    return [column for column, pattern in patterns.items() if usual and pattern not in usual]


def _one_hot_columns(table: Table, odd: list[int]) -> list[int]:
    """A column for each class, with a 1 in that of the row's class; or nothing, if there are none such."""
    columns = table.numbers
    rows = table.values[:: max(len(table.values) // ROWS_SAMPLED, 1)]
    # Mostly one-hot is enough, so that a faulty row is reported and does not change the reading.
    needed = 1.0 if table.has_labels else MOSTLY

    def are_one_hot(some: list[int]) -> bool:
        return bool(one_hot_rows(rows[:, some]).mean() >= needed and rows[:, some].argmax(axis=1).std() > 0)

    if len(odd) > 1 and one_hot_rows(rows[:, odd]).mean() >= needed:
        return [odd[place] for place in pixel_order([table.header[column] for column in odd])]
    if square(len(columns)) and not rows[:, columns[:1] + columns[-1:]].any():
        return []  # images alone, with their blank corners
    widths = range(2, min(len(columns) - 1, MOST_ONE_HOT_COLUMNS + 1))
    found = [some for n in widths for some in (columns[:n], columns[-n:]) if are_one_hot(some)]
    # Blank pixels beside the labels look like classes that never occur, so the image's shape has to decide.
    if leave_a_square := [some for some in found if square(len(columns) - len(some))]:
        return leave_a_square[0]
    if table.has_labels or not found:
        return []
    if len(found) > 1:
        raise InputError(
            f"{table.source}: the labels are one-hot, but could take from {len(found[0])} "
            f"to {len(found[-1])} columns. Add a header that names them label0, label1 and so on."
        )
    return found[0]


def _label_column(table: Table, odd: list[int]) -> list[int]:
    """The one column that is not named like a pixel; or else the end that does not look like one."""
    columns, values = table.numbers, table.values
    if len(columns) > 2 and not square(len(columns)):
        if len(odd) == 1:
            return odd
        first, last = columns[0], columns[-1]
        others = Scale(values.min(axis=0)[columns[1:-1]].min(), values.max(axis=0)[columns[1:-1]].max())
        ends = [end for end in (first, last) if not _like_a_pixel(values[:, end], others)]
        if ends == [first] or (ends == [last] and len(values) >= MIN_ROWS_TO_TELL):
            return ends
        if table.has_labels and not values[:, last].any():
            return [first]  # one column is too many for a square image, and the last is a blank corner
        if ends or table.has_labels:
            raise InputError(
                f"{table.source}: the label could be first or last. Add a header that names it 'label'."
            )
    raise NotData(
        f"{table.source} has no labels: all {len(columns)} of its columns were read as pixels. "
        "It needs a column named 'label', with the class of each image."
    )


def _like_a_pixel(column: Array, others: Scale) -> bool:
    """A corner pixel is nearly always blank, or else it is fractional or gets as bright as the others."""
    is_blank = np.isin(column, (0, others.low)).mean() > MOSTLY
    is_bright = BRIGHT <= column.max() <= max(others.high, 255) or 1 < column.max() == others.high
    return bool(is_blank or is_bright or (column % 1).any())
