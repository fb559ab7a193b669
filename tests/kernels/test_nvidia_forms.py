"""The forms of the resident kernel, each in shapes that the cost model would seldom choose.

They run on the emulator, and on each NVIDIA GPU that is present.
"""

import os
import random
import shutil
import subprocess

import numpy as np
import pytest

from kernels import Engine
from kernels.compiler import compile_model
from kernels.compiler.codegen.nvidia import planning
from kernels.target import nvidia_target
from tests.kernels.emulator import LOCAL_BYTES
from tests.kernels.graphs import as_model, worst_error
from tools.twins import TWINS, Net, Scale

SEEDS = range(int(os.environ.get("FLOWPILOT_FORM_SEEDS", "1")))


def products(net):
    for rows, depth, columns in (70, 200, 72), (300, 24, 45), (3, 530, 132):
        x = net.input(f"x{rows}", (1, rows, depth))
        yield net.op("Add", net.linear(net.gelu(net.linear(net.op("Tanh", x), columns)), depth), x)
    yield net.conv(net.conv(net.input("picture", (1, 5, 13, 18)), 16, 3), 24, 3, stride=2)


def depthwise(net):
    x = net.conv(net.input("x", (1, 8, 13, 18)), 24)
    for size, stride, multiplier in (3, 1, 1), (7, 1, 1), (5, 2, 2):
        x = net.op("Elu", net.conv(x, net.width[x] * multiplier, size, stride, group=net.width[x]))
    yield x
    yield net.conv(net.input("planar", (1, 16, 9, 7)), 16, 3, group=16)


def expansions(net):
    x = net.input("narrow", (1, 12, 13, 18))
    for wide, size, stride, narrow in (48, 3, 1, 24), (72, 5, 2, 144), (296, 3, 1, 8):
        x = net.op("Elu", net.conv(net.op("Elu", net.conv(x, wide)), wide, size, stride, group=wide))
        x = net.conv(x, narrow)
    yield x


def rows(net):
    for count, length in (37, 200), (5, 1030), (90, 7):
        x = net.input(f"x{count}", (1, count, length))
        yield from (net.layer_norm(x), net.op("Softmax", x, axis=-1))
    planes = net.op("Concat", net.input("a", (1, 12, 9, 40)), net.input("b", (1, 12, 9, 40)), axis=1)
    yield net.op("Transpose", net.op("Tanh", planes), perm=[0, 2, 3, 1])


def attention(net):
    for heads, queries, keys, features in (3, 50, 70, 24), (1, 20, 900, 64):
        q, k, v = (
            net.input(f"{name}{keys}", (1, heads, count, features))
            for name, count in zip("qkv", (queries, keys, keys), strict=True)
        )
        scores = net.op(
            "MatMul", net.op("Mul", q, net.scalar(0.5)), net.op("Transpose", net.op("Tanh", k), perm=[0, 1, 3, 2])
        )
        hidden = np.arange(keys) < np.arange(queries)[:, None]  # so a query's first steps see nothing
        scores = net.op("Where", net.const(hidden, bool), net.scalar(-np.inf), scores)
        yield net.op("MatMul", net.op("Softmax", scores, axis=-1), net.op("Tanh", v))
    for keys, features in (77, 32), (120, 10):
        q, k, v = (net.input(f"{name}{keys}", (2, keys, features)) for name in "qkv")
        rising = net.op("Mul", k, net.const(np.linspace(1, 30, keys)[:, None]))  # so that the sums are scaled back
        scores = net.op("Div", net.op("MatMul", q, net.op("Transpose", rising, perm=[0, 2, 1])), net.scalar(2))
        yield net.op("MatMul", net.op("Softmax", scores, axis=-1), v)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("graph", [products, depthwise, expansions, rows, attention])
def test_any_plan_gives_the_right_result(nvidia, graph, seed, monkeypatch):
    chooser, plans = random.Random(seed), planning.plans

    def one_plan(*task):
        found = plans(*task)
        form = chooser.choice(list(dict.fromkeys(plan.form for plan in found)))
        return [chooser.choice([plan for plan in found if plan.form is form])]

    monkeypatch.setattr(planning, "plans", one_plan)
    net = Net(seed, opset=[20, 14][seed % 2])  # the older one spells its layer norms out
    model = as_model(net, list(graph(net)))
    assert worst_error(Engine(model, nvidia), model, seed) < 3e-3


def test_every_form_is_valid_opencl_too():
    clang = shutil.which("clang") or shutil.which("clang-15") or pytest.skip("needs clang")
    net = Net(0)
    model = as_model(net, [x for graph in (products, depthwise, expansions, rows, attention) for x in graph(net)])
    program, _ = compile_model(model, nvidia_target("opencl", 8, 47 << 10))
    command = [clang, "-x", "cl", "-cl-std=CL1.2", "--target=nvptx64-nvidia-nvcl", "-fsyntax-only", "-w", "-"]
    subprocess.run(command, input=program.source, text=True, check=True)


def test_a_layer_does_not_round_its_input_for_other_readers(nvidia):
    net = Net(0)
    counts = net.op("Floor", net.op("Mul", net.input("x", (40, 64)), net.scalar(1e4)))
    for _ in range(6):  # too much work to repeat in each reader
        counts = net.op("Abs", counts)
    means = net.op("MatMul", counts, net.const(np.full((64, 64), 1 / 64)))
    model = as_model(net, [net.op("Mul", net.op("Sin", counts), means)])
    assert worst_error(Engine(model, nvidia), model) < 3e-3


def test_padding_looks_up_nothing_beyond_a_gather_s_table(nvidia):
    net = Net(0)
    picked = net.op("Gather", net.input("x", (9,)), net.ints(3, 0, 7, 7, 1))
    model = as_model(net, [net.op("Pad", picked, net.ints(2000, 2000))])
    assert worst_error(Engine(model, nvidia), model) == 0


def test_attention_takes_one_phase_and_a_layer_norm_none():
    program, _ = compile_model(TWINS["big"](0, Scale(0.1, 0.1)), nvidia_target("cuda", 8, LOCAL_BYTES))
    kinds = [phase.name.split()[0] for phase in program.phases]
    block = ["depthwise", "product", "product"]
    assert (kinds[3:6], kinds.count("attention")) == (block, 1)


@pytest.mark.parametrize(("is_read_again", "phases"), [(False, 1), (True, 2)])
def test_an_expansion_joins_its_depthwise_convolution_unless_it_has_other_readers(is_read_again, phases):
    net = Net(0)
    wide = net.op("Relu", net.conv(net.input("x", (1, 8, 20, 20)), 48))
    result = net.conv(wide, 48, 3, group=48)
    model = as_model(net, [net.op("Add", result, wide) if is_read_again else result])
    assert len(compile_model(model, nvidia_target("cuda", 8, LOCAL_BYTES))[0].phases) == phases


@pytest.mark.parametrize(("narrow", "wide", "size", "dilation"), [(4, 8, 7, 6), (256, 16384, 3, 1)])
def test_an_expansion_stays_apart_where_no_patch_would_fit_local_memory(narrow, wide, size, dilation):
    net = Net(0)
    x = net.op("Relu", net.conv(net.input("x", (1, narrow, 48, 48)), wide))
    result = net.op("Conv", x, net.const(net.weights((wide, 1, size, size), 1)), group=wide, dilations=[dilation] * 2)
    assert len(compile_model(as_model(net, [result]), nvidia_target("opencl", 8, 47 << 10))[0].phases) == 2
