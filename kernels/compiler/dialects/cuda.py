"""CUDA C++, for NVRTC: it includes no header."""

import re

from kernels.compiler.dialects.dialect import LOCAL, Address, Kernel, PointerDialect, braced


class Cuda(PointerDialect):
    prelude = "cuda.cu"
    longest_kernel = 300_000  # several build side by side, and in a graph another launch costs next to nothing

    def float_bits(self, vector: str, width: int) -> str:
        return f"float_bits({vector})"

    def load(self, address: Address, width: int, aligned: bool, condition: str = "") -> str:
        if address.dtype == "int32":
            return f"*({self.pointer(address)})"
        return f"load<{width}, {str(aligned).lower()}>({self._access(address)}, {condition or 'true'})"

    def store(self, address: Address, width: int, aligned: bool, value: str) -> str:
        return f"store<{width}, {str(aligned).lower()}>({self._access(address)}, {value});"

    def store_bytes(self, buffer: str, offset: str, ints: str, width: int) -> str:
        return f"store<{width}, true>({buffer} + ({offset}), {ints})"

    def kernel(self, kernel: Kernel) -> str:
        opening = f'extern "C" __global__ void __launch_bounds__({kernel.group_size}, 1)'
        text = f"{opening} {kernel.name}({self.kernel_parameters(kernel)}) {braced(kernel.body)}"
        number = int(re.sub(r"\D", "", kernel.name) or 0)  # NVRTC's __COUNTER__ would give them all to one part
        return f"#if {number} % PARTS == PART\n{text}\n#endif"

    def _access(self, address: Address) -> str:
        """Told that a pointer is global, the compiler saves looking its space up at each access."""
        if address.space != LOCAL:
            address = address._replace(region=f"in_global({address.region})")
        return self.pointer(address)
