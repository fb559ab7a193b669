"""An OpenCL inference engine: an ONNX graph in, fused kernels out."""

from kernels.device import Device
from kernels.errors import EngineError, UnsupportedError

__all__ = ["Device", "EngineError", "UnsupportedError"]
