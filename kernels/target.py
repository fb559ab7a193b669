"""What the compiler knows about a device."""

from dataclasses import dataclass
from typing import Literal, cast

import pyopencl as cl

from kernels.device import Device, usable_cpus

Precision = Literal["float16", "float32"]

MAX_CPU_WORKERS = 8  # beyond this, the phases of a driving model are too short to share out


@dataclass(frozen=True)
class Target:
    groups: int
    """How many work groups fill the device."""
    group_size: int
    """Work items in a group. With one, the code is CPU-shaped: wide vectors in registers and no local memory."""
    local_bytes: int = 0
    lanes: int = 4
    registers: int = 16
    """How many vectors of `lanes` floats a work item can hold."""
    resident: Literal["pocl", "nvidia"] | None = None
    """Whose extensions keep all phases in one launch. Without any, each phase is a launch of plain OpenCL 1.2."""
    tensor_cores: bool = False
    precision: Precision = "float16"

    @property
    def is_cpu(self) -> bool:
        return self.group_size == 1


def floor_power_of_two(n: int) -> int:
    return 1 << max(n, 1).bit_length() - 1


def target_for(device: Device, precision: Precision = "float16", portable: bool = False) -> Target:
    handle = device.handle
    if device.kind == "cpu":
        lanes = min(max(handle.native_vector_width_float, 4), 16)
        return Target(
            groups=min(handle.max_compute_units, len(usable_cpus()), MAX_CPU_WORKERS),
            group_size=1,
            lanes=lanes,
            registers=16 if lanes == 8 else 32,  # AVX2 has half as many as AVX-512 and NEON
            resident="pocl" if "PoCL" in handle.platform.version and not portable else None,
            precision=precision,
        )
    if _has_tf32(handle) and not portable:
        return Target(
            groups=handle.max_compute_units,
            group_size=256,
            local_bytes=handle.local_mem_size - 1024,  # the driver keeps a little for itself
            resident="nvidia",
            tensor_cores=precision == "float16",
            precision=precision,
        )
    return Target(
        groups=handle.max_compute_units * 4,
        group_size=min(128, floor_power_of_two(handle.max_work_group_size)),
        local_bytes=min(handle.local_mem_size, 8192),
        precision=precision,
    )


def _has_tf32(handle: cl.Device) -> bool:
    """NVIDIA's own driver, on Ampere or newer."""
    if handle.platform.name != "NVIDIA CUDA" or "cl_nv_device_attribute_query" not in handle.extensions:
        return False
    return cast(int, handle.get_info(cl.device_info.COMPUTE_CAPABILITY_MAJOR_NV)) >= 8
