"""Reads the rows of a fleet's CSV file, as nvidia-smi prints it or a spreadsheet saves it."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from imagesmith._util.text_files import NOT_TEXT
from imagesmith.compat.gpu_names import parse_arch
from imagesmith.model.errors import InputError

REMEDY = (
    "Give what `nvidia-smi --query-gpu=name,compute_cap,driver_version --format=csv` or "
    "`kubectl get nodes -o json` prints."
)
_DELIMITERS = ",;\t|"
_NO_VALUE = ("", "-", "n/a", "[n/a]", "[not supported]")
# These match a title in lower case with only its letters left. The best title comes first.
_MODEL_TITLES = ("gpu(name|model|type)", "name", "(product|device)name|model|product", "gpu")
_CAPABILITY_TITLE = re.compile(r"(cuda|gpu)?compute(cap|capability)")
_DRIVER_TITLE = re.compile(r"(nvidia|gpu)*driver(version|ver|branch)?")
_HOST_TITLE = re.compile(r"(host|node|server|machine)(name)?")
_ANY_TITLE = re.compile(
    "|".join([*_MODEL_TITLES, _CAPABILITY_TITLE.pattern, _DRIVER_TITLE.pattern])
)
_LIKE_A_DRIVER_TITLE = re.compile(r"driver|drv", re.IGNORECASE)
_LIKE_A_DRIVER = re.compile(r"[3-9]\d\d\.\d{2,3}(\.\d{2})?")
_LIKE_A_BRANCH = re.compile(r"[rv]?\s?[3-9]\d\d([.,][\dx]+)*\+?", re.IGNORECASE)
_LIKE_A_CUDA = re.compile(r"(?<![\d.,])(9|1\d)([.,][\dx]+)*(?![\d.,])")
_MEASUREMENT_TITLE = re.compile(r"\w\.\w|[\[(]")  # such as nvidia-smi's `power.limit [W]`


@dataclass(frozen=True)
class FleetRow:
    """One GPU as a fleet's file describes it. A value that the file lacks is empty."""

    place: str  # for errors
    model: str
    capability: str
    driver: str
    host: str


def read_rows(path: Path, text: str) -> Iterator[FleetRow]:
    """Yields each GPU. The output of several hosts may be joined, each with its own header."""
    lines = ["\n" if line.lstrip().startswith("#") else line for line in text.splitlines(True)]
    header: _Header | None = None
    reader = csv.reader(lines, delimiter=_delimiter_of(lines), skipinitialspace=True)
    try:
        for raw_cells in reader:
            place = f"{path}:{reader.line_num}"
            cells = [_unwrapped(cell) for cell in raw_cells]
            if not any(cells):
                continue
            if _is_header(cells):
                header = _Header(cells)
            elif header:
                yield header.row(place, cells)
            elif any(map(_names_a_gpu, cells)):  # any other line above the header is a title
                raise InputError(f"{place}: no header says what the columns are.", REMEDY)
    except csv.Error as error:
        raise InputError(f"{path}:{reader.line_num}: {error}.", REMEDY) from None


