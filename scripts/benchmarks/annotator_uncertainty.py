"""Measure the gain from knowing an annotator's uncertainty: other plausible labels, or a hedged explanation.

Nothing is fitted to the reference. The models see no explanation, so one run serves every draw of annotators.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.stats import bootstrap

from hjd_al.estimation.data import EncodedVotes, Evidence
from hjd_al.estimation.hierarchical_model import HierarchicalModel, fit_explanation_weight, fit_hierarchical_model
from hjd_al.estimation.scores import ScoreTransform
from hjd_al.estimation.target_population import AnnotatorSample
from hjd_al.pipeline.evidence_collection import EvidenceCollector
from hjd_al.project import Project
from hjd_al.runtime.context import create_context
from hjd_al.stats.metrics import compute_kl_divergence
from hjd_al.stats.posterior import normalize_rows
from hjd_al.task import MAIN_QUESTION
from hjd_al.util.arrays import Floats
from hjd_al.util.timing import Stopwatch
from scripts.benchmarks import corpora
from scripts.benchmarks.corpora import NLI_LABELS, Corpus, CorpusRecord, CorpusVote
from scripts.benchmarks.harness import BenchmarkContext, main, print_row

ANNOTATOR_COUNT = 3
_BASELINE_NAME = "one label a person"
_HEDGE_PATTERN = re.compile(
    r"\b(may|maybe|might|could|perhaps|possibl[ey]|probabl[ey]|likely|seems?|unclear|unsure|not sure|assum\w+)\b",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class UncertainAnswer:
    first_choice: CorpusVote
    selected_labels: list[str]  # includes the first choice


def run_livenli(bench: BenchmarkContext) -> None:
    corpus = corpora.read_livenli(bench.data_directory)
    zero_shot, records = _collect_zero_shot_evidence(bench, corpus)
    scored_rows = np.flatnonzero([sum(record.reference_counts.values()) for record in records])
    reference = corpus.with_records([records[row] for row in scored_rows]).compute_reference()
    print_row("First choice", "The estimator is given", "KL", "Change", "Its 95% interval over items")
    for first_choice, is_informed in {"a random tick": False, "drawn by the others' ticks": True}.items():
        kls = defaultdict(list)
        for seed in range(bench.draw_count):
            rng = np.random.default_rng(seed)
            answers_by_item = [_draw_answers(record, rng, is_informed=is_informed) for record in records]
            for name, model in _fit_variants(zero_shot, answers_by_item, rng).items():
                posterior = model.adjust_for_population(model.fit).compute_posterior(model.design, scored_rows)
                kls[name].append(
                    compute_kl_divergence(reference, AnnotatorSample(model).population.compute_mean(posterior))
                )
        for name, model_kls in kls.items():
            print_row(first_choice, name, *_format_comparison(np.array(model_kls), np.array(kls[_BASELINE_NAME])))


def _collect_zero_shot_evidence(bench: BenchmarkContext, corpus: Corpus) -> tuple[Evidence, list[CorpusRecord]]:
    """Return the models' evidence without explanations, and the records in the order of its rows."""
    one_vote_corpus = corpus.with_records(
        [replace(r, votes=(replace(r.reference_votes[0], explanation=""),)) for r in corpus.records]
    )
    with Project(bench.create_updated_project("livenli", one_vote_corpus, 'explainer.model=""')) as project:
        context = create_context(project.settings, project.store, project.cache, project.progress, project.folder)
        outputs = EvidenceCollector(context, Stopwatch()).collect_outputs()[MAIN_QUESTION]
    by_id = {record.id: record for record in corpus.records}
    return outputs.evidence, [by_id[item.id] for item in outputs.items]


def _draw_answers(record: CorpusRecord, rng: np.random.Generator, *, is_informed: bool) -> list[UncertainAnswer]:
    """Draw the answers of `ANNOTATOR_COUNT` annotators on `record`.

    LiveNLI does not record which selected label came first, so one is drawn. If `is_informed`, the draw favors the
    labels of the annotators who were not drawn.
    """
    annotators = rng.permutation(sorted({vote.annotator for vote in record.reference_votes}))[:ANNOTATOR_COUNT].tolist()
    other_counts = Counter(vote.label for vote in record.reference_votes if vote.annotator not in annotators)
    answers = []
    for annotator in annotators:
        selections = [vote for vote in record.reference_votes if vote.annotator == annotator]
        odds = np.array([1 + is_informed * other_counts[vote.label] for vote in selections])
        answers.append(
            UncertainAnswer(
                selections[rng.choice(len(selections), p=odds / odds.sum())], [vote.label for vote in selections]
            )
        )
    return answers


