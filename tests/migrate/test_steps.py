"""A migration in steps ends as it would in one batch, whatever is written or lost meanwhile."""

import itertools
import random
from typing import Annotated

import pytest

from durable import Check, Index, Schema, Since
from durable.migrate import applying, reindexing, size
from durable.migrate.survey import survey
from durable.project.errors import NoAnswer, ProjectError
from durable.testing import Server, upsert
from support.plans import BASE, World, breaking, table
from support.projects import make_project

from test_migrate import V1, client, declare, run

RENAMED = {("key" if name == "id" else "name" if name == "title" else name): kind for name, kind in BASE.items()}
CHANGES = {
    "a new type": (breaking(size=int | None), {"replace": {"things.size": None}}),
    "a computed column": (breaking(twice=str), {"replace": {"things.twice": "things.title || title"}}),
    "renames, of the key too, and a kept column": (
        breaking(
            table(
                fields={name: kind for name, kind in RENAMED.items() if name != "size"},
                indexes=[Index("things_by_title", "name")],
                primary_key="key",
            )
        ),
        {"renames": {"things.id": "key", "things.title": "name"}, "preserve": ["things.size"]},
    ),
    "a check and a search index": (
        Schema(
            version=1, tables=[table(checks=[Check("short", "length(title) < 99")], search=["title"]), table("others")]
        ),
        {},
    ),
    "only an index, and a column": (
        Schema(
            version=2,
            tables=[
                table(
                    fields=BASE | {"more": Annotated[int | None, Since(2)]},
                    indexes=[Index("things_by_title", "title", unique=True)],
                )
            ],
        ),
        {},
    ),
}


class Busy(World):
    """Until the migration takes effect, rows are written before each batch. The call numbered `cut` has no answer."""

    def __init__(self, folder):
        folder.mkdir(exist_ok=True)
        self.writes, self.chance, self.cut, self.lands, self.titles = [], None, None, False, itertools.count()
        super().__init__(folder)
        for n in range(30):
            self.sql(f"INSERT INTO things VALUES ('{'tu'[n % 2]}', 'r{n}', 'p', 'old {n}', '{n}', 1)")

    def batch(self, binding, statements):
        if self.chance and not self.sql("SELECT 1 FROM d1_migrations WHERE name GLOB '0002*'"):
            for _ in range(3):
                self.write_a_row(self.chance)
        if self.cut == len(self.sent):
            super().batch(binding, statements if self.lands else [])
            raise NoAnswer("lost")
        return super().batch(binding, statements)

    def write_a_row(self, chance):
        tenant, key, title = chance.choice("stu"), f"r{chance.randrange(40)}", f"new {next(self.titles)}"
        where = f"WHERE _sync_partition = '{tenant}' AND id = '{key}'"
        row = f"INTO things VALUES ('{tenant}', '{key}', 'p', '{title}', '7', 1)"
        choices = [
            f"INSERT {row} ON CONFLICT DO UPDATE SET title = excluded.title",
            f"REPLACE {row}",
            f"DELETE FROM things {where}",
            f"UPDATE OR IGNORE things SET id = 'r{chance.randrange(40)}' {where}",
        ]
        self.writes.append(chance.choice(choices))
        self.sql(self.writes[-1])

    def state(self):
        searched = self.schema.tables["things"].search
        entries = self.sql('SELECT tenant, id, c0 FROM "_sync_search:things" ORDER BY 1, 2') if searched else []
        return sorted(self.sql("SELECT name, tbl_name, sql FROM sqlite_master"), key=str), self.dump()[1], entries


@pytest.mark.parametrize(("schema", "choices"), CHANGES.values(), ids=CHANGES)
def test_it_ends_as_one_batch_would_wherever_it_is_cut(tmp_path, schema, choices):
    for at in itertools.count(0, 1 if schema.tables["things"].search else 7):  # That one has every kind of step.
        stepped, whole = Busy(tmp_path / f"{at}"), Busy(tmp_path / f"{at} whole")
        stepped.write(schema, **choices), whole.write(schema, **choices)
        stepped.chance, stepped.cut, stepped.lands = random.Random(at), len(stepped.sent) + at, at % 2
        try:
            assert applying.apply(stepped, stepped.binding, step_rows=12) == []
        except ProjectError:
            assert applying.apply(stepped, stepped.binding, step_rows=12) == []
        for statement in stepped.writes:
            whole.sql(statement)
        assert applying.apply(whole, whole.binding) == []
        assert stepped.state() == whole.state()
        if len(stepped.sent) <= stepped.cut:
            break
    assert at > 10


def test_a_row_that_does_not_fit_stops_it_until_it_is_mended_or_the_file_is_taken_back(tmp_path):
    world = Busy(tmp_path)
    world.sql("UPDATE things SET size = 'big' WHERE id = 'r9'")
    before = world.state()
    for way_out in ("take it back", "mend"):
        file = world.write(breaking(size=int | None), replace={"things.size": None})
        with pytest.raises(ProjectError, match=r"stopped between two steps.*things\.size that are no integer"):
            applying.apply(world, world.binding, step_rows=5)
        assert world.dump()[1] == before[1]
        if way_out == "mend":
            world.sql("UPDATE things SET size = '9' WHERE id = 'r9'")
        else:
            file.path.unlink()
        assert applying.apply(world, world.binding) == []
        assert way_out == "mend" or world.state() == before
    assert list(survey(world, "DB").drift(world.schema.tables.values())) == []
    assert world.sql("SELECT size FROM things WHERE id = 'r9'") == [(9,)]


