import contextlib
import shutil

import pytest

from kernels import DRIVERS, Device, EngineError
from tests.kernels.emulator import EmulatedGpu


def present_devices():
    """The CPU, and each driver's GPU on a machine that has one."""
    found = []
    for kind, driver in [("cpu", "opencl"), *(("gpu", driver) for driver in DRIVERS)]:
        with contextlib.suppress(EngineError):
            Device.open(kind, driver=driver)
            found.append(pytest.param((kind, driver), id=kind if kind == "cpu" else driver))
    return found


@pytest.fixture(scope="session")
def cpu():
    return Device.open("cpu")


@pytest.fixture(scope="session", params=present_devices())
def device(request):
    kind, driver = request.param
    return Device.open(kind, driver=driver)


@pytest.fixture(scope="session", params=["emulator", *(driver for driver in DRIVERS if driver != "vulkan")])
def nvidia(request):
    """The emulator, and each NVIDIA GPU that is present."""
    if request.param == "emulator":
        return EmulatedGpu(optimisation="-O0") if shutil.which("g++") else pytest.skip("needs g++")
    try:
        device = Device.open("gpu", driver=request.param)
    except EngineError:
        pytest.skip("needs an NVIDIA GPU")
    return device if device.target().schedule == "resident" else pytest.skip("needs an NVIDIA GPU")
