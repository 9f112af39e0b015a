"""The models that an update runs, by role."""

from dataclasses import dataclass

from hjd_al.config.settings import Settings
from hjd_al.evidence.sources import create_model_sources
from hjd_al.explanations import uses_explainer


@dataclass(frozen=True)
class ActiveModel:
    name: str
    is_local: bool = True


def get_active_models(settings: Settings) -> dict[str, ActiveModel]:
    """Return the models by role, omitting those that are configured but never run."""
    models = {}
    if uses_explainer(settings):
        models["explainer"] = ActiveModel(settings.explainer.model, settings.explainer.is_local)
    for source in create_model_sources(settings):
        if source.is_enabled():
            models[source.name] = ActiveModel(source.model_name, source.is_local)
    if settings.predictor.kind != "head":
        models["predictor"] = ActiveModel(settings.predictor_model)
    return models
