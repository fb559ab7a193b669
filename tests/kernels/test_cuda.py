"""The CUDA dialect without a GPU: built by NVIDIA's compiler for a Jetson, and run on an emulator."""

import shutil

import numpy as np
import pytest

from kernels import Engine, EngineError
from kernels.compiler import compile_model
from kernels.compiler.dialects import DIALECTS
from kernels.target import nvidia_target, portable_target
from kernels.warp import warp_source
from tests.kernels.emulator import LOCAL_BYTES, EmulatedGpu
from tests.kernels.graphs import RandomGraph, as_model, worst_error
from tools.twins import TWINS, Net, Scale

needs_compiler = pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")


def test_a_twin_and_the_warp_compile_for_an_orin():
    nvrtc = pytest.importorskip("kernels.drivers.nvrtc")
    program, _ = compile_model(TWINS["op2026"](0, Scale(0.3, 0.2)), nvidia_target("cuda", 8, LOCAL_BYTES))
    warp = warp_source(DIALECTS["cuda"], 4, 64, {"COLUMNS": 256, "ROWS": 128, "BILINEAR": 1, "CLAMP": 0})
    cubins = [cubin for source in (program.source, warp) for cubin in nvrtc.compile_cubins(source, "sm_87")]
    assert {cubin[:4] for cubin in cubins} == {b"\x7fELF"}


def test_the_portable_kernels_compile_side_by_side_for_a_gpu_before_ampere(monkeypatch):
    monkeypatch.setattr("os.cpu_count", lambda: 2)
    nvrtc = pytest.importorskip("kernels.drivers.nvrtc")
    net = Net(0, np.float16, 20)
    model = as_model(net, [net.conv(net.gelu(net.conv(net.input("x", (1, 8, 64, 64)), 16)), 16, 3)])
    program, _ = compile_model(model, portable_target("cuda", 8, 1024, 48 << 10, "float16"))
    first, second = (launch.kernel.encode() for launch in program.launches)
    cubins = nvrtc.compile_cubins(program.source, "sm_75")
    assert sorted((first in cubin, second in cubin) for cubin in cubins) == [(False, True), (True, False)]


@needs_compiler
@pytest.mark.parametrize(("seed", "portable"), [(0, False), (4, False), (10, False), (12, True)])
def test_random_graphs(seed, portable):
    model = RandomGraph(seed).model
    assert worst_error(Engine(model, EmulatedGpu(), portable=portable), model) < 3e-3


def check_that_a_missing_group_fails_the_run(device):
    net = Net(0)
    engine = Engine(as_model(net, [net.dense(net.dense_relu(net.input("x", (64, 256)), 256), 256)]), device)
    record, feeds = device.record, {"x": np.ones((64, 256))}

    def one_group_short(commands):
        return record([c._replace(groups=c.groups - 1) if hasattr(c, "groups") else c for c in commands])

    device.record = one_group_short
    with pytest.raises(EngineError, match="did not keep all of its work groups running"):
        engine.run(feeds)
    device.record = record
    assert all(np.isfinite(result).all() for result in engine.execute().values())  # other commands: no upload


@needs_compiler
def test_a_wait_gives_up_on_the_emulator():
    check_that_a_missing_group_fails_the_run(EmulatedGpu())


def test_a_wait_gives_up(device):
    if device.target().schedule != "resident":
        pytest.skip("needs an NVIDIA GPU")
    check_that_a_missing_group_fails_the_run(device)
