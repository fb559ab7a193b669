import pytest

from kernels import Device


@pytest.fixture(scope="session")
def cpu():
    return Device.open("cpu")
