"""How many items of a rare label the "target-label" selector finds, and whether `shares` stays unbiased under it.

Each campaign selects 9 rounds with the default held-out share and no judge. An item gets up to 3 of its recorded
votes, each as a new annotator's, and has the label if most of all its votes do.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

from hjd_al.config.model_sets import SENTENCE_MODEL
from hjd_al.estimation.data import JUDGE
from hjd_al.project import Project
from hjd_al.selection.batch import select_next_batch
from hjd_al.util.arrays import Floats
from scripts.benchmarks import corpora, crowds
from scripts.benchmarks.corpora import Corpus, CorpusVote, build_custom_corpus, build_record
from scripts.benchmarks.harness import BenchmarkContext, main, print_row
from scripts.benchmarks.worth import create_experiment

ROUND_COUNT = 9
VOTES_PER_ITEM = 3
_NOT_ABUSIVE_LABELS = ("not abusive", "ambiguous")


def read_binary_convabuse(data_directory: Path) -> Corpus:
    """Read both splits, with the three degrees of abuse as one label."""
    labels = ("not abusive", "abusive")
    records = [
        build_record(
            f"{split}-{record.id}",
            record.fields,
            [CorpusVote(v.annotator, labels[v.label not in _NOT_ABUSIVE_LABELS]) for v in record.reference_votes],
        )
        for split in ("dev", "test")
        for record in corpora.read_convabuse_crowd(data_directory, split).records
    ]
    return build_custom_corpus(labels, "Is the user's message abusive?", records)


def run_campaign(bench: BenchmarkContext, corpus: Corpus, round_size: int, seed: int) -> tuple[float, ...]:
    """Return the number of selected items that have the last label, and its share by `shares` with the interval."""
    label = corpus.labels[-1]
    records = {record.id: record for record in corpus.records}
    settings = {
        "seed": seed,
        "selector.kind": "target-label",
        "selector.label": label,
        "round.size": round_size,
        "round.top_up": 0,
        "budget.votes": ROUND_COUNT * round_size * VOTES_PER_ITEM,
        "judge.model": "",
        "encoder.model": SENTENCE_MODEL,
    }
    rng = np.random.default_rng(seed)
    selected_ids: list[str] = []
    with Project.create(bench.create_empty_directory("rare-labels"), corpus.task, settings=settings) as project:
        project.add({"id": record.id, **record.fields} for record in corpus.records)
        store = project.store
        for round_number in range(1, ROUND_COUNT + 1):
            select_next_batch(project._build_context(store))
            keys = [request.item for request in store.campaign.list_requests() if request.round == round_number]
            ids = [item.id for item in store.items.get_items(keys)]
            project.add_votes(
                {"item_id": key, "annotator": f"{key} {index}", "label": records[key].reference_votes[index].label}
                for key in ids
                for index in rng.permutation(len(records[key].reference_votes))[:VOTES_PER_ITEM]
            )
            selected_ids += ids
        share = project.shares().shares[label]
    reference = corpus.with_records([records[key] for key in selected_ids]).compute_reference()[:, -1]
    return float((reference > 0.5).sum()), len(selected_ids), share.value, share.low, share.high


def measure_selector(load: Callable[[Path], Corpus], round_size: int, bench: BenchmarkContext) -> None:
    corpus = load(bench.data_directory)
    reference = corpus.compute_reference()[:, -1]
    results = [run_campaign(bench, corpus, round_size, seed) for seed in range(bench.draw_count)]
    found, selected, shares, lows, highs = np.transpose(results)
    ratios = found / selected / (reference > 0.5).mean()
    print_row(
        f"{found.mean():.0f} of the pool's {(reference > 0.5).sum()} among {selected.mean():.0f} of {len(reference)}",
        f"{ratios.mean():.2f} ± {ratios.std(ddof=1):.2f} times chance",
        f"share {shares.mean():.1%} ± {shares.std(ddof=1):.1%}, true {reference.mean():.1%}",
        f"covered in {((lows <= reference.mean()) & (reference.mean() <= highs)).sum()} of {len(results)}",
    )


def compare_cold_starts(bench: BenchmarkContext) -> None:
    """Compare the AUC of the judge with that of the similarity to the label's name."""
    for name, label, negative_count in (("hs-brexit", "hateful", 1), ("convabuse", "strongly abusive", 2)):
        experiment = create_experiment(bench, crowds.CROWDS[name](bench.data_directory), use_judge=True)
        corpus = experiment.corpus
        is_positive = corpus.compute_reference()[:, negative_count:].sum(1) > 0.5
        with Project.create(bench.create_empty_directory("rare-labels"), corpus.task) as project:
            embed = partial(project._build_context(project.store).models.encoders.embed_texts, SENTENCE_MODEL)
            embeddings: Floats = np.array([embed(list(record.fields.values())).sum(0) for record in corpus.records])
            similarities = embeddings @ embed([label])[0]
        judge_scores = experiment.evidence.scores[JUDGE][:, corpus.labels.index(label)]
        print_row(name, *(roc_auc_score(is_positive, scores) for scores in (similarities, judge_scores)))


if __name__ == "__main__":
    main(
        __doc__,
        {
            "convabuse": partial(measure_selector, read_binary_convabuse, 50),
            "hs-brexit": partial(measure_selector, crowds.read_hs_brexit, 25),
            "cold-start": compare_cold_starts,
        },
    )
