import math

import pytest

from hjd_al.campaign import continuous_runner, polling
from hjd_al.campaign import round as round_module
from hjd_al.pipeline.fingerprint import compute_input_fingerprint
from hjd_al.project import Project
from hjd_al.schemas import MJDPrecision, UpdateSummary
from hjd_al.storage import Store
from hjd_al.storage.results import ItemEstimate
from tests.fakes import LABELS


class DirichletUpdate:
    """Replaces `Update` with the posterior under a uniform Dirichlet prior, which takes a millisecond."""

    def __init__(self, context, cross_validate=True):
        self.context = context
        self.seconds = {}

    def explain_sample(self, min_explanations):
        return {}

    def store_explanations(self, summary, should_stop=None):
        return summary

    def ensure_estimates(self):
        store = self.context.store
        fingerprint = compute_input_fingerprint(self.context.settings, store)
        estimates = {}
        for voted_item in store.ledger.list_voted_items():
            labels = [vote.label for vote in voted_item.votes]
            concentration = len(labels) + 1
            mjd = {label: (labels.count(label) + 1 / 3) / concentration for label in LABELS}
            gain = (1 - sum(share**2 for share in mjd.values())) / (concentration + 1) ** 2
            estimates[voted_item.item.key] = ItemEstimate(mjd, None, [], None, gain, vote_count=len(labels))
        vote_count = sum(estimate.vote_count for estimate in estimates.values())
        precision = MJDPrecision(
            error=0.2 / math.sqrt(vote_count / len(estimates)), interval_width=0.5, mean_interval_width=None
        )
        summary = UpdateSummary(
            items=len(estimates), votes=vote_count, estimator="votes", explanations={}, precision=precision
        )
        with store.write_transaction():
            store.results.save_results(fingerprint, estimates, summary, None)
        return summary


@pytest.fixture
def no_reports(monkeypatch):
    monkeypatch.setattr(Project, "_refresh_report", lambda self: None)
    monkeypatch.setattr(Store, "create_snapshot", lambda self, name: None)


@pytest.fixture
def fast_update(monkeypatch, embeddings, no_reports):
    monkeypatch.setattr(round_module, "Update", DirichletUpdate)
    monkeypatch.setattr(continuous_runner, "Update", DirichletUpdate)
    monkeypatch.setattr(polling, "POLL_INTERVAL_SECONDS", 0.001)
