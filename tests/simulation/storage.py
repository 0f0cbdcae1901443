"""D1 and R2 with latency and faults. Each batch that changes D1 is shown to the partitions' histories."""

import asyncio
from functools import cache
from pathlib import Path

from durable import Unavailable
from durable.migrate.inventory import Inventory
from durable.migrate.migrations import compose
from durable.migrate.plan import Plan
from durable.project.migration_folder import MigrationFolder
from durable.schema.system import FENCE
from durable.storage.guards import REFUTED
from durable.testing.fakes import SqliteD1
from durable.testing.faults import EFFECTS
from simulation.app import SCHEMA
from simulation.chance import require
from simulation.loop import settle
from simulation.model import POISON
from support.sizes import measured_size

# The journal gives the order in which verdicts were stored, which is the serial order that the model then tries.
_JOURNAL = """
CREATE TABLE journal (name, commit_id, seq, code, op_index);
CREATE TRIGGER keep_journal AFTER INSERT ON _sync_results WHEN new.client_id != '' BEGIN
  INSERT INTO journal VALUES
    (new._sync_partition, new.commit_id, new.seq, new.code, iif(new.seq IS NULL, new.op_index, NULL));
END;
"""
_POISON = f"""
CREATE TRIGGER refuse_poison BEFORE INSERT ON members WHEN new.user = '{POISON}' BEGIN
  SELECT RAISE(ABORT, 'poison');
END;
"""
_ROWS = {
    name: f"SELECT _sync_version, {', '.join(table.positions)} FROM {name} WHERE _sync_partition = ?"
    for name, table in SCHEMA.tables.items()
}
_FAILURES = ("Network connection lost.", "D1_ERROR: D1 DB is overloaded.", "D1_ERROR: exceeded timeout")


@cache
def _database(schema, triggers):
    """One for all seeds, since preparing its statements costs more than a seed does."""
    d1 = SqliteD1(
        [compose(MigrationFolder(Path("no such folder")), "", Plan(Inventory(), schema)).text, _JOURNAL, triggers]
    )
    return d1, _dump(d1.connection)


def _dump(connection):
    names = connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
    return {name: connection.execute(f'SELECT * FROM "{name}"').fetchall() for (name,) in names}


def _load(connection, dump):
    with connection:
        for name, rows in dump.items():
            connection.execute(f'DELETE FROM "{name}"')
            for row in rows:
                connection.execute(f'INSERT INTO "{name}" VALUES ({", ".join("?" * len(row))})', row)
        connection.execute("DELETE FROM journal")


class Database:
    """A subclass has `_observe`, which is called after each change."""

    def __init__(self, chance, histories, schema, triggers=""):
        self._chance = chance
        self._histories = histories
        self._d1, empty = _database(schema, triggers)
        self._restores = self._calls = 0
        _load(self._d1.connection, empty)

    @property
    def has_calls(self):
        """Whether a batch has been sent, and has yet to run."""
        return self._calls > 0

    def call(self, instance, statements):
        chance, loop = self._chance, self._chance.loop
        reply, restores, readings = loop.create_future(), self._restores, dict(instance.readings)
        is_group = any(sql.startswith("INSERT INTO _sync_results") for sql, _ in statements)
        fault, lost = chance.d1_fault(instance, weight=5 if is_group else 1), RuntimeError(chance.choice(_FAILURES))
        _, mode, *evicts = fault.split(".") if fault else (None, None)
        runs, is_late = EFFECTS.get(mode, (True, False))

        def delay():
            return chance.randint(50, 1500) if chance.strikes("d1.slow", instance) else chance.latency()

        def execute():
            self._calls -= 1
            # A restore cancels the calls that are under way.
            outcome = self._run(instance, statements, readings) if restores == self._restores else lost
            if is_late and is_group:
                chance.count("d1.late_group_" + ("stopped" if isinstance(outcome, Exception) else "landed"), instance)
            if evicts and not is_late:
                instance.evict()
            loop.after(delay(), answer, lost if mode == "after" and not evicts else outcome)

        def answer(outcome):
            instance.risk_eviction()
            settle(reply, outcome)

        self._calls += runs
        if not runs or (is_late and not evicts):
            loop.after(delay(), answer, lost)
        if is_late:
            loop.after(chance.choice([15, 30, 100, 1000]), execute)
        elif runs:
            loop.after(delay(), execute)
        if evicts and is_late:
            loop.after(0, instance.evict)
        return reply

    def snapshot(self):
        """Returns what restores the whole database to this point, as Time Travel does."""
        dump, undo = _dump(self._d1.connection), [history.snapshot() for history in self._histories.values()]

        def restore():
            self._chance.count("d1.restored")
            self._restores += 1
            _load(self._d1.connection, dump)
            for each in undo:
                each()

        return restore

    def _sql(self, sql, *params):
        return self._d1.connection.execute(sql, params).fetchall()

    def _run(self, instance, statements, readings):
        changes = self._d1.connection.total_changes()
        try:
            results = self._d1.run(statements)
        except RuntimeError as error:
            cause = "fenced" if FENCE in str(error) else "wrong_guess" if REFUTED in str(error) else "refused"
            self._chance.count(f"d1.{cause}", instance, error)
            return error
        self._chance.tally["groups.guessed"] += "SET seq = NULL" in statements[0].sql
        self._chance.note("d1", instance, *(sql[:32] for sql, _ in statements[:2]), "->", results[-1])
        if self._d1.connection.total_changes() != changes:
            self._observe(readings)
        return results


