"""How XGBoost's JSON names an objective and holds its parameters."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from stagewise.links import HALF_LOGIT, IDENTITY, LOG, LOGIT, SEPARATE_LOGITS, SOFTMAX, SORTED, Link
from stagewise.losses import Gamma, Quantile, Tweedie
from stagewise.model.model import Model

# XGBoost's defaults. It has none for `quantile_alpha` or `num_class`.
OBJECTIVE_DEFAULTS: dict[str, Any] = {
    "scale_pos_weight": 1,
    "huber_slope": 1,
    "tweedie_variance_power": 1.5,
    "max_delta_step": 0.7,
    "lambdarank_num_pair_per_sample": 2**32 - 1,  # which means that it is not set
}


class Layout(NamedTuple):
    base_link: Link  # the base score is stored as a prediction under this link
    section: str | None = None  # that holds the parameter
    parameter: str = ""


_WEIGHTED = ("reg_loss_param", "scale_pos_weight")
_MULTICLASS = Layout(IDENTITY, "softmax_multiclass_param", "num_class")
_RANKING = Layout(IDENTITY, "lambdarank_param", "lambdarank_num_pair_per_sample")
LAYOUTS = {
    **dict.fromkeys(["reg:squarederror", "reg:linear", "binary:logitraw"], Layout(IDENTITY, *_WEIGHTED)),
    **dict.fromkeys(["reg:squaredlogerror", "reg:absoluteerror"], Layout(IDENTITY)),
    **dict.fromkeys(["reg:logistic", "binary:logistic"], Layout(LOGIT, *_WEIGHTED)),
    **dict.fromkeys(["multi:softprob", "multi:softmax"], _MULTICLASS),
    **dict.fromkeys(["rank:ndcg", "rank:pairwise", "rank:map"], _RANKING),
    "reg:pseudohubererror": Layout(IDENTITY, "pseudo_huber_param", "huber_slope"),
    "reg:quantileerror": Layout(IDENTITY, "quantile_loss_param", "quantile_alpha"),
    "reg:gamma": Layout(LOG, *_WEIGHTED),
    "reg:tweedie": Layout(LOG, "tweedie_regression_param", "tweedie_variance_power"),
    "count:poisson": Layout(LOG, "poisson_regression_param", "max_delta_step"),
    "survival:cox": Layout(LOG),
}


def settings_for(model: Model, loss: Any, is_ranker: bool) -> dict[str, Any]:
    """An objective with the model's link, which is all that prediction uses."""
    if model.link is SOFTMAX:
        return {"objective": "multi:softprob", "num_class": model.n_outputs}
    if model.link in (LOGIT, HALF_LOGIT, SEPARATE_LOGITS):
        return {"objective": "reg:logistic" if model.classes is None else "binary:logistic"}
    if isinstance(loss, Quantile) and (model.link is SORTED or model.n_outputs == 1):
        return {"objective": "reg:quantileerror", "quantile_alpha": loss.levels}
    if model.link is not LOG:
        return {"objective": "rank:ndcg" if is_ranker else "reg:squarederror"}
    if isinstance(loss, Tweedie):
        return {"objective": "reg:tweedie", "tweedie_variance_power": loss.variance_power}
    return {"objective": "reg:gamma" if isinstance(loss, Gamma) else "count:poisson"}


def objective_to_json(settings: Mapping[str, Any]) -> dict[str, Any]:
    """`settings` has the `objective`, and any of its parameters."""
    name = settings["objective"]
    _, section, parameter = LAYOUTS[name]
    if section is None:
        return {"name": name}
    value = settings.get(parameter, OBJECTIVE_DEFAULTS.get(parameter))
    text = str(np.ravel(value).tolist() if parameter == "quantile_alpha" else value)
    return {"name": name, section: {parameter: text}}


def objective_from_json(fields: Mapping[str, Any]) -> dict[str, Any]:
    """The `objective`, and its parameter unless that has its default."""
    settings = {"objective": fields["name"]}
    _, section, parameter = LAYOUTS.get(fields["name"], Layout(IDENTITY))
    if section is None or parameter not in fields.get(section, {}):
        return settings
    value = json.loads(fields[section][parameter].replace("(", "[").replace(")", "]"))
    is_default = parameter in OBJECTIVE_DEFAULTS and np.isclose(value, OBJECTIVE_DEFAULTS[parameter], 1e-7, 0)
    return settings if is_default else settings | {parameter: value}
