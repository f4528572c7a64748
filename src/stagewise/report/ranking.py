"""How a ranker's order stands to the rows' relevance."""

from typing import Any

import numpy as np

from stagewise.data.targets import finite_numbers, id_codes
from stagewise.explain.columns import number_for_people
from stagewise.plot.canvas import GREY, plain
from stagewise.report.blocks import Block, chart
from stagewise.report.scored_data import RowError, ScoredData, equal_groups, group_means, largest
from stagewise.report.verdicts import STANDARD_ERRORS, Verdict, brief, percent
from stagewise.runtime.jit import Array

_MAX_RANKS = 20
_GROUPS = 10
_NOTABLE_SHARE = 0.05


def verdict(data: ScoredData) -> Verdict:
    _, ndcg, at_random = data.metrics["NDCG@10"]
    relevance, queries, ranks, _ = _ranked(data)
    first = np.flatnonzero(ranks == 0)
    query_means = group_means(queries, relevance, data.weights)[queries[first]]
    leads = relevance[first] - query_means
    is_better = leads.mean() > STANDARD_ERRORS * leads.std() / np.sqrt(len(leads))
    sentences = [
        f"The model's order is {'better' if is_better else 'not clearly better'} than a random one: "
        f"the row that it puts first has a mean {data.targets[0]} of "
        f"{brief(relevance[first].mean())}, against "
        f"{brief(query_means.mean())} for a row picked at random.",
        f"Its first ten rows score {ndcg:.2f} (NDCG), where a random order scores {at_random:.2f} and "
        "the best 1.",
    ]
    if (share := np.mean(query_means == 0)) > _NOTABLE_SHARE:
        sentences.append(
            f"No row is relevant in {percent(share)} of the queries, and those count as perfect."
        )
    return Verdict(sentences, list(map(data.headline, ["NDCG@10", "NDCG@5", "NDCG@1", "MAP"])))


def diagnostics(data: ScoredData) -> list[Block]:
    relevance, queries, ranks, ideal_ranks = _ranked(data)
    mean_label = f"mean {plain(data.targets[0])}"
    query_means = group_means(queries, relevance, data.weights)[queries]

    def draw_ranks(ax: Any) -> None:
        for name, order_ranks, values, style in (
            ("the model's order", ranks, relevance, {"marker": "o"}),
            ("the best order", ideal_ranks, relevance, {"color": "C2", "linestyle": ":"}),
            ("a random order", ranks, query_means, {"color": GREY, "linestyle": "--"}),
        ):
            means = group_means(order_ranks, values, data.weights)[:_MAX_RANKS]
            ax.plot(np.arange(1, len(means) + 1), means, label=name, **style)
        ax.set(xlabel="place in the query", ylabel=mean_label)
        ax.locator_params(axis="x", integer=True)
        ax.legend()

    def draw_scores(ax: Any) -> None:
        leads = data.predictions - group_means(queries, data.predictions, data.weights)[queries]
        groups = equal_groups(leads, _GROUPS)
        means = [group_means(groups, values, data.weights) for values in (leads, relevance - query_means)]
        ax.plot(*means, marker="o")
        ax.set(xlabel="score, above its query's mean", ylabel=f"{mean_label}, above its query's")

    return [
        chart("Relevance by place", "A good ranker puts the relevant rows first.", draw_ranks),
        chart("Calibration", "Within a query, a higher score should mean a more relevant row.", draw_scores),
    ]


def worst_errors(data: ScoredData, most: int) -> tuple[str, list[RowError]]:
    relevance, queries, ranks, ideal_ranks = _ranked(data)
    lost = (relevance - relevance.min()) * (1 / np.log2(ideal_ranks + 2) - 1 / np.log2(ranks + 2))
    found = []
    for row in largest(lost * (ranks != ideal_ranks), most):
        size = np.count_nonzero(queries == queries[row])
        query = data.rows.metadata["qid"][row]
        predicted = f"place {ranks[row] + 1} of {size} in query {query}"
        found.append(RowError(row, number_for_people(relevance[row]), predicted))
    return "The most relevant rows that were ranked lowest.", found


def _ranked(data: ScoredData) -> tuple[Array, Array, Array, Array]:
    """Each row's relevance and query; its rank from 0 by the model; and its rank in the best order."""
    relevance = finite_numbers(data.rows.target, "The target")
    queries = id_codes(data.rows.metadata["qid"], "qid")
    uniforms = np.random.default_rng(0).random(len(data))  # so that the file's order does not settle ties

    def ranks_by(*keys: Array) -> Array:
        order = np.lexsort((uniforms, *keys, queries))
        ranks = np.empty(len(data), np.intp)
        ranks[order] = np.arange(len(data)) - queries[order].searchsorted(queries[order])
        return ranks

    return relevance, queries, ranks_by(-data.predictions), ranks_by(-data.predictions, -relevance)
