"""What `valid` needs besides being in time, and that nothing unsound enters the histories."""

import re

import msgpack
import msgspec
import numpy as np
import pytest

from messaging import TICK_NS, CarState, ControlsState, Frame, Intrinsics
from messaging.codec import encode
from modeld import reasons
from tests.modeld.graphs import flat_frame

LEVEL = (0, 0, 0)
TIMINGS = {"networkTime", "modelExecutionTime"}


def run(predictor, ticks, **changes):
    return [predictor.step(flat_frame(tick, **changes), rpy=LEVEL)[0] for tick in ticks]


def invalid_ids(models):
    return [model.frameId for model in models if not model.valid]


@pytest.mark.parametrize(
    ("generation", "expected"), [("G1b", [11]), ("G5", [14]), ("G6", [14]), ("G6 opaque", [11, 12, 13, 14])]
)
def test_a_lost_frame_spoils_only_the_pair_that_needs_it(echo_predictor, generation, expected):
    predictor = echo_predictor(generation)
    run(predictor, range(10))
    assert invalid_ids(run(predictor, range(11, 20))) == expected


@pytest.mark.parametrize(("generation", "backend"), [("G5", "cpu"), ("G6", "cpu"), ("0.9.9", "opencl:cpu")])
def test_a_frame_skipped_for_lack_of_time_still_pairs_and_repeats_the_features(echo_predictor, generation, backend):
    predictor = echo_predictor(generation, backend)
    run(predictor, range(10))
    predictor.skip(flat_frame(10), rpy=LEVEL)
    assert invalid_ids(run(predictor, range(11, 15))) == []
    seen = predictor.seen
    if generation == "G6":
        assert (seen["state_img_q"][:5], seen["state_feat_q"][-5:]) == ([10, 11, 12, 13, 14], [10, 10, 12, 13, 14])
    elif generation == "G5":
        assert (seen["img"], seen["features_buffer"][-1]) == ([11, 15], 10)
    else:
        assert (seen["input_imgs"], seen["features_buffer"][-2:]) == ([11, 15], [10, 15])


def test_features_of_a_wrong_pair_stay_out_of_the_history(echo_predictor):
    predictor = echo_predictor("G2a")
    run(predictor, [0, 1, 2, 5, 6, 7])
    assert predictor.seen["features_buffer"][-7:] == [0, 2, 3, 3, 3, 3, 7]


@pytest.mark.parametrize(
    ("start", "changes", "reason"),
    [
        (40, {}, reasons.NO_PAIR),
        (10, {"epoch": 1}, reasons.NO_PAIR),
        (9, {}, reasons.CAMERA_FAULT),
        (0, {}, reasons.CAMERA_FAULT),
    ],
    ids=["long gap", "seam", "repeated", "restarted"],
)
def test_a_break_in_time_clears_the_history(echo_predictor, start, changes, reason):
    predictor = echo_predictor("G2a")
    run(predictor, range(10))
    first, _, third = run(predictor, range(start, start + 3), **changes)
    assert (first.invalidReason, third.valid) == (reason, True)
    assert not any(predictor.seen["features_buffer"][:-1])
    assert third.cameraFaults == (reason == reasons.CAMERA_FAULT)


def test_a_repeated_id_is_a_camera_fault_even_if_time_goes_on(echo_predictor):
    assert run(echo_predictor("G1b"), range(3), frameId=7)[-1].invalidReason == reasons.CAMERA_FAULT


@pytest.mark.parametrize("skipped", [False, True])
def test_a_torn_frame_is_never_used(echo_predictor, skipped):
    predictor = echo_predictor("G2a")
    run(predictor, range(5))
    torn = Frame(flat_frame(5).state, flat_frame(5, 200).pixels, intact=lambda: False)
    if skipped:
        predictor.skip(torn, rpy=LEVEL)
    else:
        assert [message.invalidReason for message in predictor.step(torn, rpy=LEVEL)] == [reasons.TORN] * 2
    assert invalid_ids(run(predictor, [6, 7])) == [6]
    assert 200 not in predictor.seen["features_buffer"]


def test_a_cameras_own_complaint_is_passed_on(echo_predictor):
    models = run(echo_predictor("G1b"), range(3), valid=False, invalidReason="camera too slow")
    assert {model.invalidReason for model in models} == {"camera too slow"}


