"""The child process of a trial: one back end against the reference, head by head, and then against the clock."""

import os
import statistics
import time
from pathlib import Path

import msgspec
import numpy as np

from messaging import Pixels
from modeld import ModelError
from modeld.backends.base import AbsentError, Array, Backend, NotInstalledError, View
from modeld.backends.candidates import REFERENCE, open_backend
from modeld.backends.trial import Order, Trial
from modeld.config import ModelOptions
from modeld.models import generations
from modeld.models.layouts import Layout
from modeld.models.model import read_model
from modeld.pattern import MOUNT, pattern_frames

HEAD_TOLERANCE = 1e-2  # relative L2
QUIET_HEAD = 1e-2  # RMS; the error of a head that is all but zero is measured against this instead
WARP_TOLERANCE = 1e-2  # share of pixels; a few lie on a rounding tie, which devices break differently
STEPS = 6  # enough for an image and a feature to pass through every model's history
TIMING_ROUNDS, TIMED_STEPS = 3, 4
SMALL_INPUTS = {
    generations.PULSE: [0, 0, 0, 1, 0, 0, 0, 0],
    generations.TRAFFIC: [1, 0],
    generations.LATERAL_CONTROL: [25, 0.3],
    generations.ACTION_TIMES: [0.4, 0.5],
}


class DisagreementError(ModelError):
    pass


def head_errors(result: Array, expected: Array, layout: Layout) -> dict[str, float]:
    errors = {}
    for head, span in layout.items():
        scale = max(float(np.linalg.norm(expected[span])), QUIET_HEAD * expected[span].size ** 0.5)
        errors[head] = float(np.nan_to_num(np.linalg.norm(result[span] - expected[span]) / scale, nan=np.inf))
    return errors


def compare(backend: Backend, reference: Backend) -> Trial:
    interface = backend.model.interface
    frames = pattern_frames(STEPS, 964, 604)
    views = tuple(View(frames[0].state.intrinsics, index, MOUNT) for index in range(interface.cameras))
    pictures = [[frame.pixels] * interface.cameras for frame in frames]
    worst = 0.0
    for name in SMALL_INPUTS.keys() & interface.inputs.keys():
        for each in (backend, reference):
            each.write(name, np.array(SMALL_INPUTS[name], np.float32))
    for cameras in pictures:
        for each in (backend, reference):
            each.warp(cameras, views)
        images = backend.read(generations.IMAGES)
        if np.mean(abs(images.astype(int) - reference.read(generations.IMAGES)) > 1) > WARP_TOLERANCE:
            raise ModelError("its warp disagrees with OpenCV's")
        reference.write(generations.IMAGES, images)
        errors = head_errors(backend.execute(), reference.execute(), interface.layout)
        head = max(errors, key=errors.__getitem__)
        if errors[head] > HEAD_TOLERANCE:
            raise DisagreementError(
                f"it disagrees with ONNX Runtime on the head {head!r} (relative error {errors[head]:.2g})"
            )
        worst = max(worst, errors[head])
        backend.advance()
        reference.advance()
    rounds = [[_time(each, pictures[0], views) for each in (backend, reference)] for _ in range(TIMING_ROUNDS)]
    seconds, reference_seconds = (min(times) for times in zip(*rounds, strict=True))
    return Trial(device=backend.device, seconds=seconds, reference_seconds=reference_seconds, worst_error=worst)


def _time(backend: Backend, pictures: list[Pixels], views: tuple[View, ...]) -> float:
    times = []
    for _ in range(TIMED_STEPS):
        started = time.perf_counter()
        backend.warp(pictures, views)
        backend.execute()
        backend.advance()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def main(encoded_order: str) -> None:
    order = msgspec.json.decode(encoded_order, type=Order)
    options = ModelOptions(precision=order.precision)
    try:
        model = read_model([Path(path) for path in order.paths])
        backend = open_backend(order.candidate, model, options)
        trial = compare(backend, open_backend(REFERENCE, model, options))
    except ModelError as error:
        absent = isinstance(error, AbsentError) or isinstance(error.__cause__, ImportError)
        trial = Trial(str(error), absent, installed=not isinstance(error, NotInstalledError))
        trial.inexact = isinstance(error, DisagreementError) and order.precision == "float16"
    print(f"\n{msgspec.json.encode(trial).decode()}", flush=True)  # on a line of its own: drivers print, too
    os._exit(0)  # and some abort on being unloaded
