"""The posterior of items without votes, each given exactly the sources that scored it."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy.special import softmax

from hjd_al.config.sources import ENCODER_OUTPUTS
from hjd_al.estimation.data import EncodedVotes, Evidence
from hjd_al.estimation.fitted_model import FittedModel
from hjd_al.estimation.posterior_summary import PosteriorSummary
from hjd_al.estimation.source_subsets import compute_scored_masks
from hjd_al.stats.metrics import compute_kl_divergence
from hjd_al.stats.posterior import normalize_rows
from hjd_al.util.arrays import Floats, Ints

_SAMPLE_ITEM_COUNT = 300
_VARIANCE_DRAW_COUNT = 64
_MAX_RAW_WEIGHT = 0.5


def build_unvoted_evidence(text_hashes: Ints, label_count: int) -> Evidence:
    """Return evidence without votes or scores. A text that was in the fit gets the heads' left-out scores."""
    no_votes = EncodedVotes.from_counts(np.zeros((len(text_hashes), label_count), int))
    return Evidence(no_votes, text_hashes, train=np.ones(len(text_hashes), bool))


def select_unvoted_rows(evidence: Evidence, rows: Ints, sources: tuple[str, ...]) -> Evidence:
    """Return the outputs of `sources` for `rows` of `evidence`, without the votes."""
    return replace(
        build_unvoted_evidence(evidence.text_hashes[rows], evidence.counts.shape[1]),
        scores={name: values[rows] for name, values in evidence.scores.items() if name in sources},
        features={name: values[rows] for name, values in evidence.features.items() if name in sources},
    )


@dataclass(frozen=True)
class UnvotedItemModel:
    """A subtask's fitted model, with a cache of its restrictions to subsets of the sources."""

    model: FittedModel
    batch_invariant: bool = False  # see `FittedModel.compute_item_means`
    _models_by_sources: dict[tuple[str, ...], FittedModel] = field(default_factory=dict)

    def list_item_sources(self, evidence: Evidence) -> list[tuple[str, ...]]:
        """Return, for each item, the names of the calibrated sources that scored it."""
        masks = compute_scored_masks(evidence)
        names = [name for name in self.model.calibration_sample.scored_masks if name in masks]
        return [tuple(name for name in names if masks[name][row]) for row in range(len(evidence.text_hashes))]

    def restrict_to_sources(self, sources: tuple[str, ...]) -> FittedModel:
        if sources not in self._models_by_sources:
            self._models_by_sources[sources] = self.model.restrict_to_sources(set(sources))
        return self._models_by_sources[sources]

    def predict_mjds(
        self, evidence: Evidence, *, group: tuple[str, str] | None = None, annotator_key: int | None = None
    ) -> PosteriorSummary:
        """Return each item's posterior, ignoring any votes. The keywords are those of `FittedModel.predict_mjds`."""
        rows_by_sources = self._group_rows(evidence)
        summaries = [
            self.restrict_to_sources(sources).predict_mjds(
                select_unvoted_rows(evidence, rows, sources), group=group, annotator_key=annotator_key
            )
            for sources, rows in rows_by_sources.items()
        ]
        arrays: list[Any] = [
            None if parts[0] is None else np.concatenate(parts) for parts in zip(*summaries, strict=True)
        ]
        return PosteriorSummary(*arrays).select_rows(np.argsort(np.concatenate(list(rows_by_sources.values()))))

    def compute_means(self, evidence: Evidence) -> Floats:
        """Return each item's posterior mean, shape (n_items, n_labels), without the cost of its intervals."""
        means = np.empty(evidence.counts.shape)
        for sources, rows in self._group_rows(evidence).items():
            means[rows] = self._compute_subset_means(select_unvoted_rows(evidence, rows, sources), sources)
        return means

    def combine_with_predictor(self, evidence: Evidence, predictor_mjds: Floats) -> Floats:
        """Return the target population's final estimates. Both arrays have shape (n_items, n_labels).

        The predictor was distilled from all sources, so it knows part of what an item's missing sources would say. Its
        log-ratio to the prior from the text alone is added to the posterior mean. As in a normal model, it is weighted
        by the share of that prior's variance that the item's sources leave, which is 1 if only the encoder scored it.
        """
        combined = predictor_mjds.copy()
        for sources, rows in self._group_rows(evidence).items():
            text_sources = tuple(name for name in sources if name in ENCODER_OUTPUTS)
            if text_sources == sources:
                continue
            subset = select_unvoted_rows(evidence, rows, sources)
            mjds = self._compute_subset_means(subset, sources)
            if self.model.calibration_sample.scored_masks.keys() - {*sources, *ENCODER_OUTPUTS}:
                text_mjds = self._compute_subset_means(subset, text_sources)
                weight = min(1, self._compute_variance(sources) / self._compute_variance(text_sources))
                mjds = normalize_rows(mjds * (predictor_mjds[rows] / text_mjds) ** weight)
            combined[rows] = self._shrink_to_raw_scores(mjds, subset, sources)
        return combined

    def _compute_subset_means(self, evidence: Evidence, sources: tuple[str, ...]) -> Floats:
        return self.restrict_to_sources(sources).compute_item_means(evidence, batch_invariant=self.batch_invariant)

    def _shrink_to_raw_scores(self, mjds: Floats, evidence: Evidence, sources: tuple[str, ...]) -> Floats:
        """Shrink `mjds` toward the probabilities of the level source that is closest to them (James-Stein).

        The weight is the share of their KL on the training items that the fit's sampling error explains. It is near 0
        for a miscalibrated source, and the shift is never larger than that error.
        """
        model = self.restrict_to_sources(sources)
        sample = model.calibration_sample
        kl_by_source = {}
        for name in (name for name in model.level_source_names if name in sources):
            rows = np.flatnonzero(sample.scored_masks[name])[:_SAMPLE_ITEM_COUNT]
            scaler = model.transform.scalers[name]
            logits = sample.scores[rows, :, sample.score_names.index(name)] * scaler.sd + scaler.label_means
            fitted_mjds = model.population.compute_mean(sample.compute_item_priors(model.prior, rows))
            kl_by_source[name] = compute_kl_divergence(fitted_mjds, softmax(logits, axis=1)).mean()
        if not kl_by_source:
            return mjds
        name = min(kl_by_source, key=kl_by_source.__getitem__)
        sampling_kl = (mjds.shape[1] - 1 + len(model.prior.score_names)) * sample.parameter_kl
        weight = sampling_kl / max(kl_by_source[name], sampling_kl / _MAX_RAW_WEIGHT)
        return np.asarray((1 - weight) * mjds + weight * softmax(evidence.scores[name], axis=1))

    def _compute_variance(self, sources: tuple[str, ...]) -> float:
        """Return the mean prior variance of the training items' label probabilities, given `sources`."""
        model = self.restrict_to_sources(sources)
        rows = np.arange(len(model.calibration_sample.scores))[:_SAMPLE_ITEM_COUNT]
        priors = model.calibration_sample.compute_item_priors(model.prior, rows)
        return float(priors.draw_samples(np.random.default_rng(0), _VARIANCE_DRAW_COUNT).var(0).mean())

    def _group_rows(self, evidence: Evidence) -> dict[tuple[str, ...], Ints]:
        rows_by_sources = defaultdict(list)
        for row, sources in enumerate(self.list_item_sources(evidence)):
            rows_by_sources[sources].append(row)
        return {sources: np.array(rows) for sources, rows in rows_by_sources.items()}
