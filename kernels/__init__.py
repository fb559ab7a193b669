"""An OpenCL inference engine: an ONNX graph in, fused kernels out."""

from kernels.device import Device
from kernels.engine import Engine, PhaseTime
from kernels.errors import EngineError, UnsupportedError
from kernels.loading import ModelSource

__all__ = ["Device", "Engine", "EngineError", "ModelSource", "PhaseTime", "UnsupportedError"]
