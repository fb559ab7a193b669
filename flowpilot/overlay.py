"""Drawing a prediction on its picture. The viewer and replay's video both use this."""

import math

import cv2
import numpy as np
from numpy.typing import NDArray

from messaging import XYZT, Frame, ModelV2, Pixels
from modeld.geometry import project

Colour = tuple[int, int, int]  # blue, green, red
Points = NDArray[np.float64]

WHITE, INK = (255, 255, 255), (24, 18, 14)
PATH, INVALID_PATH = (160, 230, 40), (170, 160, 150)
LANE = (255, 215, 90)  # the colour of no paint, so that the eye can check one against the other
EDGE, LEAD, CLOSE_LEAD, WARNING = (90, 90, 255), (60, 205, 255), (70, 70, 255), (40, 170, 255)

CAMERA_HEIGHT = 1.22  # m; the plan follows the camera, not the road
PATH_HALF_WIDTH = 0.9  # m
NEAREST, FARTHEST = 1.5, 100.0  # m
MIN_LEAD_PROBABILITY = 0.5
CLOSE_LEAD_DISTANCE = 15.0  # m
SUBPIXEL_BITS = 4
FADE_BANDS = 48
FONT = cv2.FONT_HERSHEY_SIMPLEX


def draw_overlay(frame: Frame, model: ModelV2 | None, width: int) -> Pixels:
    """The frame as a BGR picture about `width` wide, with path, lanes, edges and leads. An invalid one is marked."""
    canvas = Canvas(frame, width, model.rpyCalib if model else [])
    if model is None:
        return canvas.picture
    leads = likely_leads(model)
    _draw_path(canvas, model, min([FARTHEST, *(distance for distance, _ in leads)]))
    for line, probability in zip(model.laneLines, model.laneLineProbs, strict=False):
        canvas.ribbon(_along(line, FARTHEST), 0.05, LANE, 0.7 * probability)
    for edge, deviation in zip(model.roadEdges, model.roadEdgeStds, strict=False):
        canvas.ribbon(_along(edge, FARTHEST), 0.06, EDGE, 0.75 - 0.4 * deviation)
    for lead in reversed(leads):
        _draw_lead(canvas, model, *lead)
    if not model.valid:
        canvas.label(f"not valid: {model.invalidReason}", canvas.width / 2, 0.2 * canvas.height, WARNING)
    return canvas.picture


class Canvas:
    """A picture to draw on in metres."""

    def __init__(self, frame: Frame, width: int, rpy: list[float]) -> None:
        state = frame.state
        self.width, self.height = width // 2 * 2, max(round(width * state.height / state.width / 2) * 2, 2)
        self.unit = self.width / 960  # keeps marks and text in proportion
        picture = cv2.cvtColor(frame.pixels, cv2.COLOR_YUV2BGR_I420)
        self.picture: Pixels = np.asarray(cv2.resize(picture, (self.width, self.height)), np.uint8)
        self._scale = np.array([self.width / state.width, self.height / state.height])
        self._intrinsics = state.intrinsics
        self._rpy = rpy or [0.0, 0.0, 0.0]

    def to_pixels(self, points: Points) -> Points:
        """NaN for a point that is behind the camera or far outside the picture."""
        pixels: Points = (project(points, self._intrinsics, self._rpy) + 0.5) * self._scale - 0.5
        pixels[~(np.abs(pixels) < 20 * self.width).all(axis=1)] = np.nan
        return pixels

    def ribbon(self, centre: Points, half_width: float, colour: Colour, opacity: float, fade: float = 0.0) -> None:
        """A strip along the road that loses the share `fade` of its opacity towards its far end."""
        side = np.array([0, half_width, 0])
        left, right = self.to_pixels(centre - side), self.to_pixels(centre + side)
        visible = np.isfinite(left + right).all(axis=1)
        if opacity > 0.05 and visible.sum() > 1:
            self.fill(np.concatenate([left[visible], right[visible][::-1]]), colour, opacity, fade)

    def fill(self, outline: Points, colour: Colour, opacity: float, fade: float = 0.0) -> None:
        size = (self.width, self.height)
        corner = np.clip(np.floor(outline.min(axis=0)) - 1, 0, size).astype(int)
        right, bottom = np.clip(np.ceil(outline.max(axis=0)) + 2, 0, size).astype(int)
        region = self.picture[corner[1] : bottom, corner[0] : right]
        if not region.size:
            return
        painted = region.copy()
        vertices = np.round((outline - corner) * 2**SUBPIXEL_BITS).astype(np.int32)
        cv2.fillPoly(painted, [vertices], colour, cv2.LINE_AA, SUBPIXEL_BITS)
        # Blending in bands is several times quicker than with a weight for each pixel, and looks the same.
        band_height = math.ceil(len(region) / FADE_BANDS) if fade else len(region)
        for top in range(0, len(region), band_height):
            band = slice(top, top + band_height)
            weight = opacity * (1 - fade * (1 - top / len(region)))
            cv2.addWeighted(painted[band], weight, region[band], 1 - weight, 0, dst=region[band])

    def label(self, text: str, x: float, y: float, colour: Colour) -> None:
        """Text on a dark plate, centred on (x, y)."""
        scale, thickness = 0.62 * self.unit, max(round(1.6 * self.unit), 1)
        (width, height), _ = cv2.getTextSize(text, FONT, scale, thickness)
        radius = height / 2 + 6 * self.unit
        turn = np.linspace(-np.pi / 2, np.pi / 2, 12)
        cap = np.stack([width / 2 + radius * np.cos(turn), radius * np.sin(turn)], axis=1)
        self.fill(np.concatenate([cap, -cap]) + np.array([x, y]), INK, 0.75)
        origin = (round(x - width / 2), round(y + 0.42 * height))
        cv2.putText(self.picture, text, origin, FONT, scale, colour, thickness, cv2.LINE_AA)


