"""A small chart as a PNG. Importing matplotlib would take longer than a small build does."""

import io
import math
from collections.abc import Mapping, Sequence

from PIL import Image, ImageDraw, ImageFont

Range = tuple[float, float]

_WIDTH, _HEIGHT = 560, 260
_LEFT, _TOP, _BOTTOM, _RIGHT, _LEGEND_WIDTH = 62, 28, 42, 20, 150
# Pillow does not smooth the edges of shapes, so they are drawn this much larger and then shrunk.
_ZOOM = 2
_TICKS = 6


class Canvas:
    """Two axes, with marks placed by their values. `legend` has names and their colours."""

    def __init__(self, x: Range, y: Range, legend: Sequence[tuple[str, str]] = ()) -> None:
        self._x, self._y = x, y
        self._right = _WIDTH - _RIGHT - (_LEGEND_WIDTH if legend else 0)
        self._bottom = _HEIGHT - _BOTTOM
        self._image = Image.new("RGB", (_WIDTH * _ZOOM, _HEIGHT * _ZOOM), "white")
        self._draw = ImageDraw.Draw(self._image, "RGBA")
        self._font = ImageFont.load_default(12 * _ZOOM)
        for number, (name, colour) in enumerate(legend):
            height = _TOP + 6 + 17 * number
            self._line([(self._right + 10, height), (self._right + 24, height)], colour, 3)
            self._text(self._right + 29, height, name, "lm")

    def box(self, x: Range, y: Range, colour: str) -> None:
        """It is at least two pixels each way."""
        (left, bottom), (right, top) = self._place(x[0], y[0]), self._place(x[1], y[1])
        corners = (left, min(top, bottom - 2), max(right, left + 2), bottom)
        self._draw.rectangle([value * _ZOOM for value in corners], colour)

    def dot(self, x: float, y: float, colour: str) -> None:
        self._draw.circle([value * _ZOOM for value in self._place(x, y)], 1.5 * _ZOOM, colour)

    def x_axis(self, label: str, ticks: Mapping[int, str] = {}) -> None:
        self._line([(_LEFT, self._bottom), (self._right, self._bottom)])
        self._text((_LEFT + self._right) / 2, _HEIGHT - 11, label)
        for value, text in ticks.items():
            place, _ = self._place(value, 0)
            self._line([(place, self._bottom), (place, self._bottom + 4)])
            self._text(place, self._bottom + 13, text)

    def y_axis(self, label: str, ticks: Mapping[int, str] = {}) -> None:
        self._line([(_LEFT, _TOP), (_LEFT, self._bottom)])
        strip = Image.new("L", ((self._bottom - _TOP) * _ZOOM, 18 * _ZOOM))
        middle = strip.width / 2, strip.height / 2
        ImageDraw.Draw(strip).text(middle, label, "white", self._font, "mm")
        self._draw.bitmap((2 * _ZOOM, _TOP * _ZOOM), strip.rotate(90, expand=True), "black")
        for value, text in ticks.items():
            _, place = self._place(0, value)
            self._line([(_LEFT - 4, place), (_LEFT, place)])
            self._text(_LEFT - 7, place, text, "rm")

    def png(self, title: str) -> bytes:
        self._text((_LEFT + self._right) / 2, _TOP / 2, title)
        content = io.BytesIO()
        self._image.reduce(_ZOOM).save(content, "PNG")
        return content.getvalue()

    def _place(self, x: float, y: float) -> tuple[float, float]:
        across, up = _share(x, self._x), _share(y, self._y)
        return _LEFT + across * (self._right - _LEFT), self._bottom - up * (self._bottom - _TOP)

    def _line(
        self, ends: Sequence[tuple[float, float]], colour: str = "black", width: int = 1
    ) -> None:
        self._draw.line([(x * _ZOOM, y * _ZOOM) for x, y in ends], colour, width * _ZOOM)

    def _text(self, x: float, y: float, text: str, anchor: str = "mm") -> None:
        self._draw.text((x * _ZOOM, y * _ZOOM), text, "black", self._font, anchor)


def whole_ticks(low: float, high: float) -> dict[int, str]:
    """A few round whole numbers in this range, each with its label."""
    steps = (digit * 10**power for power in range(20) for digit in (1, 2, 5))
    step = next(step for step in steps if high - low <= step * _TICKS)
    return {n: f"{n:,}" for n in range(math.ceil(low / step) * step, math.floor(high) + 1, step)}


def _share(value: float, limits: Range) -> float:
    low, high = limits
    return float((value - low) / (high - low)) if high > low else 0.5