class CheckedDatabase(Database):
    def __init__(self, chance, histories):
        super().__init__(chance, histories, SCHEMA, _POISON)
        self._horizons = {}

    def check(self):
        for name, history in self._histories.items():
            head = "SELECT seq, horizon, row_bytes FROM _sync_partitions WHERE _sync_partition = ?"
            for seq, horizon, size in self._sql(head, name):
                measured = measured_size(SCHEMA, name, self._sql)
                require(size == measured, "size", name, "is counted as", size, "bytes, and holds", measured)
                history.compare(self._state(name), seq)
                log = self._sql("SELECT seq, commit_id FROM _sync_commits WHERE _sync_partition = ? ORDER BY 1", name)
                results = self._sql(
                    "SELECT commit_id FROM _sync_results WHERE _sync_partition = ? AND client_id != ''", name
                )
                history.compare_log(log, horizon, [commit_id for (commit_id,) in results])

    def edit(self, name, row_id, row):
        """Puts a task in place of the stored one, past the object. The size is corrected, as `check --fix` would."""
        self._sql("DELETE FROM tasks WHERE _sync_partition = ? AND id = ?", name, row_id)
        if row:
            columns = ", ".join(SCHEMA.tables["tasks"].positions)
            insert = f"INSERT INTO tasks (_sync_partition, _sync_version, {columns}) VALUES (?, ?{', ?' * len(row[1])})"
            self._sql(insert, name, row[0], *row[1])
        size = measured_size(SCHEMA, name, self._sql)
        self._sql("UPDATE _sync_partitions SET row_bytes = ? WHERE _sync_partition = ?", size, name)

    def _observe(self, readings):
        stored = self._sql("SELECT * FROM journal ORDER BY rowid")
        for name, epoch, seq, horizon in self._sql("SELECT _sync_partition, epoch, seq, horizon FROM _sync_partitions"):
            history, own = self._histories[name], [record[1:] for record in stored if record[0] == name]
            history.enter(epoch)
            for record in own:
                parts = self._sql(
                    "SELECT body FROM _sync_commits WHERE _sync_partition = ? AND seq = ?", name, record[1]
                )
                history.stored(*record, readings, b"".join(part for (part,) in parts))
            if own:
                history.compare(self._state(name), seq)
            if horizon > self._horizons.get(name, 0):
                self._chance.count("log.pruned", name, horizon)
            self._horizons[name], history.horizon = horizon, max(horizon, history.horizon)
        if stored:
            self._sql("DELETE FROM journal")
            self._chance.tally["groups.of_several" if len(stored) > 1 else "groups.of_one"] += 1

    def _state(self, name):
        numbers = self._sql("SELECT table_name, number FROM _sync_sequences WHERE _sync_partition = ?", name)
        return {**self._rows(name), "numbers": dict(numbers)}

    def _rows(self, name):
        return {table: {row[1]: (row[0], row[1:]) for row in self._sql(sql, name)} for table, sql in _ROWS.items()}


class DatabaseBinding:
    def __init__(self, database, instance):
        self._database = database
        self._instance = instance

    async def batch(self, statements):
        if not self._instance.alive:
            raise asyncio.CancelledError
        return await self._database.call(self._instance, statements)


class BucketBinding:
    def __init__(self, chance, bucket, instance):
        self._chance = chance
        self._bucket = bucket
        self._instance = instance

    def __getattr__(self, method):
        async def call(*arguments):
            if not self._instance.alive:
                raise asyncio.CancelledError
            chance = self._chance
            await chance.loop.sleep(chance.latency())
            fails = chance.strikes("r2.fails", method)
            result = None if fails and chance.random() < 0.5 else await getattr(self._bucket, method)(*arguments)
            if fails:
                raise Unavailable("R2 failed")
            return result

        return call
