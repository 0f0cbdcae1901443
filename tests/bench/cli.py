"""The command line of `scripts/bench`."""

import asyncio
import secrets
import shlex
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import click
import msgspec

from bench import field_service, growth, operating, report, search, tenants
from bench.compare import Result, compare
from bench.errors import BenchError
from bench.launch import example_command, launch, with_value
from bench.loads import LOADS
from bench.trial import Size, Target
from bench.works import DISTANT_MS, WORKS, usual
from durable.auth.tokens import SECRET_VARIABLE
from durable.project.errors import ProjectError
from durable.testing import Server

_announce = partial(click.echo, err=True)
_json = click.option("--json", "as_json", is_flag=True, help="Print JSON in place of tables.")
_seconds = click.option(
    "--seconds", type=click.FloatRange(0, 3600, min_open=True), default=Size.seconds, help="The length of a timed loop."
)
_LATENCY = click.FloatRange(0, 50)


def _pairs(_: click.Context, option: click.Parameter, given: Sequence[str]) -> list[tuple[str, str]]:
    pairs = [(name, value) for name, _equals, value in (text.partition("=") for text in given)]
    for text, (name, value) in zip(given, pairs, strict=True):
        if not name or not value.strip():
            raise click.BadParameter(f"{text!r} is not {option.metavar}")
    return pairs


def _url(text: str) -> str:
    try:
        url = urlsplit(text)
        if url.scheme in ("http", "https") and url.hostname and url.port != 0:
            return text.rstrip("/")
    except ValueError:
        pass
    raise click.UsageError(f"{text!r} is not an http or https URL")


def _command(text: str) -> tuple[str, ...]:
    try:
        return tuple(shlex.split(text))
    except ValueError as error:
        raise click.UsageError(f"{text!r} is not a command: {error}") from None


@contextmanager
def _running(targets: Sequence[Target], latency_ms: float) -> Iterator[list[Target]]:
    with ExitStack() as stack:
        running = []
        for target in targets:
            if target.command:
                _announce(f"Starting {target.name} with {latency_ms:g} ms of D1 latency")
                command = with_value(target.command, "latency", f"{latency_ms:g}")
                target = stack.enter_context(launch(replace(target, command=command)))
            running.append(target)
        yield running


@click.group(invoke_without_command=True, context_settings={"show_default": True})
@click.option("--folder", type=click.Path(exists=True, file_okay=False, path_type=Path), default=".", hidden=True)
@click.option("--server", "urls", multiple=True, callback=_pairs, metavar="NAME=URL", help="A server that is running.")
@click.option(
    "--start",
    "commands",
    multiple=True,
    callback=_pairs,
    metavar="NAME=COMMAND",
    help="A server to start. It must print `Ready on URL`. {latency}, {secret} and {state}, a folder, are filled in.",
)
@click.option("--secret", envvar=SECRET_VARIABLE, help="Signs the tokens. Needed with --server.")
@click.option(
    "--d1-latency",
    "latencies",
    type=_LATENCY,
    multiple=True,
    metavar="MS",
    help=f"Added to each D1 call of the servers started here: by default {DISTANT_MS}, then 0. "
    f"With --server, say what those were started with: by default {DISTANT_MS}.",
)
@click.option("--only", type=click.Choice(list(WORKS)), multiple=True, help="A work to run, in place of them all.")
@click.option("--runs", type=click.IntRange(1), default=3, help="Of each work on each server, after a warm-up.")
@_seconds
@click.option("--rows", type=click.IntRange(1), default=Size.rows, help="In a bootstrap.")
@click.option(
    "--page-rows",
    type=click.IntRange(0, 50_000),
    default=0,
    help="Ask for bootstrap pages of this size, 50 to a round. 0 leaves both to the server, as clients do by default.",
)
@_json
@click.pass_context
def bench(
    ctx: click.Context,
    folder: Path,
    urls: list[tuple[str, str]],
    commands: list[tuple[str, str]],
    secret: str | None,
    latencies: tuple[float, ...],
    only: tuple[str, ...],
    runs: int,
    seconds: float,
    rows: int,
    page_rows: int,
    as_json: bool,
) -> None:
    """Measure SSP2 servers in turn. Each needs the example app's tables, rules and tokens.

    Without --server, the example app is started as "ours". Ratios are the first server's median over each other's.
    """
    ctx.obj = folder.resolve()
    if ctx.invoked_subcommand:
        if ctx.params != bench.make_context("bench", ["--folder", str(folder)]).params:
            raise click.UsageError(f"{ctx.invoked_subcommand} takes only its own options, after its name")
        return
    if urls and not secret:
        raise click.UsageError(f"--server needs --secret, or {SECRET_VARIABLE}")
    if urls and len(latencies) > 1:
        raise click.UsageError("a running server has one D1 latency, so --server takes one --d1-latency")
    if urls and any(WORKS[name].starts_server for name in only):
        raise click.UsageError("start-up cannot be timed for a --server; give its command with --start")
    secret = secret or secrets.token_hex(16)
    targets = [Target(name, _url(url), secret) for name, url in urls]
    targets = targets or [Target("ours", "", secret, example_command(ctx.obj))]
    targets += [Target(name, "", secret, _command(command)) for name, command in commands]
    names = [target.name for target in targets]
    if len(set(names)) < len(names):
        raise click.UsageError(f"each server needs its own name, and these are {', '.join(names)}")

    results: list[Result] = []
    for latency_ms, works in _plan(latencies, only, all_started=not urls).items():
        with _running(targets, latency_ms) as running:
            for name in works:
                results.append(compare(name, running, Size(seconds, rows, page_rows), runs, latency_ms, _announce))
                if not as_json:
                    click.echo(report.comparison(results[-1], names))
    if as_json:
        click.echo(msgspec.json.encode(results))


