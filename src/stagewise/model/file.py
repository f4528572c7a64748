"""The model file. `docs/model-format.md` describes it."""

import hashlib
import json
import os
import struct
import zlib
from typing import Any, BinaryIO

import numpy as np

from stagewise.data.schema import Schema
from stagewise.features.pipeline import transform_to_json, transforms_from_json, with_derived_counts
from stagewise.links import SEPARATE_LOGITS, Link, link_named
from stagewise.model.baseline import baseline_from_json
from stagewise.model.curves import Curves
from stagewise.model.estimators import EstimatorTerms
from stagewise.model.forest import MODEL_NODE, Forest
from stagewise.model.gates import check_gating
from stagewise.model.model import FitInfo, Gating, Model, Rating
from stagewise.runtime.files import replacing
from stagewise.runtime.jit import Array

FORMAT_VERSION = 6
_MAGIC = b"\x89STGWS\r\n"
# Magic, version, length of the body, its SHA-256; then a CRC-32 of those. Every version begins so.
_ENVELOPE = struct.Struct("<8sIQ32s")
_CRC = struct.Struct("<I")
_ALWAYS_INFLATED = 2**24
_MAX_HEADER_INFLATION = 40  # times the body's length
_MAX_ARRAY_INFLATION = 300  # the writer's compression cannot shrink even zeros so far
_NODE_FIELDS = MODEL_NODE.names or ()
_ARRAY_TYPES = {
    "start": "<f8",
    "median_weights": "<f8",
    "tree_starts": "<i8",
    "tree_outputs": "<i8",
    "right_sets": "<u4",
    **{name: MODEL_NODE[name].str for name in _NODE_FIELDS},
    "vectors": "<f8",
}


def write_model(path: str | os.PathLike[str], model: Model, notes: dict[str, Any]) -> None:
    """Save a model, with whatever JSON its estimator wants back."""
    terms = model.terms
    arrays = {"start": model.base_score}
    if isinstance(terms, EstimatorTerms):
        raise TypeError(
            f"This model holds {type(terms[0]).__name__} estimators, which the model file cannot, because it "
            "has no pickle inside. Save it with joblib.dump, and open it with joblib.load."
        )
    if isinstance(terms, Forest):
        arrays |= vars(terms) | {name: terms.nodes[name] for name in _NODE_FIELDS}
    if model.median_weights is not None:
        arrays["median_weights"] = model.median_weights
    header = {
        "schema": model.schema.to_json(),
        "link": model.link.name,
        "baseline": model.baseline and vars(model.baseline),
        "needs_offset": model.needs_offset,
        "classes": None if model.classes is None else _classes_to_json(model.classes),
        "derived": [transform_to_json(transform) for transform in model.transforms],
        "gating": model.gating and _gating_to_json(model.gating),
        "floor": model.floor,
        "rating": model.rating and model.rating._asdict(),
        "curves": terms.to_json() if isinstance(terms, Curves) else None,
        "lengths": {name: len(arrays.get(name, ())) for name in _ARRAY_TYPES},
        "estimator": notes | {"facts": model.info._asdict()},
    }
    parts = [arrays[name].astype(dtype).tobytes() for name, dtype in _ARRAY_TYPES.items() if name in arrays]
    body = zlib.compress(b"".join([json.dumps(header).encode(), b"\n", *parts]), level=1)
    with replacing(path) as file:
        file.write(seal(body))


def seal(body: bytes, version: int = FORMAT_VERSION) -> bytes:
    envelope = _ENVELOPE.pack(_MAGIC, version, len(body), hashlib.sha256(body).digest())
    return envelope + _CRC.pack(zlib.crc32(envelope)) + body


def is_model_file(content: bytes) -> bool:
    return content.startswith(_MAGIC)


def read_model(path: str | os.PathLike[str], file: BinaryIO) -> tuple[Model, dict[str, Any]]:
    body, version = _unseal(path, file)
    try:
        return _parse(body, version)
    except ImportError as error:  # the file is sound, but names the user's own code
        raise ValueError(f"Cannot open {path}. {error}") from error
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError, zlib.error) as error:
        raise ValueError(f"{path} is altered or corrupt: {error}.") from error


def _unseal(path: str | os.PathLike[str], file: BinaryIO) -> tuple[bytes, int]:
    envelope = file.read(_ENVELOPE.size)
    crc = file.read(_CRC.size)
    if not _MAGIC.startswith(envelope[: len(_MAGIC)]):
        raise ValueError(
            f"{path} is not a stagewise model file, nor XGBoost's or LightGBM's: its format is foreign."
        )
    if len(crc) < _CRC.size:
        raise ValueError(f"{path} is truncated: it ends after {len(envelope + crc)} bytes.")
    body = file.read()
    _, version, length, digest = _ENVELOPE.unpack(envelope)
    if crc != _CRC.pack(zlib.crc32(envelope)):
        claim = f" (It claims a newer format version, {version}.)" if version > FORMAT_VERSION else ""
        raise ValueError(
            f"{path} is altered or corrupt: the checksum of its first bytes does not match.{claim}"
        )
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{path} was saved by a newer stagewise, in format version {version}; this one reads up to "
            f"version {FORMAT_VERSION}. Upgrade stagewise."
        )
    if len(body) < length:
        raise ValueError(f"{path} is truncated: its last {length - len(body):,} bytes are missing.")
    if hashlib.sha256(body).digest() != digest:
        raise ValueError(f"{path} is altered or corrupt: its checksum does not match.")
    return body, version


