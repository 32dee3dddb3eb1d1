"""Progress on standard error."""

import sys
from typing import Any

from tqdm import tqdm


def progress_bar(description: str, total: int | None = None, shown: bool = True, **options: Any) -> tqdm:
    """In a log file, where a bar cannot be redrawn, it is written every few seconds."""
    interval = 0.1 if sys.stderr.isatty() else 5.0
    return tqdm(desc=description, total=total, disable=not shown, leave=False, mininterval=interval, **options)
