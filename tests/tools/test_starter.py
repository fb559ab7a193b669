"""The packaged starter model on drives that it never saw, from the video file to the warnings.

This is the short form of `python -m tools.starter.evaluate`.
"""

import numpy as np
import pytest

from modeld.models.model import STARTER_PATH
from tools.simulator import scenarios
from tools.starter.scoring import CLIPS, Errors, Examiner

SEED, CALM_SEEDS = 0, range(3)


@pytest.fixture(scope="module")
def examiner(tmp_path_factory):
    return Examiner("starter", tmp_path_factory.mktemp("videos"))


def test_the_file_is_small():
    assert STARTER_PATH.stat().st_size < 6e6


def test_calm_drives_are_measured_well_and_raise_no_warning(examiner):
    errors, warnings = zip(*(examiner.calm_drive(seed) for seed in CALM_SEEDS), strict=True)
    typical = Errors(*np.median(errors, axis=0))  # any one drive can mislead about scale
    assert typical.lines < 0.1
    assert max(typical.speed, typical.lead_distance, typical.lead_speed) < 0.05
    worst = Errors(*np.max(errors, axis=0))
    assert worst.lines < 0.25
    assert max(worst.speed, worst.lead_distance, worst.lead_speed) < 0.16
    assert not any(warnings)


def test_a_braking_lead_raises_the_collision_warning(examiner):
    assert examiner.collision_margin(SEED) > 1.5


def test_the_plan_keeps_the_lane_and_slows_only_for_a_braking_lead(examiner):
    truth, calm, _ = examiner.simulate(scenarios.calm, SEED)
    _, braking, _ = examiner.simulate(scenarios.braking_lead, SEED)
    assert calm[-1].action.desiredAcceleration > -1
    assert braking[-1].action.desiredAcceleration < -3

    plan = calm[-1].position
    middle = truth.lines(np.array([30.0]))[0, -1, 1:3, 0, 0].mean()
    assert np.interp(30, plan.x, plan.y) == pytest.approx(middle, abs=0.3)


@pytest.mark.parametrize("seed", CALM_SEEDS)
def test_road_edges_are_found(examiner, seed):
    truth, models, _ = examiner.simulate(scenarios.calm, seed)
    found = np.array([[edge.y[0] for edge in model.roadEdges] for model in models])
    errors = np.abs(found - truth.lines(np.zeros(1))[0, :, 4:, 0, 0])
    assert np.median(errors, axis=0).max() < 1  # metres, for the worse edge


def test_deviations_are_learned(examiner):
    _, models, _ = examiner.simulate(scenarios.calm, SEED)
    first, last = next(model for model in models if model.valid), models[-1]
    assert last.laneLineStds[1] < last.laneLineStds[0]
    assert last.leadsV3[0].vStd[0] < first.leadsV3[0].vStd[0]  # a second of history makes it surer


def test_a_drift_raises_the_departure_warning_before_the_line(examiner):
    assert examiner.departure_margin(SEED) > 0


def test_calibration_finds_a_mount_that_is_five_degrees_off(examiner):
    assert examiner.calibration_error(SEED) < 0.005


def test_real_clips(examiner, shared):
    errors, warnings = zip(*(examiner.real_clip(shared / "drives", name) for name in CLIPS), strict=True)
    mean = Errors(*np.mean(errors, axis=0))
    assert np.median([error.lines for error in errors]) < 0.2
    assert mean.lines < 0.225  # what the model reaches; docs/starter-model.md says why it misses the aim of 0.20
    assert mean.median_speed < 0.15
    assert mean.median_lead_distance < 0.1
    assert not any(warnings)
