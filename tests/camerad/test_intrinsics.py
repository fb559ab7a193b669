import pytest

from camerad import CameraError, Lens
from camerad.intrinsics import intrinsics_for


@pytest.mark.parametrize(
    ("lens", "size", "expected"),
    [
        (Lens(focal=910), (1280, 720), (910, 910, 640, 360)),
        (Lens(fov=90), (1928, 1208), (964, 964, 964, 604)),
        (Lens(), (526, 330), (722.43, 723.38, 263, 165)),
        (Lens(), (1344, 760), (1141.5, 1141.5, 672, 380)),
        (Lens(preset="comma-two"), (480, 360), (375.26, 374.83, 240, 180)),
        (Lens(size="1920 X 1080", focal=1500, center=(930, 570)), (1280, 720), (1000, 1000, 620, 380)),
    ],
)
def test_given_or_recognised_lenses_are_known(lens, size, expected):
    result = intrinsics_for(lens, *size)
    assert (result.fx, result.fy, result.cx, result.cy) == pytest.approx(expected, abs=0.01)
    assert result.known


def test_the_wide_camera_has_its_own_focal_length():
    assert intrinsics_for(Lens(), 1928, 1208, wide=True).fx == 567


def test_any_other_size_is_only_assumed():
    assert not intrinsics_for(Lens(), 1280, 720).known


def test_distortion_always_has_five_terms_or_none():
    assert intrinsics_for(Lens(fov=90, distortion=(-0.1, 0, 0, 0)), 64, 64).distortion == (-0.1, 0, 0, 0, 0)
    assert intrinsics_for(Lens(fov=90, distortion=(0, 0, 0, 0)), 64, 64).distortion == ()


def test_a_lens_measured_at_another_shape_is_refused():
    with pytest.raises(CameraError, match="1280x720 pictures, but these are 640x480"):
        intrinsics_for(Lens(size="1280x720", focal=900), 640, 480)


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"focal": 900, "fov": 70}, "only one"),
        ({"preset": "gopro"}, "choose from comma-two"),
        ({"size": "720p"}, "such as 1280x720"),
        ({"size": "99999x720"}, "between 16 and 8192"),
        ({"distortion": (0.1,)}, "k1, k2"),
        ({"center": (float("nan"), 0)}, "finite"),
    ],
)
def test_wrong_settings_are_named(settings, problem):
    with pytest.raises(ValueError, match=problem):
        Lens(**settings)
