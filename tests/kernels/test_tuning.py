"""The forms that tuning chooses between, the search, and the tuner on lavapipe."""

import dataclasses
import math
import os
import shutil

import numpy as np
import pytest

from kernels import Device, Engine, EngineError, ModelSource
from kernels.program import Launch, Phase
from kernels.target import Choice
from kernels.tuning import tuner
from kernels.tuning.bench import Bench
from kernels.tuning.moves import moves
from kernels.tuning.search import Search
from kernels.tuning.store import Candidate, Measurement, Store
from kernels.tuning.worker import WorkerLostError
from tests.kernels.graphs import PHONE, as_model, every_form, layers_to_tune, random_feeds, worst_error
from tools.twins import TWINS, Net, Scale


def open_lavapipe():
    try:
        return Device.open("cpu", driver="vulkan")
    except EngineError as error:
        pytest.skip(f"needs lavapipe and glslc: {error}")


@pytest.fixture(scope="module")
def lavapipe():
    return open_lavapipe()


@pytest.fixture
def model(request):
    """One product, which a software device runs far faster without local memory."""
    net = Net(0)
    graph = as_model(net, [net.dense(net.input("x", (16, 512)), 32)])
    return ModelSource(request.node.name, lambda: graph)


def only_try(monkeypatch, *choices):
    monkeypatch.setattr("kernels.tuning.search.moves", lambda *_: [tuple(choice.items()) for choice in choices])


def test_every_form_agrees_in_glsl(lavapipe):
    model, target = layers_to_tune(), every_form(lavapipe.target())
    engine = Engine(model, lavapipe, target=target)
    assert all(word in engine._program.source for word in ("SHUFFLE_XOR(total", "f16vec4 half_total", "BARRIER();"))
    assert worst_error(engine, model) < 3e-3


@pytest.fixture
def matrix_units(device):
    """Debian 12's lavapipe and glslc are too old for them; conda-forge's are not."""
    if device.kind == "cpu":
        device = open_lavapipe()
    if "matrices" not in device.target().features:
        pytest.skip("needs cooperative matrices")
    return device


def test_matrix_units_agree(matrix_units):
    """A window with a stride, blocks that overhang both ways, and a dense layer on what another one computed."""
    net = Net(0, np.float16)
    x = net.input("x", (1, 16, 14, 32))
    for filters, channels, size in (96, 16, 1), (208, 96, 2), (138, 208, 1):
        weights = net.const(net.rng.normal(0, channels**-0.5 / size, (filters, channels, size, size)))
        bias = net.const(net.rng.normal(0, 1, filters))
        x = net.op("Relu", net.op("Conv", x, weights, bias, strides=[size, size]))
    model = as_model(net, [x, net.dense(net.dense_relu(net.dense_relu(net.input("y", (37, 24)), 128), 256), 48)])
    size = 4 * matrix_units.target().subgroup_size
    for choice in Choice(size, rows=3, vectors=1, splits=1, interleave=True), Choice(size, rows=1, splits=4, unroll=1):
        choices = tuple((phase, dataclasses.replace(choice, matrices=True)) for phase in range(3))
        engine = Engine(model, matrix_units, target=dataclasses.replace(matrix_units.target(), choices=choices))
        assert engine._program.source.count("STORE_MATRIX(sum0_0") == 4  # the inputs themselves are float32
        assert worst_error(engine, model) < 3e-3


def test_a_layer_that_does_not_suit_the_matrix_units_is_not_timed_for_them(matrix_units, model):
    (measurement,) = Bench(model, matrix_units, matrix_units.target()).measure([Candidate(0, Choice(matrices=True))], 9)
    assert (measurement.ratio, measurement.is_repeat) == (math.inf, True)


