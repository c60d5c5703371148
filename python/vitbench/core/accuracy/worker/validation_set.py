"""Lists the images of `--validation` with their labels: a folder with a subfolder a class, or a CSV."""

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
_FORM = "Each line is an image's path, from the CSV's folder, and its label: cats/1.jpg,cat"
_MOST_LINES_ABOVE = 50
_NO_ROW = re.compile(r'("?sep=."?)?\s*', re.IGNORECASE)  # Blank, or a hint for Excel.


@dataclass(frozen=True)
class ValidationSet:
    path: str
    files: Sequence[str]
    labels: Sequence[str]
    """One for each file, and empty for one that has none."""
    folders: Sequence[str] = ()
    """The classes of a folder in torchvision's order, with the empty ones."""


def read(path: str) -> ValidationSet:
    if not os.path.exists(path):
        raise UsageError(f"There is no {path}. Run where the validation set is, or export again with its new place.")
    folders = sorted(each.name for each in os.scandir(path) if _is_a_class(each)) if os.path.isdir(path) else []
    rows = list(islice(_of_a_folder(path, folders) if os.path.isdir(path) else _of_a_csv(path), MOST_IMAGES + 1))
    if len(rows) > MOST_IMAGES:
        raise UsageError(f"{path} has more than {MOST_IMAGES:,} images, which is the limit. Give a part of it.")
    if not rows:
        raise UsageError(f"{path} has no images. Give a folder with a subfolder a class, or a CSV of path and label.")
    files, labels = zip(*rows, strict=True)
    if not os.path.isdir(path):
        _require_each_once(path, files)
    require_full_range([*map(Path, files[:: -(-len(files) // MOST_IMAGES_LOOKED_AT)])])
    return ValidationSet(path, files, labels, folders)


def _is_a_class(entry: os.DirEntry[str]) -> bool:
    return entry.is_dir() and not _is_hidden(entry.name)


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def _of_a_folder(top: str, classes: Sequence[str]) -> Iterator[tuple[str, str]]:
    def refuse(error: OSError) -> None:
        raise UsageError(f"{error.filename} cannot be read: {error.strerror}.")

    for label in ["", *classes]:
        seen = set()
        for folder, inner, names in os.walk(os.path.join(top, label), onerror=refuse, followlinks=True):
            is_new = (real := os.path.realpath(folder)) not in seen  # A link may lead back.
            seen.add(real)
            inner[:] = sorted(name for name in inner if label and is_new and not _is_hidden(name))
            files = (os.path.normpath(os.path.join(folder, name)) for name in sorted(names) if not _is_hidden(name))
            yield from ((file, label) for file in files if is_new and _is_an_image(file))


def _is_an_image(file: str) -> bool:
    if file.lower().endswith(IMAGE_SUFFIXES):
        return True
    if is_unreadable(Path(file)):
        raise UsageError(f"{file} is an image that cannot be read. Convert it to PNG or JPEG.")
    return looks_like_an_image(Path(file))


def _of_a_csv(path: str) -> Iterator[tuple[str, str]]:
    folder = os.path.dirname(path)
    try:
        with open(path, encoding="utf-8-sig", newline="") as stream:
            top = list(islice(stream, _MOST_LINES_ABOVE))
            above = _lines_above_the_table(folder, top)
            delimiter = max(",;\t", key="".join(top[above : above + 1]).count)
            reader = csv.reader(chain(top[above:], stream), delimiter=delimiter, skipinitialspace=True)
            rows = ([cell.strip() for cell in row] for row in reader if any(map(str.strip, row)))
            head = next(rows, [""])
            is_a_header = not any(_names_an_image(folder, cell) or "/" in cell for cell in head)
            first = list(islice(rows, 1)) if is_a_header else [head]
            of_path, of_label = _by_name(path, head, *first) if is_a_header else _by_content(path, head)
            for row in chain(first, rows):
                if any(row[len(head) :]) or of_path >= len(row) or not row[of_path]:
                    line = above + reader.line_num
                    raise UsageError(f"{path}, line {line}, has other columns than the first. {_FORM}")
                yield (
                    _placed(folder, row[of_path]),
                    row[of_label] if of_label is not None and of_label < len(row) else "",
                )
    except UnicodeDecodeError:
        raise UsageError(f'{path} is not UTF-8 text. Save it as "CSV UTF-8".') from None
    except csv.Error as error:
        raise UsageError(f"{path} is no CSV: {error}. {_FORM}") from None


def _lines_above_the_table(folder: str, lines: Sequence[str]) -> int:
    """Blank lines, hints for Excel and titles. A title has fewer cells than an image's row, or a header below."""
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


def _placed(folder: str, name: str) -> str:
    return os.path.normpath(os.path.join(folder, os.path.expanduser(name.replace("\\", "/"))))


def _names_an_image(folder: str, cell: str) -> bool:
    return cell.lower().endswith(IMAGE_SUFFIXES) or ("\0" not in cell and os.path.isfile(_placed(folder, cell)))


def _by_name(path: str, header: Sequence[str], first_row: Sequence[str] = ()) -> tuple[int, int | None]:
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
            raise UsageError(f"{path} is empty. {_FORM}")
        raise UsageError(f"{path} has the columns {listed(header, 8)}. Name one `path` and one `label`.")
    return paths[0], labels[0] if labels else None


def _by_content(path: str, row: Sequence[str]) -> tuple[int, int | None]:
    if any(row[2:]):
        raise UsageError(f"{path} has {len(row)} columns and no header. Add one, with `path` and `label` in it.")
    of_path = int(not _names_an_image(os.path.dirname(path), row[0]))
    return of_path, 1 - of_path if len(row) > 1 else None


def _require_each_once(path: str, files: Sequence[str]) -> None:
    if missing := [file for file in files if not os.path.isfile(file)]:
        raise UsageError(f"{path} names {len(missing):,} files that are not there: {listed(missing, 3)}. {_FORM}")
    if twice := [file for file, times in Counter(files).items() if times > 1]:
        raise UsageError(f"{path} names {listed(twice, 3)} more than once, which would narrow the interval. Keep one.")
