import cv2
import numpy as np
import pytest

from camerad.intrinsics import intrinsics_for
from flowpilot.settings import load_settings

MATRIX = np.array([[500.0, 0, 330], [0, 500, 235], [0, 0, 1]])
DISTORTION = np.array([-0.2, 0.05, 0, 0, 0])


def photograph_board(folder, tilt):
    """Ten views of a board with 9x6 inner corners, through a known lens."""
    squares = np.kron(np.indices((7, 10)).sum(axis=0) % 2 * 255, np.ones((40, 40))).astype(np.uint8)
    pixels = np.indices((640, 480), np.float32).T.reshape(-1, 1, 2)
    rays = cv2.undistortPoints(pixels, MATRIX, DISTORTION)
    rng = np.random.default_rng(1)
    for view in range(10):
        rotation = cv2.Rodrigues(rng.uniform(-tilt, tilt, 3))[0]
        position = rng.uniform((-170, -110, 680), (170, 110, 800)) - rotation @ (200, 140, 0)
        on_board = cv2.perspectiveTransform(rays, np.linalg.inv(np.column_stack([rotation[:, :2], position])))
        photo = cv2.remap(squares, on_board.reshape(480, 640, 2), None, cv2.INTER_LINEAR, borderValue=255)
        cv2.imwrite(str(folder / f"{view}.png"), cv2.GaussianBlur(photo, (0, 0), 0.8))


def test_the_printed_settings_hold_the_true_lens(cli, tmp_path):
    photograph_board(tmp_path, tilt=0.5)
    result = cli("lens", tmp_path)
    assert result.returncode == 0, result.stderr
    (tmp_path / "settings.toml").write_text(result.stdout)
    measured = intrinsics_for(load_settings(tmp_path / "settings.toml").camera, 640, 480)
    assert (measured.fx, measured.cx, measured.cy) == pytest.approx((500, 330, 235), abs=3)
    assert measured.distortion[0] == pytest.approx(-0.2, abs=0.03)


@pytest.mark.parametrize(("flags", "problem"), [([], "tilt it more"), (["--board", "10x7"], "corners, not squares")])
def test_views_that_settle_nothing_give_no_figures(cli, tmp_path, flags, problem):
    photograph_board(tmp_path, tilt=0)
    result = cli("lens", tmp_path, *flags)
    assert (result.returncode, result.stdout) == (1, "")
    assert problem in result.stderr
