"""Logging a model to MLflow and loading it back. It is kept in stagewise's own file, with no pickle."""

import tempfile
from pathlib import Path
from typing import Any

import stagewise
from stagewise.runtime.extras import require_extra

require_extra("stagewise.integrations.mlflow", "mlflow", "mlflow")

import mlflow  # noqa: E402
from mlflow.types.schema import AnyType, ColSpec, Schema  # noqa: E402

_FILE_NAME = "model.sw"


def log_model(model: Any, name: str = "model", *, artifact_path: str | None = None, **options: Any) -> Any:
    """Log a fitted estimator to the active run, and return MLflow's `ModelInfo`.

    A model of `stagewise.compat` is logged as its `to_stagewise()`. `artifact_path` is MLflow 2's word for
    `name`. `options`, such as `input_example` or `registered_model_name`, go to `mlflow.pyfunc.log_model`.
    """
    if hasattr(model, "to_stagewise"):
        model = model.to_stagewise()
    example = options.get("input_example")
    if example is not None and options.get("signature") is None:  # MLflow infers none for a loader module
        options["signature"] = _signature(model, example)
    if "extra_pip_requirements" not in options and "conda_env" not in options:
        options.setdefault("pip_requirements", [f"stagewise=={stagewise.__version__}"])
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, _FILE_NAME)
        model.save(path)
        return mlflow.pyfunc.log_model(
            name=artifact_path or name, loader_module=__name__, data_path=str(path), **options
        )


def load_model(model_uri: str) -> Any:
    """The estimator itself, with all its methods. `mlflow.pyfunc.load_model` gives one that only predicts."""
    with tempfile.TemporaryDirectory() as folder:
        root = Path(mlflow.artifacts.download_artifacts(model_uri, dst_path=folder))
        flavor = mlflow.models.Model.load(root).flavors.get("python_function", {})
        if flavor.get("loader_module") != __name__:
            raise ValueError(f"{model_uri} was not logged by {__name__}.log_model.")
        return stagewise.load(root / "data" / _FILE_NAME)


def _signature(model: Any, example: Any) -> Any:
    """MLflow has no type for a pandas category, and would refuse one under any type that it has."""
    predictions = None if model.model_.needs_offset else model.predict(example)
    signature = mlflow.models.infer_signature(example, predictions)
    if not hasattr(example, "select_dtypes"):
        return signature
    categorical = example.select_dtypes("category").columns
    columns = [
        ColSpec(AnyType(), column.name) if column.name in categorical else column
        for column in signature.inputs
    ]
    return mlflow.models.ModelSignature(Schema(columns), signature.outputs)


def _load_pyfunc(data_path: str) -> Any:
    """MLflow calls this, by its name."""
    return stagewise.load(data_path)
