"""CUDA 12 and 13, through NVIDIA's driver API. A recording is a CUDA graph."""

import ctypes
import os
import time
import weakref
from collections.abc import Callable, Sequence
from importlib.metadata import version
from itertools import pairwise
from typing import Any

import msgspec
import numpy as np
from cuda.bindings import driver as cu

from kernels.drivers import nvrtc
from kernels.drivers.commands import Bytes, Command, Dispatch, Download, Upload
from kernels.drivers.device import Device, DeviceKind, Priority
from kernels.errors import EngineError, NoDeviceError, NotInstalledError, OutOfMemoryError
from kernels.target import Precision, Target, nvidia_target, portable_target

AMPERE = (8, 0)
ORIN_LOCAL_BYTES = 163 << 10  # no more is used on any GPU, so that what is measured on one carries to a Jetson
POLL_SECONDS = 0.001  # a thread that sleeps until the GPU is done wakes about as late as a small model runs


def open_device(kind: DeviceKind, priority: Priority) -> "CudaDevice":
    if kind != "gpu":
        raise NoDeviceError("CUDA has no CPU device")
    try:
        call(cu.cuInit, 0)
    except (RuntimeError, EngineError) as error:  # the bindings raise the first without the driver's library
        raise NoDeviceError("no CUDA driver or device is present") from error
    major = call(cu.cuDriverGetVersion) // 1000
    if major < int(version("cuda-bindings").partition(".")[0]):
        raise NotInstalledError(f"the driver is CUDA {major}, older than cuda-bindings: install flowpilot[cuda{major}]")
    handles = [call(cu.cuDeviceGet, ordinal) for ordinal in range(call(cu.cuDeviceGetCount))]
    return CudaDevice(max(handles, key=lambda handle: _attribute(handle, "MULTIPROCESSOR_COUNT")), priority)


class Owned:
    """A handle that is destroyed with this object. It keeps its device, and whatever it `uses`, alive until then."""

    def __init__(self, device: "CudaDevice", handle: Any, destroy: Callable[[Any], Any], uses: object = None) -> None:
        self.handle = handle
        self._device, self._destroy, self._uses = device, destroy, uses

    def __del__(self, push: Any = cu.cuCtxPushCurrent, pop: Any = cu.cuCtxPopCurrent) -> None:
        push(self._device.context)  # the defaults outlive the module's names when Python exits
        self._destroy(self.handle)
        pop()