def _along(line: XYZT, farthest: float) -> Points:
    """The line's points from just ahead of the camera to `farthest`, as rows of x, y, z."""
    if not line.x or not len(line.x) == len(line.y) == len(line.z):
        return np.empty((0, 3))
    reach = np.maximum.accumulate(line.x)  # a plan that stops or turns back goes no further
    x = np.geomspace(NEAREST, max(min(farthest, reach[-1]), NEAREST), 40)
    return np.stack([x, np.interp(x, reach, line.y), np.interp(x, reach, line.z)], axis=1)


def _road_level(model: ModelV2, x: Points) -> Points:
    """How far below the camera the road lies at each distance: where the ego lane's lines are."""
    levels = [np.interp(x, line.x, line.z) for line in model.laneLines[1:3] if line.x and len(line.x) == len(line.z)]
    return np.asarray(np.mean(levels, axis=0) if levels else np.full_like(x, CAMERA_HEIGHT))


def _draw_path(canvas: Canvas, model: ModelV2, farthest: float) -> None:
    path = _along(model.position, farthest)
    path[:, 2] = _road_level(model, path[:, 0])
    canvas.ribbon(path, PATH_HALF_WIDTH, PATH if model.valid else INVALID_PATH, 0.5, fade=0.6)


def likely_leads(model: ModelV2) -> list[tuple[float, float]]:
    """The x and y of each likely lead. The model's slots often describe one and the same car."""
    slots = [(lead.prob, lead.x[:1] + lead.y[:1]) for lead in model.leadsV3]
    slots += [(lead.prob, lead.xyva[:2]) for lead in model.leads]  # the oldest models' form
    leads: list[tuple[float, float]] = []
    for probability, position in slots[:2]:
        if probability >= MIN_LEAD_PROBABILITY and len(position) == 2 and position[0] > NEAREST:
            x, y = position
            if all(abs(x / other_x - 1) > 0.2 or abs(y - other_y) > 1.5 for other_x, other_y in leads):
                leads.append((x, y))
    return leads


def _draw_lead(canvas: Canvas, model: ModelV2, distance: float, offset: float) -> None:
    level = _road_level(model, np.array([distance]))[0]
    tip = canvas.to_pixels(np.array([[distance, offset, level]]))[0]
    if not np.isfinite(tip).all():
        return
    size = np.clip(600 / distance, 13, 30) * canvas.unit
    chevron = tip + size * np.array([[0, 0], [1.2, 0.9], [0, 0.55], [-1.2, 0.9]])
    canvas.fill(chevron, CLOSE_LEAD if distance < CLOSE_LEAD_DISTANCE else LEAD, 0.95)
    canvas.label(f"{distance:.0f} m", tip[0], tip[1] + size + 18 * canvas.unit, WHITE)
