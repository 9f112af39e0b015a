"""Synthetic items and annotators with known true distributions."""

from dataclasses import replace

import numpy as np
from scipy.special import expit, softmax

from hjd_al.estimation.data import EncodedVotes, Evidence
from hjd_al.estimation.fitting import estimate_calibrated, estimate_smoothed
from hjd_al.stats.metrics import compute_kl_divergence


class SyntheticDataset:
    """Items whose true MJDs depend on latent logits, which the judge and the features measure with noise."""

    def __init__(self, item_count=400, votes_per_item=3, seed=0, concentration=6, bias=(0, 0, 0)):
        self.rng = rng = np.random.default_rng(seed)
        self.signal = rng.normal(size=(item_count, 3))
        self.true_mjds = np.array(
            [rng.dirichlet(concentration * means + 1e-9) for means in softmax(self.signal + bias, axis=1)]
        )
        self.counts = rng.multinomial(votes_per_item, self.true_mjds)
        self.judge_scores = self.signal + rng.normal(0, 0.5, (item_count, 3))
        self.features = np.hstack([self.signal, rng.normal(size=(item_count, 20))])

    def select_items(self, rows):
        for name in ("signal", "true_mjds", "counts", "judge_scores", "features"):
            setattr(self, name, getattr(self, name)[rows])

    def build_votes(self):
        return EncodedVotes.from_counts(self.counts)

    def build_evidence(self, shifts=None, **overrides):
        votes = self.build_votes()
        item_count = len(self.true_mjds)
        if shifts:
            votes = replace(votes, explanation_shifts=shifts(votes.item_indices, votes.label_indices))
        evidence = Evidence(
            votes,
            np.arange(item_count),
            np.ones(item_count, bool),
            {"judge": self.judge_scores},
            {"text": self.features},
        )
        return replace(evidence, **overrides)

    def run_estimator(self, cross_validate=True, **overrides):
        return estimate_calibrated(
            self.build_evidence(**overrides), np.arange(len(self.true_mjds)) % 5 if cross_validate else None
        )

    def compute_kl(self, mjds):
        return compute_kl_divergence(self.true_mjds, mjds).mean()

    def compute_smoothed_kl(self):
        return self.compute_kl(estimate_smoothed(self.build_evidence()).mjds)

    def compute_coverage(self, estimates):
        low, high = np.moveaxis(estimates.intervals, -1, 0)
        return ((low <= self.true_mjds) & (self.true_mjds <= high)).mean()


class SyntheticTeamDataset(SyntheticDataset):
    """A crowd of 300 annotators with random effects.

    `annotator_count` of them cast 3 votes per item in total, and each guest casts 10 votes.
    """

    def __init__(self, annotator_count, guest_count=0, item_count=120, seed=0, effect_sd=0.9):
        super().__init__(item_count, seed=seed)
        self.annotator_probabilities = softmax(
            np.log(self.true_mjds + 1e-9) + self.rng.normal(0, effect_sd, (300, 1, 3)), axis=2
        )
        self.true_mjds = self.annotator_probabilities.mean(0)
        pairs = [
            (item, annotator)
            for item in range(item_count)
            for annotator in self.rng.choice(annotator_count, 3, replace=False)
        ]
        pairs += [
            (item, annotator_count + guest)
            for guest in range(guest_count)
            for item in self.rng.choice(item_count, 10, replace=False)
        ]
        self.item_indices, self.annotator_indices = np.array(pairs).T
        self.label_indices = self.rng.multinomial(
            1, self.annotator_probabilities[self.annotator_indices, self.item_indices]
        ).argmax(1)

    def build_votes(self):
        annotator_indices = np.unique(self.annotator_indices, return_inverse=True)[1]
        return EncodedVotes.from_indices(
            self.item_indices, self.label_indices, annotator_indices, np.ones((len(annotator_indices), 3), bool)
        )

    def estimate_without_annotators(self):
        """Return the estimates when every vote is attributed to a distinct annotator."""
        return self.run_estimator(cross_validate=False, votes=EncodedVotes.from_counts(self.build_evidence().counts))


class SyntheticRatingDataset(SyntheticDataset):
    """Ratings from a cumulative logit model with per-annotator thresholds, unlike the estimator's model.

    If `annotator_count` is None, every vote has a distinct annotator.
    """

    def __init__(self, item_count=400, votes_per_item=3, seed=0, point_count=7, annotator_count=None):
        self.rng = rng = np.random.default_rng(seed)
        self.scale = np.arange(1.0, point_count + 1)
        position = rng.normal(0, 1.8, (item_count, 1))
        shift = rng.normal(0, 1, (200, 1, 1))
        threshold_scale = rng.lognormal(0, 0.25, (200, 1, 1))
        thresholds = np.r_[-np.inf, np.linspace(-4, 4, point_count + 1)[1:-1], np.inf]
        probabilities = np.diff(
            expit((threshold_scale * thresholds + shift - position) / rng.lognormal(-0.5, 0.3, (item_count, 1))), axis=2
        )
        self.true_mjds = probabilities.mean(0)
        self.team_votes = None
        self.counts = rng.multinomial(votes_per_item, self.true_mjds)
        self.judge_scores = (position + rng.normal(0, 1.2, (item_count, 1))) * self.scale + rng.normal(
            0, 1, (item_count, point_count)
        )
        self.features = np.hstack([position + rng.normal(0, 2, (item_count, 1)), rng.normal(size=(item_count, 20))])
        if annotator_count:
            item_indices = np.repeat(np.arange(item_count), votes_per_item)
            annotator_indices = rng.random((item_count, annotator_count)).argsort(1)[:, :votes_per_item].ravel()
            self.team_votes = (
                item_indices,
                rng.multinomial(1, probabilities[annotator_indices, item_indices]).argmax(1),
                annotator_indices,
            )

    def build_votes(self):
        if self.team_votes is None:
            return super().build_votes()
        return EncodedVotes.from_indices(*self.team_votes, np.ones((len(self.team_votes[0]), len(self.scale)), bool))

    def build_evidence(self, shifts=None, **overrides):
        return super().build_evidence(shifts, **{"scale": self.scale} | overrides)

    def compute_mean_rating_coverage(self, estimates):
        true_means = self.true_mjds @ self.scale
        return ((estimates.mean_ratings[:, 1] <= true_means) & (true_means <= estimates.mean_ratings[:, 2])).mean()


def build_lead_votes(lead_probabilities, crowd_probabilities, rng):
    """Return two votes per item: one by annotator 0, the lead, and one by an annotator who casts no other."""
    item_count, label_count = crowd_probabilities.shape
    items = np.tile(np.arange(item_count), 2)
    annotators = np.r_[np.zeros(item_count, int), 1 + np.arange(item_count)]
    labels = rng.multinomial(1, np.vstack([lead_probabilities, crowd_probabilities])).argmax(1)
    return EncodedVotes.from_indices(items, labels, annotators, np.ones((len(items), label_count), bool))
