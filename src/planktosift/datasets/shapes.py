"""Synthetic plankton-like shapes.

Each function draws an object's light absorption (0 to 255) on an empty canvas. Coordinates are pixels from its centre.
"""

from collections.abc import Callable, Sequence
from functools import partial

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

type Canvas = NDArray[np.uint8]
type Point = tuple[float, float]

CANVAS_SIZE = 192
CANVAS_CENTRE = CANVAS_SIZE // 2


def _to_pixel(point: Point) -> tuple[int, int]:
    return round(CANVAS_CENTRE + point[0]), round(CANVAS_CENTRE + point[1])


def _from_polar(radius: float, angle: float) -> Point:
    return radius * np.cos(angle), radius * np.sin(angle)


def _draw_polyline(canvas: Canvas, points: Sequence[Point], absorption: int, thickness: int) -> None:
    cv2.polylines(canvas, [np.array(list(map(_to_pixel, points)))], False, (absorption,), thickness, cv2.LINE_AA)


def _draw_ellipse(canvas: Canvas, centre: Point, radii: Point, absorption: int, thickness: int = cv2.FILLED) -> None:
    axes = round(radii[0]), round(radii[1])
    cv2.ellipse(canvas, _to_pixel(centre), axes, 0, 0, 360, (absorption,), thickness, cv2.LINE_AA)


def _draw_polygon(canvas: Canvas, vertices: Sequence[Point], absorption: int) -> None:
    cv2.fillPoly(canvas, [np.array(list(map(_to_pixel, vertices)))], (absorption,), cv2.LINE_AA)
    _draw_polyline(canvas, [*vertices, vertices[0]], min(absorption + 70, 255), 2)


def _draw_plastids(canvas: Canvas, rng: Generator, max_x: float, max_y: float, count: int) -> None:
    for x, y in rng.uniform(-1, 1, (count, 2)):
        radii = rng.uniform(1, 4), rng.uniform(1, 4)
        _draw_ellipse(canvas, (x * max_x, y * max_y), radii, int(rng.integers(110, 220)))


def draw_disc(canvas: Canvas, rng: Generator, rib_count_range: tuple[int, int], spine_fraction: float = 0) -> None:
    radius = rng.uniform(22, 40)
    rib_count = int(rng.integers(*rib_count_range))
    _draw_ellipse(canvas, (0, 0), (radius, radius), int(rng.integers(50, 110)))
    _draw_ellipse(canvas, (0, 0), (radius, radius), 190, 2)
    for angle in np.linspace(0, 2 * np.pi, rib_count, endpoint=False):
        rib = [_from_polar(radius / 4, angle), _from_polar(radius * (1 + spine_fraction), angle)]
        _draw_polyline(canvas, rib, 160, 1)
    _draw_plastids(canvas, rng, radius * 0.6, radius * 0.6, int(rng.integers(2, 14)))


def draw_chain(canvas: Canvas, rng: Generator, bristle_length_range: tuple[float, float]) -> None:
    cell_count = int(rng.integers(3, 8))
    pitch = rng.uniform(14, 20)
    half_height = rng.uniform(5, 9)
    curvature = rng.normal(0, 0.003)
    bristle_length = rng.uniform(*bristle_length_range)
    for index in range(cell_count):
        x = (index - (cell_count - 1) / 2) * pitch
        y = curvature * x**2
        left, right = x - pitch * 0.42, x + pitch * 0.42
        top, bottom = y - half_height, y + half_height
        _draw_polygon(canvas, [(left, top), (right, top), (right, bottom), (left, bottom)], 70)
        _draw_ellipse(canvas, (x + rng.normal(), y + rng.normal()), (3, 3), 180)
        for sign in (-1, 1):
            tip = right + rng.normal(0, bristle_length / 5), y + sign * (half_height + bristle_length)
            _draw_polyline(canvas, [(right, y), tip], 110, 1)


def draw_spindle(canvas: Canvas, rng: Generator, curvature_range: tuple[float, float]) -> None:
    half_length = rng.uniform(40, 75)
    half_width = rng.uniform(6, 13)
    curvature = rng.uniform(*curvature_range)
    vertices = [
        (half_length * t, sign * half_width * (1 - t**2) + curvature * t**3)
        for sign in (1, -1)
        for t in np.linspace(-1, 1, 25)[::sign]
    ]
    _draw_polygon(canvas, vertices, int(rng.integers(50, 110)))
    _draw_plastids(canvas, rng, half_length / 2, half_width / 3, 6)


