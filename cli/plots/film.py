"""The animation of `tmpinn control`."""

import io
from pathlib import Path

import numpy as np
from PIL import Image

from ...envs.rendering import rendering_metadata
from ...surrogate.support.errors import InputError
from ...surrogate.support.files import write_atomically
from ..output import announce

MAX_FRAMES = 600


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
