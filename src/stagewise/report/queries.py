"""How a ranker's order stands to the rows' relevance."""

from typing import Any

import numpy as np

from stagewise.data.targets import finite_numbers, id_codes
from stagewise.explain.columns import number_for_people
from stagewise.plot.canvas import GREY, plain
from stagewise.report.blocks import Block, chart
from stagewise.report.case import Case, Miss, equal_groups, group_means, largest
from stagewise.runtime.jit import Array

_MOST_PLACES, _GROUPS = 20, 10


def checks(case: Case) -> list[Block]:
    relevance, queries, places, ideal = _ranked(case)
    mean_of = f"mean {plain(case.targets[0])}"
    in_query = group_means(queries, relevance, case.weights)[queries]

    def draw_places(ax: Any) -> None:
        for name, at, values, style in (
            ("the model's order", places, relevance, {"marker": "o"}),
            ("the best order", ideal, relevance, {"color": "C2", "linestyle": ":"}),
            ("a random order", places, in_query, {"color": GREY, "linestyle": "--"}),
        ):
            means = group_means(at, values, case.weights)[:_MOST_PLACES]
            ax.plot(np.arange(1, len(means) + 1), means, label=name, **style)
        ax.set(xlabel="place in the query", ylabel=mean_of)
        ax.locator_params(axis="x", integer=True)
        ax.legend()

    def draw_scores(ax: Any) -> None:
        leads = case.predictions - group_means(queries, case.predictions, case.weights)[queries]
        groups = equal_groups(leads, _GROUPS)
        ax.plot(
            *(group_means(groups, each, case.weights) for each in (leads, relevance - in_query)), marker="o"
        )
        ax.set(xlabel="score, above its query's mean", ylabel=f"{mean_of}, above its query's")

    return [
        chart("Relevance by place", "A good ranker puts the relevant rows first.", draw_places),
        chart("Calibration", "Within a query, a higher score should mean a more relevant row.", draw_scores),
    ]


def misses(case: Case, most: int) -> tuple[str, list[Miss]]:
    relevance, queries, places, ideal = _ranked(case)
    lost = (relevance - relevance.min()) * (1 / np.log2(ideal + 2) - 1 / np.log2(places + 2))
    found = []
    for row in largest(lost * (places != ideal), most):
        size, query = np.count_nonzero(queries == queries[row]), case.rows.others["qid"][row]
        found.append(
            Miss(
                row, number_for_people(relevance[row]), f"place {places[row] + 1} of {size} in query {query}"
            )
        )
    return "The most relevant rows that were ranked lowest.", found


def _ranked(case: Case) -> tuple[Array, Array, Array, Array]:
    """Each row's relevance and query; its place from 0 by the model; and its place in the best order."""
    relevance = finite_numbers(case.rows.target, "The target")
    queries = id_codes(case.rows.others["qid"], "qid")
    lots = np.random.default_rng(0).random(len(case))  # so that the file's order does not settle ties

    def places_by(*keys: Array) -> Array:
        order, places = np.lexsort((lots, *keys, queries)), np.empty(len(case), np.intp)
        places[order] = np.arange(len(case)) - queries[order].searchsorted(queries[order])
        return places

    return relevance, queries, places_by(-case.predictions), places_by(-case.predictions, -relevance)
