"""The Vulkan driver and GLSL on lavapipe, under the validation layers, as it is and cut down to Vulkan 1.1's floor."""

import dataclasses
import gc
import mmap
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from kernels import Device, Engine, EngineError, UnsupportedError
from kernels.drivers.commands import Commands, Download, Upload
from kernels.warp import PlaneMap, ViewMap, Warp
from tests.kernels import test_engine
from tests.kernels.graphs import RandomGraph, as_model, random_feeds, worst_error
from tests.kernels.test_state import check_against_copies, random_queues
from tools.twins import Net

running_sum = test_engine.running_sum

LAYER = Path(os.environ.get("VK_LAYER_PATH", "/usr/share/vulkan/explicit_layer.d"), "VkLayer_khronos_validation.json")
FLOOR = {"features": (), "extensions": frozenset(), "max_group_size": 128, "local_bytes": 16384, "tick_seconds": 0}


@pytest.fixture(scope="module")
def open_lavapipe():
    if not LAYER.exists():
        pytest.skip("needs Vulkan's validation layers")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VK_INSTANCE_LAYERS", "VK_LAYER_KHRONOS_validation")
        if '"validate_sync"' in LAYER.read_text():
            patch.setenv("VK_LAYER_VALIDATE_SYNC", "1")
        else:  # the older way to ask, of which newer layers warn
            patch.setenv("VK_LAYER_ENABLES", "VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT")
        try:
            device = Device.open("cpu", driver="vulkan")
        except EngineError as error:
            pytest.skip(f"needs lavapipe and glslc: {error}")
        yield lambda priority="normal", **cut: type(device)(dataclasses.replace(device.adapter, **cut), priority)


@pytest.fixture(autouse=True)
def no_validation_message(capfd):
    yield
    gc.collect()  # destroying is validated too
    assert capfd.readouterr().out == ""


@pytest.fixture(params=["whole", "floor"])
def lavapipe(request, open_lavapipe):
    return open_lavapipe(**FLOOR if request.param == "floor" else {})


def test_the_layers_do_report(open_lavapipe, capfd):
    import vulkan

    context = open_lavapipe()._context
    vulkan.vkDestroyFence(
        context.handle, vulkan.vkCreateFence(context.handle, vulkan.VkFenceCreateInfo(flags=8), None), None
    )
    assert "Validation Error" in capfd.readouterr().out


@pytest.mark.parametrize(("seed", "cut", "precision"), [(0, {}, "float32"), (1, {}, "float16"), (4, FLOOR, "float16")])
def test_random_graphs(open_lavapipe, seed, cut, precision):
    model = RandomGraph(seed, layers=8).model
    engine = Engine(model, open_lavapipe(**cut), precision)
    assert worst_error(engine, model) < {"float16": 3e-3, "float32": 1e-5}[precision]
    assert all(phase.seconds > 0 for phase in engine.profile(1))


def test_types_narrower_than_a_word_at_odd_offsets(lavapipe, cpu):
    net, outputs = Net(0, np.float16), []
    for width in 7, 8:
        for dtype, number in {np.float16: 10, np.uint8: 2, np.int8: 3}.items():
            x = net.op("Cast", net.input(f"x{width}{number}", (3, width), dtype), to=1)
            outputs.append(net.op("Cast", net.op("Concat", x, net.rows(x, 1, 4, 1), axis=1), to=number))
            outputs.append(net.op("Cast", x, to=number))
    model = as_model(net, outputs)
    engines, rng = [Engine(model, device) for device in (lavapipe, cpu)], np.random.default_rng(0)
    for _ in range(2):  # the second run overwrites the first's bits
        feeds = {name: rng.integers(-128, 128, p.shape).astype(p.dtype) for name, p in engines[0].inputs.items()}
        np.testing.assert_equal(*(engine.run(feeds) for engine in engines))


def test_an_empty_input_does_not_cut_its_neighbours_upload_short(open_lavapipe):
    net = Net(0)
    outputs = [net.op("Neg", net.input("x", (4,))), net.op("ReduceSum", net.input("y", (0,)))]
    engine = Engine(as_model(net, outputs), open_lavapipe())
    assert (engine.run({"x": np.ones(4), "y": np.ones(0)})[outputs[0]] == -1).all()


def test_a_nan_reaches_the_output(lavapipe):
    test_engine.test_a_nan_passes_through_activations_and_products(lavapipe)


def test_state(lavapipe, running_sum):
    test_engine.test_state_stays_on_the_device_unless_it_is_fed(lavapipe, running_sum)


