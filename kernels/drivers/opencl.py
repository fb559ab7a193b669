"""OpenCL 1.2, through pyopencl."""

import dataclasses
import logging
import mmap
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, cast

import numpy as np
import pyopencl as cl

from kernels.drivers import opencl_calls
from kernels.drivers.commands import Bytes, Command, Commands, Dispatch
from kernels.drivers.device import Device, DeviceKind, Priority
from kernels.errors import EngineError, NoDeviceError, OutOfMemoryError
from kernels.target import Feature, Precision, Target, nvidia_target, portable_target

logger = logging.getLogger(__name__)

MAX_CPU_WORKERS = 8  # beyond this, the phases of a driving model are too short to share out
NVIDIA_RESERVED_LOCAL_BYTES = 1024  # the driver keeps a little for itself
_HUGE_PAGE = 2 << 20
_KHR_QUEUE_PRIORITY = 0x1096
_KHR_PRIORITIES = {"high": 1, "normal": 2, "low": 4}
_QCOM_PERFORMANCE, _QCOM_PERFORMANCE_HIGH, _QCOM_PRIORITY = 0x40C2, 0x40C3, 0x40C9
_QCOM_PRIORITIES = {"high": 0x40CA, "normal": 0x40CB, "low": 0x40CC}


def open_device(kind: DeviceKind, priority: Priority) -> "OpenClDevice":
    _configure_pocl()
    wanted = cl.device_type.GPU if kind == "gpu" else cl.device_type.CPU
    with driver_errors("no OpenCL driver is installed", NoDeviceError):
        platforms = cl.get_platforms()
    with driver_errors("cannot list OpenCL devices"):
        found = [device for platform in platforms for device in platform.get_devices() if device.type & wanted]
    if not found:
        names = ", ".join(platform.name for platform in platforms)
        raise NoDeviceError(f"no OpenCL {kind.upper()} device (platforms: {names})")
    # An integrated GPU can count more compute units than the discrete card beside it.
    return OpenClDevice(max(found, key=lambda d: (not d.host_unified_memory, d.max_compute_units)), kind, priority)


