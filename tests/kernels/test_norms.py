"""Norms that are folded into the linear layers that read them, on NVIDIA's tensor cores."""

import os
import random

import numpy as np
import pytest

from kernels import Engine
from kernels.compiler import compile_model
from kernels.compiler.codegen.nvidia import planning
from kernels.target import nvidia_target
from tests.kernels.graphs import as_model, errors, worst_error
from tools.twins import Net

SEEDS = range(int(os.environ.get("FLOWPILOT_FORM_SEEDS", "2")))


def tokens(net, rows=40, depth=64):
    return net.op("Neg", net.input(f"x{rows}", (1, rows, depth)))


def norm_phases(model, precision="float16"):
    program, _ = compile_model(model, nvidia_target("cuda", 8, 163 << 10, precision))
    return sum(phase.name.startswith("rows") for phase in program.phases)


def every_spelling(seed):
    """The operator and what older exporters write for it, an RMS norm, and one over a picture's channels."""
    net = Net(seed, np.float16, 23 if seed % 2 else 14)
    normed = net.layer_norm(tokens(net, 300, 72))
    outputs = [net.gelu(net.linear(normed, 45)), net.op("MatMul", normed, net.const(net.weights((8, 72), 1).T))]
    if net.opset >= 23:
        normed = net.op("RMSNormalization", tokens(net, 17, 200), net.const(net.rng.uniform(0.5, 2, 200)))
        outputs.append(net.linear(normed, 130))
    picture = net.op("Transpose", net.conv(net.input("picture", (1, 8, 5, 9)), 24), perm=[0, 2, 3, 1])
    wide = net.conv(net.op("Transpose", net.layer_norm(picture), perm=[0, 3, 1, 2]), 48)
    outputs.append(net.conv(wide, 48, 3, group=48))  # joining these two must not lose the norm
    return as_model(net, outputs)


@pytest.mark.parametrize("seed", SEEDS)
def test_any_tile_gives_the_right_result(nvidia, seed, monkeypatch):
    chooser, plans, model = random.Random(seed), planning.plans, every_spelling(seed)
    assert norm_phases(model) == 0
    monkeypatch.setattr(planning, "plans", lambda *task: [chooser.choice(plans(*task))])
    assert worst_error(Engine(model, nvidia), model) < 1.5e-3


def test_rows_whose_mean_is_far_beyond_their_deviation(nvidia):
    net = Net(0, np.float16, 20)
    model = as_model(net, [net.linear(net.layer_norm(tokens(net, depth=256)), 32)])
    engine = Engine(model, nvidia)
    for mean, deviation in (30, 1), (300, 1), (1, 0), (777, 0), (0, 0), (0, 1e4):
        feeds = {"x40": net.rng.normal(mean, deviation, (1, 40, 256)).astype(np.float16)}
        assert max(errors(engine, model, feeds).values()) < 3e-3, (mean, deviation)


def layer(net, x, gain=1.0):
    gains = net.const(np.full(64, gain))
    return net.op("MatMul", net.op("LayerNormalization", x, gains), net.const(net.weights((64, 64), 1)))


def read_elsewhere(net, x):
    normed = net.layer_norm(x)
    return net.op("Add", net.linear(normed, 64), normed)


def across_tokens(net, x):
    return net.linear(net.op("Transpose", net.layer_norm(net.op("Transpose", x, perm=[0, 2, 1])), perm=[0, 2, 1]), 8)


def beyond_float16(net, x):
    return layer(net, x, gain=1e-5)


@pytest.mark.parametrize("graph", [read_elsewhere, across_tokens, beyond_float16])
def test_norms_that_must_stay(graph):
    net = Net(0, np.float16, 20)
    assert norm_phases(as_model(net, [graph(net, tokens(net, rows=64))])) == 1


@pytest.mark.parametrize(
    ("dtype", "precision", "phases"),
    [(np.float16, "float16", 0), (np.float32, "float16", 1), (np.float16, "float32", 1)],
)
def test_only_what_the_graph_declares_float16_is_folded(dtype, precision, phases):
    net = Net(0, dtype, 20)
    assert norm_phases(as_model(net, [layer(net, tokens(net))]), precision) == phases
