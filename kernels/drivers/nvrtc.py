"""CUDA C++ to machine code, with NVIDIA's run-time compiler. It needs no GPU."""

import logging
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib import metadata

from cuda.bindings import nvrtc

from kernels.errors import EngineError, NotInstalledError

logger = logging.getLogger(__name__)

MOST_PARTS = 4  # that are built at once; each takes some 300 MB
WHEELS = {"12": "nvidia-cuda-nvrtc-cu12", "13": "nvidia-cuda-nvrtc"}  # by the major version of cuda-bindings


def version() -> str:
    """From the wheel if there is one, since loading the library takes 40 MB and a warm start has no use for it."""
    with suppress(KeyError, metadata.PackageNotFoundError):
        wheel = WHEELS[metadata.version("cuda-bindings").partition(".")[0]]
        return "NVRTC {}.{}".format(*metadata.version(wheel).split("."))
    try:
        return "NVRTC {}.{}".format(*nvrtc.nvrtcVersion()[1:])
    except RuntimeError as error:
        raise NotInstalledError("NVIDIA's compiler, NVRTC, is not installed: install flowpilot[cuda]") from error


def compile_cubins(source: str, architecture: str) -> list[bytes]:
    """For an architecture such as sm_87. Unlike PTX, a cubin also loads on a driver older than the compiler."""
    parts = min(max(source.count("__global__"), 1), os.cpu_count() or 1, MOST_PARTS)
    with ThreadPoolExecutor(parts) as pool:
        return list(pool.map(lambda part: _compile_part(source, architecture, part, parts), range(parts)))


def _compile_part(source: str, architecture: str, part: int, parts: int) -> bytes:
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernels.cu", 0, [], [])
    try:
        options = [f"--gpu-architecture={architecture}".encode(), b"--std=c++17", b"--disable-warnings"]
        options += [f"-DPART={part}".encode(), f"-DPARTS={parts}".encode()]
        if nvrtc.nvrtcCompileProgram(program, len(options), options)[0]:
            log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
            nvrtc.nvrtcGetProgramLog(program, log)
            logger.debug("%s", text := log.decode(errors="replace").strip("\0\n"))
            raise EngineError(f"NVRTC cannot build kernels for {architecture}: {text.partition(chr(10))[0]}")
        cubin = bytearray(nvrtc.nvrtcGetCUBINSize(program)[1])
        nvrtc.nvrtcGetCUBIN(program, cubin)
        return bytes(cubin)
    finally:
        nvrtc.nvrtcDestroyProgram(program)
