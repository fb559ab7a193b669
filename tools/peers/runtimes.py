"""Each runtime behind one call: host arrays in, the first output back on the host, state left where it lies."""

from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy.typing as npt

Feeds = dict[str, npt.NDArray[Any]]


class Runner(NamedTuple):
    run: Callable[[], npt.NDArray[Any]]
    version: str


def engine(path: Path, feeds: Feeds, *, device: Any, portable: bool = False, staged: bool = True) -> Runner:
    from kernels import Engine

    engine = Engine(path, device, portable=portable)
    first = next(iter(engine.outputs))
    for name, array in feeds.items():
        engine.write(name, array)
    inputs = engine.staging if staged else {name: feeds[name] for name in engine.staging}
    return Runner(lambda: engine.run(inputs)[first], f"{engine.device.identity}; launches: {engine.launch_count}")


def onnx_runtime(path: Path, feeds: Feeds) -> Runner:
    import onnxruntime

    session = onnxruntime.InferenceSession(path)
    return Runner(lambda: session.run(None, feeds)[0], version("onnxruntime"))


def openvino(path: Path, feeds: Feeds) -> Runner:
    import openvino

    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}
    request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
    return Runner(lambda: request.infer(feeds, share_inputs=True, share_outputs=True)[0], version("openvino"))


def pytorch(path: Path, feeds: Feeds, **options: bool) -> Runner:
    from tools.peers.pytorch import cuda_graph

    return Runner(cuda_graph(path, feeds, **options), version("torch"))


RUNTIMES: dict[str, dict[str, Callable[[Path, Feeds], Runner]]] = {
    "cpu": {
        "flowpilot": partial(engine, device="cpu", staged=False),
        "ONNX Runtime": onnx_runtime,
        "OpenVINO, float32": openvino,
    },
    "gpu": {
        "flowpilot": partial(engine, device="gpu"),
        "flowpilot, pageable inputs": partial(engine, device="gpu", staged=False),
        "flowpilot, portable": partial(engine, device="gpu", portable=True),
        "PyTorch, compiled, float16": partial(pytorch, half=True, compiled=True),
        "PyTorch, cuDNN, float16": partial(pytorch, half=True, compiled=False),
        "PyTorch, cuDNN, TF32": partial(pytorch, half=False, compiled=False),
    },
}
