"""Accuracy baselines from other libraries. Each is smoothed by the amount that best fits the reference."""

import numpy as np
import pandas as pd
from crowdkit.aggregation import MACE, DawidSkene

from hjd_al.stats.metrics import compute_cross_entropy
from hjd_al.util.arrays import Floats
from scripts.benchmarks.corpora import Corpus


def run_aggregation_baselines(corpus: Corpus) -> dict[str, Floats]:
    """Return the (n_items, n_labels) estimates of Crowd-Kit's annotator-aware methods, by method name."""
    votes = _build_vote_frame(corpus)
    labels = list(range(len(corpus.labels)))
    models = {"Dawid-Skene": DawidSkene(n_iter=100), "MACE": MACE()}
    return {
        name: _smooth_optimally(model.fit(votes).probas_.sort_index()[labels].to_numpy(), corpus)
        for name, model in models.items()
    }


def _build_vote_frame(corpus: Corpus) -> pd.DataFrame:
    rows = [(row, v.annotator, corpus.labels.index(v.label)) for row, r in enumerate(corpus.records) for v in r.votes]
    return pd.DataFrame(rows, columns=["task", "worker", "label"])


def _smooth_optimally(estimate: Floats, corpus: Corpus) -> Floats:
    reference = corpus.compute_reference()
    counts = corpus.count_votes().sum(0)
    candidates: list[Floats] = [
        (1 - weight) * estimate + weight * counts / counts.sum() for weight in np.linspace(0, 1, 101)
    ]
    return min(candidates, key=lambda candidate: float(compute_cross_entropy(reference, candidate).mean()))
