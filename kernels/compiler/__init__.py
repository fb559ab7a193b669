"""From an ONNX model to a program: import, fuse into phases, place in memory, generate code."""

import onnx

from kernels.compiler.codegen.assembly import Assembly
from kernels.compiler.fusion import fuse
from kernels.compiler.importer import import_model, read_model
from kernels.compiler.memory import Memory
from kernels.program import Program
from kernels.target import Target

__all__ = ["compile_model", "read_model"]


def compile_model(model: onnx.ModelProto, target: Target) -> Program:
    graph = import_model(model)
    phases = fuse(graph, target)
    memory = Memory(graph, phases, target)
    assembly = Assembly(phases, memory, target)
    ports = {name: memory.regions[tensor].port for name, tensor in graph.inputs.items()}
    return Program(
        source=assembly.source,
        group_size=target.group_size,
        phases=assembly.phases,
        launches=assembly.launches,
        inputs={name: port for name, port in ports.items() if name not in memory.states},
        outputs={name: region.port for name, region in memory.outputs.items() if region.space == "arena"},
        states={name: ports[name] for name in memory.states},
        counters=memory.counters.port,
        arena_bytes=memory.sizes["arena"],
        state_bytes=memory.sizes["state"],
        constants=memory.constant_bytes(),
    )
