"""Elements that a later slice throws away are not computed, and the rest are as they were."""

import numpy as np
import pytest

from kernels import Engine
from kernels.compiler import compile_model
from kernels.target import nvidia_target
from tests.kernels.graphs import RandomGraph, as_model, worst_error
from tools.twins import Net
from tools.twins.fastvit import attention_block

TOKENS = 12


class SlicedGraph(RandomGraph):
    """A chain of layers, of which only a small box of the last, and perhaps of one other, is an output."""

    def __init__(self, seed):
        super().__init__(seed, layers=0)
        kinds = [self.convolution, self.depthwise, self.pool, self.dense, self.broadcast, self.residual, self.slice]
        kinds += [self.concat, self.transpose, self.reshape, self.gather, self.pad, self.reduce, self.softmax]
        tensors = ["x"]
        for _ in range(5):
            tensors.append(self.pick(*kinds, self.attention)(tensors[-1], self.shape(tensors[-1])))
        self.model = as_model(self.net, [self.box(x) for x in sorted({tensors[-1], self.pick(*tensors[-3:])})])

    def box(self, x):
        for axis, size in enumerate(self.shape(x)):
            start = int(self.rng.integers(size))
            x = self.net.rows(x, *self.pick((0, size), (start, start + 1), (start, start + size // 2 + 1)), axis)
        return x


def transformer(kept):
    net = Net(0, opset=20)
    x = attention_block(net, net.input("x", (1, TOKENS, 512)), TOKENS, net.gelu, causal=True)
    return as_model(net, [net.rows(x, TOKENS - kept, TOKENS, axis=1)])


@pytest.mark.parametrize("seed", range(1, 6))
def test_boxes_of_random_graphs(device, seed):
    model = SlicedGraph(seed).model
    assert worst_error(Engine(model, device, "float32"), model) < 1e-5


def test_a_transformer_computes_only_keys_and_values_for_the_tokens_it_drops():
    program, _ = compile_model(transformer(kept=2), nvidia_target("cuda", 8, 163 << 10))
    assert [phase.name for phase in program.phases] == [
        "rows 12x512",
        "product 12x512x1536",
        "attention 16x12x64",
        "product 2x512x512",
        "rows 2x512",
        "product 2x512x2048",
        "product 2x2048x512",
    ]


def test_attention_with_fewer_queries_keeps_its_mask(nvidia):
    model = transformer(kept=3)
    assert worst_error(Engine(model, nvidia), model) < 3e-3


def test_a_part_of_a_concatenation_that_is_sliced_off_is_not_computed(cpu):
    net = Net(0)
    x = net.input("x", (1, 32))
    model = as_model(net, [net.rows(net.concat(net.dense(x, 16), net.dense(x, 40)), 20, 28, axis=1)])
    engine = Engine(model, cpu)
    assert sum(phase.flops for phase in engine.profile(1)) == 2 * 32 * 8
    assert worst_error(engine, model) < 1e-5


def test_a_slice_of_nothing_but_padding(cpu):
    net = Net(0)
    padded = net.op("Pad", net.dense(net.input("x", (1, 8)), 8), net.ints(0, 0, 0, 4), net.const(0.5))
    model = as_model(net, [net.op("MatMul", net.rows(padded, 8, 12, axis=1), net.const(np.ones((4, 3))))])
    assert worst_error(Engine(model, cpu), model) < 1e-5
