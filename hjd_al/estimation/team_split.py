"""The MJD under `population = "team"`: the label shares among the members' votes, of which some are missing.

Observed votes enter as they are. Only missing votes are drawn from the posterior predictive distribution.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import softmax

from hjd_al.estimation.copies import count_repeats
from hjd_al.estimation.data import EncodedVotes, Evidence
from hjd_al.estimation.hierarchical_model import DesignData
from hjd_al.estimation.population import AnnotatorMixture, split_into_types
from hjd_al.estimation.posterior_summary import PosteriorPredictive
from hjd_al.schemas import TeamCoverage
from hjd_al.stats.metrics import compute_kl_divergence
from hjd_al.stats.posterior import Posterior, normalize_rows
from hjd_al.util.arrays import Floats, Ints, Mask

_FORECAST_VOTE_COUNTS = (0, 1, 2, 3, 4, 5, 6, 7, 10, 15, 25)
_FORECAST_CELLS = 6000
_FORECAST_VOTES = 100_000
_MIN_FORECAST_ITEMS = 100
_FORECAST_DRAWS = 64


@dataclass(frozen=True)
class TeamPosterior:
    predictive: PosteriorPredictive
    votes: EncodedVotes  # all votes, with an annotator's repeats on copies of a text
    annotator_effects: Floats  # (n_annotators, n_labels), in logits
    training_members: Ints  # the other annotators must not affect the MJDs on which the predictor is trained

    def draw_splits(self, items: Ints, draw_count: int) -> tuple[Floats, Floats]:
        """Return the expected split, (n_items, n_labels), and draws of it, (n_draws, n_items, n_labels).

        `items` is sorted, and has only training items, only held-out items, or only items without votes.
        """
        rng = np.random.default_rng(2)
        votes = self.votes
        vote_indices = np.flatnonzero(np.isin(votes.item_indices, items))
        rows = np.searchsorted(items, votes.item_indices[vote_indices])
        is_held_out = len(vote_indices) > 0 and not self.predictive.evidence.train[items[0]]
        members = np.arange(len(self.annotator_effects)) if is_held_out else self.training_members
        # As for a crowd, the mean is that of the fitted parameters, and the draws allow for their uncertainty.
        fitted_strengths = self.predictive.fit.compute_posterior(self.predictive.design, items).draw_samples(
            rng, draw_count
        )
        strengths = self._draw_strengths(items, draw_count)
        effect_scales = [parameters.effect_scale for parameters in self.predictive.prior_samples]
        exponents = np.repeat(effect_scales, len(strengths) // len(effect_scales))[:, None, None]

        weights = self._vote_weights[vote_indices]
        is_complete = votes.is_offered[vote_indices].all(1) & ~votes.logit_offsets[vote_indices].any(1)
        expected_counts = np.zeros(strengths.shape[1:])
        np.add.at(expected_counts, (rows, votes.label_indices[vote_indices]), weights * is_complete)
        drawn_counts = np.tile(expected_counts, (len(strengths), 1, 1))

        overall_shares = softmax(self.predictive.fit.parameters.bias)
        member_shares = normalize_rows(overall_shares * np.exp(self.annotator_effects[members]))
        for type_indices in split_into_types(member_shares, np.full(len(members), 1 / len(members))):
            is_of_type = np.isin(votes.annotator_indices[vote_indices], members[type_indices])
            missing_counts = len(type_indices) - np.bincount(rows, weights * is_of_type, len(items)).round().astype(int)
            incomplete_rows = np.flatnonzero(missing_counts)
            multipliers = member_shares[type_indices].mean(0) / overall_shares
            mean_probabilities = normalize_rows(fitted_strengths[:, incomplete_rows] * multipliers).mean(0)
            expected_counts[incomplete_rows] += missing_counts[incomplete_rows, None] * mean_probabilities
            probabilities = normalize_rows(strengths[:, incomplete_rows] * multipliers**exponents)
            drawn_counts[:, incomplete_rows] += rng.multinomial(missing_counts[incomplete_rows], probabilities)

        # A vote from before a new label or new guidelines moves to the labels that became likelier (maximal coupling).
        for index, row in zip(vote_indices[~is_complete], rows[~is_complete], strict=True):
            multipliers = np.exp(self.annotator_effects[votes.annotator_indices[index]])
            current = normalize_rows(strengths[:, row] * multipliers)
            earlier = normalize_rows((current + 1e-12) * np.exp(votes.logit_offsets[index]) * votes.is_offered[index])
            label = votes.label_indices[index]
            move_probabilities = np.maximum(1 - current[:, [label]] / earlier[:, [label]], 0)
            gains = np.maximum(current - earlier - 1e-9, 0)
            probabilities = move_probabilities * gains / np.maximum(gains.sum(1, keepdims=True), 1e-12)
            probabilities[:, label] = 0
            probabilities[:, label] = np.maximum(1 - probabilities.sum(1), 0)
            expected_counts[row] += self._vote_weights[index] * probabilities.mean(0)
            drawn_counts[:, row] += self._vote_weights[index] * rng.multinomial(1, probabilities)
        return normalize_rows(expected_counts), normalize_rows(drawn_counts)

    def count_members(self) -> tuple[Ints, Ints]:
        """Return each item's number of members, and the number of them who have not voted on it."""
        evidence = self.predictive.evidence
        is_held_out = evidence.counts.any(1) & ~evidence.train
        member_counts = np.where(is_held_out, len(self.annotator_effects), len(self.training_members))
        voter_counts = np.bincount(self.votes.item_indices, self._vote_weights, len(member_counts))
        return member_counts, member_counts - voter_counts.round().astype(int)

    def forecast_errors(self) -> tuple[dict[int, float], TeamCoverage]:
        """Return the expected KL by votes per item, and the statistics that `status` reports."""
        kl_by_votes, error_by_votes = forecast_team_split(
            self.predictive, self.annotator_effects[self.training_members]
        )
        _, missing_counts = self.count_members()
        missing_count = int(missing_counts[self.predictive.evidence.counts.any(1)].sum())
        return kl_by_votes, TeamCoverage(
            members=len(self.training_members), missing_votes=missing_count, error_by_votes=error_by_votes
        )

    @cached_property
    def _vote_weights(self) -> Floats:
        """Shape (n_votes,). The weights of a member's votes on copies of a text sum to 1."""
        return 1 / count_repeats(self.votes)

    def _draw_strengths(self, items: Ints, draw_count: int) -> Floats:
        """Draw the label probabilities of an annotator with zero effect, shape (n_draws, n_items, n_labels)."""
        label_count = self.annotator_effects.shape[1]
        population = replace(
            AnnotatorMixture.create_homogeneous(label_count),
            estimation_errors=self.predictive.population.estimation_errors,
        )
        draws = replace(self.predictive, population=population).draw_mjds(items, draw_count)
        return draws.reshape(-1, len(items), label_count)


