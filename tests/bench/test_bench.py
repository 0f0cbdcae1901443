"""The benchmark's works and checks, at a tiny size. Nothing here depends on how long anything takes."""

import asyncio
import socket
import subprocess
import sys

import pytest

from bench import bootstrap, field_service, growth, report, tasks, trial
from bench.compare import Result, run_once, summarise
from bench.errors import BenchError
from bench.trial import Size, Target, Trial
from bench.works import WORKS
from durable.auth.tokens import SECRET_VARIABLE
from support import ROOT

TINY = Size(seconds=0.05, rows=120, page_rows=50, most_clients=3)


@pytest.fixture
def target(server, monkeypatch):
    monkeypatch.setattr(trial, "QUIET_SECONDS", 0.005)
    announce_the_running_server = sys.executable, "-c", f"print('Ready on {server.url}')"
    return Target("ours", server.url, server._variables[SECRET_VARIABLE], announce_the_running_server)


def in_trial(target, play):
    async def run():
        async with Trial(target, TINY) as running:
            return await play(running)

    return asyncio.run(run())


@pytest.mark.parametrize("name", WORKS)
def test_each_work_gives_its_figures(target, name):
    sample = asyncio.run(run_once(WORKS[name], target, TINY))
    assert sample.keys() >= {figure.name for figure in WORKS[name].figures}


def test_the_validator_work_puts_each_urgent_task_in_its_own_project(server, target):
    async def play(running):
        await WORKS["validator"].run(running)
        return server.sql("SELECT project_id, priority FROM tasks WHERE _sync_partition = ?", running.partition)

    rows = in_trial(target, play)
    assert {row["priority"] for row in rows} == {1}
    assert len({row["project_id"] for row in rows}) == len(rows)


def test_growth_gives_its_figures(server, target):
    sized = asyncio.run(growth.at_size(server, target, rows=120, seconds=0.05))
    stages = asyncio.run(growth.over_requests(server, target, requests=25))
    assert sized.keys() | stages[0].keys() == growth.LABELS.keys()
    assert sized["bootstrap_rows_read"] >= 120
    assert stages[-1]["requests"] == 25


@pytest.mark.workerd
def test_the_field_service_works_are_applied_and_counted():
    lines = list(field_service.measure(latency_ms=0, times=1))
    assert len(lines) == 5
    assert all(line["calls"] >= 1 for line in lines)


def test_a_rejected_commit_fails_the_run(target):
    async def play(running):
        await (await running.client()).commit(*(tasks.task(f"t{number}", "p", priority=1) for number in range(4)))

    with pytest.raises(BenchError, match=r"not applied: task\.too_many_urgent"):
        in_trial(target, play)


@pytest.mark.parametrize(("rows", "media_type"), [(20, "rows"), (TINY.rows, "sqlite")])
def test_a_bootstrap_that_lacks_a_row_fails_the_run(target, rows, media_type):
    async def play(running):
        await (await running.client()).commit(*tasks.stock(0, rows))
        return await bootstrap.download(running)

    segments = in_trial(target, play)
    assert [kind for kind, _ in segments] == [media_type]
    bootstrap.store(segments, rows)
    with pytest.raises(BenchError, match="gave None in place of"):
        bootstrap.store(segments, rows + 1)


@pytest.mark.parametrize(("latency_ms", "verdict"), [(10, "20 (MISSES >= 45)"), (0, "20 (meets >= 3)"), (5, "20")])
def test_the_table_has_medians_spreads_and_the_goal_for_its_latency(latency_ms, verdict):
    samples = {"ours": [{"rate": 1900.0}, {"rate": 150.0}, {"rate": 160.0}], "peer": [{"rate": 8.0}]}
    samples["older"] = [{"rate": 80.0}]
    line = summarise(WORKS["http"].figures[0], samples, latency_ms)
    row = report.comparison(Result("http", "Writers", latency_ms, [line]), list(samples)).splitlines()[-1]
    assert [cell.strip() for cell in row.strip("|").split("|")] == [
        "commits/s",
        "160 (150-1,900)",
        "8",
        "80",
        verdict,
        "2",
    ]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [("--server a={url}", "--server needs --secret"), ("--server a={url} --secret s", "a: no HTTP answer from")],
)
def test_a_mistake_gets_one_line(arguments, complaint, monkeypatch):
    monkeypatch.delenv(SECRET_VARIABLE, raising=False)
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        words = arguments.format(url=f"http://127.0.0.1:{unanswered.getsockname()[1]}").split()
        done = subprocess.run(
            [sys.executable, "-m", "bench", *words], cwd=ROOT / "tests", capture_output=True, text=True
        )
    assert done.returncode == 1
    assert done.stderr.splitlines()[-1].startswith(f"Error: {complaint}")
    assert "Traceback" not in done.stderr
