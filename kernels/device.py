"""The driver layer: finding an OpenCL device, building for it and sharing it with the screen."""

import ctypes
import functools
import logging
import mmap
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, Literal, cast

import numpy as np
import numpy.typing as npt
import pyopencl as cl

from kernels import cache
from kernels.errors import EngineError

logger = logging.getLogger(__name__)

DeviceKind = Literal["gpu", "cpu"]
Priority = Literal["high", "normal", "low"]

_HUGE_PAGE = 2 << 20
_KHR_QUEUE_PRIORITY = 0x1096
_KHR_PRIORITIES = {"high": 1, "normal": 2, "low": 4}
_QCOM_PERFORMANCE, _QCOM_PERFORMANCE_HIGH, _QCOM_PRIORITY = 0x40C2, 0x40C3, 0x40C9
_QCOM_PRIORITIES = {"high": 0x40CA, "normal": 0x40CB, "low": 0x40CC}


def usable_cpus() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


# Otherwise PoCL compiles each kernel a second time at its first launch, and that copy is not in the binary we cache.
os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")
# Otherwise its threads often wake on one core and take turns. It pins them by number, ignoring a restricted set.
if len(usable_cpus()) == os.cpu_count():
    os.environ.setdefault("POCL_AFFINITY", "1")


@contextmanager
def driver_errors(action: str) -> Iterator[None]:
    """Turn the driver's failures into a one-line EngineError."""
    try:
        yield
    except cl.Error as error:
        logger.debug("%s: %s", action, error)
        lines = str(error).splitlines()
        compiler_says = next((line for line in lines if "error" in line), lines[0])
        raise EngineError(f"{action}: {compiler_says.strip()}") from error


def scheduling_hints(extensions: str, priority: Priority) -> tuple[list[int], list[int]]:
    """The context and queue properties that ask a driver with these extensions for a priority."""
    context, queue = [], []
    if "cl_qcom_perf_hint" in extensions:
        context += [_QCOM_PERFORMANCE, _QCOM_PERFORMANCE_HIGH]
    if "cl_qcom_priority_hint" in extensions:
        context += [_QCOM_PRIORITY, _QCOM_PRIORITIES[priority]]
    if "cl_khr_priority_hints" in extensions:
        queue += [_KHR_QUEUE_PRIORITY, _KHR_PRIORITIES[priority]]
    return context, queue


class Device:
    """One OpenCL device with its context and in-order queue."""

    def __init__(self, handle: cl.Device, kind: DeviceKind, priority: Priority = "normal") -> None:
        self.handle, self.kind = handle, kind
        self.name: str = handle.name.strip()
        self.identity = " | ".join([self.name, handle.platform.version, handle.driver_version])
        context_hints, queue_hints = scheduling_hints(handle.extensions, priority)
        with driver_errors(f"cannot open {self.name}"):
            self.context = create_context(handle, context_hints) if context_hints else cl.Context([handle])
            properties: Any = queue_hints or 0
            self.queue = cl.CommandQueue(self.context, properties=properties)

    @classmethod
    def open(cls, kind: DeviceKind, priority: Priority = "normal") -> "Device":
        """The largest device of this kind, on any platform."""
        wanted = cl.device_type.GPU if kind == "gpu" else cl.device_type.CPU
        with driver_errors("no OpenCL driver is installed"):
            platforms = cl.get_platforms()
        with driver_errors("cannot list OpenCL devices"):
            found = [device for platform in platforms for device in platform.get_devices() if device.type & wanted]
        if not found:
            names = ", ".join(platform.name for platform in platforms)
            raise EngineError(f"no OpenCL {kind.upper()} device (platforms: {names})")
        # An integrated GPU can count more compute units than the discrete card beside it.
        return cls(max(found, key=lambda d: (not d.host_unified_memory, d.max_compute_units)), kind, priority)

    def build(self, source: str) -> cl.Program:
        """Compile OpenCL C, or reuse the binary that this device and driver made of it before."""
        key = f"binary {self.identity}\n{source}"
        with driver_errors(f"the OpenCL driver of {self.name} cannot build kernels"), warnings.catch_warnings():
            warnings.simplefilter("ignore", cl.CompilerWarning)
            if binary := cache.load(key):
                try:
                    program: cl.Program = cl.Program(self.context, [self.handle], [bytes(binary)]).build()
                    return program
                except cl.Error as error:
                    logger.warning("Rebuilding a cached binary that the driver refused: %s", error)
            no_second_cache: Any = False
            program = cl.Program(self.context, source).build(["-w"], cache_dir=no_second_cache)
            cache.store(key, program.binaries[0])
            return program

    def allocate(self, nbytes: int) -> cl.Buffer:
        """A zeroed buffer. A CPU's lies in huge pages, since layers stride through memory faster than a TLB follows."""
        nbytes = max(nbytes, 1)
        if self.kind == "gpu":
            buffer = cl.Buffer(self.context, cl.mem_flags.READ_WRITE, nbytes)
            cl.enqueue_fill_buffer(self.queue, buffer, bytes(1), 0, nbytes).wait()
            return buffer
        pages = mmap.mmap(-1, nbytes + 2 * _HUGE_PAGE, access=mmap.ACCESS_COPY)
        with suppress(AttributeError, OSError):  # not every system has them
            pages.madvise(mmap.MADV_HUGEPAGE)
        memory = np.frombuffer(pages, np.uint8)
        aligned = memory[-memory.ctypes.data % _HUGE_PAGE :][:nbytes]
        return cl.Buffer(self.context, cl.mem_flags.READ_WRITE | cl.mem_flags.USE_HOST_PTR, hostbuf=aligned)

    def pinned(self, nbytes: int) -> npt.NDArray[np.uint8]:
        """Zeroed host memory that the device copies to and from at full speed."""
        buffer = cl.Buffer(self.context, cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR, nbytes)
        access = cast(cl.map_flags, cl.map_flags.READ | cl.map_flags.WRITE)

        array: npt.NDArray[np.uint8] = cl.enqueue_map_buffer(
            self.queue, buffer, access, 0, (nbytes,), np.dtype(np.uint8)
        )[0]
        array[:] = 0
        return array


@functools.cache
def driver_function(name: str, *, waits: bool = False) -> Any:
    """The OpenCL function that pyopencl itself would call: a preloaded driver's, or else its own loader's.

    Only one that waits lets go of the GIL; getting it back from a busy thread takes longer than the others run.
    """
    library = ctypes.CDLL if waits else ctypes.PyDLL
    return getattr(library(None), name, None) or getattr(library(cl._cl.__file__), name)


def create_context(handle: cl.Device, properties: list[int]) -> cl.Context:
    """A context with vendor properties, which pyopencl refuses to pass on."""
    create = driver_function("clCreateContext")
    create.restype = ctypes.c_void_p
    terminated = (ctypes.c_ssize_t * (len(properties) + 1))(*properties, 0)
    status = ctypes.c_int()
    pointer = create(terminated, 1, ctypes.byref(ctypes.c_void_p(handle.int_ptr)), None, None, ctypes.byref(status))
    if status.value:
        raise EngineError(f"{handle.name} refused its priority hints (OpenCL error {status.value})")
    return cl.Context.from_int_ptr(pointer, retain=False)