def draw_horned_cell(canvas: Canvas, rng: Generator, mean_angles: tuple[float, ...]) -> None:
    for mean_angle in mean_angles:
        angle = mean_angle + rng.normal(0, 0.15)
        length = rng.uniform(35, 70)
        tip = _from_polar(length, angle + rng.normal(0, 0.15))
        _draw_polyline(canvas, [(0, 0), _from_polar(length / 2, angle), tip], 170, 3)
    _draw_ellipse(canvas, (0, 0), (rng.uniform(12, 19), rng.uniform(10, 15)), 150)
    _draw_plastids(canvas, rng, 8, 7, 6)


def draw_swimmer(canvas: Canvas, rng: Generator) -> None:
    half_length = rng.uniform(24, 36)
    half_width = rng.uniform(10, 16)
    _draw_polyline(canvas, [(0, 0), (-half_length * 1.8, rng.normal(0, 7))], 160, 5)
    for sign in (-1, 1):
        antenna = [(half_length, 0), (half_length * 1.1, sign * 22), (half_length * rng.uniform(-0.3, 1), sign * 55)]
        _draw_polyline(canvas, antenna, 150, 2)
        for x in (-0.5, -0.1, 0.3):
            leg = [(half_length * x, 0), (half_length * x - 6, sign * half_width * rng.uniform(1, 1.7))]
            _draw_polyline(canvas, leg, 130, 1)
    _draw_ellipse(canvas, (0, 0), (half_length, half_width), int(rng.integers(110, 190)))
    _draw_plastids(canvas, rng, half_length * 0.7, half_width / 3, 6)


def draw_star(canvas: Canvas, rng: Generator) -> None:
    arm_length = rng.uniform(35, 65)
    for angle in np.arange(rng.integers(4, 9)) * np.pi / 4:
        _draw_polyline(canvas, [(0, 0), _from_polar(arm_length, angle + rng.normal(0, 0.06))], 140, 4)


def draw_coil(canvas: Canvas, rng: Generator) -> None:
    pitch = rng.uniform(2.2, 3.6)
    angles = np.linspace(0, rng.uniform(9, 15), 70)
    _draw_polyline(canvas, [_from_polar(6 + pitch * angle, angle) for angle in angles], 150, 5)


def draw_bubble(canvas: Canvas, rng: Generator) -> None:
    radius = rng.uniform(16, 45)
    inner_radius = radius * rng.uniform(0.15, 0.7)
    _draw_ellipse(canvas, (0, 0), (radius, radius), 235)
    _draw_ellipse(canvas, (0, 0), (inner_radius, inner_radius), 25)


def draw_debris(canvas: Canvas, rng: Generator) -> None:
    position_std = rng.uniform(3, 24, 2)
    for x, y in rng.normal(0, position_std, (rng.integers(3, 25), 2)).clip(-60, 60):
        offsets = [_from_polar(rng.uniform(2, 14), angle) for angle in np.linspace(0, 5.4, 7)]
        _draw_polygon(canvas, [(x + dx, y + dy) for dx, dy in offsets], int(rng.integers(40, 200)))


SHAPES: dict[str, Callable[[Canvas, Generator], None]] = {
    "ribbed_disc": partial(draw_disc, rib_count_range=(9, 18)),
    "sectored_disc": partial(draw_disc, rib_count_range=(4, 10)),
    "spiny_disc": partial(draw_disc, rib_count_range=(8, 16), spine_fraction=0.6),
    "plain_chain": partial(draw_chain, bristle_length_range=(0, 5)),
    "bristly_chain": partial(draw_chain, bristle_length_range=(3, 30)),
    "straight_spindle": partial(draw_spindle, curvature_range=(0, 6)),
    "sigmoid_spindle": partial(draw_spindle, curvature_range=(5, 20)),
    "three_horns": partial(draw_horned_cell, mean_angles=(0, 2.5, -2.5)),
    "two_horns": partial(draw_horned_cell, mean_angles=(0, 3.1)),
    "swimmer": draw_swimmer,
    "star": draw_star,
    "coil": draw_coil,
    "bubble": draw_bubble,
    "debris": draw_debris,
}
