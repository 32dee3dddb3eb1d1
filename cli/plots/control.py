"""The picture of `tmpinn control`."""

import functools
import textwrap
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...control.episodes import Episode, evaluate_along
from ...surrogate.model.system import System
from ...surrogate.model.task import task_of
from ...surrogate.symbolic.graph import ZERO, Function, Node, free_variables
from ..output import free_name, panels, save_picture
from .task_features import Plane, limits, plane, reference

MAX_PANELS, MAX_LINES = 32, 30
_GRID_POINTS = 200
_LIMIT = {"color": "C3", "linestyle": "--", "linewidth": 1, "label": "limit"}
_REFERENCE = {"color": "C4", "linestyle": "-.", "linewidth": 1, "label": "reference"}
_OTHERS = {"color": "0.8", "linewidth": 0.7, "zorder": 1, "label": "other episodes"}
_PLANT = {"color": "k", "linestyle": ":", "label": "plant"}
_BREACH = {"color": "C3", "marker": "x", "linestyle": "none", "label": "breach"}

Panel = Callable[[Any], None]


def draw_episodes(system: System, episodes: Sequence[Episode], as_json: bool) -> str:
    """One episode in full, and some of the others in grey. It is the one that breached most, or else the first."""
    picture = _Picture(system, episodes)
    shown, chosen = picture.shown, picture.panels()
    title = f"{system.name}: return {shown.total_reward:.5g} with seed {shown.seed}"
    title += ", which breached a constraint" * shown.breached
    figure, axes = panels(len(chosen), title, 3 if len(chosen) <= 12 else 4)
    legend: dict[str, Any] = {}
    for panel, ax in zip(chosen, axes, strict=True):
        ax.set_xlabel("t")
        ax.locator_params(nbins=5)
        panel(ax)
        handles, labels = ax.get_legend_handles_labels()
        legend.update(zip(labels, handles, strict=True))
    columns = min(len(legend), 3 * min(len(chosen), 3) - 1)
    figure.legend(list(legend.values()), list(legend), loc="lower center", ncols=columns, frameon=False)
    return save_picture(figure, free_name(f"{Path(system.name).name}-control.png"), as_json)


def _most_telling(episodes: Sequence[Episode]) -> Episode:
    """Each excess counts as a share of the largest for its constraint, since their units differ."""
    breached = [episode for episode in episodes if episode.breached]
    if not breached:
        return episodes[0]
    excess = np.maximum([episode.excess for episode in breached], 0)
    return breached[int((excess / np.maximum(excess.max(axis=0), 1e-300)).sum(axis=1).argmax())]


def _draw_held(ax: Any, times: np.ndarray, values: np.ndarray, **style: Any) -> None:
    """Far quicker than `stairs`."""
    ax.plot(times, np.append(values, values[-1]), drawstyle="steps-post", **style)


