"""The engine as its callers meet it: state, launches, awkward constants, and refusals."""

import numpy as np
import onnx
import pytest

from kernels import Engine, EngineError, UnsupportedError
from kernels.compiler.fusion import fuse
from kernels.compiler.importer import import_model
from kernels.target import Target
from tests.kernels.graphs import PHONE, as_model, errors, worst_error
from tools.twins import TWINS, Net


@pytest.fixture(scope="module")
def running_sum():
    net = Net(0)
    total = net.op("Add", net.input("x", (1, 20)), net.input("total", (1, 20)))
    net.output("doubled", net.op("Add", total, total), (1, 20))
    net.output("next_total", total, (1, 20))
    return as_model(net)


ONES = np.ones((1, 20), np.float32)


def test_state_stays_on_the_device_unless_it_is_fed(device, running_sum):
    engine = Engine(running_sum, device)
    assert [engine.run({"x": ONES})["doubled"][0, 0] for _ in range(3)] == [2, 4, 6]
    assert list(engine.run({"x": ONES})) == ["doubled"]
    assert engine.run({"x": ONES, "total": ONES * 10})["next_total"][0, 0] == 11
    engine.reset()
    assert engine.run({"x": ONES})["doubled"][0, 0] == 2


def test_a_result_enters_the_state_only_on_advance(device, running_sum):
    engine = Engine(running_sum, device)
    engine.run({"x": ONES})
    engine.write("x", ONES * np.nan)
    assert np.isnan(engine.execute()["doubled"]).all()
    assert (engine.read("total") == 1).all()
    assert (engine.run({"x": ONES})["doubled"] == 4).all()


def test_results_are_the_callers_own_and_staging_arrays_can_be_fed(device, running_sum):
    engine = Engine(running_sum, device)
    engine.staging["x"][:] = 3
    first, second = engine.run(engine.staging), engine.run(engine.staging)
    assert (first["doubled"][0, 0], second["doubled"][0, 0]) == (6, 12)


@pytest.mark.parametrize(
    ("feeds", "message"),
    [({}, "missing input: x"), ({"x": ONES, "y": ONES}, "no input 'y'"), ({"x": ONES[0]}, r"takes \(1, 20\)")],
)
def test_wrong_feeds_are_named(cpu, running_sum, feeds, message):
    with pytest.raises(EngineError, match=message):
        Engine(running_sum, cpu).run(feeds)


def test_a_frame_is_one_launch_and_its_profile_covers_every_phase(cpu):
    net = Net(0)
    x = net.dense_relu(net.input("x", (1, 64)), 64)
    engine = Engine(net.model("heads", net.dense(x, 5), net.dense(x, 7)), cpu)
    assert engine.launch_count == 1
    phases = engine.profile(3)
    assert [phase.flops for phase in phases] == [2 * 64 * 64, 2 * 64 * 12]
    assert all(phase.seconds > 0 for phase in phases)


@pytest.mark.parametrize(("name", "on_gpu", "on_cpu"), [("f2", 77, 78), ("f3", 85, 86), ("op2026", 92, 99)])
def test_phases_per_frame(name, on_gpu, on_cpu):
    """On the portable path, each is a launch."""
    model = TWINS[name](0)
    assert [len(fuse(import_model(model), target)) for target in (PHONE, Target(2, 1))] == [on_gpu, on_cpu]


def test_extreme_constants_and_weights_beyond_float16(device):
    net = Net(0)
    x = net.input("x", (1, 128))
    outputs = [net.op("Clip", x, net.scalar(-np.inf), net.scalar(np.inf)), net.op("Mul", x, net.scalar(1e-30))]
    for scale in 1e6, np.r_[1e-7, np.ones(127)]:
        product = net.op("MatMul", x, net.const(net.weights((128, 128), 1) * scale))
        outputs.append(net.op("Div", product, net.const(scale)))
    model = as_model(net, outputs)
    assert worst_error(Engine(model, device), model) < 3e-3


