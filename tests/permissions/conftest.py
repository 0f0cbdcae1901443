import pytest

import clinic
from permissions.place import Place


@pytest.fixture
def local(in_process):
    return Place(in_process(clinic.app), "tenant")


@pytest.fixture
def real(clinics, partition):
    return Place(clinics, partition)
