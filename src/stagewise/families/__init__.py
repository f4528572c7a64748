"""Families of distributions, for `losses.Distribution`. Serving needs them too, so they know no training."""

from stagewise.families import gamma, lognormal, negative_binomial, normal, student_t
from stagewise.families.base import Family
from stagewise.links import Link

FAMILIES = {
    module.FAMILY.name: module.FAMILY for module in (normal, lognormal, student_t, gamma, negative_binomial)
}
_BY_LINK = {family.link: family for family in FAMILIES.values()}


def family_of(link: Link) -> Family | None:
    return _BY_LINK.get(link)