class OpenClDevice(Device):
    """Its `context`, `queue`, buffers and modules are pyopencl's, for users' own kernels."""

    driver = "opencl"

    def __init__(self, handle: cl.Device, kind: DeviceKind, priority: Priority = "normal") -> None:
        super().__init__()
        self.handle, self.kind, self.name = handle, kind, handle.name.strip()
        self.identity = " | ".join([self.name, handle.platform.version, handle.driver_version])
        self.memory_bytes = handle.global_mem_size
        self._under_way: list[Commands] = []  # kept alive until they are waited for
        self._in_place = kind == "cpu" and "PoCL" in handle.platform.version
        with driver_errors(f"cannot open {self.name}"):
            try:
                self._connect(*scheduling_hints(handle.extensions, priority))
            except (EngineError, cl.Error) as error:
                logger.info("%s refused its scheduling hints, so it runs without them: %s", self.name, error)
                self._connect([], [])

    def _connect(self, context_hints: list[int], queue_hints: list[int]) -> None:
        handle = self.handle
        self.context = opencl_calls.create_context(handle, context_hints) if context_hints else cl.Context([handle])
        self.queue = cl.CommandQueue(self.context, properties=cast(Any, queue_hints or 0))

    def target(self, precision: Precision = "float16", portable: bool = False) -> Target:
        handle, units = self.handle, self.handle.max_compute_units
        if self.kind == "cpu":
            lanes = min(max(handle.native_vector_width_float, 4), 16)
            return Target(
                groups=min(units, _usable_cpus(), MAX_CPU_WORKERS),
                group_size=1,
                lanes=lanes,
                registers=16 if lanes == 8 else 32,  # AVX2 has half as many as AVX-512 and NEON
                schedule="workers" if self._in_place and not portable else "launches",
                precision=precision,
            )
        if _is_ampere_or_newer(handle) and not portable:
            return nvidia_target("opencl", units, handle.local_mem_size - NVIDIA_RESERVED_LOCAL_BYTES, precision)
        return self.gpu_target(precision, portable)

    def gpu_target(self, precision: Precision = "float16", portable: bool = False) -> Target:
        """The kernels that any GPU runs. A CPU runs them too, slowly. Only tuning uses the optional features."""
        handle = self.handle
        offered: dict[Feature, bool] = {
            "float16": "cl_khr_fp16" in handle.extensions,
            "images": bool(handle.image_support),
        }
        limits = handle.max_compute_units, handle.max_work_group_size, handle.local_mem_size
        features = tuple(feature for feature, present in offered.items() if present and not portable)
        return dataclasses.replace(portable_target("opencl", *limits, precision), features=features)

    def compile(self, source: str) -> bytes:
        no_second_cache: Any = False
        with self._building():
            binary: bytes = cl.Program(self.context, source).build(["-w"], cache_dir=no_second_cache).binaries[0]
        return binary

    def load(self, binary: bytes) -> cl.Program:
        with self._building():
            program: cl.Program = cl.Program(self.context, [self.handle], [binary]).build()
        return program

    def max_group_sizes(self, module: cl.Program) -> dict[str, int]:
        """Mobile drivers allow a kernel that needs many registers fewer work items than the device's own limit."""
        query = cl.kernel_work_group_info.WORK_GROUP_SIZE
        return {k.function_name: cast(int, k.get_work_group_info(query, self.handle)) for k in module.all_kernels()}

    def allocate(self, nbytes: int) -> cl.Buffer:
        nbytes = max(nbytes, 1)
        with driver_errors(f"{self.name} has no room for {nbytes / 1e6:.0f} MB", OutOfMemoryError):
            if self._in_place:
                flags = cl.mem_flags.READ_WRITE | cl.mem_flags.USE_HOST_PTR
                return cl.Buffer(self.context, flags, hostbuf=_in_huge_pages(nbytes))
            buffer = cl.Buffer(self.context, cl.mem_flags.READ_WRITE, nbytes)
            cl.enqueue_fill_buffer(self.queue, buffer, bytes(1), 0, nbytes).wait()
            return buffer

    def pinned(self, nbytes: int) -> Bytes:
        access = cast(cl.map_flags, cl.map_flags.READ | cl.map_flags.WRITE)
        with driver_errors(f"{self.name} has no room for {nbytes / 1e6:.0f} MB", OutOfMemoryError):
            buffer = cl.Buffer(self.context, cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR, nbytes)
            array: Bytes = cl.enqueue_map_buffer(self.queue, buffer, access, 0, (nbytes,), np.dtype(np.uint8))[0]
        array[:] = 0
        return array

    def lock(self, array: Bytes) -> object | None:
        if "cl_nv_create_buffer" not in self.handle.extensions:
            return None
        if not (buffer := opencl_calls.create_pinned_buffer(self.handle, self.context, array)):
            return None
        with suppress(cl.Error):  # the driver sets a buffer up at its first use
            cl.enqueue_copy(self.queue, self.allocate(buffer.size), buffer).wait()
        return _PageLock(self.queue, buffer, array)

    def wrap(self, array: Bytes) -> cl.Buffer | None:
        flags = cl.mem_flags.READ_ONLY | cl.mem_flags.USE_HOST_PTR
        return cl.Buffer(self.context, flags, hostbuf=array) if self._in_place else None

    def host_view(self, buffer: cl.Buffer) -> Bytes | None:
        return cast(Bytes, buffer.hostbuf) if self._in_place else None

    def copy_in(self, buffer: cl.Buffer, offset: int, source: Bytes) -> None:
        with driver_errors(f"{self.name} failed"):
            cl.enqueue_copy(self.queue, buffer, source, dst_offset=offset)

    def copy_out(self, buffer: cl.Buffer, offset: int, destination: Bytes) -> None:
        with driver_errors(f"{self.name} failed"):
            cl.enqueue_copy(self.queue, destination, buffer, src_offset=offset)

    def record(self, commands: Sequence[Command]) -> Callable[[], None]:
        if self.kind == "cpu":
            return opencl_calls.Calls(self.queue, commands, waits=True)
        submit, finish = (
            opencl_calls.Calls(self.queue, commands, waits=False),
            opencl_calls.Calls(self.queue, (), waits=True),
        )

        def run() -> None:
            submit()
            self.use_wait()
            finish()

        return run

    def defer(self, commands: Commands) -> None:
        """OpenCL has no submissions to join, so the commands start at once."""
        if () not in commands.recordings:
            commands.recordings[()] = opencl_calls.Calls(self.queue, commands.commands, waits=False)
        commands.recordings[()]()
        self._under_way.append(commands)

    def run(self, *commands: Commands) -> None:
        if commands:
            super().run(*commands)
        elif self._under_way:
            with driver_errors(f"{self.name} failed"):
                self.queue.finish()
        self._under_way.clear()

    def time(self, dispatches: Sequence[Dispatch]) -> list[float]:
        with driver_errors(f"{self.name} failed"):
            queue = cl.CommandQueue(self.context, properties=cl.command_queue_properties.PROFILING_ENABLE)
            events = opencl_calls.Calls(queue, dispatches, waits=True).profile()
            return [(event.profile.end - event.profile.start) * 1e-9 for event in events]

    @contextmanager
    def _building(self) -> Iterator[None]:
        with driver_errors(f"the OpenCL driver of {self.name} cannot build kernels"), warnings.catch_warnings():
            warnings.simplefilter("ignore", cl.CompilerWarning)
            yield


