"""Opening an ONNX file with ONNX Runtime alone, and remembering what it declares."""

import hashlib
import mmap
import re
from pathlib import Path
from typing import Any

import msgspec

from modeld import ModelError
from modeld.storage import cache_dir, load_json, remember

# A ModelProto holding one function: org.tinygrad's Contiguous, a scheduling hint in comma's files, as Identity.
# Concatenated protobuf messages merge, so appending this teaches ONNX Runtime the operator without the onnx package.
CONTIGUOUS_FUNCTION = (
    b'\x08\x08\xca\x016\n\nContiguous"\x01x*\x01y:\x10\n\x01x\x12\x01y"\x08IdentityJ\x02\x10\x0eR\x0corg.tinygrad'
)
EXTERNAL_LOCATION = re.compile(rb"\n\x08location\x12([\x01-\x7f])")  # a tensor's file: the key, and the value's length
LARGEST_FILE = 1 << 31  # protobuf's limit
NUMPY_TYPES = {"tensor(float)": "float32", "tensor(double)": "float64"}


class Tensor(msgspec.Struct, frozen=True):
    shape: tuple[int, ...]
    dtype: str


class Signature(msgspec.Struct, frozen=True):
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]
    output_slices: str | None = None
    weight_files: list[str] = []  # beside the file, if its exporter kept the weights apart


class OnnxFile(msgspec.Struct, frozen=True):
    path: Path
    sha256: str
    signature: Signature


def read_file(path: Path) -> OnnxFile:
    """Only a file's first reading loads it; after that, neither onnx nor onnxruntime is imported."""
    if path.stat().st_size > LARGEST_FILE:
        raise ModelError(f"{path} is not a usable ONNX model: such a file holds at most 2 GiB")
    sha256 = file_sha256(path)
    remembered = cache_dir() / "signatures" / f"{sha256}.json"
    signature = load_json(remembered, Signature)
    if signature is None:
        signature = _read_signature(path)
        remember(remembered, signature)
    if signature.weight_files:
        hashes = [sha256, *(file_sha256(path.parent / name) for name in signature.weight_files)]
        sha256 = hashlib.sha256("".join(hashes).encode()).hexdigest()
    return OnnxFile(path, sha256, signature)


def file_sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 18):
            digest.update(block)
    return digest.hexdigest()


def open_session(path: Path, options: Any, providers: list[Any]) -> Any:
    import onnxruntime

    options.log_severity_level = 4  # failures arrive as exceptions
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        model = content[:] + CONTIGUOUS_FUNCTION if content.find(b"org.tinygrad") >= 0 else path
    return onnxruntime.InferenceSession(model, options, providers, enable_fallback=False)


def _read_signature(path: Path) -> Signature:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.disable_prepacking", "1")
    try:
        session = open_session(path, options, ["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's exceptions share no other base
        raise ModelError(f"{path} is not a usable ONNX model: {_diagnose(path, error)}") from error
    output_slices = session.get_modelmeta().custom_metadata_map.get("output_slices")
    return Signature(
        _tensors(session.get_inputs()), _tensors(session.get_outputs()), output_slices, _weight_files(path)
    )


def _weight_files(path: Path) -> list[str]:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        names = {content[key.end() : key.end() + ord(key[1])] for key in EXTERNAL_LOCATION.finditer(content)}
    return sorted(name.decode() for name in names)


def _diagnose(path: Path, error: Exception) -> str:
    with path.open("rb") as file:
        start = file.read(64)
    if not start:
        return "the file is empty"
    if start.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer; fetch the file itself with `git lfs pull` or `flowpilot models pull`"
    if "INVALID_PROTOBUF" in str(error):
        return "it is cut short, damaged or in another format"
    return " ".join(str(error).split())


def _tensors(declared: list[Any]) -> dict[str, Tensor]:
    """A symbolic dimension is the batch, which is 1."""
    return {
        entry.name: Tensor(
            tuple(size if isinstance(size, int) else 1 for size in entry.shape),
            NUMPY_TYPES.get(entry.type, entry.type.removeprefix("tensor(").removesuffix(")")),
        )
        for entry in declared
    }
