"""The picture and the animation of `tmpinn control`."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ...control.episodes import Episode
from ...envs.rendering import rendering_metadata
from ...surrogate.model.system import System
from ...surrogate.model.task import task_of
from ...surrogate.support.errors import InputError
from ...surrogate.support.files import write_atomically
from ...surrogate.symbolic.graph import absolute, substitute
from ..output import announce, panels, save_picture

MAX_PANELS, MAX_LINES, MAX_FRAMES = 24, 30, 600
_LIMIT = {"color": "C3", "linestyle": "--", "linewidth": 1, "label": "limit"}
_OTHERS = {"color": "0.8", "linewidth": 0.7, "zorder": 1, "label": "other episodes"}


def draw_episodes(system: System, episodes: Sequence[Episode], setpoints: Mapping[str, float], as_json: bool) -> str:
    """The first episode in full, and some of the others in grey."""
    task, first, n = task_of(system), episodes[0], len(system.states)
    uncertain = [n + i for i in range(len(system.parameters)) if first.standard_errors[:, n + i].any()]
    room = max(MAX_PANELS - len(system.inputs), 2)
    shown = [*range(n)][: max(room - len(uncertain), room // 2)]
    uncertain = uncertain[: room - len(shown)]
    inputs = range(len(system.inputs))[:MAX_PANELS]
    title = f"{system.name}: return {first.total_reward:.5g} with seed {first.seed}"
    figure, axes = panels(len(shown) + len(inputs) + len(uncertain), title)
    remaining, limits = iter(axes), _state_limits(system, setpoints)

    def times(episode: Episode) -> np.ndarray:
        return system.t0 + task.period * np.arange(len(episode.estimates))

    def estimate(ax: Any, i: int) -> None:
        mean, error = first.estimates[:, i], 2 * first.standard_errors[:, i]
        ax.plot(times(first), mean, color="C0", label="estimate, with 2 standard errors")
        ax.fill_between(times(first), mean - error, mean + error, color="C0", alpha=0.2, linewidth=0)
        ax.set_title((*system.states, *system.parameters)[i])

    def truth(ax: Any, values: np.ndarray) -> None:
        if np.isfinite(values).all():
            ax.plot(times(first), values, color="k", linestyle=":", label="plant")

    for i, ax in zip(shown, remaining, strict=False):
        for other in episodes[1:MAX_LINES]:
            ax.plot(
                times(other), np.where(np.isnan(other.states), other.estimates[:, :n], other.states)[:, i], **_OTHERS
            )
        estimate(ax, i)
        truth(ax, first.states[:, i])
        for j, node in enumerate(system.output_nodes.values()):
            if node is task.states[i] and task.additive_noise[j] + task.log_noise[j]:
                ax.plot(times(first), first.observations[:, j], ".", color="C1", markersize=3, label="measured")
        for limit in limits[i]:
            ax.axhline(limit, **_LIMIT)
    for i, ax in zip(inputs, remaining, strict=False):
        for other in episodes[1:MAX_LINES]:
            ax.stairs(other.actions[:, i], times(other), baseline=None, **_OTHERS)
        ax.stairs(first.actions[:, i], times(first), baseline=None, color="C2", linewidth=1.5, label="input", zorder=3)
        ax.axhline(task.input_low[i], **_LIMIT)
        ax.axhline(task.input_high[i], **_LIMIT)
        ax.set_title(system.inputs[i])
    for i, ax in zip(uncertain, remaining, strict=False):
        estimate(ax, i)
        truth(ax, np.full(len(first.estimates), first.parameters[i - n]))
    legend: dict[str, Any] = {}
    for ax in axes:
        ax.set_xlabel("t")
        handles, labels = ax.get_legend_handles_labels()
        legend.update(zip(labels, handles, strict=True))
    figure.legend(list(legend.values()), list(legend), loc="outside lower center", ncols=len(legend), frameon=False)
    return save_picture(figure, f"{Path(system.name).name}-control.png", as_json)


def _state_limits(system: System, setpoints: Mapping[str, float]) -> list[list[float]]:
    """For each state, the constraints that compare it, or its size, with a number."""
    task = task_of(system)
    values = dict(zip(task.setpoints, {**task.spec.setpoints, **setpoints}.values(), strict=True))
    limits: list[list[float]] = [[] for _ in task.states]
    sizes = [absolute(state) for state in task.states]
    for pair in task.constraints:
        sides = substitute(pair, values)
        for side, limit in sides, sides[::-1]:
            if limit.op == "const" and side in task.states:
                limits[task.states.index(side)].append(limit.label)
            elif limit.op == "const" and side in sizes:
                limits[sizes.index(side)] += [limit.label, -limit.label]
    return limits


class Film:
    """Collects frames. A long episode is thinned as it goes, so that memory stays bounded."""

    def __init__(self, path: Path, period: float) -> None:
        if path.suffix.lower() != ".gif":
            raise InputError(f"--animation writes a GIF; name the file {path.stem or 'episode'}.gif.")
        self._path, self._rate = path, rendering_metadata(period)["render_fps"]
        self._frames: list[Image.Image] = []
        self._seen, self._stride = 0, 1

    def __call__(self, frame: np.ndarray) -> None:
        if self._seen % self._stride == 0:
            self._frames.append(Image.fromarray(frame).quantize(64, Image.Quantize.FASTOCTREE))
        self._seen += 1
        if len(self._frames) > MAX_FRAMES:
            self._frames, self._stride = self._frames[::2], 2 * self._stride

    def save(self, as_json: bool) -> str:
        first, *others = self._frames
        content = io.BytesIO()
        first.save(content, "GIF", save_all=True, append_images=others, duration=1000 / self._rate, loop=0)
        write_atomically(self._path, content.getvalue())
        announce(self._path, as_json)
        return str(self._path)
