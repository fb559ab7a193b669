"""How a drive looks, as opposed to where things are. Each entry becomes a field of the renderer's `Look`.

Colours are display values from 0 to 1. Entries with two items are for the left and the right side.
"""

import numpy as np

from tools.simulator.dice import Array, Colour, Dice
from tools.simulator.road import LINE_NUMBERS, Road

Look = dict[str, Array]
Palette = dict[Colour, float]

ASPHALT: Palette = {(0.2, 0.2, 0.21): 2, (0.31, 0.31, 0.32): 4, (0.42, 0.41, 0.39): 3, (0.58, 0.55, 0.5): 1.5}
LAND: Palette = {
    (0.27, 0.35, 0.17): 3,  # grass
    (0.5, 0.44, 0.3): 3,  # dry grass
    (0.27, 0.23, 0.18): 2,  # earth
    (0.45, 0.44, 0.42): 2,  # gravel and paving
    (0.8, 0.82, 0.87): 0.7,  # snow
}
FOLIAGE: Palette = {(0.14, 0.21, 0.11): 4, (0.27, 0.33, 0.16): 2, (0.3, 0.25, 0.2): 2}
SKY: Palette = {(0.4, 0.6, 0.88): 4, (0.7, 0.74, 0.8): 3, (0.95, 0.95, 0.97): 1.5, (0.4, 0.43, 0.52): 1}
HORIZON: Palette = {(0.72, 0.82, 0.92): 4, (0.86, 0.86, 0.87): 3, (0.95, 0.8, 0.65): 1.5}
DAYLIGHT: Palette = {(1, 1, 1): 5, (1.08, 1, 0.86): 2, (0.55, 0.65, 0.8): 1.5, (0.7, 0.72, 0.7): 2}
LAMPLIGHT: Palette = {(1, 1, 1): 2, (1, 0.95, 0.75): 2, (1, 0.72, 0.4): 1, (0.85, 0.95, 1): 1}
# Period and length of the dashes in national road standards, in metres.
DASHES = {(12.19, 3.05): 6, (14.63, 3.66): 1, (9, 3): 2, (12, 3): 1, (18, 6): 1, (12, 4): 1, (15, 6): 0.7, (9, 2): 0.6}


def draw_look(dice: Dice, road: Road) -> Look:
    night, rain = dice.chance(0.22), dice.sometimes(0.12, 0.2, 1)
    look = lighting(dice, night, rain) | surface(dice) | markings(dice, road) | roadside(dice, road)
    return look | windscreen(dice, rain) | sensor(dice, night) | {"seed": dice.seed()}


def lighting(dice: Dice, night: Array, rain: Array) -> Look:
    sunny = ~night & (rain == 0)
    sky_light = np.where(night, dice.log_uniform(0.02, 0.3), 1)
    return {
        "night": night,
        "ambient": dice.colour(DAYLIGHT, 0.15, 0.04) * np.where(night, dice.log_uniform(0.03, 0.3), 1),
        "sky": dice.colour(SKY, 0.12) * sky_light,
        "horizon": dice.colour(HORIZON, 0.1, 0.04) * sky_light,
        "clouds": dice.sometimes(0.6, 0.1, 0.9),
        "visibility": dice.log_uniform(np.where(dice.chance(0.1), 90, 600), 4000) * (1 - 0.6 * rain),
        "sun": np.concatenate([dice.uniform(-0.5, 0.5), dice.uniform(0.02, 0.3)], -1),
        "glare": dice.sometimes(0.22 * sunny, 0.1, 0.7),
        "shadow": dice.sometimes(0.6 * sunny, 0.2, 0.75),
        "shadow_slant": dice.each(2).normal(0.7),
        "tree_shade": dice.sometimes(0.35, 2, 16),
        "wall_shade": dice.sometimes(0.25, 1, 12),
        "pole_shade": dice.sometimes(0.3, 12, 60),
        "headlights": dice.colour(LAMPLIGHT) * night * dice.uniform(0.4, 1.5),
        "beam_reach": dice.uniform(14, 45),
        "beam_width": dice.uniform(0.15, 0.5),
        "street_light": dice.colour(LAMPLIGHT) * dice.sometimes(0.45 * night, 0.1, 0.8),
        "bloom": np.where(night, dice.uniform(0.3, 1.3), dice.uniform(0, 0.3)),
        "wetness": np.maximum(dice.sometimes(0.08, 0.2, 1), np.sqrt(rain)),
    }


