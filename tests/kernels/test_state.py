"""Queues turn an index in place of copying, and behave just as if they were copied."""

import numpy as np
import onnxruntime
import pytest

from kernels import Engine, EngineError
from kernels.compiler import compile_model
from kernels.program import Queue
from kernels.target import nvidia_target
from tests.kernels.graphs import PHONE, as_model, random_feeds
from tools.twins import Net

NVIDIA = nvidia_target("cuda", 8, 163 << 10)


def push(net, name, shape, axis, step, newest, spelling="last"):
    """Declares a state, and returns it and its next value."""
    state, length = net.input(name, shape, np.uint8 if "img" in name else None), shape[axis]
    if spelling == "last":
        after = net.op("Concat", net.rows(state, step, length, axis), newest, axis=axis)
    elif spelling == "first":
        after = net.op("Concat", newest, net.rows(state, 0, length - step, axis), axis=axis)
    else:
        after = net.rows(net.op("Concat", state, newest, axis=axis), step, length + step, axis)
    net.output(f"next_{name}", after, shape, np.uint8 if "img" in name else None)
    return state, after


def random_queues(seed):
    """A queue of pictures and one of features, of any axis, step and spelling, beside a state that is no queue."""
    net = Net(seed)
    rng, outputs = net.rng, []
    for name in "img", "features":
        entry, axis = [1, *rng.choice([1, 3, 4, 8], 3).tolist()], int(rng.integers(4))
        shape = [size * int(rng.integers(2, 5)) if i == axis else size for i, size in enumerate(entry)]
        shape[axis] += rng.random() < 0.15  # perhaps no whole number of steps
        newest = net.input(f"new_{name}", entry, np.uint8 if name == "img" else None)
        newest = newest if name == "img" else net.op("Tanh", newest)
        state, after = push(net, name, shape, axis, entry[axis], newest, rng.choice(["last", "first", "joined"]))
        outputs.append(net.op("Conv", net.cast(after), net.const(net.weights((8, shape[1], 3, 3), 1)), pads=[1] * 4))
        outputs.append(net.dense(net.reshape(net.cast(state), 1, int(np.prod(shape))), 16))
    net.output("next_total", net.op("Add", net.input("total", (1, 16)), outputs[-1]), (1, 16))
    return as_model(net, outputs)


def check_against_copies(engine, model, seed, limit):
    """Random calls, beside ONNX Runtime with the state in a dictionary."""
    session, rng = onnxruntime.InferenceSession(model.SerializeToString()), np.random.default_rng(seed)
    names = [output.name for output in session.get_outputs()]
    state, following = {name: np.zeros(port.shape, port.dtype) for name, port in engine.states.items()}, {}
    for step in range(40):
        drawn = random_feeds(model, step)
        if rng.random() < 0.85:
            for name in drawn.keys() - state.keys():
                engine.write(name, drawn[name])
            wanted = dict(zip(names, session.run(None, drawn | state), strict=True))
            following = {name: wanted[f"next_{name}"] for name in state}
            for name, result in engine.execute().items():
                assert np.linalg.norm(result - wanted[name]) <= limit * np.linalg.norm(wanted[name]), (step, name)
        if rng.random() < 0.2:
            name = str(rng.choice(sorted(state)))
            engine.write(name, drawn[name])
            state = state | {name: drawn[name]}
        if rng.random() < 0.8:
            engine.advance()
            state, following = following or state, {}
        for name, value in state.items():
            np.testing.assert_allclose(engine.read(name), value, rtol=10 * limit, atol=10 * limit)


@pytest.mark.parametrize("seed", range(2, 4))
def test_random_queues(device, seed):
    model = random_queues(seed)
    check_against_copies(Engine(model, device, "float32", portable=seed == 3), model, seed, 1e-5)


def test_queues_with_a_launch_for_each_phase(cpu):
    model = random_queues(6)
    check_against_copies(Engine(model, cpu, target=PHONE), model, 6, 3e-3)


def test_queues_on_nvidia(nvidia):
    model = random_queues(7)
    check_against_copies(Engine(model, nvidia), model, 7, 3e-3)


def history(spelling="last"):
    net = Net(0)
    state, _ = push(net, "history", (100, 512), 0, 1, net.input("x", (1, 512)), spelling)
    return as_model(net, [net.rows(state, 99, 100)])


@pytest.mark.parametrize(("spelling", "direction"), [("last", 1), ("first", -1), ("joined", 1)])
def test_a_run_moves_only_the_entries_that_it_uses(spelling, direction):
    program, _ = compile_model(history(spelling), NVIDIA)
    assert program.states["history"].queue == Queue(0, 100, direction)
    assert [phase.bytes for phase in program.phases] == [4 * 512 * 4]
    assert program.state_bytes == 101 * 512 * 4


def test_a_state_that_moves_in_another_way_is_no_queue(cpu):
    net = Net(0)
    order = net.ints(1, 3, 2, 0)  # it starts like a queue
    net.output("next_x", net.op("Gather", net.input("x", (4,)), order), (4,))
    engine = Engine(as_model(net), cpu)
    assert engine.run({"x": np.arange(4)})["next_x"].tolist() == [1, 3, 2, 0]


def test_a_run_that_fails_after_its_kernels_loses_nothing(cpu, monkeypatch):
    engine = Engine(history(), cpu)
    engine.run({"x": np.ones((1, 512))})
    before, run = engine.read("history"), cpu.run

    def failing(*commands):
        run(*commands)
        raise EngineError("lost")

    with monkeypatch.context() as patch, pytest.raises(EngineError):
        patch.setattr(cpu, "run", failing)
        engine.run({"x": np.full((1, 512), 2)})
    engine.advance()
    assert before[-1].all()
    np.testing.assert_array_equal(engine.read("history"), before)
