"""Each runtime behind one call: host arrays in, the first output back on the host, state left where it lies."""

import dataclasses
import os
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy.typing as npt

Feeds = dict[str, npt.NDArray[Any]]


class Job(NamedTuple):
    name: str
    path: Path
    feeds: Feeds
    multiprocessors: int | None
    scratch: Path


class Runner(NamedTuple):
    run: Callable[[], npt.NDArray[Any]]
    version: str


def engine(job: Job, *, device: Any, driver: str = "opencl", portable: bool = False, staged: bool = True) -> Runner:
    from kernels import Device, Engine

    opened = Device.open(device, driver=driver)
    target = opened.target(portable=portable)
    if job.multiprocessors:
        if target.schedule != "resident":
            raise ValueError("only the resident kernel can be confined, by launching fewer groups")
        target = dataclasses.replace(target, groups=job.multiprocessors)
    engine = Engine(job.path, opened, target=target)
    first = next(iter(engine.outputs))
    for name, array in job.feeds.items():
        engine.write(name, array)
    inputs = engine.staging if staged else {name: job.feeds[name] for name in engine.staging}
    return Runner(lambda: engine.run(inputs)[first], f"{opened.name}; launches: {engine.launch_count}")


def onnx_runtime(job: Job) -> Runner:
    import onnxruntime

    session = onnxruntime.InferenceSession(job.path)
    return Runner(lambda: session.run(None, job.feeds)[0], version("onnxruntime"))


def openvino(job: Job) -> Runner:
    import openvino

    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}
    request = openvino.Core().compile_model(job.path, "CPU", settings).create_infer_request()
    return Runner(lambda: request.infer(job.feeds, share_inputs=True, share_outputs=True)[0], version("openvino"))


def pytorch(job: Job, mode: str | None) -> Runner:
    # Its cache knows nothing of the confinement, under which other kernels win.
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(job.scratch / f"inductor-{job.multiprocessors}")
    from tools.peers.pytorch import cuda_graph

    return Runner(cuda_graph(job, mode), version("torch"))


RUNTIMES: dict[str, dict[str, Callable[[Job], Runner]]] = {
    "cpu": {
        "flowpilot": partial(engine, device="cpu", staged=False),
        "onnxruntime": onnx_runtime,
        "openvino": openvino,
    },
    "gpu": {
        "cuda": partial(engine, device="gpu", driver="cuda"),
        "cuda-pageable": partial(engine, device="gpu", driver="cuda", staged=False),
        "opencl": partial(engine, device="gpu"),
        "opencl-portable": partial(engine, device="gpu", portable=True),
        "vulkan": partial(engine, device="gpu", driver="vulkan"),
        "torch-eager": partial(pytorch, mode=None),
        "torch-compiled": partial(pytorch, mode="default"),
        "torch-autotuned": partial(pytorch, mode="max-autotune-no-cudagraphs"),
    },
}
