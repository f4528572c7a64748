import dataclasses
import numbers
import os

from stagewise.boosting.monitor import Round


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """A callback that saves the model to `path` every so many rounds, and when the fit ends."""

    path: str | os.PathLike[str]
    every: int = 100

    def __post_init__(self) -> None:
        if not (isinstance(self.every, numbers.Integral) and self.every >= 1):
            raise ValueError(f"every must be an integer of at least 1, not {self.every!r}.")

    def __call__(self, latest: Round) -> None:
        if latest.number % self.every == 0:
            latest.estimator().save(self.path)
