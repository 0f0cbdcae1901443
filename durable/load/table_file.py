"""Reading a file's rows into a spool."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from durable.app import App
from durable.load.cells import Spelling
from durable.load.files import Columns, CsvFile, Line, json_lines
from durable.load.rows import BadRow, RowMaker
from durable.load.spool import Spool
from durable.project.errors import ProjectError
from durable.protocol.rows import Value
from durable.schema.table import Table


class TableFile(NamedTuple):
    """CSV or JSON Lines, with what the user has said of it."""

    path: Path
    is_csv: bool
    encoding: str = "utf-8-sig"
    spelling: Spelling = Spelling()
    constants: Sequence[str] = ()
    """Each COLUMN=VALUE."""
    skip_unknown: bool = False
    updates: bool = False
    """Then it may lack columns that only a new row needs."""

    def read(
        self,
        app: App,
        table: Table[Any],
        partition: str,
        spool: Spool,
        refuse: Callable[[str, BadRow], None],
        advance: Callable[[int], None],
    ) -> int:
        """Returns the number of lines above the header. Raises ProjectError for a fault of the whole file."""
        columns, constants, maker = (
            Columns(table, self.skip_unknown),
            self._constants(table),
            RowMaker(app, table, (), partial=self.updates),
        )
        may_derive_id, skipped = maker.derives_ids and table.primary_key not in maker.lacking, 0
        try:
            with self.path.open(encoding=self.encoding, newline="" if self.is_csv else None) as text:
                lines: Iterable[Line] = json_lines(text, columns, self.spelling)
                if self.is_csv:
                    lines = sheet = CsvFile(text, columns, self.spelling)
                    _check_columns(app, table, sheet.present, constants, self.updates)
                    skipped = sheet.skipped
                for line in lines:
                    try:
                        given = constants | line.read()
                        if may_derive_id and table.key_position not in given:
                            fingerprint = maker.fingerprint(given)
                            given[table.key_position] = maker.derived_id(fingerprint, spool.count_equal(fingerprint))
                        spool.add(partition, table, f"line {line.number}", maker.make(given), given)
                    except BadRow as error:
                        refuse(f"line {line.number}", error)
                    advance(1)
        except UnicodeError:
            encoding = self.encoding.removesuffix("-sig").upper()
            advice = "save it as CSV UTF-8, or pass --encoding, such as cp1252 or utf-16"
            raise ProjectError(f"{self.path.name} is not {encoding} text; {advice}") from None
        columns.check_marks()
        return skipped

    def _constants(self, table: Table[Any]) -> dict[int, Value]:
        columns, found = Columns(table, skip_unknown=False), dict[int, Value]()
        for name, _, text in (pair.partition("=") for pair in self.constants):
            try:
                positions = (at for at in columns.positions([name]) if at is not None)
                found |= {at: columns.value(at, text, self.spelling) for at in positions}
            except BadRow as error:
                raise ProjectError(f"--set {name}: {error}") from None
        return found


def _check_columns(
    app: App, table: Table[Any], present: set[int], constants: Mapping[int, Value], updates: bool
) -> None:
    for at in present & constants.keys():
        raise ProjectError(f"the file has the column {table.columns[at].name}, so it cannot be --set")
    for name in RowMaker(app, table, present | constants.keys()).lacking:
        if not updates or table.positions[name] in (table.key_position, *table.key_parts):
            raise ProjectError(f"the file has no column {name}; add it, or pass --set {name}=VALUE or --update")
