"""The engine against ONNX Runtime, on whole networks and on random graphs."""

import numpy as np
import onnx
import pytest

from kernels import Engine
from tests.kernels.graphs import LAPTOP_CPU, RandomGraph, random_feeds, worst_error
from tools.twins import TWINS, Scale

LIMITS = {"float16": 3e-3, "float32": 1e-5}
SMALL = Scale(width=0.3, depth=0.3)


@pytest.mark.parametrize("seed", range(16))
def test_random_graphs(device, seed):
    model, precision = RandomGraph(seed).model, "float16" if seed % 3 else "float32"
    assert worst_error(Engine(model, device, precision, portable=seed % 5 == 4), model) < LIMITS[precision]


def test_a_cpu_with_narrower_vectors(cpu):
    model = RandomGraph(100).model
    assert worst_error(Engine(model, cpu, target=LAPTOP_CPU), model) < LIMITS["float16"]


@pytest.mark.parametrize(("seed", "precision"), [(0, "float16"), (1, "float16"), (2, "float32")])
def test_the_f2_twin(device, seed, precision):
    model = TWINS["f2"](seed)
    assert worst_error(Engine(model, device, precision), model, seed) < LIMITS[precision]


@pytest.mark.parametrize("name", ["f3", "op097", "op2026"])
def test_other_twins_at_other_sizes(device, name):
    model = TWINS[name](0, SMALL)
    assert worst_error(Engine(model, device), model) < LIMITS["float16"]


@pytest.mark.parametrize(("name", "pixels"), [("probe_f2", (0, 256)), ("dmonitoring_model_0.8.9", (-1, 1))])
def test_trained_models(device, shared, name, pixels):
    model = onnx.load(shared / "models" / f"{name}.onnx")
    assert worst_error(Engine(model, device), model, pixels=pixels) < LIMITS["float16"]


def test_the_same_input_gives_the_same_bytes(device):
    model = TWINS["op2026"](0, SMALL)
    feeds = random_feeds(model)
    engines = [Engine(model, device) for _ in range(2)]
    results = [engine.run(feeds)["outputs"] for engine in engines for _ in range(20)]
    assert np.isfinite(results[0]).all()
    assert {result.tobytes() for result in results} == {results[0].tobytes()}
