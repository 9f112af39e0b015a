"""List the sources of evidence of a question."""

from hjd_al.config.settings import Settings
from hjd_al.config.sources import JUDGE_ROLES
from hjd_al.evidence.base import ENCODE_STEP, EvidenceSource
from hjd_al.evidence.encoder import EncoderSource
from hjd_al.evidence.judge import ExplanationJudgeSource, ZeroShotJudgeSource
from hjd_al.evidence.permutation_ensemble import PermutationEnsembleSource
from hjd_al.questions import get_question
from hjd_al.storage import Store
lazy from hjd_al.evidence.external_scores import ExternalScoreSource

# The main judge runs last, because its score test fits the estimator to the scores of all other sources.
SOURCE_STEPS = (ENCODE_STEP, *reversed(JUDGE_ROLES))


def create_model_sources(settings: Settings) -> list[EvidenceSource]:
    """Return the judges and the encoder, including those that are not enabled."""
    main_role, *other_roles = JUDGE_ROLES
    main_judge_class = PermutationEnsembleSource if settings.estimator.kind == "paper" else ExplanationJudgeSource
    return [
        main_judge_class(settings, main_role),
        *(ZeroShotJudgeSource(settings, role) for role in other_roles),
        EncoderSource(settings),
    ]


def create_enabled_sources(settings: Settings, store: Store) -> list[EvidenceSource]:
    """Return the sources that an update runs, in the order in which it runs them and adds their arrays."""
    question = get_question(settings.task)
    sources = [source for source in create_model_sources(settings) if source.is_enabled()]
    sources += [ExternalScoreSource(name, question, store.scores, store.items) for name in store.scores.list_names()]
    return sorted(sources, key=lambda source: SOURCE_STEPS.index(source.step))