@pytest.mark.parametrize(
    ("own", "schema", "choices", "cause"),
    [
        ("", breaking(rank=int), {"replace": {"things.rank": "(SELECT count(*) FROM things)"}}, "only its own row"),
        ("", breaking(table(primary_key="title")), {"replace": {"things": None}}, "has no steps"),
        ("CREATE VIEW mine AS SELECT id FROM things", *CHANGES["a new type"], "refer to things"),
    ],
)
def test_what_cannot_run_in_steps_is_refused_before_it_begins(tmp_path, own, schema, choices, cause):
    world = Busy(tmp_path)
    world.sql(own)
    world.write(schema, **choices)
    before = world.dump()
    with pytest.raises(ProjectError, match=cause):
        applying.apply(world, world.binding, step_rows=5)
    assert world.dump() == before


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            "INSERT INTO things VALUES ('t', 'n', 'p', '', '5', 1); UPDATE \"things\" SET size = size * 2",
            "has no steps",
        ),
        ('ALTER TABLE things RENAME size TO other; UPDATE "things" SET title = trim(title)', "has no steps"),
        ('UPDATE "things" SET id = lower(id)', "cannot set its key"),
    ],
)
def test_so_is_own_sql_that_would_end_differently(tmp_path, text, cause):
    world = Busy(tmp_path)
    (tmp_path / "0002_own.sql").write_text(text)
    before = world.dump()
    with pytest.raises(ProjectError, match=cause):
        applying.apply(world, world.binding, step_rows=5)
    assert world.dump() == before


def cut_short(world, after_steps):
    def say(_):
        if next(steps) == after_steps:
            raise KeyboardInterrupt

    steps = itertools.count(1)
    with pytest.raises(KeyboardInterrupt):
        applying.apply(world, world.binding, say, step_rows=5)


def test_a_table_that_has_grown_since_the_first_run_joins_the_steps(tmp_path):
    world = Busy(tmp_path)
    (tmp_path / "0002_own.sql").write_text('UPDATE "things" SET title = 1; UPDATE "others" SET title = 2')
    cut_short(world, 2)
    world.sql("INSERT INTO others SELECT * FROM things")
    assert applying.apply(world, world.binding, step_rows=5) == []
    assert world.sql("SELECT title, count(*) FROM things UNION SELECT title, count(*) FROM others") == [
        ("1", 32),
        ("2", 32),
    ]


def test_a_run_whose_job_was_discarded_does_not_write_into_the_next(tmp_path):
    world, file = Busy(tmp_path), tmp_path / "0002_own.sql"
    file.write_text("UPDATE \"things\" SET title = 'first'")

    def overtake(_):
        file.write_text("UPDATE \"things\" SET title = 'second'")
        cut_short(world, 1)

    with pytest.raises(ProjectError, match="no such table: _sync_steps:job"):
        applying.apply(world, world.binding, overtake, step_rows=5)
    assert applying.apply(world, world.binding) == []
    assert world.sql("SELECT title, count(*) FROM things GROUP BY 1") == [("second", 32)]


def test_duplicates_cost_only_their_unique_index(tmp_path):
    world = Busy(tmp_path)
    world.write(Schema(version=1, tables=[table(indexes=[Index("once", "project_id", unique=True)]), table("others")]))
    for _ in ("with the file", "alone"):
        (report,) = applying.apply(world, world.binding, step_rows=5)
        assert "32 rows share 2 key(s)" in report
        assert [index.name for index in applying.missing_indexes(survey(world, "DB"))] == ["once"]


@pytest.mark.parametrize(("large", "warned"), [(32 * 4, 1), (33 * 4, 0)])
def test_the_warning_comes_first_and_counts_each_pass(tmp_path, monkeypatch, large, warned):
    monkeypatch.setattr(size, "LARGE", large)
    world, heard = Busy(tmp_path), []
    world.write(CHANGES["a new type"][0], **CHANGES["a new type"][1])
    before = world.dump()
    applying.apply(world, world.binding, warn=lambda warnings: heard.append((warnings, world.dump())))
    assert [dump for _, dump in heard] == [before] * warned
    assert all("0002_step.sql goes 4 times through 'things'" in warnings[0] for warnings, _ in heard)


def test_on_d1_commits_go_on_between_steps_that_each_read_few_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(reindexing, "ROWS_PER_STEP", 200)
    folder, outcomes, read = make_project(tmp_path, V1), [], []
    with Server(folder, state=folder / ".wrangler/state") as server:
        docs, device = server.app.schema.tables["docs"], client(server, server.app.schema)
        numbers = "WITH n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 6000)"
        server.sql(f"{numbers} INSERT INTO docs SELECT 'large', i, 'p', i, 1 FROM n")
        declare(folder, V1.replace("unique=True)]", 'unique=True), Index("more", "title", "id")], search=["title"]'))
        run(folder, "new")

        class Counting:
            def batch(self, binding, statements):
                sent = {"binding": binding, "statements": [(sql, ()) for sql in statements]}
                results = server._workerd.control("sql", sent)["results"]
                read.extend((each["meta"]["rows_read"], sql) for each, sql in zip(results, statements, strict=True))
                return [each["results"] for each in results]

        def commit(line):
            outcomes.append([device.commit(upsert(docs, docs.row(key, "p", line))) for key in ("d", "duplicate")])

        assert applying.apply(Counting(), server._project.databases[0], commit, step_rows=200) == []
        assert len(outcomes) > 30 and all(each == ["applied", "sync.constraint_violation"] for each in outcomes)
        assert {sql for rows, sql in read if rows > 1500} == set()
        assert server.sql("SELECT count(*) AS n FROM docs INDEXED BY more") == [{"n": 6001}]
        assert server.sql("SELECT name FROM sqlite_master WHERE name GLOB '_sync_steps*'") == []