def forecast_team_split(
    predictive: PosteriorPredictive, member_effects: Floats
) -> tuple[dict[int, float], dict[int, float]]:
    """Return the expected KL and the expected error of the most probable label's share, by votes per item.

    Simulates every member's vote, reveals a random subset, and estimates the split from it. `member_effects` has shape
    (n_members, n_labels). The largest key is the number of members, for which both values are 0.
    """
    rng = np.random.default_rng(0)
    design = predictive.design
    member_count, label_count = member_effects.shape
    item_count = max(_MIN_FORECAST_ITEMS, min(_FORECAST_CELLS // label_count, _FORECAST_VOTES // member_count))
    items = np.resize(rng.permutation(np.flatnonzero(design.evidence.counts.any(1))), item_count)
    multipliers = np.exp(member_effects)
    strengths = predictive.fit.compute_posterior(design, items).draw_samples(rng, 1)[0]
    member_votes = rng.multinomial(
        1, normalize_rows(strengths[:, None] * multipliers)
    )  # (n_items, n_members, n_labels)
    splits = member_votes.mean(1)
    reveal_order = rng.random((item_count, member_count)).argsort(1)

    kl_by_votes = {}
    error_by_votes = {}
    for vote_count in (count for count in _FORECAST_VOTE_COUNTS if count < member_count):
        is_revealed = reveal_order < vote_count
        posterior = _compute_revealed_posterior(predictive, items, member_votes, is_revealed, member_effects)
        draws = posterior.draw_samples(rng, _FORECAST_DRAWS)
        missing_votes = (draws * (~is_revealed / (draws @ multipliers.T) @ multipliers)).mean(0)
        estimates = ((member_votes * is_revealed[:, :, None]).sum(1) + missing_votes) / member_count
        kl_by_votes[vote_count] = float(compute_kl_divergence(splits, estimates).mean())
        error_by_votes[vote_count] = float(abs(estimates - splits)[np.arange(item_count), estimates.argmax(1)].mean())
    return kl_by_votes | {member_count: 0.0}, error_by_votes | {member_count: 0.0}


def _compute_revealed_posterior(
    predictive: PosteriorPredictive, items: Ints, member_votes: Ints, is_revealed: Mask, member_effects: Floats
) -> Posterior:
    """Return the posterior of `items` given the simulated votes in `is_revealed`, (n_items, n_members)."""
    rows, members = np.nonzero(is_revealed)
    if not len(rows):
        return predictive.fit.compute_posterior_from_counts(predictive.design, items, np.zeros_like(member_votes[:, 0]))
    is_offered = np.ones((len(rows), member_effects.shape[1]), bool)
    votes = EncodedVotes.from_indices(rows, member_votes[rows, members].argmax(1), members, is_offered)
    indices = np.arange(len(items))
    design = DesignData.from_evidence(
        Evidence(votes, indices, np.ones(len(items), bool), scale=predictive.evidence.scale)
    )
    design = replace(design, scores={name: scores[items] for name, scores in predictive.design.scores.items()})
    return predictive.fit.compute_posterior(design.with_effects(member_effects[votes.annotator_indices]), indices)
