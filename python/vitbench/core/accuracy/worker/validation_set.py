"""Lists the images of `--validation` with their labels, from a folder with a subfolder per class or from a CSV."""

import csv
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

from vitbench.core.reference.images.image_files import (
    IMAGE_SUFFIXES,
    MOST_IMAGES_LOOKED_AT,
    is_unreadable,
    looks_like_an_image,
    require_full_range,
)
from vitbench.records.errors import UsageError
from vitbench.records.words import listed

MOST_IMAGES = 1_000_000
_PATH_COLUMN = re.compile(r"(image|img|file)?[ _-]?(path|name|file|id)?s?")
_LABEL_COLUMN = re.compile(r"(label|class|target|category|y)[ _-]?(id|idx|index|name)?s?")
_CSV_HINT = "Each line is an image's path, from the CSV's folder, and its label: cats/1.jpg,cat"
_MAX_PREAMBLE_LINES = 50
_NO_ROW = re.compile(r'("?sep=."?)?\s*', re.IGNORECASE)  # Blank, or a hint for Excel.


@dataclass(frozen=True)
class ValidationSet:
    path: str
    files: Sequence[str]
    labels: Sequence[str]
    """The label of each file, which is empty if it has none."""
    folders: Sequence[str] = ()
    """The class subfolders in torchvision's order, including the empty ones."""


