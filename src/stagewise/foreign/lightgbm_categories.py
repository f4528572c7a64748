"""Which column each list of names in a LightGBM file's `pandas_categorical` belongs to.

The file has a list for every pandas category column, in the columns' order, whatever `categorical_feature`
said. A list includes levels that no row had. The file does not name the columns, so their `feature_infos`
must tell: `none` for an unused column, `[low:high]` for one that is split as a number, as an ordered
category is, or else the codes of a categorical feature.

Nearly any column of small counts could be a category with unused levels, so the likeliest reading is taken.
If it is wrong, a category column has no list, and prediction refuses it (`Habits.categories_as_codes`).
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from stagewise.foreign.imported import UnsupportedError

Names = Sequence[object]

_UNSETTLED = (
    "pandas_categorical lists whose columns the file does not settle (without that last line, the model "
    "loads, and takes those columns as integer codes)"
)


class _Feature(NamedTuple):
    is_categorical: bool
    codes_needed: float  # 1 more than its highest value; 0 if unused, and infinite if it cannot hold codes


def owners_of_lists(lists: Sequence[Names], feature_infos: Sequence[str], declared: set[int]) -> list[int]:
    """Each list's column. `declared` are the columns in the `categorical_feature` parameter."""
    if not lists:
        return []
    features = [_feature(info, position in declared) for position, info in enumerate(feature_infos)]
    # From the likeliest reading to the loosest.
    for fits in (_fits_as_categorical, _fits_with_top_level, _could_fit):
        candidates = _candidates(lists, features, fits)
        if all(candidates):
            break
    if any(len(positions) != 1 for positions in candidates):
        raise UnsupportedError(_UNSETTLED)

    owners = [positions[0] for positions in candidates]
    # With the levels 1 to 5, the ranges [0:4] and [0:3] may be the category and a count, or a count and the
    # category with its top level unused. The file is the same, and a wrong guess would shift plain numbers.
    for names, owner, possible in zip(lists, owners, _candidates(lists, features, _could_fit), strict=True):
        rivals = [features[position] for position in possible if position != owner]
        has_close_rival = any(_uses_most_levels(names, rival) for rival in rivals)
        if has_close_rival and not features[owner].is_categorical and _could_pass_for_numbers(names):
            raise UnsupportedError(_UNSETTLED)
    return owners


def _feature(info: str, is_declared: bool) -> _Feature:
    if info == "none":
        return _Feature(is_declared, 0)
    values = [float(value) for value in info.strip("[]").split(":")]
    if not info.startswith("["):
        return _Feature(True, max(values) + 1)
    are_codes = all(value >= 0 and value.is_integer() for value in values)
    return _Feature(False, max(values) + 1 if are_codes else float("inf"))


def _could_fit(names: Names, feature: _Feature) -> bool:
    return feature.codes_needed <= len(names)


def _fits_as_categorical(names: Names, feature: _Feature) -> bool:
    return feature.is_categorical and _could_fit(names, feature)


def _fits_with_top_level(names: Names, feature: _Feature) -> bool:
    return _fits_as_categorical(names, feature) or feature.codes_needed == len(names) > 0


def _uses_most_levels(names: Names, feature: _Feature) -> bool:
    """A column of 0 and 1 is far more often a flag, so it does not count."""
    return feature.codes_needed > max(2, len(names) / 2)


def _could_pass_for_numbers(names: Names) -> bool:
    """Whether giving the list to the wrong column would change predictions and raise no error."""
    return not any(isinstance(name, str) for name in names) and list(names) != list(range(len(names)))


def _candidates(
    lists: Sequence[Names], features: Sequence[_Feature], fits: Callable[[Names, _Feature], bool]
) -> list[list[int]]:
    """For each list, the columns that it has in any assignment of all the lists, in order."""

    def first_fits(ordered_lists: Sequence[Names], positions: Sequence[int]) -> list[int]:
        remaining = iter(positions)
        return [next((at for at in remaining if fits(names, features[at])), -1) for names in ordered_lists]

    earliest = first_fits(lists, range(len(features)))
    if -1 in earliest:
        return [[] for _ in lists]
    latest = first_fits(lists[::-1], range(len(features))[::-1])[::-1]
    return [
        [position for position in range(first, last + 1) if fits(names, features[position])]
        for names, first, last in zip(lists, earliest, latest, strict=True)
    ]
