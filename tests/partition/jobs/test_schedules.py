"""Jobs that run at the times of a cron expression. The in-process clock starts at 08:00 UTC."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

import library
from durable import More, Patch, Put, Reaction, Reject, SchemaError
from durable.app import hooks_of
from durable.partition.admin import waker
from durable.partition.base.host import Bindings
from durable.partition.partition import Partition
from durable.settings import DAY_MS
from durable.testing import Server
from durable.testing.fakes import MemoryHost
from durable.testing.in_process import InProcessServer
from library import Loan, loans
from support import ROOT
from support.admin import admin
from support.projects import make_project
from support.servers import eventually, stored
from support.sizes import measured_size

MINUTE, HOUR = 60_000, 3_600_000


def fining(expression="0 3 * * *"):
    """Each tick adds 1 to every loan's fine, two loans to a step."""
    app = library.make()

    @app.cron(expression)
    async def fine(tick):
        page = await tick.scan(loans, {"branch": "north"}, after=tick.after, limit=2)
        patches = [Patch(loans, each.id, fine=each.fine + 1, due=tick.time) for each in page]
        return More(patches, after=page[-1].id) if len(page) == 2 else patches

    return app


def lend(world, count=1):
    assert world.device().commit(*(Put(loans, Loan(str(n), "north")) for n in range(count))) == "applied"
    return world


def fines(world):
    return [int(row.fine) for row in world.rows(loans).values()]


def listed(world):
    return admin(world, "schedules", partition="tenant").json()["items"]


def test_it_runs_each_night_with_no_client_and_keeps_one_record(in_process):
    world = lend(in_process(fining()), 5)
    world.pass_time(19 * HOUR - 1)
    assert fines(world) == [0] * 5
    world.pass_time(2 * DAY_MS + 11 * MINUTE)
    assert (fines(world), world.rows(loans)["4"].due) == ([3] * 5, datetime(2027, 1, 18, 3, tzinfo=UTC))
    assert world.sql("SELECT count(*) FROM _sync_results WHERE client_id != ''") == [(2,)]
    size = measured_size(library.SCHEMA, "tenant", lambda *given: InProcessServer.sql(world, *given))
    assert world.sql("SELECT row_bytes FROM _sync_partitions") == [(size,)]
    (job,) = listed(world)
    assert (job["name"], job["outcome"], job["next_at"] - job["last_at"], job["failures"]) == (
        "fine",
        "applied",
        DAY_MS,
        0,
    )


def test_missed_ticks_collapse_into_the_latest(in_process):
    world = lend(in_process(fining()))
    world.restart()
    world.advance_clock(10 * 24 * 3600, "tenant")
    assert (fines(world), world.rows(loans)["0"].due) == ([1], datetime(2027, 1, 25, 3, tzinfo=UTC))