def test_every_form_agrees_in_opencl(cpu):
    """PoCL has no float16 arithmetic. Intel's CPU driver has, and OCL_ICD_VENDORS can name it."""
    model = layers_to_tune()
    engine = Engine(model, cpu, target=every_form(cpu.gpu_target()))
    assert all(f"image1d_buffer_t {name}_image" in engine._program.source for name in ("constants", "arena"))
    assert worst_error(engine, model) < 3e-3


def test_wide_vectors_agree_in_opencl(cpu):
    choices = [Choice(32, 16, 4, splits=1), Choice(32, 8, 2, splits=2), Choice(lanes=16), Choice(lanes=16, splits=4)]
    model = layers_to_tune()
    engine = Engine(model, cpu, target=dataclasses.replace(cpu.gpu_target(), choices=tuple(enumerate(choices))))
    assert all(f"float{lanes} total0" in engine._program.source for lanes in (8, 16))
    assert worst_error(engine, model) < 3e-3


def test_a_whole_model_in_a_gpus_form_on_opencl(cpu):
    model = TWINS["f2"](0, Scale(width=0.3, depth=0.2))
    assert worst_error(Engine(model, cpu, target=cpu.gpu_target(portable=True)), model) < 3e-3


def test_only_a_kernel_that_is_short_of_registers_gets_smaller_groups(lavapipe, monkeypatch):
    net = Net(0)
    model = as_model(net, [net.dense(net.dense_relu(net.input("x", (4, 32)), 32), 8)])
    monkeypatch.setattr(lavapipe, "max_group_sizes", lambda module: {"phase0001": 1024, "phase0002": 48})
    engine = Engine(model, lavapipe)
    assert [launch.group_size for launch in engine._program.launches] == [128, 32]
    assert worst_error(engine, model) < 1e-5


def test_the_search_goes_heaviest_first_and_lends_what_it_finds():
    shapes = [("product 1", 1.0), ("product 2", 9.0), ("product 2", 9.0), ("map 3", 0.5)]
    phases = [Phase(name, 0, 0, Launch("", 1, PHONE.group_size, 0, 0, 1)) for name, _ in shapes]
    search, tried = Search(phases, [seconds for _, seconds in shapes], PHONE), []

    def ratio(choice):
        return (
            (0.5 if choice.rows == 8 else 1) * (0.8 if choice.group_size == 32 else 1) * (1.2 if choice.unroll else 1)
        )

    while batch := search.propose(1):
        tried += batch
        search.learn(Measurement(batch[0], ratio(batch[0].choice), failure="wrong" * (batch[0].choice.lanes == 1)))
    assert tried[0].phase == 1
    assert len(set(tried)) == len(tried)
    assert ratio(next(each.choice for each in tried if each.phase == 0)) < 1
    assert [(phase, ratio(choice)) for phase, choice in search.choices()] == [(phase, 0.4) for phase in range(4)]


def test_accuracy_is_bought_back_where_it_costs_least():
    phases = [Phase(f"product {i}", 0, 0, Launch("", 1, PHONE.group_size, 0, 0, 1)) for i in range(2)]
    search, half, exact = Search(phases, [1.0, 1.0], PHONE), Choice(half=True), Choice(rows=2)
    for phase, ratio in enumerate((0.3, 0.75)):
        search.learn(Measurement(Candidate(phase, half), ratio, error=1.0))
        search.learn(Measurement(Candidate(phase, exact), 0.8))
    chosen = [[choice for _, choice in search.choices(price)] for price in tuner.PRICES]
    assert chosen == [[half, half], [half, exact], [exact, exact]]


def test_no_move_needs_a_feature_that_the_device_lacks():
    made = [dict(move) for kind in ("product", "depthwise", "reduce", "map") for move in moves(kind, PHONE)]
    assert not any(move.get(name) for move in made for name in ("half", "images", "shuffle", "matrices"))
    assert max(move.get("group_size", 0) for move in made) == PHONE.group_size


