import dataclasses
import numbers
import os
from collections.abc import Callable

from stagewise.boosting.monitor import Round


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """A callback that saves the model to `path` every so many rounds, and when the fit ends."""

    path: str | os.PathLike[str]
    every: int = 100

    def __post_init__(self) -> None:
        if not (isinstance(self.every, numbers.Integral) and self.every >= 1):
            raise ValueError(f"every must be an integer of at least 1, not {self.every!r}.")

    def for_one_fit(self) -> Callable[[Round], None]:
        """A fit may grow several boosters. The early rounds of a later one must not replace the first."""
        last_number = 0
        is_first_booster = True

        def save_the_first_booster(latest: Round) -> None:
            nonlocal last_number, is_first_booster
            is_first_booster = is_first_booster and latest.number > last_number
            last_number = latest.number
            if is_first_booster:
                self(latest)

        return save_the_first_booster

    def __call__(self, latest: Round) -> None:
        if latest.number % self.every == 0:
            latest.estimator().save(self.path)