def test_a_nightly_job_is_spread_and_one_for_each_minute_is_prompt():
    nightly, often = (hooks_of(fining(each)).schedules["fine"] for each in ("0 3 * * *", "* * * * *"))
    names = [f"tenant {n}" for n in range(1000)]
    assert {nightly.delay(name) // MINUTE for name in names} == set(range(10))
    assert max(map(often.delay, names)) < 3000


@pytest.mark.parametrize("mode", ["before", "after", "late"])
@pytest.mark.parametrize("call", range(12))
def test_each_step_lands_once_whichever_call_fails(in_process, mode, call):
    world = lend(in_process(fining("*/10 * * * *")), 3)
    world.pass_time(9 * MINUTE)
    world.inject(mode, skip=call)
    world.pass_time(2 * MINUTE)
    world.release()
    world.restart()
    world.pass_time(5 * MINUTE)
    assert (fines(world), listed(world)[0]["failures"]) == ([1] * 3, 0)


def test_two_instances_run_a_tick_once(in_process):
    world = lend(in_process(fining()), 7)
    host = MemoryHost("tenant")
    host.storage = dict(world.host.storage)
    twin = Partition(world.app, "tenant", Bindings(world.database, world.bucket), host, world.budget)

    async def both():
        await asyncio.gather(world.partition.alarm(), twin.alarm())

    for ms in (20 * HOUR, *[MINUTE] * 5):
        for each in (host, world.host):
            each.advance(ms)
        world.run(both())
    assert fines(world) == [1] * 7


def test_a_failing_job_is_logged_and_tried_again_and_a_rejected_one_waits_for_its_next_tick(in_process, caplog):
    app, runs = fining("0 * * * *"), []

    @app.cron("0 * * * *")
    def broken(tick):
        runs.append(tick.time.hour)
        raise Reject("job.refused") if len(runs) >= 3 else KeyError("oops")

    world = lend(in_process(app))
    world.pass_time(2 * HOUR + 5 * MINUTE)
    assert (runs, fines(world), listed(world)[1]["outcome"]) == ([9, 9, 9, 10], [2], "job.refused")
    assert "KeyError: 'oops'" in caplog.text and "Traceback" in caplog.text


def test_a_step_that_keeps_failing_gives_way_to_the_next_tick(in_process):
    app, started = library.make(), []
    app.cron("0 3 * * *")(lambda tick: 1 / 0 if tick.after else started.append(tick.time.day) or More([], after="x"))
    lend(in_process(app)).pass_time(3 * DAY_MS)
    assert started == [16, 17, 18]


def test_each_tick_has_reactions_of_its_own_and_one_can_wait_for_a_time(in_process):
    app, keys = fining("0 * * * *"), []
    later = datetime(2027, 1, 15, 12, 30, tzinfo=UTC)
    app.plan_reactions(lambda commit: [Reaction("remind", "k", at=later)] if commit.actor == "cron" else [])
    app.handle_reaction("remind")(lambda delivery: keys.append(delivery.idempotency_key))
    world = lend(in_process(app))
    for ms, count in ((4 * HOUR + 29 * MINUTE, 0), (2 * MINUTE, 4)):
        world.pass_time(ms)
        world.settle()
        assert len(set(keys)) == len(keys) == count
    with pytest.raises(ValueError, match="with an offset"):
        Reaction("remind", "k", at=datetime.now() + timedelta(1))


def test_a_deleted_tenant_never_wakes_and_nor_does_one_whose_app_has_dropped_the_job(in_process):
    gone, quiet = lend(in_process(fining())), lend(in_process(fining()))
    while not admin(gone, "delete", {}, partition="tenant").json()["done"]:
        pass
    gone.restart()
    gone.run(gone.partition.parts.schedules.wake(0))
    quiet.app = library.app
    quiet.restart()
    for world in (gone, quiet):
        world.pass_time(60 * DAY_MS)
    assert (gone.sql("SELECT * FROM _sync_partitions"), gone.host.storage, fines(quiet)) == ([], {}, [0])
    assert gone.host.alarm_at is quiet.host.alarm_at is None


def test_the_waker_goes_through_all_partitions_again_until_none_fails_and_then_daily(in_process):
    host, run, woken = MemoryHost(waker.WAKER), in_process(library.app).run, []
    everyone = sorted(f"t{n}" for n in range(250))

    async def names(after, limit):
        return [name for name in everyone if name > after][:limit]

    async def wake(binding, name, since):
        woken.append(name)
        if woken.count("t7") == 1 and name == "t7":
            raise ConnectionError

    own, waits = waker.Waker(host, "digest", names, wake), []
    assert [own.announce(digest, "PARTITION") for digest in ("newer", "digest")] == [False, True]
    for _ in range(6):
        run(own.step())
        waits.append(host.alarm_at - host.now())
    assert (woken, waits) == (everyone * 2, [0, 0, waker.FIRST_RETRY_MS, 0, 0, DAY_MS])
    assert own.announce("digest", "PARTITION") and host.alarm_at - host.now() == DAY_MS


@pytest.mark.workerd
def test_a_newly_deployed_schedule_reaches_a_tenant_that_sleeps(tmp_path):
    source = (ROOT / "tests/apps/library.py").read_text()
    folder, state = make_project(tmp_path / "app", source), tmp_path / "state"
    with Server(folder, state=state) as server:
        assert server.device("asleep").commit(Put(loans, Loan("1", "north"))) == "applied"
    job = "app.cron('* * * * *')(lambda tick: [Patch(loans, '1', note='ran')])"
    (folder / "worker/app.py").write_text(f"{source}\n{job}\n")
    with Server(folder, state=state) as server:
        server.device("another").sync()
        eventually(lambda: '"route":"wake"' in server.log().replace(" ", ""))
        server.advance_clock(65, "asleep")
        assert stored(server, "asleep", "loans", "note") == [{"note": "ran"}]


@pytest.mark.parametrize("expression", ["@daily", "* * * * * *", "61 * * * *", "0 0 30 2 *", None])
def test_a_bad_expression_is_refused_where_it_is_declared(expression):
    with pytest.raises(SchemaError, match="cron takes its times"):
        library.make().cron(lend)
    with pytest.raises(SchemaError, match="is no cron expression"):
        fining(expression)