def _fit_variants(
    zero_shot: Evidence, answers_by_item: Sequence[Sequence[UncertainAnswer]], rng: np.random.Generator
) -> dict[str, HierarchicalModel]:
    """Return the model of the first choices, and one variant for each way of adding the uncertainty."""
    rows = sorted(  # the order that `EncodedVotes` keeps
        (
            (row, NLI_LABELS.index(a.first_choice.label), a.first_choice.annotator, a)
            for row, item_answers in enumerate(answers_by_item)
            for a in item_answers
        )
    )
    items, labels, names, answers = zip(*rows, strict=True)
    offered = np.ones((len(rows), len(NLI_LABELS)), bool)
    votes = EncodedVotes.from_indices(
        np.array(items), np.array(labels), np.unique(names, return_inverse=True)[1], offered
    )
    model = fit_hierarchical_model(replace(zero_shot, votes=votes))
    first_choices = np.eye(len(NLI_LABELS))[votes.label_indices]
    selected = np.array([np.isin(NLI_LABELS, answer.selected_labels) for answer in answers], float)
    hedges = np.array([[bool(_HEDGE_PATTERN.search(answer.first_choice.explanation))] for answer in answers])
    permuted = selected.copy()  # shows how much of a gain is mere smoothing
    for mask in first_choices.T.astype(bool):
        permuted[mask] = rng.permutation(selected[mask])
    return {
        _BASELINE_NAME: model,
        "further ticks, which share the vote equally": _replace_counts(model, normalize_rows(selected)),
        "further ticks, at half the weight of the first": _replace_counts(
            model, normalize_rows(selected + first_choices)
        ),
        "the ticks of another vote with that first choice": _replace_counts(model, normalize_rows(permuted)),
        "further ticks, as a weighted source": _add_vote_source(model, selected - first_choices),
        "hedges, as a weighted source": _add_vote_source(model, -first_choices * hedges),
    }


def _replace_counts(model: HierarchicalModel, vote_weights: Floats) -> HierarchicalModel:
    """Return `model` with counts from the (n_votes, n_labels) `vote_weights`, without refitting it."""
    item_statistics = replace(model.design.item_statistics, counts=model.design.evidence.sum_by_item(vote_weights))
    return replace(model, design=replace(model.design, item_statistics=item_statistics))


def _add_vote_source(model: HierarchicalModel, shifts: Floats) -> HierarchicalModel:
    """Add the (n_votes, n_labels) `shifts` as if they came from explanations.

    Their weight is therefore fitted by how well they predict each item's other votes.
    """
    evidence = replace(model.design.evidence, votes=replace(model.design.evidence.votes, explanation_shifts=shifts))
    scores = ScoreTransform.fit(evidence, model.design.family).compute_explanation_scores(evidence.votes)
    design = replace(
        model.design, evidence=evidence, explanation_scores=scores, explanation_totals=evidence.sum_by_item(scores)
    )
    return replace(model, design=design, fit=fit_explanation_weight(model.fit, design, np.flatnonzero(evidence.train)))


def _format_comparison(kls: Floats, baseline_kls: Floats) -> tuple[str, str, str]:
    """Format the mean KL, its relative change from the baseline, and a 95% interval of that change.

    Both arrays have shape (n_draws, n_items). Standard deviations are over draws, and the interval is an item
    bootstrap.
    """

    def compute_change(new: Floats, old: Floats, axis: int) -> Floats:
        return np.asarray(new.mean(axis) / old.mean(axis) - 1)

    pairs = kls.mean(0), baseline_kls.mean(0)
    low, high = bootstrap(pairs, compute_change, paired=True, method="percentile", rng=0).confidence_interval
    return (
        f"{kls.mean():.4f} ± {kls.mean(1).std(ddof=1):.4f}",
        f"{compute_change(*pairs, 0):+.1%} ± {compute_change(kls, baseline_kls, 1).std(ddof=1):.1%}",
        f"{low:+.1%} to {high:+.1%}",
    )


if __name__ == "__main__":
    main(__doc__, {"livenli": run_livenli})
