"""Progress bars."""

import sys
from typing import Any


class ProgressBar:
    """It shows on a terminal, unless `wanted` says True or False."""

    def __init__(self, wanted: bool | None, **look: Any) -> None:
        if wanted is None:
            wanted = sys.stderr is not None and not sys.stderr.closed and sys.stderr.isatty()
        self._bar = None
        if wanted:
            from tqdm.auto import tqdm  # slow to import

            self._bar = tqdm(dynamic_ncols=True, **look)

    def show(self, done: int, total: int | None) -> None:
        if self._bar is not None:
            self._bar.total = total
            self._bar.update(done - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