class _Header:
    """The titles of the columns, and which columns hold the model, capability and driver."""

    def __init__(self, titles: list[str]) -> None:
        self._titles = titles
        self._models: list[int] = []
        for pattern in _MODEL_TITLES:
            self._models += _columns(titles, re.compile(pattern))
        self._capabilities = _columns(titles, _CAPABILITY_TITLE)
        self._drivers = _columns(titles, _DRIVER_TITLE)
        self._hosts = _columns(titles, _HOST_TITLE)
        self._has_seen_driver = False

    @property
    def known_columns(self) -> list[int]:
        """Returns the numbers of the columns that are read."""
        return [*self._models, *self._capabilities, *self._drivers]

    def row(self, place: str, cells: list[str]) -> FleetRow:
        """Reads the cells of one line below this header."""
        width = len(self._titles)
        if any(cells[width:]) or len(cells) <= max(self.known_columns):
            message = f"{place}: the header has {width} columns, and this line {len(cells)}."
            raise InputError(message, REMEDY)
        models = _values(cells, self._models)
        capability = self._only_value(place, cells, self._capabilities)
        driver = self._only_value(place, cells, self._drivers)
        model = models[0] if models else ""
        if NOT_TEXT in model + capability + driver:
            raise InputError(f"{place}: this is not UTF-8 or UTF-16 text.", "Save it as UTF-8.")
        if driver:
            self._has_seen_driver = True
        else:
            self._refuse_merged_driver_cell(place, cells)
            self._refuse_unknown_driver_column(place, cells)
        hosts = _values(cells, [column for column in self._hosts if column < len(cells)])
        host = hosts[0] if hosts else ""
        return FleetRow(place, model, _as_capability(capability), driver.replace(",", "."), host)

    def _only_value(self, place: str, cells: list[str], columns: list[int]) -> str:
        """Returns the value in `columns`, which all mean the same, and so must agree."""
        values = set(_values(cells, columns))
        if len(values) > 1:
            titles = " and ".join(f"'{self._titles[column]}'" for column in columns)
            raise InputError(f"{place}: the columns {titles} differ.", "Keep one of them.")
        if values:
            return values.pop()
        return ""

    def _refuse_merged_driver_cell(self, place: str, cells: list[str]) -> None:
        """Raises InputError for an empty driver cell below a filled cell.

        A spreadsheet saves merged cells in that way, but the driver may also be unknown.
        """
        if self._has_seen_driver and not any(cells[column] for column in self._drivers):
            raise InputError(
                f"{place}: the driver is empty, and a line above has one.",
                "Write the driver on every line, or N/A where it is not known.",
            )

    def _refuse_unknown_driver_column(self, place: str, cells: list[str]) -> None:
        """Raises InputError if a column that is not read seems to limit the driver or its CUDA.

        With no driver, the fleet would get a CUDA that it may not be able to run.
        """
        for column, (title, cell) in enumerate(zip(self._titles, cells, strict=False)):
            if column in self._capabilities:
                continue
            if self._is_like_a_driver(title, cell):
                raise InputError(
                    f"{place}: '{cell}' in the column '{title}' looks like a driver.",
                    "If it is the driver, name that column driver_version. If not, remove it.",
                )
            if "cuda" in f"{title} {cell}".lower() and _LIKE_A_CUDA.search(cell):
                raise InputError(
                    f"{place}: '{cell}' in the column '{title}' looks like a CUDA version, "
                    "which does not tell the driver.",
                    "Give the driver in a column driver_version, or remove that column.",
                )

    def _is_like_a_driver(self, title: str, cell: str) -> bool:
        """Returns True if a cell may be a driver's version, by its title or by its value."""
        if _LIKE_A_DRIVER_TITLE.search(title) and re.search(r"\d", cell):
            return True
        if _MEASUREMENT_TITLE.search(title):
            return False
        if self._drivers:  # then a bare number such as 512 is something else
            return bool(_LIKE_A_DRIVER.fullmatch(cell))
        return bool(_LIKE_A_BRANCH.fullmatch(cell))


def _delimiter_of(lines: list[str]) -> str:
    """Returns the delimiter that splits the first header into the most known titles."""
    for line in lines:
        known_titles = {}
        for delimiter in _DELIMITERS:
            titles = line.split(delimiter)
            if _is_header(titles):
                known_titles[delimiter] = len(_Header(titles).known_columns)
        if known_titles:
            return max(known_titles, key=lambda delimiter: known_titles[delimiter])
    return ","


def _is_header(cells: list[str]) -> bool:
    """Returns True if a cell is a known title, and none names a GPU or is a number."""
    if not _columns(cells, _ANY_TITLE):
        return False
    return not any(_names_a_gpu(cell) or re.fullmatch(r"[\d.,]+", cell) for cell in cells)


def _columns(titles: list[str], pattern: re.Pattern[str]) -> list[int]:
    """Returns the numbers of the columns whose title matches, in any case and spacing."""
    columns = []
    for column, title in enumerate(titles):
        if not re.search(r"\d", title) and pattern.fullmatch(re.sub(r"[^a-z]", "", title.lower())):
            columns.append(column)
    return columns


def _values(cells: list[str], columns: list[int]) -> list[str]:
    """Returns the cells in `columns`, less those that stand for no value."""
    return [cells[column] for column in columns if cells[column].lower() not in _NO_VALUE]


def _unwrapped(cell: str) -> str:
    """Removes spaces, and the marks with which a spreadsheet keeps a cell as text."""
    return re.sub(r'^="(.*)"$', r"\1", cell.strip()).removeprefix("'")


def _as_capability(cell: str) -> str:
    """Undoes a spreadsheet's number format: 8,6 is 8.6, and both 8 and 8.00 are 8.0."""
    number = re.fullmatch(r"(1?\d)(?:[.,](\d)0*)?", cell)
    if number:
        return f"{number[1]}.{number[2] or 0}"
    return cell


def _names_a_gpu(cell: str) -> bool:
    """Returns True if a cell is the name or the compute capability of a GPU."""
    try:
        parse_arch(cell)
    except ValueError:
        return False
    return True
