"""The driver layer and its cache."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyopencl as cl
import pytest

from kernels import Engine, EngineError, ModelSource, cache
from kernels.drivers import opencl, opencl_calls
from kernels.drivers.commands import Commands, Download
from kernels.drivers.opencl import OpenClDevice, scheduling_hints
from kernels.drivers.opencl_calls import create_context, driver_function
from tests.kernels.graphs import as_model
from tools.twins import Net


@pytest.fixture
def cache_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "flowpilot" / "kernels"


def chain(layers):
    net = Net(0)
    x = net.input("x", (1, 8))
    for _ in range(layers):
        x = net.dense_relu(x, 8)
    return as_model(net, [x])


def test_a_damaged_or_foreign_entry_reads_as_absent(cache_folder):
    cache.store("mine", b"my binary")
    (mine,) = cache_folder.iterdir()
    intact = mine.read_bytes()
    cache.store("other", b"another driver's binary")
    (other,) = set(cache_folder.iterdir()) - {mine}
    assert cache.load("mine") == b"my binary"
    for content in b"", intact[:-1], intact[:-1] + b"?", other.read_bytes():
        mine.write_bytes(content)
        assert cache.load("mine") is None


def test_the_least_recently_used_entries_make_room(cache_folder, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 2500)
    for key in "ab":
        cache.store(key, bytes(1000))
    for entry in cache_folder.iterdir():
        os.utime(entry, (0, 0))
    cache.load("a")
    cache.store("c", bytes(1000))
    assert [cache.load(key) is not None for key in "abc"] == [True, False, True]


def test_a_warm_start_loads_no_model_and_a_damaged_cache_is_rebuilt(cpu, cache_folder):
    loads = []
    source = ModelSource("chain", lambda: loads.append(1) or chain(1))

    def result():
        return next(iter(Engine(source, cpu).run({"x": np.ones((1, 8))}).values())).tolist()

    first = result()
    assert (result(), len(loads)) == (first, 1)
    for entry in cache_folder.iterdir():
        entry.write_bytes(entry.read_bytes()[:-10])
    assert (result(), len(loads)) == (first, 2)


def test_a_failed_build_says_why_in_one_line(cpu):
    with pytest.raises(EngineError, match=r"^[^\n]*cannot build kernels[^\n]*undeclared[^\n]*$"):
        cpu.build("kernel void broken() { nothing = 1; }")


def test_a_missing_driver_is_named(tmp_path):
    program = [sys.executable, "-c", "import kernels; kernels.Device.open('gpu')"]
    result = subprocess.run(
        program, env=os.environ | {"OCL_ICD_VENDORS": str(tmp_path)}, capture_output=True, text=True
    )
    assert "NoDeviceError: no OpenCL driver is installed" in result.stderr


def test_each_driver_is_asked_for_priority_in_its_own_terms(cpu):
    assert scheduling_hints("cl_khr_fp16", "low") == ([], [])
    assert scheduling_hints("cl_khr_priority_hints", "low") == ([], [0x1096, 4])
    assert scheduling_hints("cl_qcom_perf_hint cl_qcom_priority_hint", "low") == ([0x40C2, 0x40C3, 0x40C9, 0x40CC], [])
    platform = [cl.context_properties.PLATFORM, cpu.handle.platform.int_ptr]
    assert create_context(cpu.handle, platform).devices == [cpu.handle]


def test_a_device_that_refuses_its_hints_runs_without_them(cpu, monkeypatch):
    monkeypatch.setattr(opencl, "scheduling_hints", lambda *_: ([0x40C9, 0x40CC], []))
    (result,) = Engine(chain(1), OpenClDevice(cpu.handle, "cpu")).run({"x": np.ones((1, 8))}).values()
    assert np.isfinite(result).all()


def test_the_compiler_needs_no_driver_and_importing_sets_no_variable():
    program = """
import os, sys
sys.modules.update(pyopencl=None, cuda=None)
before = dict(os.environ)
from kernels.compiler import compile_model
from tests.kernels.graphs import PHONE, RandomGraph
assert "kernel" in compile_model(RandomGraph(0).model, PHONE)[0].source
del sys.modules["pyopencl"]
import kernels.drivers.opencl
assert os.environ == before
"""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("POCL")}
    subprocess.run([sys.executable, "-c", program], env=environment, cwd=Path(__file__).parents[2], check=True)


def test_a_device_that_shares_memory_with_the_screen_is_flushed_between_slices(cpu, monkeypatch):
    monkeypatch.setattr(opencl_calls, "LAUNCHES_PER_FLUSH", 2)
    calls = []

    def spy(name, waits=False):
        if not name.startswith(("clEnqueue", "clF")):
            return driver_function(name, waits=waits)
        return lambda *arguments: calls.append(name) or driver_function(name, waits=waits)(*arguments)

    monkeypatch.setattr(opencl_calls, "driver_function", spy)
    portable = Engine(chain(5), cpu, portable=True)
    portable.run({"x": np.ones((1, 8))})
    slices = ["clEnqueueNDRangeKernel", "clEnqueueNDRangeKernel", "clFlush"] * 2
    assert calls == [*slices, "clEnqueueNDRangeKernel", "clFinish"]
    assert portable.launch_count == 5


def test_a_refused_command_is_named(cpu):
    beyond = Commands([Download(cpu.allocate(16), 8, np.zeros(16, np.uint8))])
    with pytest.raises(EngineError, match="clEnqueueReadBuffer: INVALID_VALUE"):
        cpu.run(beyond)
