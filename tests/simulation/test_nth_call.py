"""Every D1 call of every flow fails in every way, one at a time, and each of the simulator's promises still holds."""

from itertools import count

import pytest

from simulation.chance import D1_FAULTS
from simulation.flows import FLOWS, run_flow


@pytest.mark.parametrize("fault", D1_FAULTS)
@pytest.mark.parametrize("flow", FLOWS)
@pytest.mark.slow
def test_each_call_of_a_flow_can_fail(flow, fault):
    calls = next(number for number in count(1) if not run_flow(flow, number, fault)) - 1
    assert calls > 1