def surface(dice: Dice) -> Look:
    roughness = dice.log_uniform(0.15, 1.3)  # on video, many roads are all but featureless
    return {
        "asphalt": dice.colour(ASPHALT, 0.15, 0.025),
        "grit": roughness * dice.log_uniform(0.02, 0.3),
        "blotches": roughness * dice.log_uniform(0.03, 0.3),
        "blotch_scale": dice.log_uniform(0.25, 1.5),
        "streaks": dice.log_uniform(0.02, 0.25),
        "wheel_tracks": dice.normal(0.05),
        "oil_stain": dice.sometimes(0.5, 0, 0.22),
        "lane_tones": dice.sometimes(0.35, 0, 0.45),
        "shoulder_tones": dice.each(2).sometimes(0.55, -0.3, 0.5),
        "patches": dice.sometimes(0.25, 0.1, 0.5),
        "cracks": dice.sometimes(0.25, 0.1, 0.6),
        "joints": dice.sometimes(0.25, -0.4, 0.25),
        "joint_period": dice.log_uniform(4, 30),
        "seams": dice.each(2).sometimes(0.35, -0.55, 0.15),
        "seam_offset": np.concatenate([dice.normal(0.2), dice.uniform(-1.8, 1.8)], -1),
        "seam_width": dice.each(2).log_uniform(0.02, 0.2),
        "rumble_strips": dice.sometimes(0.25, 0.1, 0.4),
        "tyre_marks": dice.sometimes(0.2, 0.1, 0.5),
        "ground_cover": dice.sometimes(0.15, 0.1, 0.9),
    }


def markings(dice: Dice, road: Road) -> Look:
    each = dice.each(len(LINE_NUMBERS))
    left, right = road.lanes_beside[..., :1], road.lanes_beside[..., 1:]
    outermost = (-left == LINE_NUMBERS) | (right + 1 == LINE_NUMBERS)
    divider = road.oncoming_lanes - left == LINE_NUMBERS
    two_way = divider & (road.oncoming_lanes > 0)
    period, length = np.moveaxis(dice.pick(DASHES), -1, 0)
    unusual = each.chance(0.06) | dice.chance(0.08 + 0.2 * road.urban)
    period = np.where(unusual, dice.log_uniform(2.5, 14), period)
    length = np.where(unusual, period * dice.uniform(0.2, 0.6), length * np.exp(dice.normal(0.1)))
    dashed = each.chance(np.select([outermost, two_way], [0.04, 0.35], 0.88))
    width = dice.pick({0.1: 3, 0.125: 2, 0.15: 3, 0.2: 0.7}) * np.exp(each.normal(0.1))
    return {
        "line_strength": road.painted * np.minimum(dice.uniform(0.3, 1.4) * each.uniform(0.55, 1.2), 1),
        "line_width": width * np.where(each.chance(0.1), 1.8, 1),
        "line_yellow": divider * dice.sometimes(0.65, 0.4, 0.9),
        "line_double": each.sometimes(np.where(two_way, 0.6, 0.04), 0.1, 0.17),
        "dash_period": period,
        "dash_length": np.where(dashed, length, period),
        "dash_phase": np.where(dice.chance(0.5), dice.uniform(0, 20), each.uniform(0, 20)),
        "dash_shadow": dice.sometimes(0.08, 0.3, 0.7),
        "paint": dice.uniform(0.25, 0.6),
        "paint_wear": dice.uniform(0, 1) ** 2,
        "paint_gaps": dice.sometimes(0.12, 0.05, 0.3),
        "studs": dice.sometimes(0.35, 0.3, 1),
        "symbols": dice.sometimes(0.1 + 0.3 * road.urban, 30, 120),
        "hatching": dice.each(2).sometimes(0.1, 3, 12),
        "erased_lines": dice.sometimes(0.15, -0.35, 0.3),
        "erased_offset": dice.uniform(-1.8, 1.8),
        "lanes_beside": road.lanes_beside,
        "exit_start": road.exit_start,
        "exit_slope": road.exit_slope,
        "junction": road.junction,
        "junction_length": road.junction_length,
    }