def test_each_launch_sees_its_own_window_of_the_constants(open_lavapipe):
    net = Net(0)
    x, gain = net.input("x", (1, 64)), net.const(np.linspace(1, 2, 64))
    for _ in range(6):  # 16 KiB of weights each, and one constant that all share
        x = net.op("Mul", net.dense(x, 64), gain)
    model = as_model(net, [x])
    assert worst_error(Engine(model, open_lavapipe(max_buffer_bytes=40 << 10)), model) < 1e-5
    with pytest.raises(UnsupportedError, match="more weights than the device's limit"):
        Engine(model, open_lavapipe(max_buffer_bytes=8 << 10))


def test_more_groups_than_one_dispatch_takes_and_a_frame_in_slices(open_lavapipe, monkeypatch):
    monkeypatch.setattr("kernels.drivers.vulkan_commands.DISPATCHES_PER_SLICE", 1)
    net = Net(0)
    model = as_model(net, [net.dense(net.dense_relu(net.input("x", (70, 32)), 64), 16)])
    assert worst_error(Engine(model, open_lavapipe("low", max_groups=3)), model) < 1e-5


@pytest.mark.parametrize("size", [(64, 32), (36, 20)])
def test_the_warp_reads_a_ring_and_matches_the_cpus(lavapipe, cpu, size):
    ring = np.frombuffer(mmap.mmap(-1, 192 * 256), np.uint8).reshape(192, 256)
    slanted = PlaneMap(np.array([[1.7, 0.2, -5], [0.1, 1.3, 4], [0, 0.002, 1]]))
    views, packed = [ViewMap(slanted, slanted)], np.empty((2, size[0] * size[1] * 3 // 2), np.uint8)
    targets = {device: device.allocate(packed.shape[1]) for device in (lavapipe, cpu)}
    warps = [Warp(device, (target, 0), size, bilinear=True, clamp=False) for device, target in targets.items()]
    for seed in range(2):
        ring[:] = np.random.default_rng(seed).integers(0, 256, ring.shape)
        for warp, (device, target), result in zip(warps, targets.items(), packed, strict=True):
            warp.run([ring], views)
            device.read(target, 0, result)
        np.testing.assert_array_equal(*packed)


def test_a_warm_start_compiles_nothing(open_lavapipe, running_sum, monkeypatch):
    feeds = random_feeds(running_sum)
    cold = Engine(running_sum, open_lavapipe()).run(feeds)
    monkeypatch.setattr("kernels.drivers.glslc.compile_spirv", None)
    np.testing.assert_equal(Engine(running_sum, open_lavapipe()).run(feeds), cold)


def test_failures_are_one_line(open_lavapipe, monkeypatch):
    import vulkan

    device = open_lavapipe()
    with pytest.raises(EngineError, match=r"^glslc cannot build kernels: [^\n]*undeclared[^\n]*$"):
        device.build("#version 450\n// Shader: broken\nvoid main() { nothing = 1; }")
    buffer, host = device.allocate(16), device.pinned(16)
    with pytest.raises(EngineError, match="beyond its buffer"):
        device.run(Commands([Download(buffer, 8, host)]))

    class Lost:
        vkResetFences = vulkan.lib.vkResetFences
        vkQueueSubmit = staticmethod(lambda *_: vulkan.VK_ERROR_DEVICE_LOST)

    monkeypatch.setattr(vulkan, "lib", Lost)
    with pytest.raises(EngineError, match="failed: VkErrorDeviceLost"):
        device.run(Commands([Upload(buffer, 0, host)]))


@pytest.mark.parametrize(
    ("drivers", "message"),
    [("lvp*", "no Vulkan 1.1 GPU device (others: llvmpipe"), ("none", "no Vulkan 1.1 driver is installed")],
)
def test_a_software_device_is_no_gpu(open_lavapipe, drivers, message):
    files = ":".join(map(str, Path("/usr/share/vulkan/icd.d").glob(drivers))) or "/none.json"
    program = [sys.executable, "-c", "import kernels; kernels.Device.open('gpu', driver='vulkan')"]
    result = subprocess.run(program, env=os.environ | {"VK_ICD_FILENAMES": files}, capture_output=True, text=True)
    assert f"NoDeviceError: {message}" in result.stderr


def test_queues_are_read_and_written_in_one_buffer(open_lavapipe):
    model = random_queues(1)
    check_against_copies(Engine(model, open_lavapipe(**FLOOR)), model, 1, 3e-3)