def test_a_non_finite_output_goes_out_invalid_and_loses_neither_frame_nor_pulse(echo_predictor):
    predictor = echo_predictor("G2a")
    run(predictor, range(5))
    sound = predictor.backend.execute
    predictor.backend.execute = lambda: np.append(sound()[:-1], np.float32("inf"))
    model, odometry = predictor.step(flat_frame(5), rpy=LEVEL, controls=ControlsState(desire=3))
    assert model.invalidReason == odometry.invalidReason == reasons.NON_FINITE
    assert msgspec.json.decode(msgspec.json.encode(model), type=type(model)) == model  # JSON has no NaN
    predictor.backend.execute = sound
    assert predictor.step(flat_frame(6), rpy=LEVEL, controls=ControlsState(desire=3))[0].valid
    assert (predictor.seen["features_buffer"][-2:], predictor.seen["desire"][-2:]) == ([5, 5], [0, 1])


def test_both_messages_need_the_lens_and_only_model_v2_the_mount(echo_predictor):
    predictor = echo_predictor("G1b")
    run(predictor, [0])
    guessed = Intrinsics(20.0, 20.0, 16.0, 12.0)
    results = [
        predictor.step(flat_frame(1)),
        predictor.step(flat_frame(2), rpy=LEVEL, calibrated=False),
        predictor.step(flat_frame(3, intrinsics=guessed), rpy=LEVEL),
    ]
    assert [model.invalidReason for model, _ in results] == [reasons.UNCALIBRATED] * 2 + [reasons.UNKNOWN_LENS]
    assert [(model.valid, odometry.valid) for model, odometry in results] == [(False, True)] * 2 + [(False, False)]


@pytest.mark.parametrize(
    ("focal", "rpy", "reason"),
    [
        (554, (0, 0.1, 0.05), ""),
        (150, LEVEL, ""),
        (7330, LEVEL, reasons.OUTSIDE_PICTURE),
        (554, (0, 0.7, 0), reasons.OUTSIDE_PICTURE),
        (554, (0, -0.3, 0), reasons.OUTSIDE_PICTURE),
        (554, (0, 0, 0.7), reasons.OUTSIDE_PICTURE),
        (26, LEVEL, reasons.TINY_FOCAL),
        (50, LEVEL, reasons.TINY_FOCAL),
    ],
)
def test_the_models_view_must_be_a_real_part_of_the_picture(echo_predictor, focal, rpy, reason):
    predictor, lens = echo_predictor("G1b"), Intrinsics(focal, focal, 320, 180, known=True)
    for tick in range(2):
        state = msgspec.structs.replace(flat_frame(tick).state, width=640, height=360, intrinsics=lens)
        messages = predictor.step(Frame(state, np.zeros((540, 640), np.uint8)), rpy=rpy)
    assert [message.invalidReason for message in messages] == [reason] * 2


def test_a_speed_far_from_the_cars_is_not_valid_until_they_agree_again(echo_predictor):
    predictor = echo_predictor("G1b")
    run(predictor, [0])
    cars = [CarState(vEgo=20), CarState(vEgo=1), CarState(vEgo=655.35), None]
    results = [predictor.step(flat_frame(tick), rpy=LEVEL, car=car) for tick, car in enumerate(cars, 1)]
    for messages in zip(*results, strict=True):
        assert [message.invalidReason for message in messages] == [reasons.SPEED_MISMATCH, "", "", ""]


def differences(*steps):
    """The fields in which two steps' messages differ on the wire."""
    maps = ([msgpack.unpackb(encode(message)) for message in step] for step in steps)
    return {key for ours, theirs in zip(*maps, strict=True) for key in ours if ours[key] != theirs[key]}


def test_packed_messages_encode_to_what_a_caller_gets(echo_predictor):
    plain, packed = echo_predictor("G2a"), echo_predictor("G2a")
    for tick, ms in enumerate([0, 50, 117, 150]):
        frame = flat_frame(tick, timestampSource=ms * 1_000_000)
        assert differences(plain.step(frame, rpy=LEVEL), packed.step(frame, rpy=LEVEL, packed=True)) <= TIMINGS


