"""Proof that a world notices a fault which is planted in the server."""

from functools import partial

import pytest

from simulation.chance import Violation

MOST_SEEDS = 1000


def seeds(simulate, first=0):
    """A rare fault names the seed that last caught it, which spares the search until the workload changes."""
    return (partial(simulate, seed) for seed in dict.fromkeys([first, *range(MOST_SEEDS)]))


def assert_caught(plant, promises, runs):
    """Some run breaks one of the promises with the fault, and passes without it."""
    for run in runs:
        with pytest.MonkeyPatch.context() as patch:
            plant(patch)
            try:
                run()
            except Violation as violation:
                if violation.promise in promises:
                    break
    else:
        pytest.fail("no run caught it")
    run()