def roadside(dice: Dice, road: Road) -> Look:
    sides = dice.each(2)
    walled = ~road.barren
    return {
        "land": np.concatenate([dice.colour(LAND) for _ in range(3)], -1),  # the left, the right, and patches in both
        "foliage": dice.colour(FOLIAGE),
        "land_texture": dice.log_uniform(0.12, 0.8),
        "land_scale": dice.log_uniform(0.3, 2),
        "verge": sides.log_uniform(0.15, 3),
        "verge_tone": sides.uniform(0.25, 0.65),
        "ragged_edge": sides.sometimes(0.7 * ~road.urban, 0.05, 0.7),
        "bank": sides.sometimes(0.6 * ~road.urban, -0.15, 0.45),
        "bank_reach": sides.uniform(4, 20),
        "side_road": sides.sometimes(np.array([0.45, 0.15]), 2, 14),
        "barrier_height": np.where(road.urban & sides.chance(0.7), 0.14, sides.sometimes(0.45 * walled, 0.65, 1.15)),
        "barrier_is_rail": sides.chance(0.55) & ~road.urban,
        "barrier_tone": sides.uniform(0.25, 0.7),
        "post_period": sides.uniform(1.8, 6),
        "screen_height": sides.chance(0.6 * walled) * sides.log_uniform(1.5, 18),
        "screen_setback": sides.log_uniform(3, 45),
        "screen_is_built": sides.chance(0.15 + 0.4 * road.urban),
        "skyline": dice.each(2).log_uniform(0.003, np.array([0.06, 0.03])),
    }


def windscreen(dice: Dice, rain: Array) -> Look:
    return {
        "bonnet_slope": np.where(dice.chance(0.45), dice.uniform(0.15, 0.25), 9),
        "bonnet_curve": dice.uniform(0, 0.35),
        "bonnet": dice.colour({(0.06, 0.06, 0.07): 3, (0.4, 0.42, 0.46): 2, (0.1, 0.2, 0.35): 1}, 0.4, 0.2),
        "gleam": dice.uniform(0, 1) ** 2,
        "reflection": dice.sometimes(0.55, 0, 0.35) ** 2,
        "reflection_edges": dice.log_uniform(1, 12),
        "dirt": dice.sometimes(0.25, 0.1, 0.6),
        "drops": rain,
        "drop_size": dice.log_uniform(0.012, 0.05),
        "wiper_period": dice.log_uniform(1, 5),
        "wiper_phase": dice.uniform(0, 1),
        "vignette": dice.sometimes(0.6, 0, 2),
    }


def sensor(dice: Dice, night: Array) -> Look:
    return {
        "shutter": np.where(night, dice.uniform(0.004, 0.03), dice.log_uniform(0.0005, 0.012)),
        "gain": np.exp(dice.normal(0.2) + dice.each(3).normal(0.045)),
        "flicker": dice.sometimes(0.3, 0, 0.06),
        "tone_curve": dice.normal(0.2),
        "black": dice.uniform(-0.03, 0.06),
        "saturation": dice.uniform(0.55, 1.3),
        "noise": dice.log_uniform(0.3, np.where(night, 5, 3)),
        "lens_blur": dice.uniform(0.4, 1.0),
        "sharpening": dice.sometimes(0.4, 0, 1.5),
        "quantiser": dice.chance(0.8) * dice.log_uniform(5, 36),
        "block_shift": dice.each(2).uniform(0, 8),
        "softening": dice.log_uniform(0.3, 1.1),
        "pixel_pitch": np.where(dice.chance(0.7), dice.log_uniform(0.6, 1.9), 0.3),
    }
