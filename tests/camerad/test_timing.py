import itertools
from time import monotonic_ns
from types import SimpleNamespace

import numpy as np
import pytest

from camerad.camera import Capture
from camerad.grid import TickGrid
from camerad.loops.live import Feed
from camerad.sources import Shot
from camerad.timing import OFFSET_WINDOW_NS, RateMeter, Timeline

MS = 1_000_000


def camera_times(rate, seconds, jitter_ms=0.0):
    rng = np.random.default_rng(0)
    count = round(rate * seconds)
    return (np.arange(count) * 1e9 / rate + rng.uniform(-jitter_ms, jitter_ms, count) * MS).astype(int).tolist()


def follow(times, rate):
    grid = TickGrid(times[0], follow=True)
    return {tick: time for time in times if (tick := grid.claim_one(time, round(1e9 / rate))) is not None}


def dates(arrivals, timestamps=None, delay=0):
    timeline = Timeline(delay)
    timestamps = timestamps or [None] * len(arrivals)
    shots = [Shot(lambda: None, timestamp) for timestamp in timestamps]
    return [timeline.date(shot, arrival) for shot, arrival in zip(shots, arrivals, strict=True)], timeline.meter


@pytest.mark.parametrize("rate", [19.5, 19.98, 20, 20.03, 22, 24, 25, 29.97, 30, 50, 60, 120])
def test_a_jittery_live_camera_fills_every_tick_at_20_hz(rate):
    chosen = follow(camera_times(rate, 120, jitter_ms=3), rate)
    assert len(chosen) == pytest.approx(2400, rel=0.03)
    assert max(chosen) + 1 == len(chosen)


@pytest.mark.parametrize("rate", [25, 30])
def test_25_and_30_fps_give_exact_200_ms_pairs(rate):
    times = camera_times(rate, 60)
    grid = TickGrid(0, follow=False)
    from_file = [time for time, after in itertools.pairwise(times) for _ in grid.claim(time, after)]
    live = list(follow(camera_times(rate, 60, jitter_ms=1), rate).values())[40:]
    for chosen in (np.array(from_file), np.array(live)):
        assert np.abs(chosen[4:] - chosen[:-4] - 200 * MS).max() <= 2 * MS


def test_a_lost_frame_leaves_its_tick_empty():
    times = camera_times(20, 1, jitter_ms=2)
    del times[10]
    assert set(range(20)) - set(follow(times, 20)) == {10}


@pytest.mark.parametrize("has_timestamps", [True, False])
@pytest.mark.parametrize("stall_seconds", [0.2, 1.5, 25])
def test_no_picture_that_waited_in_a_buffer_passes_for_fresh(has_timestamps, stall_seconds):
    taken = camera_times(30, 30)
    resumed = round((2 + stall_seconds) * 1e9)
    arrivals = [
        time + MS if time < 2e9 else max(time + MS, resumed + index * 10_000) for index, time in enumerate(taken)
    ]
    dated, meter = dates(arrivals, [time + 777 * MS for time in taken] if has_timestamps else None)
    assert max(date - time for date, time in zip(dated, taken, strict=True) if date is not None) < 2 * MS
    assert None not in dated[-60:]
    assert meter.rate == pytest.approx(30, abs=0.5)


@pytest.mark.parametrize("has_timestamps", [True, False])
def test_the_backlog_that_greets_a_new_client_is_not_fresh(has_timestamps):
    taken = camera_times(30, 3)
    arrivals = [max(time, 1000 * MS + index * 100_000) for index, time in enumerate(taken)]
    dated, _ = dates(arrivals, taken if has_timestamps else None)
    assert max(date - time for date, time in zip(dated, taken, strict=True) if date is not None) < 35 * MS
    assert None not in dated[-30:]


def test_buffering_shows_as_age_and_a_fixed_delay_is_a_setting():
    taken = camera_times(20, 4)
    arrivals = [time + 9000 * MS + (80 * MS if time > 2e9 else 0) for time in taken]
    dated, _ = dates(arrivals, taken, delay=7 * MS)
    assert (arrivals[20] - dated[20], arrivals[-1] - dated[-1]) == (7 * MS, 87 * MS)


@pytest.mark.parametrize("drift", [-1e-4, 1e-4])
def test_drifting_clocks_do_not_age_the_pictures(drift):
    taken = camera_times(20, 600)
    arrivals = [round(time * (1 + drift)) for time in taken]
    dated, _ = dates(arrivals, taken)
    assert 0 <= arrivals[-1] - dated[-1] <= OFFSET_WINDOW_NS * abs(drift)


def test_a_camera_that_slows_down_is_measured_as_slow():
    _, meter = dates(camera_times(30, 2) + [time + 2100 * MS for time in camera_times(5, 6)])
    assert meter.rate == pytest.approx(5)


def spacing_errors_ms(taken, most_delay_ms):
    delays = np.random.default_rng(0).uniform(0, most_delay_ms * MS, len(taken)).astype(int).tolist()
    timeline, errors = Timeline(0), []
    for time, delay in zip(taken, delays, strict=True):
        if timeline.date(Shot(lambda: None), time + delay) is not None:
            errors.append((timeline.source_time - time) / MS)
    return np.abs(np.diff(errors[30:]))


@pytest.mark.parametrize("rate", [20, 25, 30])
def test_jitter_in_delivery_does_not_become_the_pictures_spacing(rate):
    assert spacing_errors_ms(camera_times(rate, 30), most_delay_ms=12).max() < 1.5


@pytest.mark.parametrize("lost_one_in", [3, 6, 50])
def test_a_camera_that_leaves_pictures_out_keeps_its_true_spacing(lost_one_in):
    taken = [time for index, time in enumerate(camera_times(60, 10)) if index % lost_one_in]
    assert spacing_errors_ms(taken, most_delay_ms=1).max() < 1


@pytest.mark.parametrize(
    ("silent_ms", "too_slow", "waits"), [(40, False, True), (500, False, False), (40, True, False)]
)
def test_only_a_wide_camera_that_keeps_pace_holds_the_road_frame_up(silent_ms, too_slow, waits):
    now = monotonic_ns()
    waiting, timeouts = [Capture(lambda: None, 0, now - silent_ms * MS, 1)], []

    def take(timeout):
        timeouts.append(timeout)
        return waiting.pop() if waiting else None

    camera = SimpleNamespace(take=take, too_slow=too_slow, meter=RateMeter(), problem="")
    assert Feed(camera, None, None).take_nearest(now) is None
    assert (timeouts[-1] != 0) == waits


def test_one_held_up_picture_keeps_its_place_and_shows_its_age():
    taken = camera_times(30, 3)
    dated, _ = dates([time + 22 * MS * (index == 60) for index, time in enumerate(taken)])
    assert abs(dated[60] - taken[60]) < 4 * MS
