"""The stored form of fitted models: safetensors arrays, one of which holds the objects' structure as JSON.

The tensors share a file with the head's, so that whatever deletes the head, such as `erase`, also deletes the annotator
effects. Class and field names are part of the format. After a rename, stored models read as absent until an update.
"""

import json
from collections.abc import Sequence
from dataclasses import fields
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from hjd_al.estimation.fitted_model import FittedAnnotators, FittedModel
from hjd_al.estimation.hierarchical_model import PriorFit
from hjd_al.estimation.latent_position import LatentPositionParameters
from hjd_al.estimation.nominal import NominalFamily, NominalParameters
from hjd_al.estimation.off_scale import FactorizedFamily, FactorizedParameters
from hjd_al.estimation.ordinal import OrdinalFamily
from hjd_al.estimation.population import AnnotatorMixture
from hjd_al.estimation.scores import ScoreHead, ScoreScaler, ScoreTransform
from hjd_al.estimation.source_subsets import CalibrationSample
from hjd_al.estimation.sufficient_statistics import SufficientStatistics
from hjd_al.stats.off_scale import LabelPartition
from hjd_al.stats.ordinal_basis import OrdinalBasis

_STRUCTURE_KEY = "model.structure"
# Unlike pickle, loading can construct only these dataclasses.
_CLASSES_BY_NAME: dict[str, type] = {
    cls.__name__: cls
    for cls in (
        *(FittedModel, FittedAnnotators, AnnotatorMixture, PriorFit, ScoreTransform, ScoreScaler, ScoreHead),
        *(NominalFamily, NominalParameters, OrdinalFamily, LatentPositionParameters, OrdinalBasis),
        *(FactorizedFamily, FactorizedParameters, LabelPartition, CalibrationSample, SufficientStatistics),
    )
}


def append_models(head_bytes: bytes, models: Sequence[FittedModel]) -> bytes:
    """Return the safetensors file `head_bytes` with the tensors of `models`, one model per subtask, added to it."""
    if not models:
        return head_bytes
    tensors = load(head_bytes)

    def encode_value(value: Any) -> Any:
        """Return a JSON scalar as it is, and any other value as a pair of its type's name and its content."""
        match value:
            case np.ndarray():
                key = f"model.{len(tensors)}"
                tensors[key] = np.ascontiguousarray(value)
                return "array", key
            case np.generic():
                return value.item()
            case None | str() | int() | float():
                return value
            case list() | tuple():
                return type(value).__name__, [encode_value(element) for element in value]
            case dict():
                return "dict", [(key, encode_value(element)) for key, element in value.items()]
        return type(value).__name__, {field.name: encode_value(getattr(value, field.name)) for field in fields(value)}

    structure = json.dumps([encode_value(model) for model in models])
    return save(tensors | {_STRUCTURE_KEY: np.frombuffer(structure.encode(), np.uint8)})


def load_models(predictor_bytes: bytes | None) -> list[FittedModel]:
    """Return the model of each subtask. The list is empty if none is stored, or if another version's is unreadable."""

    def decode_value(value: Any) -> Any:
        match value:
            case ["array", key]:
                return tensors[key]
            case ["list", elements]:
                return [decode_value(element) for element in elements]
            case ["tuple", elements]:
                return tuple(decode_value(element) for element in elements)
            case ["dict", pairs]:
                return {key: decode_value(element) for key, element in pairs}
            case [class_name, values]:
                return _CLASSES_BY_NAME[class_name](**{name: decode_value(element) for name, element in values.items()})
        return value

    try:
        tensors = load(predictor_bytes or b"")
        return [decode_value(model) for model in json.loads(tensors[_STRUCTURE_KEY].tobytes())]
    except SafetensorError, KeyError, TypeError, ValueError:
        return []
