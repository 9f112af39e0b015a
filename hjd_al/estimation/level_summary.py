"""How far the sources' level moved a question's overall label shares, and whether it conflicts with the votes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hjd_al.questions import Question
from hjd_al.schemas import JudgeLevel, LevelShares
from hjd_al.util.arrays import Floats

LEVEL_SIGNIFICANCE = 0.05


@dataclass(frozen=True)
class LevelEffect:
    """The level's effect on one subtask.

    Attributes:
        shares: Shape (n_subtask_labels, 3). The training items' mean MJD from the votes alone, at the sources' level,
            and as estimated from both.
    """

    source_names: list[str]
    shares: Floats
    p_value: float


def summarize_level_effects(question: Question, effects: Sequence[LevelEffect | None]) -> JudgeLevel:
    """Combine `effects`, which has an entry for each subtask. The p-value has a Bonferroni correction."""
    effect_by_subtask = {index: effect for index, effect in enumerate(effects) if effect}
    if question.is_multilabel:
        shares = {question.labels[index]: effect.shares[0] for index, effect in effect_by_subtask.items()}
    else:
        shares = dict(zip(question.labels, effects[0].shares, strict=True)) if effects[0] else {}
    p_values = [effect.p_value for effect in effect_by_subtask.values()]
    p_value = min(1, len(p_values) * min(p_values)) if p_values else None

    def build_level_shares(label: str) -> LevelShares:
        """Average over both orders of a pair, because the canonical order is arbitrary."""
        votes, sources, estimate = np.mean([shares[label], shares[question.swap_label(label)]], axis=0)
        return LevelShares(votes=votes, sources=sources, estimate=estimate)

    return JudgeLevel(
        sources=list(dict.fromkeys(name for effect in effect_by_subtask.values() for name in effect.source_names)),
        shares={label: build_level_shares(label) for label in shares},
        p_value=p_value,
        differs=p_value is not None and p_value < LEVEL_SIGNIFICANCE,
    )