def _inflate(body: bytes) -> tuple[dict[str, Any], dict[str, Array]]:
    """The header and the arrays. No more is inflated than the file's size can justify."""
    stream = zlib.decompressobj()
    beginning = stream.decompress(body, _ALWAYS_INFLATED + _MAX_HEADER_INFLATION * len(body))
    line, newline, content = beginning.partition(b"\n")
    if not newline:
        raise ValueError("its header does not end within the size that its length allows")
    header = json.loads(line)
    lengths = {name: int(header["lengths"].get(name, 0)) for name in _ARRAY_TYPES}
    size = sum(lengths[name] * np.dtype(dtype).itemsize for name, dtype in _ARRAY_TYPES.items())
    if min(lengths.values()) < 0 or size > _ALWAYS_INFLATED + _MAX_ARRAY_INFLATION * len(body):
        raise ValueError("its arrays are larger than its length allows")
    if size > len(content):
        content += stream.decompress(stream.unconsumed_tail, size - len(content))
    arrays = {}
    offset = 0
    for name, dtype in _ARRAY_TYPES.items():
        arrays[name] = np.frombuffer(content, dtype, lengths[name], offset).copy()
        offset += arrays[name].nbytes
    return header, arrays


def _parse(body: bytes, version: int) -> tuple[Model, dict[str, Any]]:
    header, arrays = _inflate(body)
    if version < 3:
        header["schema"]["habits"] = [*header["schema"].get("habits", ()), "raw_pandas_types"]
    schema = Schema.from_json(header["schema"])
    base_score = arrays["start"]
    weights = arrays["median_weights"]
    classes = None if header["classes"] is None else _classes_from_json(header["classes"])
    link = link_named(header["link"])
    outputs = len(base_score)
    if classes is not None:
        outputs = len(classes) if len(classes) > 2 or link is SEPARATE_LOGITS else 1
    terms: Forest | Curves
    transforms = transforms_from_json(header.get("derived", []), schema.width)
    if header["curves"]:
        terms = Curves.from_json(header["curves"], schema.category_counts(), outputs)
        rounds, leftover = divmod(len(terms), outputs)
    else:
        nodes = np.zeros(len(arrays["left"]), MODEL_NODE)
        for name in _NODE_FIELDS:
            nodes[name] = arrays[name]
        terms = Forest(
            nodes, arrays["right_sets"], arrays["tree_starts"], arrays["tree_outputs"], arrays["vectors"]
        )
        category_counts = with_derived_counts(schema.category_counts(), transforms)
        terms.check(category_counts, outputs)
        *firsts, covered = terms.round_starts(outputs)
        rounds = len(firsts)
        leftover = len(terms) - covered
    if len(base_score) != outputs or leftover or not rounds:
        raise ValueError("its link or classes do not match its terms")
    if len(weights) not in (0, len(terms) * (outputs == 1)):
        raise ValueError("its weights do not match its terms")
    floor = header.get("floor")
    gating = _gating_from_json(header["gating"], link) if header.get("gating") else None
    if gating:
        check_gating(terms, gating)
    model = Model(
        schema=schema,
        base_score=base_score,
        terms=terms,
        rounds=rounds,
        link=link,
        classes=classes,
        median_weights=weights if len(weights) else None,
        needs_offset=bool(header.get("needs_offset")),
        baseline=baseline_from_json(link, header.get("baseline")),
        transforms=transforms,
        gating=gating,
        rating=_rating_from_json(header["rating"], terms) if header.get("rating") else None,
        floor=None if floor is None else float(floor),
        info=FitInfo(**header["estimator"].pop("facts")),
    )
    return model, header["estimator"]


def _rating_from_json(fields: dict[str, Any], forest: Any) -> Rating:
    rating = Rating(**fields)
    if not len(rating.exposures) == len(rating.standard_errors) == np.count_nonzero(~forest.is_split):
        raise ValueError("its rating table does not match its trees")
    return rating


def _gating_to_json(gating: Gating) -> dict[str, Any]:
    return gating._asdict() | {"baselines": [vars(baseline) for baseline in gating.baselines]}


def _gating_from_json(fields: dict[str, Any], link: Link) -> Gating:
    baselines = [baseline_from_json(link, baseline) for baseline in fields.get("baselines", [])]
    return Gating(int(fields["gates"]), int(fields["trees"]), list(filter(None, baselines)))


def _classes_to_json(classes: Array) -> dict[str, Any]:
    if classes.dtype.kind in "mM":
        labels = classes.astype(np.int64).tolist()
    else:
        labels = (np.strings.decode(classes, "latin-1") if classes.dtype.kind == "S" else classes).tolist()
    for label in labels:
        if not isinstance(label, str | int | float):
            raise TypeError(
                f"The class label {label!r} is a {type(label).__name__}, which a model file cannot hold. "
                "Fit with labels that are text, numbers or NumPy dates, or save the estimator with joblib."
            )
    return {"dtype": classes.dtype.str, "labels": labels}


def _classes_from_json(fields: dict[str, Any]) -> Array:
    dtype = np.dtype(fields["dtype"])
    labels = fields["labels"]
    return np.array(np.strings.encode(labels, "latin-1") if dtype.kind == "S" else labels, dtype)
