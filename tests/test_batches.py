"""Parquet files read in batches. They share their shards with a cluster's, so most cases are tried here."""

import itertools
import math
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import stagewise as sw
from business import reviews
from partitioned import FEATURES, assert_same_bits, uneven_cuts, whole_table
from stagewise.auto.folds import holdouts
from stagewise.auto.large_table import choose_sample
from stagewise.backends.distributed import batches, summaries
from stagewise.backends.distributed.arrays import Numbering, RowRanges
from stagewise.backends.distributed.state import _choose_rounding, measure_rows, round_rows
from stagewise.backends.distributed.workers import share_out
from stagewise.data.table import open_table
from stagewise.dataset import Dataset, capped_weights
from stagewise.losses.averages import weighted_quantile
from stagewise.runtime.hashing import row_uniforms
from stagewise.runtime.sums import order_free_sum
from stagewise.runtime.thread_pool import ThreadPool
from stagewise.tree.quantization import FIELDS, LARGEST, MAX_ROWS, Derivatives, needs_two_words
from tables import CLASSIFICATION, rmse

TABLE = whole_table()
TABLE["grade"] = np.digitize(TABLE.y, [2, 5, 8])
TABLE["query weight"] = 1.0 + TABLE["query"] % 3
TABLE["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(3000) // 10, "D")
TABLE["day as text"] = TABLE["day"].dt.strftime("%d/%m/%Y")
TABLE["heavy"] = TABLE.weight**2
QUICK = {"n_estimators": 3, "subsample": 0.7, "max_depth": 4}


@pytest.fixture(autouse=True)
def small_shards_on_disk(monkeypatch):
    monkeypatch.setattr(batches, "_MIN_SHARD_ROWS", 700)
    monkeypatch.setattr(batches, "_MAX_VALUES_IN_MEMORY", 0)
    monkeypatch.setattr(batches, "_MIN_BYTES_ON_DISK", 4096)


def scanned(table, folder, cuts):
    for index, (start, stop) in enumerate(itertools.pairwise(cuts)):
        table.iloc[start:stop].to_parquet(folder / f"part-{index}.parquet", index=True)
    return sw.scan_parquet(folder)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return scanned(TABLE, tmp_path_factory.mktemp("files"), [0, 7, *uneven_cuts(3000, 12)[1:]])


def fit(estimator, table, y="y", **roles):
    return estimator.fit(table[FEATURES], table[y], **{role: table[name] for role, name in roles.items()})


WEIGHTED, OFFSET = {"sample_weight": "weight"}, {"offset": "offset"}
REGRESSOR, CLASSIFIER, RANKER = sw.BoostRegressor, sw.BoostClassifier, sw.BoostRanker
CASES = {
    "weights": (REGRESSOR, {}, "y", WEIGHTED | OFFSET),
    "a heavy row": (REGRESSOR, {}, "y", {"sample_weight": "heavy"}),
    "two targets": (REGRESSOR, {"growth": "symmetric"}, ["y", "second"], {}),
    "leafwise": (REGRESSOR, {"max_leaves": 9, "max_bin": 1000}, "y", {}),
    "constraints": (
        REGRESSOR,
        {"monotone_constraints": {"b": 1}, "interaction_constraints": [["a", "b"], ["shop", "d"]]},
        "y",
        {},
    ),
    "absolute": (REGRESSOR, {"loss": "absolute_error"}, "y", OFFSET),
    "quantiles": (REGRESSOR, {"loss": sw.losses.Quantile([0.1, 0.8])}, "y", WEIGHTED),
    "huber": (REGRESSOR, {"loss": "huber"}, "y", WEIGHTED),
    "tukey": (REGRESSOR, {"loss": "tukey"}, "y", OFFSET),
    "poisson": (REGRESSOR, {"loss": "poisson"}, "count", WEIGHTED | OFFSET),
    "gamma": (REGRESSOR, {"loss": "gamma"}, "query weight", {}),
    "tweedie": (REGRESSOR, {"loss": "tweedie"}, "count", {}),
    "custom": (
        REGRESSOR,
        {"loss": sw.losses.Custom(lambda y, p: math.sqrt(1 + (y - p) ** 2))},
        "y",
        WEIGHTED,
    ),
    "binary": (CLASSIFIER, {"class_weight": {True: 3}}, "flag", OFFSET),
    "exponential": (CLASSIFIER, {"loss": "exponential", "class_weight": "balanced"}, "flag", {}),
    "classes": (CLASSIFIER, {}, "label", WEIGHTED),
    "lambdamart": (RANKER, {}, "grade", {"qid": "query", "sample_weight": "query weight"}),
    "rankboost": (RANKER, {"loss": "rankboost"}, "y", {"qid": "query"}),
}


@pytest.mark.parametrize("case", CASES)
def test_the_same_bits(files, case):
    kind, parameters, y, roles = CASES[case]
    ours, local = (fit(kind(**QUICK | parameters), table, y, **roles) for table in (files, TABLE))
    assert_same_bits(ours, local)


AUTOMATIC = {
    "quantiles": (REGRESSOR, {"loss": sw.losses.Quantile([0.1, 0.8]), "effort": "low"}, "y", WEIGHTED),
    "counts": (REGRESSOR, {"loss": "poisson"}, ["count", "grade"], {"groups": "street", **OFFSET}),
    "classes": (CLASSIFIER, {}, "label", WEIGHTED),
    "validation": (CLASSIFIER, {}, "flag", {"X_val": FEATURES, "y_val": "flag"}),
    "ranking": (RANKER, {}, "grade", {"qid": "query"}),
    "time order": (REGRESSOR, {}, "y", {"time_order": "day"}),
    "times as text": (REGRESSOR, {"loss": "quantile"}, "y", {"time_order": "day as text", **WEIGHTED}),
    "high effort": (REGRESSOR, {"effort": "high"}, "y", {}),
}


def briefly(kind, **parameters):
    return kind(learning_rate=0.9, early_stopping_rounds=1, **parameters)


@pytest.fixture
def large_at_1000_rows(monkeypatch):
    monkeypatch.setattr("stagewise.dataset.LARGE_ROWS", 1000)
    monkeypatch.setattr("stagewise.auto.search._MAX_SCORED_ROWS", 300)
    monkeypatch.setattr("stagewise.auto.search._MAX_ROUNDS", 6)
    monkeypatch.setattr("stagewise.auto.folds._ENOUGH_HELD_OUT", 500)
    monkeypatch.delattr("stagewise.backends.distributed.table.PartitionedTable.collected")


@pytest.mark.usefixtures("large_at_1000_rows")
@pytest.mark.parametrize("case", AUTOMATIC)
def test_the_automatic_fit_of_many_rows(files, monkeypatch, case):
    monkeypatch.setattr("stagewise.auto.search._MAX_ROW_RATIO_TO_SPARE", 2 if case == "counts" else 1)
    kind, parameters, y, roles = AUTOMATIC[case]
    ours, local = (fit(briefly(kind, **parameters), table, y, **roles) for table in (files, TABLE))
    assert_same_bits(ours, local)
    assert 150 <= ours.search_["held_out_rows"] <= 450
    assert case == "quantiles" or "target encoding of street" in ours.search_["derived"]


@pytest.mark.usefixtures("large_at_1000_rows")
def test_a_large_tables_target_encoding_counts_every_row(files):
    model = fit(briefly(REGRESSOR), files).model_
    [encoding] = (each for each in model.transforms if list(each.columns) == [FEATURES.index("street")])
    counts = TABLE["street"].value_counts().sort_index()
    assert encoding.statistics[-1][: sum(counts > 1)] == counts[counts > 1].tolist()


@pytest.mark.usefixtures("large_at_1000_rows")
@pytest.mark.parametrize("has_validation", [False, True])
def test_a_large_tables_text_is_read_and_does_not_leak(tmp_path, has_validation):
    frame, sentiment = reviews(4000)
    table = frame.assign(y=sentiment + np.random.default_rng(0).normal(size=4000))
    table.loc[5:60, "review"] = [None, ""] * 28
    table, new = table[:3000], table[3000:]
    ours, local = (
        briefly(REGRESSOR).fit(
            rows[list(frame)],
            rows["y"],
            **({"X_val": rows[list(frame)], "y_val": rows["y"]} if has_validation else {}),
        )
        for rows in (scanned(table, tmp_path, [0, 900, 2000, 3000]), table)
    )
    assert_same_bits(ours, local)
    assert ours.model_.text_columns
    if not has_validation:
        assert ours.search_["loss"] == pytest.approx(rmse(ours.predict(new[list(frame)]), new["y"]), rel=0.1)


@pytest.mark.usefixtures("large_at_1000_rows")
def test_a_large_table_follows_a_trend(tmp_path):
    frame = TABLE[["day", "shop"]]
    table = frame.assign(y=np.arange(3000) / 100 + TABLE["offset"])
    ours, local = (
        briefly(REGRESSOR).fit(rows[list(frame)], rows["y"], time_order=rows["day"])
        for rows in (scanned(table, tmp_path, [0, 1000, 2600, 3000]), table)
    )
    assert_same_bits(ours, local)
    assert ours.predict(frame[-1:].assign(day=frame["day"].max() + pd.Timedelta(days=50))) > 33


def test_a_large_survival_table_is_sampled_by_row_and_not_by_time(monkeypatch):
    monkeypatch.setattr("stagewise.dataset.LARGE_ROWS", 1000)
    months = np.arange(6000) % 12
    is_sampled = choose_sample(mock.Mock(kind="survival"), Dataset(months + 1.0, keys=months))
    assert np.bincount(months[is_sampled]) == pytest.approx([83] * 12, abs=30)


def test_the_automatic_fit_of_few_rows_gathers_them(files, monkeypatch):
    monkeypatch.setattr("stagewise.dataset.LARGE_ROWS", 2900)  # more than have any weight
    monkeypatch.delattr("stagewise.auto.fold_datasets.LargeTable")
    ours, local = (fit(briefly(REGRESSOR), table, **WEIGHTED) for table in (files, TABLE))
    assert_same_bits(ours, local)


def test_a_large_holdout_keeps_rare_classes_in_training(monkeypatch):
    monkeypatch.setattr("stagewise.dataset.LARGE_ROWS", 1000)
    classes = np.append(np.arange(200_000) % 2, 2 + np.arange(450) // 9)
    [(train, held_out)] = holdouts(Dataset(classes), CLASSIFICATION, 0)
    assert (train != held_out).all()
    assert np.bincount(classes[held_out]) == pytest.approx([10_000, 10_000], rel=0.05)


def test_a_wild_target_widens_the_words(tmp_path, monkeypatch):
    words_per_bin = []
    monkeypatch.setattr(
        "stagewise.backends.distributed.state._choose_rounding",
        lambda *arguments: words_per_bin.append(arguments[2]) or _choose_rounding(*arguments),
    )
    table = TABLE.assign(y=TABLE.y + 1e12 * (TABLE.index == 2000) - 1e12 * (TABLE.index == 5))
    estimators = (REGRESSOR(n_estimators=3, learning_rate=1.0, reg_lambda=0) for _ in range(2))
    assert_same_bits(*map(fit, estimators, (scanned(table, tmp_path, [0, 900, 3000]), table)))
    assert 2 in words_per_bin


@pytest.mark.parametrize(("most_values", "spills"), [(0, True), (2**27, False)])
def test_only_a_large_table_is_kept_on_disk(files, most_values, spills, monkeypatch):
    monkeypatch.setattr(batches, "_MAX_VALUES_IN_MEMORY", most_values)
    store = batches._SpillStore
    with mock.patch.object(store, "_open_file", autospec=True, side_effect=store._open_file) as opening:
        fit(REGRESSOR(**QUICK), files)
    assert opening.called == spills


def test_both_layouts_of_the_bins_are_kept_on_disk(files, monkeypatch):
    expected = fit(REGRESSOR(**QUICK), files)
    monkeypatch.setattr(batches, "_MAX_VALUES_IN_MEMORY", 0)
    monkeypatch.setattr(batches, "_MIN_BYTES_ON_DISK", 1)
    store = batches._SpillStore
    with mock.patch.object(store, "store", autospec=True, side_effect=store.store) as storing:
        assert_same_bits(fit(REGRESSOR(**QUICK), files), expected)
    arrays = [call.args[1] for call in storing.call_args_list if isinstance(call.args[1], np.ndarray)]
    assert {array.ndim for array in arrays if array.dtype == np.uint8} >= {2, 3}  # by feature, and in tiles


def test_resuming_and_metrics_on_rows_in_memory(files):
    def fitted(table):
        estimator = CLASSIFIER(n_estimators=2, warm_start=True, eval_metric="auc", subsample=0.8)
        validation = {"X_val": TABLE[FEATURES][:500], "y_val": TABLE.flag[:500]}
        estimator.fit(table[FEATURES], table["flag"], **validation)
        return estimator.set_params(n_estimators=4).fit(table[FEATURES], table["flag"], **validation)

    assert_same_bits(fitted(files), fitted(TABLE))


@pytest.mark.parametrize("weights", [None, "weight"])
def test_resuming_learns_the_levels_that_it_would_in_memory(weights, tmp_path):
    first = TABLE.assign(code=TABLE["query"] % 5, size=TABLE["query"] % 4, gone=TABLE.label)
    later = first.assign(
        shop=first.shop.replace({"u": "new"}),
        code=first.code + 2,
        size=(first["size"] + 1).astype(str),
        gone=None,
    )
    later.loc[[50, 2999], ["street", "weight"]] = "twice, far apart", 1.0
    later.loc[60, "street"] = "once"
    later.loc[[1, 2], "street"] = "weightless"
    later["y"] += 9 * (later.shop == "new") + 5 * (later.code == 6)
    columns = [*FEATURES, "code", "size", "gone"]

    def resumed(table):
        model = REGRESSOR(n_estimators=2, warm_start=True, categorical_features=["code", "size"])
        model.fit(first[columns], first.y).set_params(n_estimators=5)
        return model.fit(table[columns[::-1]], table["y"], table[weights] if weights else None)

    model = resumed(scanned(later, tmp_path, uneven_cuts(3000, 6)))
    assert_same_bits(model, resumed(later))
    levels = {columns[at]: encoding.levels for at, encoding in model.model_.schema.encodings.items()}
    assert "new" in levels["shop"]
    assert (levels["code"], levels["size"]) == (tuple("0123456"), tuple("01234"))
    rare = [level in levels["street"] for level in ("twice, far apart", "once", "weightless")]
    assert rare == [True, False, weights is None]


def test_every_kind_of_column(tmp_path):
    rows, rng = 6000, np.random.default_rng(0)
    late, base = np.arange(rows) >= 4000, pd.Timestamp("2024-01-01")
    table = pd.DataFrame(
        {
            "twice, far apart": ["x", *["common"] * (rows - 2), "x"],
            "late text": np.where(late, rng.choice(["p", "q"], rows), None),
            "late number": np.where(late, rng.normal(size=rows), np.nan),
            "nothing": np.nan,
            "spelt number": rng.normal(size=rows).round(3).astype(str),
            "spelt date": (base + pd.to_timedelta(rng.integers(0, 400, rows), "D")).astype(str),
            "milliseconds": base + pd.to_timedelta(rng.integers(0, 10**9, rows), "ms"),
            "nanoseconds": base + pd.to_timedelta(rng.integers(0, 9000, rows), "ns"),
            "huge": np.where(late, 2**62 + rng.integers(0, 50, rows), rng.integers(0, 9, rows)),
            "declared": rng.integers(0, 20, rows) / 10,
            "coded": pd.Categorical(rng.choice(["k", "l", "m"], rows)),
            "flag": rng.random(rows) > 0.5,
        }
    ).assign(y=rng.normal(size=rows) + late)
    ours, local = (
        REGRESSOR(n_estimators=4, categorical_features=["declared"]).fit(each.drop(columns="y"), each["y"])
        for each in (scanned(table, tmp_path, [0, 1, 1500, 4000, rows]), table)
    )
    assert_same_bits(ours, local)
    encodings = ours.model_.schema.encodings
    assert "x" in encodings[0].levels and len(encodings[7].steps) > 3000 and not encodings[6].steps


def test_predictions_in_batches(files):
    model = fit(REGRESSOR(**QUICK), TABLE, **OFFSET)
    assert np.array_equal(model.predict(files, files["offset"]), model.predict(TABLE, TABLE.offset))
    assert model.score(files, files["y"], offset=0) == model.score(TABLE, TABLE.y, offset=0)


@pytest.mark.skipif(not Path("/proc/self/fd").is_dir(), reason="it counts file descriptors by /proc")
def test_spilled_arrays_share_a_few_file_descriptors():
    before, store = len(list(Path("/proc/self/fd").iterdir())), batches._SpillStore()
    kept = {number: store.store(np.full(1000 + number, number)) for number in range(1000)}
    assert len(list(Path("/proc/self/fd").iterdir())) - before < 20
    views = {number: kept.pop(number)[1:] for number in range(0, 1000, 2)}
    kept.clear()  # the pages of these arrays are freed, and must not be their neighbours'
    store.release_pages()
    store.close()
    assert all((view == number).all() for number, view in views.items())


def test_folders_globs_and_lists(tmp_path):
    for number in (10, 2, 1):
        (folder := tmp_path / f"year={number}").mkdir()
        pd.DataFrame({"x": [number + 0.5] if number == 2 else [number]}, index=[7]).to_parquet(
            folder / "a.parquet"
        )
    (tmp_path / "_SUCCESS").touch()
    assert np.asarray(sw.scan_parquet(tmp_path)).tolist() == [[1, 1], [2.5, 2], [10, 10]]
    assert np.asarray(sw.scan_parquet(tmp_path / "*/a.parquet")).tolist() == [1, 2.5, 10]
    assert np.asarray(sw.scan_parquet(sorted(tmp_path.glob("*/*")))).tolist() == [1, 10, 2.5]
    with pytest.raises(FileNotFoundError, match="no Parquet files"):
        sw.scan_parquet(tmp_path / "*.pq")
    with pytest.raises(KeyError, match="Did you mean 'year'"):
        sw.scan_parquet(tmp_path).drop("years")


@pytest.mark.parametrize(
    "estimator, roles, message",
    [
        (sw.AdaBoostRegressor(), {}, "AdaBoostRegressor needs all the rows"),
        (sw.GradientBoostingRegressor(), {}, "GradientBoostingRegressor needs"),
        (sw.BoostSurvival(), {"event": "flag"}, "BoostSurvival needs"),
        (REGRESSOR(n_estimators=2, trace=True), {}, "trace=True needs"),
        (REGRESSOR(device="cuda"), {}, "device='cuda' needs"),
        (REGRESSOR(eval_metric=["mae", max]), {}, "A function as eval_metric needs"),
        (REGRESSOR(eval_metric="mae"), {"X_val": FEATURES, "y_val": "y"}, "eval_metric needs"),
    ],
)
def test_refusals_come_before_any_work(files, monkeypatch, estimator, roles, message):
    monkeypatch.delattr(batches, "BatchExecutor")
    with pytest.raises((TypeError, ValueError), match=message):
        fit(estimator, files, **roles)


def test_what_only_the_rows_can_show(files, monkeypatch):
    with pytest.raises(ValueError, match="scattered over"):
        fit(RANKER(**QUICK), files, "grade", qid="count")
    with pytest.raises(ValueError, match="negative weights"):
        fit(REGRESSOR(**QUICK), files, sample_weight="offset")
    monkeypatch.setattr(summaries, "_MAX_DISTINCT", 100)
    with pytest.raises(ValueError, match="'street' has over 100 distinct"):
        fit(REGRESSOR(**QUICK), files)


def in_shards(*arrays):
    """Each row is a partition, and the shards take them in turn."""
    executor = batches.BatchExecutor([{"X": open_table(np.zeros((400, 1)))}] * len(arrays[0]), 1, False)
    numbering = Numbering(executor, enumerate([1] * len(arrays[0])))
    return [
        numbering.map(lambda ranges, array: array[ranges.positions], numbering, array) for array in arrays
    ]


@given(
    st.lists(
        st.tuples(st.floats(-1e300, 1e300), st.floats(2**-20, 2**30, width=32)), min_size=1, max_size=12
    ),
    st.sampled_from([0.01, 0.25, 0.5, 0.99]),
)
def test_statistics_do_not_depend_on_the_shards(rows, level):
    values, weights = np.array(rows)[:, 0], np.array(rows)[:, 1].astype(np.float32)
    sharded, sharded_weights = in_shards(values, weights)
    assert weighted_quantile(sharded, weights[:0], level) == weighted_quantile(values, weights[:0], level)
    assert weighted_quantile(sharded, sharded_weights, level) == weighted_quantile(values, weights, level)
    assert order_free_sum(sharded) == order_free_sum(values)
    assert (
        sharded.numbering.gather(capped_weights(sharded_weights)).tolist() == capped_weights(weights).tolist()
    )


def test_row_sampling_hashes_the_global_row_index():
    assert (
        RowRanges.of([1, 3], np.array([5, 2, 0, 3])).uniforms(2**55).tolist()
        == row_uniforms(2**55, 10)[5:].tolist()
    )


def test_partitions_move_only_to_even_the_load():
    threads = {"a": 1, "b": 1}
    assert share_out([5, 4, 6, 5], ["a", "b", "b", "a"], threads) == [("a", [0, 3]), ("b", [1, 2])]
    assert share_out([5, 5, 5, 5], ["a"] * 4, threads) == [("a", [0, 1]), ("b", [2, 3])]
    assert share_out([9], ["b"], threads) == [("b", [0])]


@pytest.mark.parametrize("outlier", [1.0, 1e9])
def test_billions_of_rows_fit_the_words(outlier):
    """A block of rows stands for as many copies of itself as the limit allows."""
    block, job_queue = 2**12, ThreadPool(1).job_queue
    copies = MAX_ROWS // block
    gradients = np.nextafter(np.float32(1), 0) - np.random.default_rng(0).random(block, np.float32) / 1000
    gradients[0] *= outlier
    derivatives = Derivatives(gradients, np.ones(block, np.float32), gradients[:0], np.array([0, block]))
    largest, totals = np.zeros((2, 1, FIELDS), np.int64)
    for _ in range(2):
        totals[:, LARGEST] = largest[:, LARGEST]
        measure_rows(job_queue, derivatives, largest, totals)
    pooled = np.array([[int(each) * copies for each in totals[0, LARGEST.stop :]]], np.int64)  # or it raises
    totals[:, LARGEST.stop :] = pooled

    assert needs_two_words(gradients[:0], block * copies)
    rounding, words = _choose_rounding(totals, block * copies, 2, 0), np.empty((2, block), np.int64)
    round_rows(job_queue, derivatives, rounding, words, totals)
    assert all(sum(map(abs, word.tolist())) * copies < 2**62 for word in words)
    assert np.abs(words[0] / rounding.gradient_scale / gradients - 1).max() < (2e-8 if outlier == 1 else 0.01)
    assert words[1].min() >= 2**26