def read(path: str) -> ValidationSet:
    if not os.path.exists(path):
        raise UsageError(f"There is no {path}. Run where the validation set is, or export again with its new place.")
    folders = sorted(entry.name for entry in os.scandir(path) if _is_a_class(entry)) if os.path.isdir(path) else []
    rows = list(islice(_folder_rows(path, folders) if os.path.isdir(path) else _csv_rows(path), MOST_IMAGES + 1))
    if len(rows) > MOST_IMAGES:
        raise UsageError(f"{path} has more than {MOST_IMAGES:,} images, which is the limit. Give a part of it.")
    if not rows:
        raise UsageError(f"{path} has no images. Give a folder with a subfolder a class, or a CSV of path and label.")
    files, labels = zip(*rows, strict=True)
    if not os.path.isdir(path):
        _require_present_and_unique(path, files)
    require_full_range([*map(Path, files[:: -(-len(files) // MOST_IMAGES_LOOKED_AT)])])
    return ValidationSet(path, files, labels, folders)


def _is_a_class(entry: os.DirEntry[str]) -> bool:
    return entry.is_dir() and not _is_hidden(entry.name)


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def _folder_rows(top: str, classes: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yields (path, label) for each image. Images directly in `top` get an empty label."""

    def refuse(error: OSError) -> None:
        raise UsageError(f"{error.filename} cannot be read: {error.strerror}.")

    for label in ["", *classes]:
        visited = set()
        for folder, subfolders, names in os.walk(os.path.join(top, label), onerror=refuse, followlinks=True):
            is_new = (real := os.path.realpath(folder)) not in visited  # Symlinks may form a cycle.
            visited.add(real)
            subfolders[:] = sorted(name for name in subfolders if label and is_new and not _is_hidden(name))
            files = (os.path.normpath(os.path.join(folder, name)) for name in sorted(names) if not _is_hidden(name))
            yield from ((file, label) for file in files if is_new and _is_an_image(file))


def _is_an_image(file: str) -> bool:
    if file.lower().endswith(IMAGE_SUFFIXES):
        return True
    if is_unreadable(Path(file)):
        raise UsageError(f"{file} is an image that cannot be read. Convert it to PNG or JPEG.")
    return looks_like_an_image(Path(file))


def _csv_rows(path: str) -> Iterator[tuple[str, str]]:
    """Yields (path, label) for each row of a CSV, and detects its delimiter, header and columns."""
    folder = os.path.dirname(path)
    try:
        with open(path, encoding="utf-8-sig", newline="") as stream:
            top = list(islice(stream, _MAX_PREAMBLE_LINES))
            above = _lines_above_the_table(folder, top)
            delimiter = max(",;\t", key="".join(top[above : above + 1]).count)
            reader = csv.reader(chain(top[above:], stream), delimiter=delimiter, skipinitialspace=True)
            rows = ([cell.strip() for cell in row] for row in reader if any(map(str.strip, row)))
            head = next(rows, [""])
            is_a_header = not any(_names_an_image(folder, cell) or "/" in cell for cell in head)
            first = list(islice(rows, 1)) if is_a_header else [head]
            path_column, label_column = (
                _columns_by_name(path, head, *first) if is_a_header else _columns_by_content(path, head)
            )
            for row in chain(first, rows):
                if any(row[len(head) :]) or path_column >= len(row) or not row[path_column]:
                    line = above + reader.line_num
                    raise UsageError(f"{path}, line {line}, has other columns than the first. {_CSV_HINT}")
                yield (
                    _resolve_path(folder, row[path_column]),
                    row[label_column] if label_column is not None and label_column < len(row) else "",
                )
    except UnicodeDecodeError:
        raise UsageError(f'{path} is not UTF-8 text. Save it as "CSV UTF-8".') from None
    except csv.Error as error:
        raise UsageError(f"{path} is no CSV: {error}. {_CSV_HINT}") from None


def _lines_above_the_table(folder: str, lines: Sequence[str]) -> int:
    """Counts the blank lines, Excel hints and titles at the top of a CSV.

    A line is a title if it has fewer cells than an image's row, or if a header comes below it.
    """
    filled = {number: line for number, line in enumerate(lines) if not _NO_ROW.fullmatch(line)}
    cells = {
        number: [
            cell.strip() for cell in next(csv.reader([line], delimiter=max(",;\t", key=line.count))) if cell.strip()
        ]
        for number, line in filled.items()
    }
    first = next((number for number, row in cells.items() if any(_names_an_image(folder, cell) for cell in row)), None)
    if first is None:
        return min(filled, default=len(lines))
    earlier = [number for number in cells if number < first]
    headers = [number for number in earlier if any(_PATH_COLUMN.fullmatch(cell.lower()) for cell in cells[number])]
    wide = [number for number in earlier if len(cells[number]) >= min(2, len(cells[first]))]
    return next(iter([*reversed(headers), *wide]), first)


def _resolve_path(folder: str, name: str) -> str:
    return os.path.normpath(os.path.join(folder, os.path.expanduser(name.replace("\\", "/"))))


def _names_an_image(folder: str, cell: str) -> bool:
    return cell.lower().endswith(IMAGE_SUFFIXES) or ("\0" not in cell and os.path.isfile(_resolve_path(folder, cell)))


def _columns_by_name(path: str, header: Sequence[str], first_row: Sequence[str] = ()) -> tuple[int, int | None]:
    """Returns the indexes of the path column and the label column, if any, from a CSV's header."""
    named = [index for index, name in enumerate(header) if name]  # pandas writes its index under no name.
    labels = [index for index in named if _LABEL_COLUMN.fullmatch(header[index].lower())]
    paths = [index for index in named if _PATH_COLUMN.fullmatch(header[index].lower())]
    unknown = [index for index in named if index not in (*labels, *paths)]
    # Beside an `x`, or any other column that could be the label, `y` may be a coordinate.
    labels = [index for index in labels if header[index].lower() != "y" or (not unknown and len(labels) == 1)]
    if len({re.sub(r"[ _-]?(id|idx|index|name)?s?$", "", header[index].lower()) for index in labels}) == 1:
        labels = sorted(labels, key=lambda index: not re.search("(id|idx|index)s?$", header[index].lower()))[:1]
    images = [
        index for index in paths if index < len(first_row) and _names_an_image(os.path.dirname(path), first_row[index])
    ]
    paths = [index for index in images or paths if header[index].lower().endswith("path")] or images or paths
    others = [index for index in named if index not in (*labels, *paths)]
    if len(named) <= 2:
        paths, others = (paths, others) if paths else (others[:1], others[1:])
        labels = labels or others
    if len(paths) != 1 or len(labels) > 1 or (len(named) > 1 and not labels):
        if not named:
            raise UsageError(f"{path} is empty. {_CSV_HINT}")
        raise UsageError(f"{path} has the columns {listed(header, 8)}. Name one `path` and one `label`.")
    return paths[0], labels[0] if labels else None


def _columns_by_content(path: str, row: Sequence[str]) -> tuple[int, int | None]:
    """Returns the indexes of the path column and the label column, if any, for a CSV with no header."""
    if any(row[2:]):
        raise UsageError(f"{path} has {len(row)} columns and no header. Add one, with `path` and `label` in it.")
    path_column = int(not _names_an_image(os.path.dirname(path), row[0]))
    return path_column, 1 - path_column if len(row) > 1 else None


def _require_present_and_unique(path: str, files: Sequence[str]) -> None:
    if missing := [file for file in files if not os.path.isfile(file)]:
        raise UsageError(f"{path} names {len(missing):,} files that are not there: {listed(missing, 3)}. {_CSV_HINT}")
    if twice := [file for file, times in Counter(files).items() if times > 1]:
        raise UsageError(f"{path} names {listed(twice, 3)} more than once, which would narrow the interval. Keep one.")
