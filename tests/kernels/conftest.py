import contextlib

import pytest

from kernels import Device, EngineError


def device_kinds():
    with contextlib.suppress(EngineError):
        return ["cpu", Device.open("gpu").kind]
    return ["cpu"]


@pytest.fixture(scope="session")
def cpu():
    return Device.open("cpu")


@pytest.fixture(scope="session", params=device_kinds())
def device(request):
    """The CPU, and the GPU too on a machine that has one."""
    return Device.open(request.param)
