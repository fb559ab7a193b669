"""The simulator's pictures agree with its truth, and its truth with itself."""

import cv2
import numpy as np
import pytest

from kernels import Device
from messaging import Intrinsics
from modeld.geometry import project
from tools.simulator import scenarios
from tools.simulator.drives import LEVEL, Drives
from tools.simulator.render import Renderer
from tools.simulator.things import LEAD
from tools.simulator.truth import Truth
from tools.starter.plan import follow
from tools.starter.scoring import CAMERA
from tools.starter.targets import COLUMNS, TIMES, labels_of, mirrored

NOW = np.array([1.0])
LENS = Intrinsics(CAMERA.focal, CAMERA.focal, CAMERA.cx, CAMERA.cy)


@pytest.fixture(scope="module")
def renderer():
    return Renderer(Device.open("cpu"), CAMERA)


def luma(renderer, drives, mount):
    for name in ("noise", "sharpening", "bloom", "shadow"):
        drives.look[name][...] = 0
    drives.look["bonnet_slope"][...] = 9
    return renderer.film(drives, NOW, mount)[0, 0, : CAMERA.height].astype(float)


@pytest.mark.parametrize("seed", range(4))
def test_paint_lies_where_the_truth_says_through_any_mount(renderer, seed):
    mount = np.random.default_rng(seed).uniform(-0.05, 0.05, 3)
    drives = scenarios.calm(seed)
    drives.traffic.present[...] = False
    drives.look["dash_length"] = drives.look["dash_period"]
    for name in ("paint_wear", "studs", "symbols", "line_double", "junction_length", "paint_gaps", "exit_slope"):
        drives.look[name][...] = 0
    painted = luma(renderer, drives, mount)
    drives.look["line_width"][...] = 0
    paint = np.abs(painted - luma(renderer, drives, mount))

    distances = np.array([10.0, 15, 22])
    for line in Truth(drives, NOW, LEVEL).lines(distances)[0, 0, 1:3]:
        for column, row in project(np.column_stack([distances, line]), LENS, mount):
            across = cv2.getRectSubPix(paint.astype(np.float32), (41, 1), (column, row))[0]
            assert np.average(np.arange(-20, 21), weights=across**2) == pytest.approx(0, abs=1)


def test_the_lead_is_drawn_at_its_true_distance(renderer):
    drives = scenarios.straight(1)
    drives.traffic.travel.start[..., LEAD] = 15
    with_lead, lead = luma(renderer, drives, LEVEL), Truth(drives, NOW, LEVEL).lead()
    drives.traffic.present[..., LEAD] = False
    changed = np.abs(with_lead - luma(renderer, drives, LEVEL)) > 3

    distance, aside = lead.x[0, 0, 0], lead.y[0, 0, 0]
    down = Truth(drives, NOW, LEVEL).locate(lead.x[..., :1], lead.y[..., :1])[0, 0, 0, 2]
    middle, row = project([distance, aside, down - 0.7], LENS, LEVEL)
    columns = np.flatnonzero(changed[round(row) - 4 : round(row) + 4].any(0))
    assert np.ptp(columns) == pytest.approx(CAMERA.focal * drives.traffic.size[0, 0, LEAD, 0] / distance, rel=0.05)
    assert (columns[0] + columns[-1]) / 2 == pytest.approx(middle, abs=1.5)


def test_a_seed_gives_the_same_pictures_and_the_codec_only_damages_them(renderer):
    times = np.array([0, 0.2])
    first, again, other = (renderer.film(Drives.draw(seed, 1, 2), times, LEVEL) for seed in (7, 7, 8))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)
    damage = renderer.film(Drives.draw(7, 1, 2), times, LEVEL, codec=True) - first.astype(float)
    assert 0.1 < np.abs(damage).mean() < 6


def test_a_seed_gives_the_same_video(renderer, tmp_path):
    rng = np.random.default_rng(0)
    paths = [tmp_path / f"{take}.mp4" for take in range(3)]
    for path in paths:
        litter = [rng.bytes(size) for size in rng.integers(500, 100_000, 1000)]
        del litter  # the encoder must not depend on what its memory held before
        scenarios.record(renderer, scenarios.calm(3), 0.5, LEVEL, path, quality=24)
    assert len({path.read_bytes() for path in paths}) == 1


def test_speeds_are_the_derivatives_of_positions_and_nobody_brakes_into_reverse():
    traffic = Drives.draw(0, 100, 4).traffic
    time, step = np.linspace(0, 12, 50)[None, :, None], 1e-4
    moved = traffic.travel.position(time + step) - traffic.travel.position(time - step)
    assert moved / (2 * step) == pytest.approx(traffic.travel.speed(time), abs=1e-2)
    assert (traffic.travel.speed(time) * (traffic.travel.cruise >= 0)).min() > -1


def test_brake_lamps_light_for_every_emergency_but_seldom_mean_one():
    traffic, time = Drives.draw(0, 2000, 2).traffic, NOW[None, :, None]
    lit, emergency = traffic.lamps(time)["braking"][..., LEAD], traffic.travel.acceleration(time)[..., LEAD] < -3
    assert lit[emergency].all()
    assert 0 < emergency[lit].mean() < 0.3


def test_labels_are_finite_and_a_mirror_swaps_the_sides():
    labels = labels_of(Truth(Drives.draw(0, 200, 2), NOW, LEVEL))
    assert np.isfinite(labels).all()
    assert np.array_equal(mirrored(mirrored(labels)), labels)
    for each in (labels, mirrored(labels)):
        lines = each[..., COLUMNS["lines"]].reshape(-1, 6, 9, 2)[:, :, 0, 0]
        assert (np.diff(lines[:, :4]) > 2).all()
        assert (lines[:, 4] < lines[:, 5]).all()


@pytest.mark.parametrize("seed", range(5))
def test_the_taught_plan_stops_short_of_a_braking_lead(seed):
    truth = Truth(scenarios.braking_lead(seed), np.array([scenarios.EVENT_TIME + 0.1]), LEVEL)
    distances, speeds, _ = follow(truth.speed, truth.lead(), TIMES)
    assert speeds[0, 0, -1] < 2
    assert distances[0, 0, -1] < truth.lead().x[0, 0, -1] - 3
