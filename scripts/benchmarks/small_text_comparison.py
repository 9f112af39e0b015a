"""Retrain and select in round 10, beside small-text. ConvAbuse's dev split is the pool, and its test split scores."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from small_text import LABEL_UNLABELED, SklearnClassifierFactory, SklearnDataset, TextDataset
from small_text.integrations.transformers.classifiers.factories import SetFitClassificationFactory
from small_text.integrations.transformers.classifiers.setfit import SetFitModelArguments

from hjd_al import Progress, Project
from hjd_al.config.model_sets import SENTENCE_MODEL
from hjd_al.models.encoders import Encoders
from hjd_al.stats.metrics import compute_cross_entropy
from scripts.benchmarks import corpora
from scripts.benchmarks.harness import BenchmarkContext
from scripts.benchmarks.speed_baselines import run_small_text_round
from scripts.benchmarks.timing import create_replay_backend, print_speedup

MEASURED_ROUND = 10
SETFIT_ITERATIONS = 5  # its default, all pairs of items, takes about 30 times as long


def compare_learners(bench: BenchmarkContext) -> None:
    """Compare time and cross-entropy. The LLMs are off, so both sides use the same votes and sentence model."""
    pool, test = (corpora.read_convabuse_crowd(bench.data_directory, split) for split in ("dev", "test"))
    pool, test = (
        corpus.with_records([r for r in corpus.records if r.fields["message"].strip()]) for corpus in (pool, test)
    )
    pool_texts = {record.fields["message"].casefold() for record in pool.records}
    test = test.with_records(
        [record for record in test.records if record.fields["message"].casefold() not in pool_texts]
    )
    task = {"labels": pool.labels, "fields": ["message"], "question": "How abusive is the message?"}
    settings = {"judge.model": "", "explainer.model": "", "holdout.share": 0, "encoder.model": SENTENCE_MODEL}
    with Project.create(bench.create_empty_directory("speed-retrain"), task, settings=settings) as project:
        project.add({"id": record.id, **record.fields} for record in pool.records)
        backend = create_replay_backend(
            project, {r.id: [r.reference_counts.get(label, 0) for label in pool.labels] for r in pool.records}
        )
        seconds = [project.round(board=backend, now=True).seconds for _ in range(MEASURED_ROUND)][-1]
        probabilities = np.array(
            [list(row["prediction"].values()) for row in project.predictions(r.fields for r in test.records)]
        )
        voted_items = project.store.ledger.list_voted_items()
        texts = [r.fields["message"] for r in pool.records + test.records]
        embeddings = Encoders(project.cache, Progress()).embed_texts(project.settings.encoder_model, texts)
    our_seconds = seconds["retrain"] + seconds["select"]
    loss = compute_cross_entropy(test.compute_reference(), probabilities).mean()
    labeled_indices = np.array([voted_item.item.key - 1 for voted_item in voted_items])
    labels = np.full(len(texts), LABEL_UNLABELED)
    labels[labeled_indices] = [
        np.argmax([sum(vote.label == label for vote in voted_item.votes) for label in pool.labels])
        for voted_item in voted_items
    ]
    for name, factory, dataset_class, rows in _list_baselines(
        texts, embeddings, len(pool.labels), project.settings.encoder_model
    ):
        pool_dataset, test_dataset = (
            dataset_class(rows[span], labels[span], target_labels=np.arange(len(pool.labels)))
            for span in (slice(len(pool.records)), slice(len(pool.records), None))
        )
        baseline_seconds, classifier = run_small_text_round(factory, pool_dataset, labeled_indices)
        baseline_loss = compute_cross_entropy(test.compute_reference(), classifier.predict_proba(test_dataset)).mean()
        print_speedup(
            f"retrain and select, against {name}",
            our_seconds,
            baseline_seconds,
            f"cross-entropy {loss:.3f} against {baseline_loss:.3f}",
        )


def _list_baselines(
    texts: list[str], embeddings: Any, label_count: int, model: str
) -> Iterator[tuple[str, Any, Any, Any]]:
    """Yield (name, classifier factory, data set class, input rows) for each small-text baseline."""
    tuned = LogisticRegressionCV(cv=3, scoring="neg_log_loss", max_iter=500)
    for name, estimator, features in (
        ("logistic regression on TF-IDF", LogisticRegression(), TfidfVectorizer().fit_transform(texts)),
        ("logistic regression on the embeddings", LogisticRegression(), embeddings),
        ("the same, with its penalty cross-validated", tuned, embeddings),
    ):
        yield name, SklearnClassifierFactory(estimator, label_count), SklearnDataset, features
    arguments = SetFitModelArguments(model, num_iterations=SETFIT_ITERATIONS)
    yield "SetFit", SetFitClassificationFactory(arguments, label_count), TextDataset, texts
