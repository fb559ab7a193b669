"""The back ends by name. Each is imported only when opened, since any of their libraries may be missing or broken."""

import msgspec

from modeld import ModelError
from modeld.backends.base import Backend
from modeld.config import ModelOptions
from modeld.models.model import Model

REFERENCE, GPU = "cpu", "opencl:gpu"
# In the order in which `auto` tries them.
CANDIDATES = (GPU, "tensorrt", "cuda", "opencl:cpu", REFERENCE)
# Suffixes that make a more cautious candidate of one that failed.
FLOAT32, PORTABLE = ":float32", ":portable"


def backend_name(candidate: str) -> str:
    """As --backend spells it."""
    return candidate.partition(":")[0]


def open_backend(candidate: str, model: Model, options: ModelOptions) -> Backend:
    """Load the model and run it once, so that the first frame is not the slowest."""
    name = backend_name(candidate)
    if FLOAT32 in candidate:
        options = msgspec.structs.replace(options, precision="float32")
    backend: Backend
    try:
        if name == "opencl":
            from modeld.backends.opencl import OpenClBackend

            backend = OpenClBackend(
                model, "gpu" if candidate.startswith(GPU) else "cpu", options, PORTABLE in candidate
            )
        else:
            from modeld.backends.onnx_runtime import OnnxRuntimeBackend

            backend = OnnxRuntimeBackend(model, name, options.precision)
        backend.execute()
    except ModelError:
        raise
    except Exception as error:  # whatever a library or a driver raises, this back end is of no use
        raise ModelError(describe(error)) from error
    backend.candidate = candidate
    return backend


def describe(error: Exception) -> str:
    return " ".join(str(error).split()) or type(error).__name__
