"""Run a corpus through the Python API, and score the estimates against its reference."""

from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from hjd_al import Project
from hjd_al.analysis.evaluation import measure_equivalent_votes
from hjd_al.config.model_sets import SENTENCE_MODEL
from hjd_al.schemas import CrossValidation
from hjd_al.stats.metrics import compute_cross_entropy, compute_distance_correlation, compute_kl_divergence
from hjd_al.stats.smoothing import smooth_nominal_with_oracle
from hjd_al.util.arrays import Floats
from scripts.benchmarks.corpora import Corpus
from scripts.benchmarks.harness import build_model_settings
from scripts.cli_helpers import read_jsonl


@dataclass(frozen=True)
class ProjectRun:
    """One project's results. The rows of `mjds` and `intervals` follow the records of `corpus`."""

    corpus: Corpus
    mjds: Floats
    intervals: Floats
    cross_validation: CrossValidation

    def compute_kl(self) -> float:
        return float(compute_kl_divergence(self.corpus.compute_reference(), self.mjds).mean())

    def compute_smoothed_kl(self) -> float:
        reference = self.corpus.compute_reference()
        return float(
            compute_kl_divergence(reference, smooth_nominal_with_oracle(self.corpus.count_votes(), reference)).mean()
        )

    def compute_correlation(self) -> float:
        """Return the distance correlation between the MJDs and the reference."""
        return float(
            compute_distance_correlation(self.corpus.compute_reference(), self.mjds, np.ones((1, len(self.mjds))))[0]
        )

    def compute_log_loss(self) -> float:
        return float(compute_cross_entropy(self.corpus.compute_reference(), self.mjds).mean())

    def compute_coverage(self) -> float:
        reference = self.corpus.compute_reference()
        return float(((self.intervals[..., 0] <= reference) & (reference <= self.intervals[..., 1])).mean())

    def compute_equivalent_votes(self) -> float:
        equivalent_votes = measure_equivalent_votes(
            self.corpus.count_reference_votes(), compute_kl_divergence(self.corpus.compute_reference(), self.mjds)
        )
        return np.nan if equivalent_votes is None else equivalent_votes


def run_project(corpus: Corpus, *, use_judge: bool, encoder_model: str = SENTENCE_MODEL) -> ProjectRun:
    """Update a temporary project with the items and votes of `corpus`, and return its results.

    The explainer is off and human explanations are omitted, so that every draw reuses the cached model outputs.
    """
    records = corpus.records
    settings = build_model_settings(corpus, use_judge=use_judge, encoder_model=encoder_model)
    settings["estimator.use_judge_level"] = "false"  # the benchmark judge_level measures it
    with TemporaryDirectory() as directory, Project.create(directory, corpus.task, settings=settings) as project:
        project.add({"id": record.id, **record.fields} for record in records)
        project.add_votes(
            {"item_id": record.id, "annotator": vote.annotator, "label": vote.label}
            for record in records
            for vote in record.votes
        )
        cross_validation = project.update().proof
        project.export(export_path := Path(directory, "export.jsonl"))
        rows = {row["id"]: row for row in read_jsonl(export_path)}
    assert cross_validation is not None
    mjds, intervals = (
        np.array([[rows[record.id][key][label] for label in corpus.labels] for record in records])
        for key in ("mjd", "mjd_interval")
    )
    return ProjectRun(corpus, mjds, intervals, cross_validation)
