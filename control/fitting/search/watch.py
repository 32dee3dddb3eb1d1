"""Shows how a long search is doing, and lets Ctrl-C end it without losing its best value."""

from __future__ import annotations

import signal
import threading
import time
from typing import Any

import numpy as np

# A shorter search prints nothing. Nor does it catch Ctrl-C, which is then meant for the program around it.
_QUIET_SECONDS = 2.0


class Watch:
    """A context, and the `watch` of `minimize`. After the first Ctrl-C it is `interrupted`; a second one raises."""

    def __init__(self, shown: bool, label: str = "SSE", factor: float = 1.0) -> None:
        self.shown, self.label, self.factor = shown, label, factor
        self.interrupted, self.best, self.starts = False, np.inf, 0
        self._begun = time.monotonic()
        self._bar: Any = None
        self._catches = False

    def __enter__(self) -> Watch:
        return self

    def __exit__(self, *_: object) -> None:
        if self._catches:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        if self._bar is not None:
            self._bar.close()

    def __call__(self, costs: np.ndarray | None = None) -> bool:
        """Whether to stop. `costs` are those of whole fits, of which the least is shown."""
        if time.monotonic() - self._begun < _QUIET_SECONDS:
            return False
        if costs is not None:
            self.best = np.fmin.reduce(costs, initial=self.best)
        best = f", best {self.label} {self.factor * self.best:.7g}" if np.isfinite(self.best) else ""
        text = f"Fitting: {self.starts:,} starts{best}"
        if self._bar is None:
            self._wake(text)
        self._bar.set_description_str(text, refresh=False)
        self._bar.update()
        return self.interrupted

    def tick(self, costs: np.ndarray) -> bool:
        """For descents whose costs are not those of whole fits."""
        return self()

    def _wake(self, text: str) -> None:
        from ....surrogate.support.progress import progress_bar

        self._bar = progress_bar(text, shown=self.shown, bar_format="{desc} [{elapsed}]", miniters=1)
        is_main = threading.current_thread() is threading.main_thread()
        self._catches = is_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler
        if self._catches:
            signal.signal(signal.SIGINT, self._interrupt)

    def _interrupt(self, *_: object) -> None:
        if self.interrupted:
            raise KeyboardInterrupt
        self.interrupted = True