class CudaDevice(Device):
    driver, kind = "cuda", "gpu"

    def __init__(self, handle: Any, priority: Priority = "normal") -> None:
        super().__init__()
        self.handle, self.name = handle, call(cu.cuDeviceGetName, 256, handle).partition(b"\0")[0].decode()
        self.capability = tuple(_attribute(handle, f"COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR"))
        major, minor = divmod(call(cu.cuDriverGetVersion), 1000)
        self.identity = f"{self.name} | CUDA {major}.{minor // 10} | {nvrtc.version()}"
        self.memory_bytes = call(cu.cuDeviceTotalMem, handle)
        self.context = call(cu.cuDevicePrimaryCtxRetain, handle)
        self._enter()
        if os.environ.get("FLOWPILOT_CUDA_EXCLUSIVE") == "1":  # no other library uses the context
            # By default 1 KB is set aside for every thread that could run: 277 MB on an H100. The driver raises the
            # limit for a kernel whose need it knows, which without recursion or function pointers is each of ours.
            cu.cuCtxSetLimit(cu.CUlimit.CU_LIMIT_STACK_SIZE, 0)
        lowest, highest = cu.cuCtxGetStreamPriorityRange()[1:]
        rank = highest if priority == "high" else lowest  # the default is already the lowest
        self.stream = call(cu.cuStreamCreateWithPriority, cu.CUstream_flags.CU_STREAM_NON_BLOCKING, rank)
        self._done = call(cu.cuEventCreate, cu.CUevent_flags.CU_EVENT_BLOCKING_SYNC)
        weakref.finalize(self, _close, handle, self.context, self.stream, self._done).atexit = False

    def target(self, precision: Precision = "float16", portable: bool = False) -> Target:
        units = _attribute(self.handle, "MULTIPROCESSOR_COUNT")
        local_bytes = min(_attribute(self.handle, "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"), ORIN_LOCAL_BYTES)
        if self.capability >= AMPERE and _attribute(self.handle, "COOPERATIVE_LAUNCH") and not portable:
            return nvidia_target("cuda", units, local_bytes, precision)
        return portable_target("cuda", units, _attribute(self.handle, "MAX_THREADS_PER_BLOCK"), local_bytes, precision)

    def compile(self, source: str) -> bytes:
        return msgspec.msgpack.encode(nvrtc.compile_cubins(source, "sm_{}{}".format(*self.capability)))

    def load(self, binary: bytes) -> list[Owned]:
        self._enter()
        cubins = msgspec.msgpack.decode(binary, type=list[bytes])
        return [Owned(self, call(cu.cuModuleLoadData, cubin), cu.cuModuleUnload) for cubin in cubins]

    def allocate(self, nbytes: int) -> Owned:
        self._enter()
        buffer = Owned(self, int(call(cu.cuMemAlloc, max(nbytes, 1))), cu.cuMemFree)
        call(cu.cuMemsetD8Async, buffer.handle, 0, nbytes, self.stream)
        return buffer

    def pinned(self, nbytes: int) -> Bytes:
        self._enter()
        owner = Owned(self, call(cu.cuMemHostAlloc, max(nbytes, 1), 0), cu.cuMemFreeHost)
        memory: Any = (ctypes.c_uint8 * nbytes).from_address(owner.handle)
        memory.owner = owner
        ctypes.memset(owner.handle, 0, nbytes)
        return np.frombuffer(memory, np.uint8)

    def lock(self, array: Bytes) -> Owned | None:
        self._enter()
        refused = cu.cuMemHostRegister(array.ctypes.data, array.nbytes, 0)[0]
        return None if refused else Owned(self, array.ctypes.data, cu.cuMemHostUnregister, uses=array)

    def copy_in(self, buffer: Owned, offset: int, source: Bytes) -> None:
        self._enter()
        self._enqueue(Upload(buffer, offset, source))
        self._wait()

    def copy_out(self, buffer: Owned, offset: int, destination: Bytes) -> None:
        self._enter()
        self._enqueue(Download(buffer, offset, destination))
        self._wait()

    def record(self, commands: Sequence[Command]) -> Callable[[], None]:
        self._enter()
        call(cu.cuStreamBeginCapture, self.stream, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
        try:
            for command in commands:
                self._enqueue(command)
        finally:
            graph = Owned(self, call(cu.cuStreamEndCapture, self.stream), cu.cuGraphDestroy)
        runnable = Owned(self, call(cu.cuGraphInstantiate, graph.handle, 0), cu.cuGraphExecDestroy, uses=commands)
        shortest = 0.0

        def run() -> None:
            nonlocal shortest
            refused = cu.cuGraphLaunch(runnable.handle, self.stream)[0]  # all else can wait until the GPU is busy
            started = time.perf_counter()
            self._enter()
            if refused:
                call(cu.cuGraphLaunch, runnable.handle, self.stream)
            overslept = self._sleep(shortest - POLL_SECONDS)  # as after one slow run: the next is then timed afresh
            self.use_wait()
            self._wait()
            elapsed = time.perf_counter() - started
            shortest = 0.0 if overslept else min(shortest, elapsed) or elapsed

        return run

    def time(self, dispatches: Sequence[Dispatch]) -> list[float]:
        self._enter()
        events = [Owned(self, call(cu.cuEventCreate, 0), cu.cuEventDestroy) for _ in range(len(dispatches) + 1)]
        call(cu.cuEventRecord, events[0].handle, self.stream)
        for dispatch, event in zip(dispatches, events[1:], strict=True):
            self._enqueue(dispatch)
            call(cu.cuEventRecord, event.handle, self.stream)
        self._wait()
        return [call(cu.cuEventElapsedTime, start.handle, end.handle) / 1000 for start, end in pairwise(events)]

    def _enter(self) -> None:
        """A context is current for one thread, and another library may have replaced it."""
        call(cu.cuCtxSetCurrent, self.context)

    def _enqueue(self, command: Command) -> None:
        match command:
            case Upload(buffer, offset, source):
                call(cu.cuMemcpyHtoDAsync, buffer.handle + offset, source.ctypes.data, source.nbytes, self.stream)
            case Download(buffer, offset, target):
                call(cu.cuMemcpyDtoHAsync, target.ctypes.data, buffer.handle + offset, target.nbytes, self.stream)
            case Dispatch():
                self._launch(command)

    def _launch(self, dispatch: Dispatch) -> None:
        found = (cu.cuModuleGetFunction(part.handle, dispatch.kernel.encode()) for part in dispatch.module)
        kernel = next((kernel for status, kernel in found if not status), 0)
        limit = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        call(cu.cuFuncSetAttribute, kernel, limit, dispatch.local_bytes)
        values = (*(buffer.handle for buffer in dispatch.buffers), *dispatch.integers)
        types = (ctypes.c_void_p,) * len(dispatch.buffers) + (ctypes.c_int,) * len(dispatch.integers)
        shape = (dispatch.groups, 1, 1, dispatch.group_size, 1, 1, dispatch.local_bytes)
        if dispatch.cooperative:
            call(cu.cuLaunchCooperativeKernel, kernel, *shape, self.stream, (values, types))
        else:
            call(cu.cuLaunchKernel, kernel, *shape, self.stream, (values, types), 0)

    def _sleep(self, seconds: float) -> bool:
        """Returns whether the work ended during the sleep."""
        if seconds <= 0:
            return False
        time.sleep(seconds)
        return not cu.cuStreamQuery(self.stream)[0]

    def _wait(self) -> None:
        """Polls for a moment, and then leaves waking up to the driver."""
        patience = time.perf_counter() + 1.5 * POLL_SECONDS
        while time.perf_counter() < patience:
            if not cu.cuStreamQuery(self.stream)[0]:
                return
        call(cu.cuEventRecord, self._done, self.stream)
        call(cu.cuEventSynchronize, self._done)


def call(function: Callable[..., Any], *arguments: object) -> Any:
    """The function's result, if it has one. The bindings put a status first."""
    status, *results = function(*arguments)
    if status:
        kind = OutOfMemoryError if status == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY else EngineError
        raise kind(f"CUDA failed in {function.__name__}: {status.name}")
    return results[0] if results else None


def _attribute(handle: Any, name: str) -> int:
    return int(call(cu.cuDeviceGetAttribute, getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}"), handle))


def _close(handle: Any, context: Any, stream: Any, event: Any) -> None:
    """The last release destroys the context, which is the only way out of a kernel's fault."""
    cu.cuCtxPushCurrent(context)
    cu.cuEventDestroy(event)
    cu.cuStreamDestroy(stream)
    cu.cuCtxPopCurrent()
    cu.cuDevicePrimaryCtxRelease(handle)
