"""What differs between releases besides tensor names and shapes: how to sample the picture, and how to act."""

from dataclasses import dataclass, replace
from typing import Literal


@dataclass(frozen=True)
class Sampling:
    bilinear: bool  # in 1/32 pixel steps; otherwise the nearest pixel
    clamp: bool  # outside the picture, repeat the edge; otherwise zero
    chroma_offset: float  # of a chroma sample from the top left of its four luma samples, in luma pixels


BILINEAR_ZERO = Sampling(bilinear=True, clamp=False, chroma_offset=0.5)
BILINEAR_CLAMP = Sampling(bilinear=True, clamp=True, chroma_offset=0.5)
NEAREST = Sampling(bilinear=False, clamp=True, chroma_offset=0.0)


@dataclass(frozen=True)
class Rules:
    """The defaults are the newest release's. Releases older than `action` borrow its rules from them."""

    sampling: Sampling = NEAREST
    curvature_head: bool = False  # steer by `desired_curvature` and not by the plan
    lateral_smoothing: float = 0.0  # time constants, s
    longitudinal_smoothing: float = 0.3
    extra_delay: float = 0.075  # s, added to the car's own delays
    shortest_horizon: float = 0.3  # s; nearer plan samples are scaled down from this one
    hold_when_slow: bool = True  # keep the last curvature at a crawl
    # Stop if the plan stays at rest; or if the planned, or the measured, speed is low and the car should not speed up.
    stop: Literal["plan at rest", "planned speed", "measured speed"] = "planned speed"
    negative_speed: bool = False  # whether the model is told of reversing
    line_times: bool = False  # lane lines and road edges carry the time at which the plan reaches each point
    hard_brake_frames: int = 2


V0_11_1 = Rules()
LATE_2026 = replace(V0_11_1, stop="measured speed")
V0_10 = Rules(BILINEAR_CLAMP, lateral_smoothing=0.1, extra_delay=0.05, shortest_horizon=0, stop="plan at rest")
V0_9_9 = replace(V0_10, curvature_head=True, lateral_smoothing=0, longitudinal_smoothing=0)
V0_9_8 = Rules(BILINEAR_CLAMP, curvature_head=True, hold_when_slow=False, line_times=True)
V0_9_7 = replace(V0_9_8, negative_speed=True)
V0_8 = Rules(BILINEAR_ZERO, line_times=True, hard_brake_frames=3)

# Releases whose rules are older than the newest of their generation.
RELEASE_RULES = {"0.10.2": V0_10, "0.10.3": V0_10}
