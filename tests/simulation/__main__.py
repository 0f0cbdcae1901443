"""Runs one seed and prints its trace, or runs a range of seeds and prints what occurred in them."""

import argparse
import gc
import sys
import time
from collections import Counter

from simulation.chance import Violation
from simulation.edited import edited_in_sql
from simulation.features.workload import uses
from simulation.features.world import FeatureWorld
from simulation.merging.world import MergingWorld, edits
from simulation.operated import OperatedWorld
from simulation.scheduled import ScheduledWorld, ticks
from simulation.workload import workload
from simulation.world import World

WORLDS = {
    "rules": (World, workload),
    "edited": (World, edited_in_sql),
    "features": (FeatureWorld, uses),
    "merging": (MergingWorld, edits),
    "schedules": (ScheduledWorld, ticks),
    "operator": (OperatedWorld, OperatedWorld.operate),
}


def run(seed, name, *, tracing):
    kind, scenario = WORLDS[name]
    world, failure = kind(seed), None
    try:
        world.run(scenario, tracebacks=tracing)
    except Violation as violation:
        failure = violation
    except Exception as error:
        error.add_note(f"in seed {seed}")
        raise
    finally:
        if tracing:
            print(*world.chance.trace(), sep="\n")
    if failure:
        print(f"seed {seed} broke {str(failure)[: None if tracing else 200]}", flush=True)
    return world.chance.tally, failure


def main():
    parser = argparse.ArgumentParser(prog="scripts/simulate", description=__doc__)
    parser.add_argument("first", type=int, help="the seed, or the first of a range")
    parser.add_argument("last", type=int, nargs="?", help="the last seed of the range")
    parser.add_argument("--world", choices=WORLDS, default="rules")
    arguments = parser.parse_args()
    if arguments.last is None:
        return run(arguments.first, arguments.world, tracing=True)[1] is not None
    seeds = range(arguments.first, arguments.last + 1)
    if not seeds:
        parser.error("the last seed comes before the first")
    times, seeds_with, failures, started = Counter(), Counter(), 0, time.process_time()
    gc.freeze()
    gc.set_threshold(50_000)  # A seed makes many cycles, which all die together.
    for seed in seeds:
        tally, failure = run(seed, arguments.world, tracing=False)
        times.update(tally)
        seeds_with.update(event for event in tally if tally[event])
        failures += failure is not None
    print(f"{'event':40}{'times':>10}{'seeds':>8}")
    for event in sorted(times):
        print(f"{event:40}{times[event]:10}{seeds_with[event]:8}")
    each = (time.process_time() - started) / len(seeds)
    print(f"{len(seeds)} seeds, {failures} failed, {each * 1000:.0f} ms of CPU each")
    return failures > 0


sys.exit(main())
