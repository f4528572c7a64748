"""Other libraries' names for our parameters. The hints in errors and `stagewise.compat` both read this."""

from typing import Any, Literal, NamedTuple

Library = Literal["xgboost", "lightgbm"]


class Translation(NamedTuple):
    """Each library's names have spaces between them, and its main name comes first."""

    ours: str | None  # a parameter, or an argument of `fit`
    xgboost: str = ""  # as a key of its `params`
    lightgbm: str = ""
    others: str = ""  # CatBoost's names, and the arguments of the other two's functions
    advice: str = ""
    only: tuple[Any, ...] | None = None  # the values that `stagewise.compat` can honour, if not all

    def names(self) -> list[str]:
        return f"{self.xgboost} {self.lightgbm} {self.others}".split()


def _only(library: Library, defaults: dict[str, Any], advice: str = "") -> list[Translation]:
    """Settings that have no equivalent, so that only their defaults can be honoured."""
    return [_of(library, names)._replace(advice=advice, only=(value,)) for names, value in defaults.items()]


def _any_value(library: Library, *settings: str) -> list[Translation]:
    return [_of(library, names) for names in settings]


def _of(library: Library, names: str) -> Translation:
    return Translation(None, xgboost=names) if library == "xgboost" else Translation(None, lightgbm=names)


_CATEGORIES = "Leave it out: categorical splits have a penalty of their own, which follows the noise."
_MISSING = "Leave it out. Mark missing values with NaN or None."

# The same meaning under another name.
RENAMED = [
    Translation("learning_rate", "eta learning_rate", "learning_rate eta shrinkage_rate"),
    Translation("max_depth", "max_depth", "max_depth", "depth"),
    Translation("max_leaves", "max_leaves", "num_leaves num_leaf max_leaves max_leaf max_leaf_nodes"),
    Translation("max_bin", "max_bin", "max_bin max_bins", "border_count"),
    Translation(
        "reg_lambda", "lambda reg_lambda", "lambda_l2 lambda reg_lambda l2_regularization", "l2_leaf_reg"
    ),
    Translation("reg_alpha", "alpha reg_alpha", "lambda_l1 reg_alpha l1_regularization"),
    Translation("gamma", "gamma min_split_loss", "min_gain_to_split min_split_gain"),
    Translation(
        "min_child_weight",
        "min_child_weight",
        "min_sum_hessian_in_leaf min_child_weight min_hessian min_sum_hessian min_sum_hessian_per_leaf",
    ),
    Translation(
        "min_samples_leaf",
        "",
        "min_data_in_leaf min_child_samples min_samples_leaf min_data min_data_per_leaf",
    ),
    Translation("max_delta_step", "max_delta_step", "max_delta_step max_leaf_output max_tree_output"),
    Translation("subsample", "subsample", "bagging_fraction subsample bagging sub_row"),
    Translation("colsample_bytree", "colsample_bytree", "feature_fraction colsample_bytree sub_feature"),
    Translation("colsample_bylevel", "colsample_bylevel", "", "rsm"),
    Translation(
        "colsample_bynode", "colsample_bynode", "feature_fraction_bynode colsample_bynode sub_feature_bynode"
    ),
    Translation(
        "monotone_constraints",
        "monotone_constraints",
        "monotone_constraints monotone_constraint monotonic_cst mc",
    ),
    Translation("interaction_constraints", "interaction_constraints", "interaction_constraints"),
    Translation("n_jobs", "nthread n_jobs", "num_threads n_jobs nthread nthreads num_thread", "thread_count"),
    Translation("random_state", "seed random_state", "seed random_state random_seed"),
]