def _plan(latencies: Sequence[float], only: Sequence[str], *, all_started: bool) -> dict[float, list[str]]:
    """The works to run at each latency."""
    if latencies or not all_started:
        plan = {latency: list(only or usual(latency)) for latency in latencies or [DISTANT_MS]}
    else:
        plan = {latency: [name for name in usual(latency) if name in (only or WORKS)] for latency in (DISTANT_MS, 0)}
    return {
        latency: [name for name in works if all_started or not WORKS[name].starts_server]
        for latency, works in plan.items()
        if works
    }


@bench.command("search")
@click.option("--rows", type=click.IntRange(1), default=100_000, help="In each of ten tenants.")
def measure_search(rows: int) -> None:
    """Measure searches in one tenant of a large database. Each line is JSON."""
    for found in search.measure(rows):
        click.echo(msgspec.json.encode(found))


@bench.command("operating")
@click.option("--rows", type=click.IntRange(1), default=100_000, help="In the tenant.")
@click.option("--d1-latency", type=click.IntRange(0), default=10, metavar="MS", help="Added to each D1 call.")
def measure_operating(rows: int, d1_latency: int) -> None:
    """Measure a move under writers, a check, an undo and the list of tenants. Each line is JSON."""
    for found in operating.measure(rows, d1_latency):
        click.echo(msgspec.json.encode(found))


@bench.command("field-service")
@click.option("--times", type=click.IntRange(1), default=41, help="Of each work.")
@click.option("--d1-latency", type=_LATENCY, default=DISTANT_MS, metavar="MS", help="Added to each D1 call.")
def measure_field_service(times: int, d1_latency: float) -> None:
    """Measure commits in the field-service example. Each line is JSON."""
    for found in field_service.measure(d1_latency, times):
        click.echo(msgspec.json.encode(found))


@bench.command("growth")
@click.option(
    "--rows",
    "sizes",
    type=click.IntRange(0),
    multiple=True,
    default=(10_000, 100_000, 1_000_000),
    help="A size of partition. 0 for none.",
)
@click.option("--requests", type=click.IntRange(0), default=100_000, help="In the long run. 0 leaves it out.")
@click.option("--d1-latency", "latency_ms", type=_LATENCY, default=DISTANT_MS, metavar="MS", help="For each D1 call.")
@_seconds
@_json
@click.pass_obj
def measure_growth(
    folder: Path, sizes: tuple[int, ...], requests: int, latency_ms: float, seconds: float, as_json: bool
) -> None:
    """Measure the example app as its partition grows, and over many requests."""
    if 0 < requests < growth.STAGES:
        raise click.UsageError(f"--requests must be 0, or at least {growth.STAGES}")
    secret = secrets.token_hex(16)
    start = partial(Server, folder, variables={SECRET_VARIABLE: secret}, d1_latency_ms=latency_ms)
    by_size, by_requests = [], []
    for rows in filter(None, sizes):
        _announce(f"growth: {rows:,} rows")
        with start() as server:
            by_size.append(asyncio.run(growth.at_size(server, Target("ours", server.url, secret), rows, seconds)))
    if requests:
        _announce(f"growth: {requests:,} requests")
        with start() as server:
            by_requests = asyncio.run(growth.over_requests(server, Target("ours", server.url, secret), requests))
    if as_json:
        click.echo(msgspec.json.encode({"d1_latency_ms": latency_ms, "rows": by_size, "requests": by_requests}))
        return
    for title, samples in ("One writer", by_size), (f"{growth.WRITERS} writers that push and pull", by_requests):
        if samples:
            click.echo(report.series(f"{title}; {latency_ms:g} ms added to each D1 call", samples, growth.LABELS))


@bench.command("tenants")
@click.option("--only", type=click.Choice(list(LOADS)), multiple=True, help="A load to run, in place of them all.")
@_json
@click.pass_obj
def measure_tenants(folder: Path, only: tuple[str, ...], as_json: bool) -> None:
    """Measure the memory of one isolate under many tenants, and what one tenant's flood costs another."""
    samples = {}
    for name in only or LOADS:
        _announce(f"tenants: {name}")
        samples[name] = tenants.measure(folder, LOADS[name])
    if as_json:
        click.echo(msgspec.json.encode(samples))
    else:
        click.echo(report.cases("Each load on a new server", samples, tenants.LABELS))


def main() -> None:
    # The servers have process groups of their own, so only unwinding stops them.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        bench.main(prog_name="scripts/bench", standalone_mode=False)
    except click.ClickException as error:
        sys.exit(f"Error: {error.format_message()}")
    except (BenchError, ProjectError) as error:
        sys.exit(f"Error: {error}")
    except click.Abort:
        sys.exit(130)