class _PageLock:
    """Ends before its memory does, or the driver would read the old pages for whatever came to lie there next."""

    def __init__(self, queue: cl.CommandQueue, buffer: cl.Buffer, array: Bytes) -> None:
        self._queue, self._buffer, self._array = queue, buffer, array

    def __del__(self) -> None:
        with suppress(Exception):  # a lost device has no locks left
            self._queue.finish()
            self._buffer.release()
            self._queue.finish()


@contextmanager
def driver_errors(action: str, kind: type[EngineError] = EngineError) -> Iterator[None]:
    """Turns the driver's failures into one line."""
    try:
        yield
    except cl.Error as error:
        logger.debug("%s: %s", action, error)
        lines = str(error).splitlines()
        compiler_says = next((line for line in lines if "error" in line), lines[0])
        raise kind(f"{action}: {compiler_says.strip()}") from error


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


def _usable_cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _configure_pocl() -> None:
    """PoCL takes settings only from the environment."""
    # Otherwise it compiles each kernel a second time at its first launch, and that copy is not in the cached binary.
    os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")
    # Otherwise its threads often wake on one core and take turns. It pins them by number, ignoring a restricted set.
    if _usable_cpus() == os.cpu_count():
        os.environ.setdefault("POCL_AFFINITY", "1")


def _is_ampere_or_newer(handle: cl.Device) -> bool:
    if handle.platform.name != "NVIDIA CUDA" or "cl_nv_device_attribute_query" not in handle.extensions:
        return False
    return cast(int, handle.get_info(cl.device_info.COMPUTE_CAPABILITY_MAJOR_NV)) >= 8


def _in_huge_pages(nbytes: int) -> Bytes:
    """Layers stride through memory faster than a CPU's cache of small pages follows."""
    pages = mmap.mmap(-1, nbytes + 2 * _HUGE_PAGE, access=mmap.ACCESS_COPY)
    with suppress(AttributeError, OSError):  # not every system has them
        pages.madvise(mmap.MADV_HUGEPAGE)
    memory = np.frombuffer(pages, np.uint8)
    return memory[-memory.ctypes.data % _HUGE_PAGE :][:nbytes]
