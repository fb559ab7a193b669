import math

import numpy as np
import pytest

from flowpilot.overlay import draw_overlay, likely_leads
from messaging import XYZT, CameraState, Frame, Intrinsics, Lead, LeadPoint, ModelV2

ROAD = Frame(
    CameraState(width=640, height=400, intrinsics=Intrinsics(500.0, 500.0, 320.0, 200.0)),
    np.full((600, 640), 128, np.uint8),
)


def line(y, z=1.2):
    return XYZT(x=[0.0, 50.0, 192.0], y=[y] * 3, z=[z] * 3)


def marked(model):
    """Which pixels the overlay changes."""
    return (draw_overlay(ROAD, model, 640) != draw_overlay(ROAD, None, 640)).any(axis=2)


@pytest.mark.parametrize(("pitch", "yaw"), [(0, 0), (0.1, 0), (0, 0.05)])
def test_a_line_is_drawn_where_the_camera_sees_it(pitch, yaw):
    changed = marked(ModelV2(valid=True, laneLines=[line(-1.8)], laneLineProbs=[1.0], rpyCalib=[0, pitch, yaw]))
    # Ten metres ahead. Pitching down raises the road in the picture, and positive yaw moves it right.
    row = 200 + 500 * math.tan(math.atan(0.12) - pitch)
    column = 320 + 500 * math.tan(math.atan(-0.18) + yaw)
    assert changed[round(row)].nonzero()[0].mean() == pytest.approx(column, abs=2.5)


def test_only_what_is_likely_is_drawn_and_invalid_is_marked():
    unlikely = {"laneLines": [line(2)], "laneLineProbs": [0.01], "leadsV3": [Lead(prob=0.1, x=[20.0], y=[0.0])]}
    assert not marked(ModelV2(valid=True, **unlikely)).any()
    assert marked(ModelV2(invalidReason="late", **unlikely)).any()
    assert marked(ModelV2(valid=True, leadsV3=[Lead(prob=0.9, x=[20.0], y=[2.0])]))[235, 370]


def test_one_car_in_two_slots_is_one_lead():
    slots = [Lead(prob=0.9, x=[30.0], y=[0.0]), Lead(prob=0.9, x=[31.0], y=[0.2])]
    assert likely_leads(ModelV2(leadsV3=slots)) == [(30, 0)]
    assert likely_leads(ModelV2(leads=[LeadPoint(prob=0.9, xyva=[12.0, 1.0, 0.0, 0.0])])) == [(12, 1)]


def test_wild_predictions_do_not_break_it():
    random = np.random.default_rng(3)

    def wild():
        return random.choice([math.nan, 0, 1, -5, 40, 1e30], random.choice([0, 3, 3, 3])).tolist()

    for _ in range(100):
        curves = [XYZT(wild(), wild(), wild()) for _ in range(5)]
        leads = [Lead(prob=1.0, x=wild(), y=wild())]
        model = ModelV2(position=curves[0], laneLines=curves[1:], laneLineProbs=wild(), leadsV3=leads)
        assert draw_overlay(ROAD, model, 321).shape == (200, 320, 3)
