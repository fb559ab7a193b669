"""From an ONNX model to a program: import, fuse into phases, place in memory, generate code."""

from collections.abc import Iterator

from kernels.compiler.attention import join_attention
from kernels.compiler.codegen.assembly import Assembly
from kernels.compiler.expansions import join_expansions
from kernels.compiler.fusion import fuse
from kernels.compiler.importer import import_model
from kernels.compiler.memory import Memory
from kernels.compiler.norms import fold_norms
from kernels.onnx.schema import ModelProto
from kernels.program import Program
from kernels.target import Target


def compile_model(model: ModelProto, target: Target) -> tuple[Program, Iterator[memoryview]]:
    """The program, and the content of its constants' buffer in pieces."""
    graph = import_model(model)
    if target.tensor_cores:
        fold_norms(graph, target)
        join_attention(graph, target)
    phases = fuse(graph, target)
    if target.tensor_cores:
        phases = join_expansions(phases, target)
    memory = Memory(graph, phases, target)
    assembly = Assembly(phases, memory, target)
    program = Program(
        source=assembly.source,
        phases=assembly.phases,
        launches=assembly.launches,
        inputs={name: memory.regions[x].port for name, x in graph.inputs.items() if name not in memory.states},
        outputs={name: region.port for name, region in memory.outputs.items() if region.space == "arena"},
        states=memory.states,
        counters=memory.counters.port,
        arena_bytes=memory.sizes["arena"],
        state_bytes=memory.sizes["state"],
        constant_bytes=memory.sizes["constants"],
    )
    return program, memory.constant_chunks()
