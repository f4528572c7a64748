"""One progress bar for a whole fit."""

import sys
from typing import Any

from tqdm import tqdm

from stagewise.runtime.cache import working_clock

_SECONDS_BEFORE_BAR = 2.0


class Progress:
    """Counts rounds, or in an automatic fit the boosters, whose rounds are not known beforehand."""

    def __init__(self, verbose: bool | None, began: float, total: int, counts_rounds: bool) -> None:
        is_watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        self._counts_rounds = counts_rounds
        self._bar: Any = None
        if is_watched if verbose is None else verbose:
            delay = 0 if verbose else max(0.0, began + _SECONDS_BEFORE_BAR - working_clock())
            unit = " rounds" if counts_rounds else " boosters"
            self._bar = tqdm(total=total, unit=unit, delay=delay, leave=bool(verbose), miniters=0)

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def show_round(self, phase: str, number: int, figures: dict[str, float]) -> None:
        if self._bar is not None:
            self._bar.set_description_str(phase, refresh=False)
            self._bar.set_postfix(
                figures if self._counts_rounds else {"round": number, **figures}, refresh=False
            )
            self._bar.update(int(self._counts_rounds))

    def finish_booster(self, left: int) -> None:
        if self._bar is not None:
            self._bar.total = self._bar.n + 1 + left
            self._bar.update()
