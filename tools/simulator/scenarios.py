"""Scripted drives, and filming one into a video file. The seed still decides the road, the traffic and the weather."""

from pathlib import Path

import numpy as np

from flowpilot.outputs import open_output
from flowpilot.recording.video_writer import VideoWriter
from messaging import FRAME_RATE, TICK_NS
from tools.simulator.dice import Array
from tools.simulator.drives import Drives
from tools.simulator.render import Renderer
from tools.simulator.road import MOST_LANES_BESIDE
from tools.simulator.things import LEAD

EVENT_TIME = 1.5  # s; when the lead brakes or the drift begins
HARD_BRAKING = -7.0  # m/s^2
DRIFT_SECONDS = 6.0  # to cross a whole lane
REPEATABLE = {"threads": "1", "x264-params": "cpu-independent=1"}  # with AVX-512, encodings otherwise vary


def calm(seed: int) -> Drives:
    """A steady cruise in the middle of a marked lane, behind a lead that keeps its distance."""
    rng = np.random.default_rng(seed)
    speed, headway = rng.uniform(16, 32), rng.uniform(1.2, 2)
    drives = Drives.draw(seed, 1, seconds=0, speed=speed)
    traffic = drives.traffic
    for travel, steering in (drives.travel, drives.steering), (traffic.travel, traffic.steering):
        travel.spell_acceleration[...] = steering.change[...] = 0
        steering.wander.amplitude *= 0.25
    drives.steering.lane[...] = 0
    traffic.present[..., LEAD], traffic.present[..., LEAD + 1] = True, False
    traffic.travel.start[..., LEAD], traffic.travel.cruise[..., LEAD] = headway * speed, speed

    own_lines = np.s_[..., MOST_LANES_BESIDE : MOST_LANES_BESIDE + 2]
    drives.road.painted[own_lines] = True
    drives.look["line_strength"][own_lines] = np.maximum(drives.look["line_strength"][own_lines], 0.3)
    return drives


def straight(seed: int) -> Drives:
    """A calm drive with bends gentle enough to calibrate on."""
    drives = calm(seed)
    drives.road.bends.amplitude *= 0.15
    return drives


def braking_lead(seed: int) -> Drives:
    """The lead makes an emergency stop, and the driver does not react."""
    drives = calm(seed)
    travel = drives.traffic.travel
    travel.spell_start[..., LEAD], travel.spell_seconds[..., LEAD] = EVENT_TIME, 10
    travel.spell_acceleration[..., LEAD] = HARD_BRAKING
    return drives


def drift(seed: int) -> Drives:
    """The car slides out of its lane: to the left for even seeds, and to the right for odd ones."""
    drives = calm(seed)
    drives.look["paint_gaps"][...] = 0  # a gap can be longer than the whole drift
    steering, speed = drives.steering, drives.travel.cruise
    steering.change[...] = 1 if seed % 2 else -1
    steering.change_start, steering.change_length = EVENT_TIME * speed, DRIFT_SECONDS * speed
    return drives


def frame_times(seconds: float) -> Array:
    return np.arange(round(seconds * FRAME_RATE)) / FRAME_RATE


def record(renderer: Renderer, drives: Drives, seconds: float, mount: Array, path: Path, quality: int) -> None:
    """Film one drive as H.264. `quality` is x264's CRF, where less is better."""
    times = frame_times(seconds)
    with open_output(path) as file:
        writer = VideoWriter(file, "mp4", crf=str(quality), **REPEATABLE)
        for second in np.split(times, range(FRAME_RATE, len(times), FRAME_RATE)):
            for time, picture in zip(second, renderer.film(drives, second, mount)[0], strict=True):
                writer.write(picture, round(time * FRAME_RATE) * TICK_NS)
        writer.finish()