def test_a_nan_passes_through_activations_and_products(device):
    net = Net(0)
    x = net.input("x", (1, 32))
    outputs = [net.op(kind, net.dense(x, 32)) for kind in ("Relu", "Elu", "Tanh", "Sigmoid", "Erf", "ReduceMax")]
    results = Engine(as_model(net, outputs), device).run({"x": np.r_[np.nan, np.ones(31)][None]})
    assert all(np.isnan(result).all() for result in results.values())


@pytest.mark.parametrize(
    ("kind", "attributes", "message"),
    [("NonZero", {}, "operator NonZero"), ("Relu", {"slope": 2}, "attribute slope"), ("Cast", {"to": 7}, "int64")],
)
def test_what_is_not_covered_is_named(cpu, kind, attributes, message):
    net = Net(0)
    with pytest.raises(UnsupportedError, match=message):
        Engine(as_model(net, [net.op(kind, net.input("x", (1, 4)), **attributes)]), cpu)


def test_bad_files_get_one_line(cpu, running_sum, tmp_path):
    whole = running_sum.SerializeToString()
    for name, content in {"empty": b"", "text": b"not a model", "cut": whole[:40], "missing": None}.items():
        if content is not None:
            (tmp_path / name).write_bytes(content)
        with pytest.raises(EngineError, match=r"^[^\n]+$"):
            Engine(tmp_path / name, cpu)


def test_weights_in_a_file_of_their_own_are_never_stale(cpu, tmp_path):
    for factor in 2, 3:
        net = Net(0)
        model = as_model(net, [net.op("Mul", net.input("x", (1, 20)), net.const(ONES * factor))])
        (tmp_path / "weights").unlink(missing_ok=True)
        onnx.save(model, str(tmp_path / "m.onnx"), save_as_external_data=True, location="weights", size_threshold=0)
        (result,) = Engine(tmp_path / "m.onnx", cpu).run({"x": ONES}).values()
        assert (result == factor).all()


def test_padding_is_not_skipped_once_a_function_has_changed_its_zeros(cpu):
    net = Net(0)
    padded = net.op("Pad", net.input("x", (5, 6)), net.ints(0, 2, 0, 2))
    model = as_model(net, [net.op("MatMul", net.op("Exp", padded), net.const(np.ones(10)))])
    assert worst_error(Engine(model, cpu), model) < 1e-5


def test_a_reduction_over_nothing_reads_nothing(device):
    net = Net(0, opset=20)
    neighbour = net.op("Add", net.input("x", (8,)), net.const(np.full(8, 3)))
    empty = net.input("empty", (2, 0, 4), np.bool_)
    outputs = [neighbour, *(net.op(kind, empty, net.ints(1)) for kind in ("ReduceMax", "ReduceMin"))]
    results = Engine(as_model(net, outputs), device).run({"x": np.ones(8), "empty": np.empty((2, 0, 4))})
    assert [results[name].view(np.uint8).ravel().tolist() for name in outputs[1:]] == [[0] * 8, [1] * 8]


def test_a_chain_deeper_than_pythons_stack(cpu):
    net = Net(0)
    x = net.input("x", (3, 8))
    for _ in range(400):
        x = net.op("Transpose", net.op("Add", x, net.const(0.25)))
    model = as_model(net, [x])
    assert worst_error(Engine(model, cpu), model) < 1e-5


def test_a_float16_average_whose_sum_is_beyond_float16(cpu):
    net = Net(0, np.float16)
    pooled = net.op("AveragePool", net.input("x", (1, 8, 50, 50)), kernel_shape=[3, 3])
    model = as_model(net, [net.op("GlobalMaxPool", pooled)])
    (result,) = Engine(model, cpu, target=PHONE).run({"x": np.full((1, 8, 50, 50), 20000)}).values()
    assert (result == 20000).all()


def test_a_float16_norm_whose_sums_of_squares_are_beyond_float16(cpu):
    net = Net(0, np.float16, 20)
    model = as_model(net, [net.layer_norm(net.input("x", (20000, 8)))])
    feeds = {"x": net.rng.normal(0, 1000, (20000, 8)).astype(np.float16)}
    assert max(errors(Engine(model, cpu, target=PHONE), model, feeds).values()) < 3e-3
