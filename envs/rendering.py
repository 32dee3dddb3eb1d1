"""Frames of a plant: the task's `drawing` if it has one, and else a chart of each state and input."""

import functools
from collections import deque
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from ..surrogate.support.errors import InputError
from ..surrogate.symbolic.graph import Function
from .plants import Plants

SIZE = 400
MAX_CHARTS = 10
_MARGIN = 24
_INK, _GRID, _TEXT = "#1f77b4", "#cccccc", "#222222"


def rendering_metadata(period: float = 1.0) -> dict[str, Any]:
    """Real time if the period is a fraction of a second, and else a pace that the eye can follow."""
    return {"render_modes": ["rgb_array"], "render_fps": int(np.clip(round(1 / period), 10, 50))}


@functools.cache
def _font() -> Any:
    return ImageFont.load_default(13)


class Camera:
    def __init__(self, plants: Plants, mode: str | None) -> None:
        if mode not in (None, "rgb_array"):
            raise InputError(f'render_mode is "rgb_array" or None, not {mode!r}.')
        self._plants, self._on = plants, mode is not None
        task = plants.task
        self._history: deque[np.ndarray] = deque(maxlen=task.spec.steps + 1)
        self._drawing = Function(task.variables, task.drawing)
        if self._on and task.drawing:
            self._centre, self._width = self._view()

    def record(self) -> None:
        if self._on:
            self._history.append(np.hstack([self._plants.x, self._plants.u]))

    def frame(self, row: int) -> np.ndarray | None:
        if not self._on:
            return None
        image = Image.new("RGB", (SIZE, SIZE), "white")
        pen = ImageDraw.Draw(image)
        plants = self._plants
        inputs = "".join(f"    {n} = {u:.3g}" for n, u in zip(plants.system.inputs, plants.u[row], strict=True))
        pen.text((_MARGIN, 4), f"t = {plants.clock[row]:.4g}{inputs}", _TEXT, _font())
        if self._history:
            (self._draw if plants.task.drawing else self._chart)(pen, row)
        return np.array(image)

    def _view(self) -> tuple[np.ndarray, float]:
        """The square that holds the drawing over the declared ranges."""
        system, task, rng = self._plants.system, self._plants.task, np.random.default_rng(0)
        theta = task.draw_parameters(rng, 256)
        x = task.draw_starts(rng, theta)
        for name, (low, high) in system.spec.states.items():
            x[:, system.states.index(name)] = rng.uniform(low, high, len(x))
        held = [*task.rest, *task.disturbance_rest, *task.spec.setpoints.values(), *np.zeros(len(task.previous))]
        values = self._drawing.on_arrays(x.T, [system.t0], theta.T, held)
        points = np.nan_to_num(values.T.reshape(-1, 2))
        low, high = points.min(axis=0), points.max(axis=0)
        return (low + high) / 2, (high - low).max() or 1.0

    def _draw(self, pen: ImageDraw.ImageDraw, row: int) -> None:
        points = np.nan_to_num(self._plants.evaluate(self._drawing)[row].reshape(-1, 2))
        offsets = np.clip((points - self._centre) / self._width, -10, 10)
        pixels = SIZE / 2 + offsets * [1, -1] * (SIZE - 3 * _MARGIN)
        pen.line(pixels.ravel().tolist(), _INK, width=7, joint="curve")
        x, y = pixels[-1]
        pen.ellipse((x - 10, y - 10, x + 10, y + 10), _TEXT)

    def _chart(self, pen: ImageDraw.ImageDraw, row: int) -> None:
        plants = self._plants
        names = (*plants.system.states, *plants.system.inputs)[-MAX_CHARTS:]
        episode = np.array([past[row] for past in self._history])[-plants.steps[row] - 1 :, -MAX_CHARTS:]
        left, right, height = _MARGIN, SIZE - _MARGIN, (SIZE - _MARGIN) / len(names)
        across = left + (right - left) * np.arange(len(episode)) / plants.task.spec.steps
        for i, (name, values) in enumerate(zip(names, episode.T, strict=True)):
            top, bottom = _MARGIN + i * height + 16, _MARGIN + (i + 1) * height - 4
            pen.text((left, top - 16), f"{name} = {values[-1]:.3g}", _TEXT, _font())
            pen.rectangle((left, top, right, bottom), outline=_GRID)
            up = (values - values.min()) / (np.ptp(values) or 1.0)
            pen.line(np.c_[across, bottom - 2 - up * (bottom - top - 4)].ravel().tolist(), _INK, width=2)