TRANSLATIONS = [
    *RENAMED,
    Translation(
        "n_estimators",
        "",
        "num_iterations n_estimators num_boost_round num_iteration num_round num_rounds num_tree num_trees "
        "n_iter nrounds max_iter",
        "iterations",
    ),
    Translation("loss", "objective", "objective objective_type application app loss", "loss_function"),
    Translation("alpha", "quantile_alpha", "alpha"),
    Translation("growth", "grow_policy", only=("depthwise", "lossguide")),
    Translation("max_leaf_nodes", others="num_leaves max_leaves"),
    Translation(
        "categorical_features",
        "",
        "categorical_feature categorical_features categorical_column cat_feature cat_column",
        "cat_features feature_types",
    ),
    Translation(
        "class_weight",
        "scale_pos_weight",
        "scale_pos_weight",
        advice="Write class_weight={positive_label: weight}.",
    ),
    Translation(
        "class_weight",
        "",
        "is_unbalance unbalance unbalanced_sets",
        "auto_class_weights",
        "Write class_weight='balanced'.",
    ),
    Translation("class_weight", others="class_weights"),
    Translation(
        None,
        others="class_weight",
        advice="Only BoostClassifier and AdditiveClassifier take it. Pass sample_weight to fit instead.",
    ),
    Translation(
        "early_stopping_rounds",
        "",
        "early_stopping_round early_stopping_rounds early_stopping n_iter_no_change",
        "od_wait",
    ),
    Translation("eval_metric", "eval_metric", "metric metrics metric_types", "custom_metric feval"),
    Translation(
        "warm_start",
        others="xgb_model init_model",
        advice="Set it on a fitted or loaded stagewise model, and raise n_estimators.",
    ),
    Translation(
        "device",
        "device",
        "device_type device",
        "task_type",
        "BoostRegressor and BoostClassifier can use a GPU.",
        ("cpu",),
    ),
    Translation("verbose", "verbosity", "verbosity verbose", "verbose_eval logging_level silent"),
    Translation("sample_weight", others="weight"),
    Translation("offset", others="base_margin init_score baseline"),
    Translation(None, others="exposure", advice="Write offset=np.log(exposure)."),
    Translation("qid", others="group", advice="It takes each row's query, not the queries' sizes."),
    Translation("qid", others="group_id"),
    Translation("X_val", others="eval_set evals valid_sets eval_X", advice="Its target goes in y_val."),
    Translation("y_val", others="eval_y"),
    Translation("sample_weight_val", others="sample_weight_eval_set eval_sample_weight"),
    Translation("offset_val", others="base_margin_eval_set eval_init_score"),
    Translation("qid_val", others="eval_group", advice="It takes each row's query, not the queries' sizes."),
    Translation("qid_val", others="eval_qid"),
    Translation(
        None,
        "tweedie_variance_power",
        "tweedie_variance_power",
        advice="Write loss=sw.losses.Tweedie(power).",
    ),
    Translation(
        None, "num_class", "num_class num_classes", advice="Leave it out: the classes are read from y."
    ),
    Translation(
        None, "", "bagging_freq subsample_freq", advice="Leave it out: subsample draws anew in every round."
    ),
    Translation(
        None, "enable_categorical", advice="Leave it out: text and category columns are always categories."
    ),
    Translation(
        None,
        "tree_method",
        advice="Leave it out: trees are always grown on histograms.",
        only=("auto", "hist"),
    ),
    Translation(
        None,
        "booster",
        "boosting boosting_type boost",
        advice="Leave it out: there is no DART, GOSS, linear or random-forest mode.",
        only=("gbtree", "gbdt", "gbrt"),
    ),
    Translation(None, others="missing nan_mode", advice=_MISSING),
    Translation(
        None, others="use_best_model", advice="Leave it out: early stopping always keeps the best round."
    ),
    # Settings with no equivalent.
    *_only("lightgbm", {"use_missing": True, "zero_as_missing": False}, _MISSING),
    *_only("xgboost", {"max_cat_to_onehot": 4, "max_cat_threshold": 64}, _CATEGORIES),
    *_only(
        "lightgbm",
        {
            "cat_l2": 10,
            "cat_smooth": 10,
            "max_cat_to_onehot": 4,
            "max_cat_threshold": 32,
            "min_data_per_group": 100,
        },
        _CATEGORIES,
    ),
    *_only(
        "xgboost",
        {
            "num_parallel_tree": 1,
            "sampling_method": "uniform",
            "multi_strategy": "one_output_per_tree",
            "process_type": "default",
            "updater": "grow_quantile_histmaker",
            "feature_weights": None,
            "rate_drop": 0,
            "one_drop": False,
            "lambdarank_pair_method": "topk",
            "lambdarank_normalization": True,
            "lambdarank_score_normalization": True,
            "lambdarank_unbiased": False,
            "ndcg_exp_gain": True,
        },
    ),
    *_only(
        "lightgbm",
        {
            "task task_type": "train",
            "data_sample_strategy": "bagging",
            "tree_learner tree tree_type tree_learner_type": "serial",
            "num_machines num_machine": 1,
            "linear_tree linear_trees": False,
            "pos_bagging_fraction pos_bagging pos_sub_row pos_subsample": 1,
            "neg_bagging_fraction neg_bagging neg_sub_row neg_subsample": 1,
            "bagging_by_query": False,
            "path_smooth": 0,
            "monotone_constraints_method monotone_constraining_method mc_method": "basic",
            "monotone_penalty monotone_splits_penalty mc_penalty ms_penalty": 0,
            "feature_contri feature_contrib feature_penalty fc fp": None,
            "forcedsplits_filename forced_splits forced_splits_file forced_splits_filename fs": None,
            "forcedbins_filename": None,
            "cegb_penalty_split": 0,
            "cegb_penalty_feature_lazy": None,
            "cegb_penalty_feature_coupled": None,
            "max_bin_by_feature": None,
            "min_data_in_bin": 3,
            "bin_construct_sample_cnt subsample_for_bin": 200_000,
            "use_quantized_grad": False,
            "sigmoid": 1,
            "reg_sqrt": False,
            "label_gain": None,
            "lambdarank_norm": True,
            "lambdarank_position_bias_regularization": 0,
            "multi_error_top_k": 1,
            "pred_early_stop": False,
            "ignore_column ignore_feature blacklist": None,
        },
    ),
    # `stagewise.compat` reads these itself.
    *_any_value(
        "xgboost",
        "base_score",
        "huber_slope",
        "disable_default_eval_metric",
        "lambdarank_num_pair_per_sample",
    ),
    *_any_value(
        "lightgbm",
        "boost_from_average",
        "extra_trees extra_tree",
        "fair_c",
        "poisson_max_delta_step",
        "lambdarank_truncation_level",
        "eval_at ndcg_at ndcg_eval_at map_at map_eval_at",
        "first_metric_only",
        "early_stopping_min_delta",
        "bagging_seed bagging_fraction_seed",
        "feature_fraction_seed",
        "extra_seed",
    ),
    # These change only the original library's speed or messages, or belong to a mode that is refused.
    *_any_value(
        "xgboost",
        "validate_parameters",
        "max_cached_hist_node",
        "use_rmm",
        "seed_per_iteration",
        "skip_drop",
        "sample_type",
        "normalize_type",
        "lambdarank_bias_norm",
    ),
    *_any_value(
        "lightgbm",
        "deterministic",
        "force_col_wise",
        "force_row_wise",
        "histogram_pool_size hist_pool_size",
        "feature_pre_filter",
        "enable_bundle bundle is_enable_bundle",
        "is_enable_sparse sparse is_sparse enable_sparse",
        "data_random_seed data_seed",
        "objective_seed",
        "metric_freq output_freq",
        "is_provide_training_metric train_metric training_metric is_training_metric",
        "drop_rate rate_drop",
        "max_drop",
        "skip_drop",
        "uniform_drop",
        "xgboost_dart_mode",
        "drop_seed",
        "top_rate",
        "other_rate",
        "linear_lambda",
        "cegb_tradeoff",
        "top_k topk",
        "num_grad_quant_bins",
        "quant_train_renew_leaf",
        "stochastic_rounding",
        "gpu_device_id",
        "gpu_platform_id",
        "gpu_use_dp",
        "num_gpu",
    ),
]
