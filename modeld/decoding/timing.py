"""The times and distances at which the models predict, and reading trajectories between them."""

from bisect import bisect_right

PLAN_TIMES = [10 * (index / 32) ** 2 for index in range(33)]  # s
LINE_DISTANCES = [192 * (index / 32) ** 2 for index in range(33)]  # m
LEAD_TIMES = [0.0, 2.0, 4.0, 6.0, 8.0, 10.0]
LEAD_SLOT_TIMES = [0.0, 2.0, 4.0]
DISENGAGE_TIMES = [2.0, 4.0, 6.0, 8.0, 10.0]


def plan_at(values: list[float], time: float) -> float:
    before, share = _locate(PLAN_TIMES, time)
    return values[before] + share * (values[before + 1] - values[before])


def retime(tracks: list[list[float]], orders: list[int], times: list[float], scale: float) -> list[list[float]]:
    """Trajectories whose second lasts `scale` real ones, in real units and at the same `times` in real seconds.

    A track's order is how often it is divided by time: 0 for a position, 1 for a speed, 2 for an acceleration.
    """
    if scale == 1:
        return tracks
    extended = [_locate(times, time / scale) for time in times]  # past the end, positions go on
    held = [(before, min(share, 1.0)) for before, share in extended]  # and rates stay as they are
    retimed = []
    for track, order in zip(tracks, orders, strict=True):
        unit = scale**-order
        places = held if order else extended
        retimed.append([unit * (track[i] + share * (track[i + 1] - track[i])) for i, share in places])
    return retimed


def arrival_times(plan_x: list[float]) -> list[float]:
    """When the plan reaches each of LINE_DISTANCES. The list ends at the first that it does not reach."""
    times, step = [0.0], 0
    for distance in LINE_DISTANCES[1:]:
        while step < 32 and plan_x[step + 1] < distance:
            step += 1
        if step == 32:
            return [*times, PLAN_TIMES[-1]]
        travelled = plan_x[step + 1] - plan_x[step]
        share = (distance - plan_x[step]) / travelled if travelled else 0.0
        times.append(PLAN_TIMES[step] + share * (PLAN_TIMES[step + 1] - PLAN_TIMES[step]))
    return times


def _locate(times: list[float], time: float) -> tuple[int, float]:
    """The interval that holds `time`, or the last one, and how far through it `time` is."""
    before = min(bisect_right(times, time), len(times) - 1) - 1
    return before, (time - times[before]) / (times[before + 1] - times[before])
