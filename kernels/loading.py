"""Gets a model's program and kernels for a device: from the cache if possible, by compiling otherwise."""

from __future__ import annotations

import dataclasses
import hashlib
import logging
import os
from collections.abc import Callable
from functools import cache as once
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import msgspec
import pyopencl as cl

from kernels import cache
from kernels.device import Device
from kernels.errors import EngineError
from kernels.program import Program
from kernels.target import Target, floor_power_of_two

if TYPE_CHECKING:
    import onnx

logger = logging.getLogger(__name__)


class ModelSource(NamedTuple):
    """A model that is loaded only if nothing is cached under `key`, which must change whenever the model does."""

    key: str | None
    load: Callable[[], onnx.ModelProto]


def as_source(model: str | os.PathLike[str] | onnx.ModelProto | ModelSource) -> ModelSource:
    if isinstance(model, ModelSource):
        return model
    if not isinstance(model, str | os.PathLike):
        return ModelSource(None, lambda: model)
    path = Path(model)

    def load() -> onnx.ModelProto:
        from kernels.compiler import read_model

        return read_model(path)

    try:
        content = path.read_bytes()
    except OSError as error:
        raise EngineError(f"cannot read {path}: {error.strerror}") from error
    keeps_weights_elsewhere = b"\n\x08location\x12" in content  # then this file's hash would not cover them
    return ModelSource(None if keeps_weights_elsewhere else hashlib.sha256(content).hexdigest(), load)


def load_program(model: ModelSource, device: Device, target: Target) -> tuple[Program, cl.Program]:
    program = _compiled(model, target)
    built = device.build(program.source)
    # Mobile drivers allow a kernel that needs many registers fewer work items than the device's own limit.
    limits = (
        k.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, device.handle) for k in built.all_kernels()
    )
    if target.resident or (limit := min(limits, default=target.group_size)) >= target.group_size:
        return program, built
    logger.info("%s runs these kernels with at most %d work items; compiling for that", device.name, limit)
    return load_program(model, device, dataclasses.replace(target, group_size=floor_power_of_two(limit)))


def _compiled(model: ModelSource, target: Target) -> Program:
    key = f"program {model.key} {target} {_compiler_version()}"
    if model.key and (entry := cache.load(key)):
        return msgspec.msgpack.decode(entry, type=Program)
    from kernels.compiler import compile_model  # only now, so that a warm start never imports onnx

    program = compile_model(model.load(), target)
    if model.key:
        cache.store(key, msgspec.msgpack.encode(program))
    return program


@once
def _compiler_version() -> str:
    package = Path(__file__).parent
    sources = [package / "program.py", *sorted(p for p in package.glob("compiler/**/*") if p.suffix in (".py", ".cl"))]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
