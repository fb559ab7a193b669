"""The OpenCL calls that go straight to the driver, because pyopencl lacks them or is too slow for each frame.

pyopencl asks for an event with every command, which on NVIDIA's driver nearly doubles the cost of a launch. And after
50 ms of sleep the processor's caches are cold, so each layer of Python on the way costs tens of microseconds.
"""

import ctypes
import functools
import mmap
import weakref
from collections.abc import Sequence
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p
from typing import Any

import pyopencl as cl

from kernels.drivers.commands import Bytes, Command, Dispatch, Download, Upload
from kernels.errors import EngineError
from kernels.program import TEXEL_BYTES

LAUNCHES_PER_FLUSH = 8  # a phone's driver can let the screen in between these slices
_NV_PINNED = 1 << 1
_CREATE_BUFFER_NV = ctypes.CFUNCTYPE(c_void_p, c_void_p, c_uint64, c_uint64, c_size_t, c_void_p, c_void_p)


class Calls:
    """Commands with their arguments converted once."""

    def __init__(self, queue: cl.CommandQueue, commands: Sequence[Command], waits: bool) -> None:
        self._queue, self._commands = queue, commands
        self._calls: list[tuple[Any, tuple[object, ...]]] = []
        self._kernels: list[c_void_p] = []
        self._images: dict[tuple[cl.Buffer, str], cl.Image] = {}
        weakref.finalize(self, _release_kernels, self._kernels).atexit = False
        for command in commands:
            match command:
                case Upload(buffer, offset, source):
                    self._copy("clEnqueueWriteBuffer", buffer, offset, source, waits=False)
                case Download(buffer, offset, destination):
                    self._copy("clEnqueueReadBuffer", buffer, offset, destination, waits=waits)
                case Dispatch():
                    self._launch(command)
        if waits and not (commands and isinstance(commands[-1], Download)):
            self._add("clFinish", waits=True)

    def __call__(self) -> None:
        for function, arguments in self._calls:
            if status := function(*arguments):
                raise self._failure(function.__name__, status)

    def profile(self) -> list[cl.Event]:
        """Runs the calls, and returns an event for each launch."""
        events = []
        for function, arguments in self._calls:
            event, is_launch = c_void_p(), function.__name__ == "clEnqueueNDRangeKernel"
            if status := function(*arguments[:-1], byref(event) if is_launch else arguments[-1]):
                raise self._failure(function.__name__, status)
            if event.value:
                events.append(cl.Event.from_int_ptr(event.value, retain=False))
        return events

    def _copy(self, name: str, buffer: cl.Buffer, offset: int, host: Bytes, waits: bool) -> None:
        span = c_size_t(offset), c_size_t(host.nbytes)
        self._add(name, c_void_p(buffer.int_ptr), waits, *span, c_void_p(host.ctypes.data), 0, None, None, waits=waits)

    def _launch(self, dispatch: Dispatch) -> None:
        create, status = driver_function("clCreateKernel"), c_int()
        create.restype = c_void_p
        kernel = c_void_p(create(c_void_p(dispatch.module.int_ptr), dispatch.kernel.encode(), byref(status)))
        if status.value:
            raise self._failure("clCreateKernel", status.value)
        self._kernels.append(kernel)
        arguments: list[Any] = [*(c_void_p(each.int_ptr) for each in dispatch.buffers), *map(c_int, dispatch.integers)]
        arguments += [c_void_p(self._image(*image).int_ptr) for image in dispatch.images]
        for index, value in enumerate(arguments):
            if refusal := driver_function("clSetKernelArg")(
                kernel, index, c_size_t(ctypes.sizeof(value)), byref(value)
            ):
                raise self._failure("clSetKernelArg", refusal)
        sizes = (byref(c_size_t(size)) for size in (dispatch.groups * dispatch.group_size, dispatch.group_size))
        self._add("clEnqueueNDRangeKernel", kernel, 1, None, *sizes, 0, None, None)
        if len(self._kernels) % LAUNCHES_PER_FLUSH == 0 and self._queue.device.host_unified_memory:
            self._add("clFlush", waits=True)

    def _image(self, buffer: cl.Buffer, dtype: str) -> cl.Image:
        if (buffer, dtype) not in self._images:
            channels = cl.channel_type.HALF_FLOAT if dtype == "float16" else cl.channel_type.FLOAT
            texels, shape = cl.ImageFormat(cl.channel_order.RGBA, channels), (buffer.size // TEXEL_BYTES[dtype],)
            try:
                image = cl.create_image(self._queue.context, cl.mem_flags.READ_ONLY, texels, shape, buffer=buffer)
            except cl.Error as error:
                raise self._failure("clCreateImage", error.code) from error
            self._images[buffer, dtype] = image
        return self._images[buffer, dtype]

    def _add(self, name: str, *arguments: object, waits: bool = False) -> None:
        self._calls.append((driver_function(name, waits=waits), (c_void_p(self._queue.int_ptr), *arguments)))

    def _failure(self, call: str, status: int) -> EngineError:
        reason = cl.status_code.to_string(status, "error %d")  # type: ignore[operator]
        return EngineError(f"{self._queue.device.name.strip()} failed in {call}: {reason}")


@functools.cache
def driver_function(name: str, *, waits: bool = False) -> Any:
    """The OpenCL function that pyopencl itself would call: a preloaded driver's, or else its own loader's.

    A function that `waits` releases the GIL. The others keep it, since taking it back from a busy thread would take
    longer than they run.
    """
    library = ctypes.CDLL if waits else ctypes.PyDLL
    return getattr(library(None), name, None) or getattr(library(cl._cl.__file__), name)


def create_context(handle: cl.Device, properties: list[int]) -> cl.Context:
    """A context with vendor properties, which pyopencl refuses to pass on."""
    create, status = driver_function("clCreateContext"), c_int()
    create.restype = c_void_p
    terminated = (ctypes.c_ssize_t * (len(properties) + 1))(*properties, 0)
    pointer = create(terminated, 1, byref(c_void_p(handle.int_ptr)), None, None, byref(status))
    if status.value:
        raise EngineError(f"OpenCL error {status.value}")
    return cl.Context.from_int_ptr(pointer, retain=False)


def create_pinned_buffer(handle: cl.Device, context: cl.Context, array: Bytes) -> cl.Buffer | None:
    """NVIDIA's way to page-lock memory. Later uploads from these addresses are five times as fast."""
    find = driver_function("clGetExtensionFunctionAddressForPlatform")
    find.restype = c_void_p
    create = _CREATE_BUFFER_NV(find(c_void_p(handle.platform.int_ptr), b"clCreateBufferNV"))
    flags, whole_pages = (
        cl.mem_flags.READ_ONLY | cl.mem_flags.USE_HOST_PTR,
        array.nbytes + -array.nbytes % mmap.PAGESIZE,
    )
    pointer = create(context.int_ptr, flags, _NV_PINNED, whole_pages, array.ctypes.data, None)
    return cl.Buffer.from_int_ptr(pointer, retain=False) if pointer else None  # type: ignore[return-value]


def _release_kernels(kernels: list[c_void_p]) -> None:
    for kernel in kernels:
        driver_function("clReleaseKernel")(kernel)
