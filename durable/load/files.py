"""Reading a table's rows from CSV or JSON Lines."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import islice
from typing import Any, NamedTuple, TextIO

import msgspec

from durable.limits import MAX_ROW_BYTES
from durable.load import cells
from durable.load.cells import Spelling
from durable.load.rows import BadRow
from durable.project.errors import ProjectError
from durable.protocol.rows import Value
from durable.schema.table import Table

MAX_LINE_CHARACTERS = 8 * MAX_ROW_BYTES
MAX_LINES_ABOVE_HEADER = 30
REMEMBERED_CELLS, SHORT_CELL = 10_000, 64
"""Most of a file's short cells repeat, so the values of the last ones are kept."""
SEPARATORS = ",;\t|"

_TOTAL = re.compile(r"((grand |sub)?totals?|sum):?", re.IGNORECASE)
_decode_line = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class Line(NamedTuple):
    """Where a row starts, and what gives its values by their columns' positions. That raises BadRow."""

    number: int
    read: Callable[[], dict[int, Value]]


class Columns:
    """Finds a table's columns by what a file calls them, whatever the letter case, spaces and underscores."""

    def __init__(self, table: Table[Any], skip_unknown: bool) -> None:
        self.table = table
        self._skip_unknown = skip_unknown
        self._declared = len(table.row.__struct_fields__)
        self._remembered = lru_cache(REMEMBERED_CELLS)(self._parse)
        self._marks: dict[str | None, str] = {}
        self._alike: dict[str, list[int]] = {}
        for at, column in enumerate(table.columns):
            self._alike.setdefault(_folded(column.name), []).append(at)

    def find(self, name: str) -> int | None:
        alike = self._alike.get(_folded(name), ())
        return self.table.positions.get(name, alike[0] if len(alike) == 1 else None)

    def positions(self, names: Sequence[str]) -> list[int | None]:
        """None for a name whose values are not loaded. Raises BadRow."""
        found = list(map(self.find, names))
        for name, at in zip(names, found, strict=True):
            if at is None and name.strip() and not self._skip_unknown:
                known = ", ".join(list(self.table.positions)[: self._declared])
                raise BadRow(f"the table has no such column, only {known}; rename it, or pass --skip-unknown", name)
            if at is not None and found.count(at) > 1:
                raise BadRow("it is there twice", name)
        return [at if at is not None and at < self._declared else None for at in found]

    def value(self, at: int, text: str, spelling: Spelling) -> Value:
        return (self._remembered if len(text) <= SHORT_CELL else self._parse)(at, text, spelling)

    def _parse(self, at: int, text: str, spelling: Spelling) -> Value:
        column = self.table.columns[at]
        try:
            value = cells.parse(column, text, spelling)
        except ValueError as error:
            path = getattr(error, "path", "")
            raise BadRow(f"{text[:40]!r}{'...' * (len(text) > 40)}: {error}", f"{column.name}{path}") from None
        if column.kind.is_number and not spelling.decimal_mark:
            self._marks.setdefault(cells.mark_shown(text), text)
        return value

    def check_marks(self) -> None:
        """Once all cells are read."""
        if {",", "?"} <= self._marks.keys():
            shown = f"{self._marks[',']!r} has a decimal comma, so {self._marks['?']!r} may be in thousands"
            raise ProjectError(f"{shown}; pass --decimal-mark")


