import pytest

import workshop
from merging.shop import Shop


@pytest.fixture
def local(in_process):
    return Shop(in_process(workshop.app), "tenant")


@pytest.fixture
def real(workshops, partition):
    return Shop(workshops, partition)


@pytest.fixture(params=["local", pytest.param("real", marks=pytest.mark.workerd)])
def shop(request):
    return request.getfixturevalue(request.param)