class _Picture:
    def __init__(self, system: System, episodes: Sequence[Episode]) -> None:
        self.system, self.task, self.shown = system, task_of(system), _most_telling(episodes)
        self.others = [episode for episode in episodes if episode is not self.shown][:MAX_LINES]

    def panels(self) -> list[Panel]:
        """In the order drawn. If there are too many, the longest kinds give way."""
        system, task, shown, n = self.system, self.task, self.shown, len(self.system.states)

        def each(method: Callable[..., None], items: Any) -> list[Panel]:
            return [functools.partial(method, item) for item in items]

        formulas = [j for j, node in enumerate(system.output_nodes.values()) if node not in task.states]
        uncertain = [i for i in range(n, shown.estimates.shape[1]) if shown.standard_errors[:, i].any()]
        names = dict.fromkeys([*task.constraint_names, *(limit.name for limit in task.soft)])
        kinds = [
            each(self._path, filter(None, [plane(system)])),
            each(self._margin, sorted(names, key=lambda name: not (self._slack(name, shown) < 0).any())),
            each(self._output, [j for j in formulas if self._is_notable(j)]),
            each(self._state, range(n)),
            each(self._input, range(len(task.inputs))),
            each(self._parameter, uncertain),
        ]
        while sum(map(len, kinds)) > MAX_PANELS:
            max(kinds, key=len).pop()
        return [panel for kind in kinds for panel in kind]

    def _times(self, episode: Episode) -> np.ndarray:
        return self.system.t0 + self.task.period * np.arange(len(episode.estimates))

    def _along(self, episode: Episode, *nodes: Node) -> np.ndarray:
        return evaluate_along(self.system, episode, nodes)

    def _is_notable(self, j: int) -> bool:
        """An output that is no state gets a panel if it is noisy, or has a reference or a limit."""
        node, task = list(self.system.output_nodes.values())[j], self.task
        return bool(
            task.additive_noise[j] + task.log_noise[j] or reference(self.system, node) or limits(self.system, node)
        )

    def _aims(self, ax: Any, quantity: Node) -> None:
        """A reference of zero goes without saying."""
        times, target = self._times(self.shown), reference(self.system, quantity)
        if target not in (None, ZERO):
            ax.plot(times, self._along(self.shown, target)[0], **_REFERENCE)
        for limit in limits(self.system, quantity):
            ax.plot(times, self._along(self.shown, limit)[0], **_LIMIT)

    def _quantity(self, ax: Any, node: Node) -> None:
        """What states and outputs share: the other episodes, the readings, the plant, and the aims."""
        shown, task = self.shown, self.task
        for other in self.others:
            ax.plot(self._times(other), self._along(other, node)[0], **_OTHERS)
        for j, output in enumerate(self.system.output_nodes.values()):
            if output is node and (task.additive_noise[j] + task.log_noise[j] or node not in task.states):
                ax.plot(self._times(shown), shown.observations[:, j], ".", color="C1", markersize=3, label="measured")
        if np.isfinite(shown.states).all():
            ax.plot(self._times(shown), self._along(shown, node)[0], **_PLANT, zorder=3)
        self._aims(ax, node)

    def _estimate(self, ax: Any, i: int) -> None:
        times, mean, error = self._times(self.shown), self.shown.estimates[:, i], 2 * self.shown.standard_errors[:, i]
        ax.plot(times, mean, color="C0", label="estimate, with 2 standard errors")
        name = (*self.system.states, *self.system.parameters)[i]
        # Such a parameter is estimated in logarithms, and cannot be negative.
        least = 0 if name in self.system.parameters and self.system.ranges[name][0] > 0 else -np.inf
        ax.fill_between(times, np.maximum(mean - error, least), mean + error, color="C0", alpha=0.2, linewidth=0)
        ax.set_title(name)

    def _state(self, i: int, ax: Any) -> None:
        self._quantity(ax, self.task.states[i])
        self._estimate(ax, i)

    def _output(self, j: int, ax: Any) -> None:
        self._quantity(ax, list(self.system.output_nodes.values())[j])
        ax.set_title(self.system.outputs[j])

    def _parameter(self, i: int, ax: Any) -> None:
        self._estimate(ax, i)
        truth = self.shown.parameter_path[:, i - len(self.system.states)]
        if np.isfinite(truth).all():
            ax.plot(self._times(self.shown), truth, **_PLANT)

    def _input(self, i: int, ax: Any) -> None:
        task, shown, is_control = self.task, self.shown, i < len(self.task.controls)
        for other in self.others if is_control else ():
            _draw_held(ax, self._times(other), other.actions[:, i], **_OTHERS)
        style = {"color": "C2", "label": "input"} if is_control else {"color": "C5", "label": "disturbance"}
        values = np.hstack([shown.actions, shown.signals])[:, i]
        _draw_held(ax, self._times(shown), values, linewidth=1.5, zorder=3, **style)
        for limit in (task.input_low[i], task.input_high[i]) if is_control else ():
            ax.axhline(limit, **_LIMIT)
        self._aims(ax, task.inputs[i])
        ax.set_title(self.system.inputs[i])

    def _slack(self, name: str, episode: Episode) -> np.ndarray:
        """In the constraint's own units. Where the plant shows its path, it is the least within each period."""
        hard = np.flatnonzero([name == other for other in self.task.constraint_names])
        if len(hard) and np.isfinite(episode.excess_path).all():
            return -episode.excess_path[:, hard].max(axis=1)
        nodes = [self.task.excesses[c] for c in hard] or [
            limit.excess for limit in self.task.soft if limit.name == name
        ]
        return -self._along(episode, *nodes).max(axis=0)

    def _margin(self, name: str, ax: Any) -> None:
        for other in self.others:
            ax.plot(self._times(other), self._slack(name, other), **_OTHERS)
        times, slack = self._times(self.shown), self._slack(name, self.shown)
        ax.plot(times, slack, color="C9", label="margin")
        ax.axhline(0, **_LIMIT)
        if (slack < 0).any():
            ax.plot(times[slack < 0], slack[slack < 0], **_BREACH)
        # A margin that is a square, as of a distance, would hide its closest approach.
        if slack.max() > 100 * abs(slack.min()):
            ax.set_yscale("symlog", linthresh=10 ** np.floor(np.log10(max(abs(slack.min()), 1e-4 * slack.max()))))
            ax.yaxis.set_major_formatter("{x:g}")
        soft = " (soft)" * (name not in self.task.constraint_names)
        ax.set_title(
            f"{textwrap.shorten(name, 38, placeholder='...')}{soft}\nleast margin {slack.min():.3g}", fontsize=10
        )

    def _path(self, where: Plane, ax: Any) -> None:
        for other in self.others:
            ax.plot(*self._along(other, *where.coordinates), **_OTHERS)
        path = self._along(self.shown, *where.coordinates)
        ax.plot(*path, color="k", linewidth=1.2, label="path, from the dot", marker="o", markevery=[0], markersize=4)
        across, up = (reference(self.system, node) if node in self.task.states else None for node in where.coordinates)
        if across and up:
            ax.plot(*self._along(self.shown, across, up), **_REFERENCE)
        if self.shown.breached:
            ax.plot(*path[:, (self.shown.excess_path > 0).any(axis=1)], **_BREACH)
        ax.margins(0.1)
        self._shade_forbidden(ax, where)
        # A road is far longer than it is wide, and would shrink to a line.
        if where.is_space and 0.2 < np.ptp(ax.get_xlim()) / np.ptp(ax.get_ylim()) < 5:
            ax.set_aspect("equal", "box")
        ax.set(title="path", xlabel=textwrap.shorten(where.names[0], 36), ylabel=textwrap.shorten(where.names[1], 26))

    def _shade_forbidden(self, ax: Any, where: Plane) -> None:
        """By the constraints that read nothing but the two coordinates."""
        excesses = [node for node in self.task.excesses if set(free_variables([node])) <= set(where.coordinates)]
        if excesses:
            (left, right), (bottom, top) = ax.get_xlim(), ax.get_ylim()
            # An obstacle that the path rounds closely lies mostly beyond the path's own bounds.
            bottom, top = bottom - 0.5 * (top - bottom), top + 0.5 * (top - bottom)
            grid = np.meshgrid(np.linspace(left, right, _GRID_POINTS), np.linspace(bottom, top, _GRID_POINTS))
            excess = Function(where.coordinates, excesses).on_arrays(grid).max(axis=0)
            if (excess > 0).any():
                ax.contourf(*grid, excess, [0, np.nanmax(excess)], colors="C3", alpha=0.2)