def _folded(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold() or name


def _lines(file: TextIO) -> Iterator[str]:
    for number, line in enumerate(iter(partial(file.readline, MAX_LINE_CHARACTERS), ""), 1):
        if len(line) == MAX_LINE_CHARACTERS:
            raise ProjectError(f"line {number} is longer than {MAX_LINE_CHARACTERS} characters")
        yield line


class CsvFile:
    """Its header is the line near the top that names most of the table's columns, under any usual separator."""

    def __init__(self, file: TextIO, columns: Columns, spelling: Spelling) -> None:
        csv.field_size_limit(MAX_LINE_CHARACTERS)
        self._file = file
        self._columns = columns
        top = list(islice(_lines(file), MAX_LINES_ABOVE_HEADER))
        tried = [(at, separator) for at in range(len(top)) for separator in SEPARATORS]
        self.skipped, self._separator = max(
            tried, key=lambda pair: self._known(top[pair[0]], pair[1]), default=(0, ",")
        )
        """The number of lines above the header."""
        if not top or not self._known(top[self.skipped], self._separator):
            example = ",".join(columns.table.row.__struct_fields__[:3])
            raise ProjectError(f"the file has no header that names the table's columns, such as {example}")
        header = top[self.skipped].rstrip("\r\n")
        self._spaced = header.count(f"{self._separator} ") == header.count(self._separator) > 0
        self._names = list(map(cells.unescaped, _cells(header, self._separator)))
        for number, line in enumerate(top[: self.skipped], 1):
            if len(list(filter(None, _cells(line, self._separator)))) >= max(len(list(filter(None, self._names))), 2):
                raise ProjectError(f"line {number} looks like a row, but the header is on line {self.skipped + 1}")
        try:
            self._positions = columns.positions(self._names)
        except BadRow as error:
            raise ProjectError(f"line {self.skipped + 1}, column {error.column}: {error}") from None
        self.present = {at for at in self._positions if at is not None}
        self._width = max(at for at, name in enumerate(self._names, 1) if name.strip())
        self._unnamed = [at for at, name in enumerate(self._names) if not name.strip()]
        self._free_text = {at for at, each in enumerate(columns.table.columns) if cells.is_free_text(each)}
        self._spelling = spelling._replace(may_group_by_points=self._separator == ";")

    def _known(self, line: str, separator: str) -> int:
        return len({self._columns.find(name) for name in _cells(line, separator)} - {None})

    def __iter__(self) -> Iterator[Line]:
        self._file.seek(0)
        lines, start = islice(_lines(self._file), self.skipped + 1, None), self.skipped + 2
        reader = csv.reader(lines, delimiter=self._separator, skipinitialspace=self._spaced, strict=True)
        number, last = start, list[str]()
        try:
            for record in reader:
                if any(cell.strip() for cell in record):
                    yield Line(number, partial(self._values, last := record))
                number = start + reader.line_num
        except csv.Error as error:
            raise ProjectError(f"line {number}: its quotes do not pair up ({error})") from None
        first = next((cell.strip() for cell in last if cell.strip()), "")
        if _TOTAL.fullmatch(first) and "" in last:
            raise ProjectError(
                f"the last row, {first!r}, looks like a sum of the others; remove it, or else move it up"
            )

    def _values(self, record: list[str]) -> dict[int, Value]:
        if not self._width <= len(record) <= len(self._names):
            advice = f"quote a cell that has {self._separator!r}"
            raise BadRow(f"it has {len(record)} cells, and the header {self._width}; {advice}")
        for at in self._unnamed:
            if at < len(record) and record[at].strip():
                raise BadRow(f"its cell {at + 1} has a value, but no name in the header")
        values: dict[int, Value] = {}
        for place, cell in zip(self._positions, record, strict=False):
            if place is not None:
                is_text = place in self._free_text
                is_null = (not cell and self._columns.table.columns[place].nullable) if is_text else not cell.strip()
                values[place] = None if is_null else self._columns.value(place, cells.unescaped(cell), self._spelling)
        return values


def _cells(line: str, separator: str) -> list[str]:
    return next(csv.reader([line.rstrip("\r\n")], delimiter=separator, skipinitialspace=True), [])


def json_lines(file: TextIO, columns: Columns, spelling: Spelling) -> Iterator[Line]:
    for number, line in enumerate(_lines(file), 1):
        if line.lstrip().startswith("["):
            raise ProjectError(f"line {number} starts a JSON array; JSON Lines has one object on each line")
        if line.strip():
            yield Line(number, partial(_members, line, columns, spelling))


def _members(line: str, columns: Columns, spelling: Spelling) -> dict[int, Value]:
    values: dict[int, Value] = {}
    try:
        members = _decode_line(line)
        for at, raw in zip(columns.positions(list(members)), members.values(), strict=True):
            if at is None:
                continue
            text, column = bytes(raw).decode(), columns.table.columns[at]
            if text[0] == '"':
                values[at] = columns.value(at, msgspec.json.decode(raw), spelling)
            elif text[0] in "[{" and column.type not in ("json", "blob_ref"):
                raise BadRow(f"it is a list or an object, and the column takes a {column.type_name}", column.name)
            else:
                values[at] = None if text == "null" else columns.value(at, text, spelling._replace(decimal_mark="."))
    except (msgspec.DecodeError, RecursionError) as error:
        raise BadRow(f"it is no JSON object: {error}") from None
    return values
