"""Proof that a world notices a fault which is planted in the server."""

import pytest

from simulation.chance import Violation


def assert_caught(plant, promise, simulate, seeds):
    """Some seed breaks the promise with the fault, and passes without it."""
    for seed in seeds:
        with pytest.MonkeyPatch.context() as patch:
            plant(patch)
            try:
                simulate(seed)
            except Violation as violation:
                if violation.promise == promise:
                    break
    else:
        pytest.fail("no seed caught it")
    simulate(seed)