@pytest.mark.parametrize(("generation", "backend"), [("G2a", "cpu"), ("G6", "cpu"), ("0.9.9", "opencl:cpu")])
def test_rehearsing_and_warming_up_change_no_result(echo_predictor, generation, backend):
    plain, warmed = echo_predictor(generation, backend), echo_predictor(generation, backend)
    warmed.backend.execute_with = lambda meanwhile: meanwhile() or warmed.backend.execute()  # as a GPU's does
    for tick in [*range(8), *range(9, 16)]:
        frame, inputs = flat_frame(tick), {"rpy": LEVEL, "controls": ControlsState(desire=3 * (tick > 5))}
        warmed.warm_up(rpy=(0, 0.1, 0))
        messages = plain.step(frame, **inputs), warmed.step(frame, **inputs, packed=True)
        assert differences(*messages) <= TIMINGS
        assert plain.seen == warmed.seen
    assert messages[1][0].valid


def test_every_reason_says_what_to_do():
    for name, reason in vars(reasons).items():
        if name.isupper() and isinstance(reason, str):
            assert re.search(r": .*\b(check|give|run|try)\b", reasons.explain(reason)), reason


def test_a_pair_needs_one_mount_and_one_camera(echo_predictor):
    predictor = echo_predictor("G2a")
    steps = [(0, False), (0.0005, False), (0.1, False), (0.1, False), (0.1, True), (0.1, True)]
    models = [
        predictor.step(flat_frame(tick), flat_frame(tick) if wide else None, rpy=(0, pitch, 0))[0]
        for tick, (pitch, wide) in enumerate(steps)
    ]
    assert invalid_ids(models) == [0, 2, 4]


@pytest.mark.parametrize(("spacing_ms", "valid"), [(0, False), (33.3, True), (80, True), (100, False)])
def test_the_pairs_true_spacing_sets_the_time_scale(echo_predictor, spacing_ms, valid):
    predictor = echo_predictor("G1b")
    run(predictor, [0])
    _, nominal = predictor.step(flat_frame(1), rpy=LEVEL)
    _, odometry = predictor.step(flat_frame(2, timestampSource=TICK_NS + int(spacing_ms * 1e6)), rpy=LEVEL)
    assert odometry.valid == valid
    if valid:
        assert odometry.trans[0] == pytest.approx(nominal.trans[0] * 50 / spacing_ms)


def test_an_unsound_step_returns_before_it_moves_the_histories(echo_predictor):
    predictor = echo_predictor("G5")
    run(predictor, [0])
    assert not predictor.backend.read("past_images").any()
    predictor.settle()
    run(predictor, range(1, 5))
    assert predictor.seen["img"] == [1, 5]


@pytest.mark.parametrize(
    ("generation", "yaw", "expected"), [("G1b", 0.003, [10]), ("G5", 0.003, []), ("G5", 0.006, [10, 11, 12, 13])]
)
def test_a_step_in_calibration_never_passes_for_a_turn(echo_predictor, generation, yaw, expected):
    predictor = echo_predictor(generation)
    run(predictor, range(10))
    assert invalid_ids(predictor.step(flat_frame(tick), rpy=(0, 0, yaw))[0] for tick in range(10, 16)) == expected


def test_features_made_before_the_mount_was_known_are_forgotten(echo_predictor):
    predictor = echo_predictor("G2a")
    for tick in range(8):
        model, _ = predictor.step(flat_frame(tick), rpy=None if tick < 5 else (0, 0.1, 0))
    assert model.valid
    assert [feature for feature in predictor.seen["features_buffer"] if feature] == [7]


def test_the_wide_pictures_must_make_a_pair_too(echo_predictor):
    predictor = echo_predictor("G2a")
    wide_frames = [flat_frame(tick, timestampSource=ms * 1_000_000) for tick, ms in enumerate([0, 67, 67, 133])]
    assert invalid_ids(predictor.step(flat_frame(tick), wide_frames[tick], rpy=LEVEL)[0] for tick in range(4)) == [0, 2]


@pytest.mark.parametrize("v_ego", [float("nan"), 655.35, 1e200])
def test_an_impossible_speed_from_the_car_is_ignored(echo_predictor, v_ego):
    predictor = echo_predictor("G3")
    run(predictor, [0])
    assert predictor.step(flat_frame(1), rpy=LEVEL, car=CarState(vEgo=v_ego))[0].valid
    assert predictor.seen["lateral_control_params"][0] == 0
