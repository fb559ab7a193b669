"""Times the transport alone: a 1928x1208 frame to a second process, and a full modelV2 back, at 20 Hz.

Bare ZeroMQ, passing bytes of the same sizes between the same two processes, is timed beside it as the floor.
"""

import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable

import msgspec
import numpy as np
import typer
import zmq

from messaging import (
    MODEL_V2,
    TICK_NS,
    XYZT,
    CameraState,
    Frame,
    FramePublisher,
    FrameSubscriber,
    Lead,
    ModelV2,
    Publisher,
    Subscriber,
)

WIDTH, HEIGHT = 1928, 1208
WARM_UP_FRAMES = 20


def prediction() -> ModelV2:
    rng = np.random.default_rng(0)
    line, path = XYZT(*rng.random((3, 33)).tolist()), XYZT(*rng.random((4, 33)).tolist())
    return ModelV2(
        position=XYZT(*rng.random((7, 33)).tolist()),
        velocity=path,
        acceleration=path,
        orientation=path,
        orientationRate=path,
        laneLines=[line] * 4,
        roadEdges=[line] * 2,
        leadsV3=[Lead(0.5, 0.0, *rng.random((9, 6)).tolist())] * 3,
    )


def bare_sockets(folder: str, ours: str, theirs: str) -> tuple[zmq.Socket[bytes], zmq.Socket[bytes]]:
    publisher: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.PUB)
    subscriber: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.SUB)
    publisher.bind(f"ipc://{folder}/{ours}")
    subscriber.subscribe(b"")
    subscriber.connect(f"ipc://{folder}/{theirs}")
    return publisher, subscriber


def answer(folder: str) -> None:
    message = prediction()
    payload = msgspec.msgpack.encode(message)
    bare_out, bare_in = bare_sockets(folder, "back", "forth")
    with FrameSubscriber() as frames, Publisher(MODEL_V2) as publisher:
        while True:
            frames.receive()
            publisher.send(message)
            bare_in.recv()
            bare_out.send(payload)


def main(frames: int = 200) -> None:
    frame = Frame(CameraState(width=WIDTH, height=HEIGHT), np.ones((HEIGHT * 3 // 2, WIDTH), np.uint8))
    times: dict[str, list[float]] = {}

    def measure(name: str, action: Callable[[], object]) -> None:
        time.sleep(TICK_NS / 3e9)
        start = time.perf_counter()
        action()
        times.setdefault(name, []).append((time.perf_counter() - start) * 1e3)

    with tempfile.TemporaryDirectory() as folder:
        os.environ["FLOWPILOT_RUNTIME_DIR"] = folder
        multiprocessing.get_context("spawn").Process(target=answer, args=(folder,), daemon=True).start()
        bare_out, bare_in = bare_sockets(folder, "forth", "back")
        with FramePublisher() as publisher, Subscriber(MODEL_V2) as subscriber:
            state = publisher.store(frame)
            while not subscriber.poll(1.0):
                publisher.announce(state)

            def bare_round_trip() -> None:
                bare_out.send(msgspec.msgpack.encode(state))
                bare_in.recv()

            def round_trip() -> None:
                publisher.announce(state)
                subscriber.poll()

            for _ in range(WARM_UP_FRAMES + frames):
                measure("bare ZeroMQ, there and back", bare_round_trip)
                measure("pixels into the ring", lambda: setattr(state, "slot", publisher.store(frame).slot))
                measure("frame there, decoded modelV2 back", round_trip)
    for name, samples in times.items():
        median, p99 = np.percentile(samples[WARM_UP_FRAMES:], [50, 99])
        print(f"{name:36} median {median:.3f} ms   p99 {p99:.3f} ms")


if __name__ == "__main__":
    typer.run(main)