def test_a_wrong_candidate_is_refused(lavapipe, model, monkeypatch):
    bench, build = Bench(model, lavapipe, lavapipe.target()), lavapipe.compile
    monkeypatch.setattr(lavapipe, "compile", lambda source: build(source.replace("total0 += ", "total0 += 1.01 * ")))
    (measurement,) = bench.measure([Candidate(0, Choice(splits=1))], 600)
    assert measurement.failure.startswith("its results are off by")


def test_a_model_that_drifts_is_judged_against_float32(lavapipe, model):
    bench = Bench(model, lavapipe, lavapipe.target())
    (exact,) = (result.reshape(-1) for result in Engine(model, lavapipe, "float32").run(bench._feeds).values())
    assert bench._is_accurate([exact * 1.0012], [exact * 0.9988])
    assert not bench._is_accurate([exact], [exact * 0.998])
    assert not bench._is_accurate([exact], [exact * np.nan])


def test_tuning_survives_a_crash_a_hang_and_an_interruption_and_is_remembered(lavapipe, model, monkeypatch, tmp_path):
    engine, feeds = Engine(model, lavapipe), random_feeds(model.load())
    assert engine.untuned
    (before,) = engine.run(feeds).values()
    (tmp_path / "glslc").write_text(f"""#!/bin/sh
        grep -q "local_size_x = 16)" *.comp && kill -KILL $PPID
        grep -q "local_size_x = 8)" *.comp && kill -STOP $PPID
        exec {shutil.which("glslc")} "$@"
    """)
    (tmp_path / "glslc").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(tuner, "MOST_AT_ONCE", 2)
    only_try(monkeypatch, {"group_size": 16}, {"splits": 1})

    def interrupt(progress):
        if progress.candidates == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        engine.tune(600, interrupt)
    assert Engine(model, lavapipe).untuned
    only_try(monkeypatch, {"group_size": 8})
    monkeypatch.setattr(tuner, "HANG_SECONDS", 0)
    monkeypatch.setattr(tuner, "MOST_BUILD_SECONDS", 1)
    tuning = engine.tune(600)

    assert [failure[:16] for failure in tuning.failures] == ["the driver crash", "the driver hung "]
    assert (tuning.candidates, tuning.is_complete, tuning.choices) == (3, True, ((0, Choice(splits=1)),))
    np.testing.assert_allclose(*engine.execute().values(), before, atol=1e-5)
    later = Engine(model, lavapipe)
    assert (later.untuned, later.target) == (False, engine.target)
    assert Engine(model, lavapipe, portable=True).target.choices == ()


def test_a_candidate_that_took_the_machine_down_is_not_tried_again(lavapipe, model, monkeypatch):
    store = Store(lavapipe.identity, lavapipe.target(), model.key)
    journal = store.load_journal()
    journal.running = [Candidate(0, Choice(splits=1))]
    store.save_journal(journal)
    only_try(monkeypatch, {"splits": 1})
    tuning = Engine(model, lavapipe).tune(600)
    assert (tuning.choices, tuning.failures) == ((), ["it never came back from the device"])


@pytest.mark.parametrize("guilty", [0, 1])
def test_of_candidates_that_hang_together_only_the_guilty_is_dropped(lavapipe, model, monkeypatch, guilty):
    suspects, tried = [Candidate(0, Choice(rows=rows)) for rows in (2, 4)], []

    def measure(batch):
        tried.extend(batch)
        if suspects[guilty] in batch:
            raise WorkerLostError("hung")
        return [Measurement(batch[0], 0.5)]

    tuning = tuner.Tuner(model, lavapipe, lavapipe.target(), print)
    monkeypatch.setattr(tuning, "_measure", measure)
    found = {each.candidate: each.failure for each in tuning._single_out(suspects, "hung")}
    assert found == {suspects[guilty]: "hung", suspects[1 - guilty]: ""}
    assert len(tried) == 1 + guilty


def test_a_cpu_has_nothing_to_tune(cpu, model):
    engine = Engine(model, cpu)
    assert not engine.untuned
    with pytest.raises(EngineError, match="no forms to choose between"):
        engine.tune()
