"""Replicate the studies of Chen et al. with the default judge, and ablate hjd-al's generated explanations."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from hjd_al.analysis.evaluation import compute_common_metrics
from hjd_al.cli.output.progress import TerminalProgress
from hjd_al.evidence.judge import choose_order_index, list_option_orders
from hjd_al.evidence.permutation_ensemble import to_probabilities
from hjd_al.evidence.scoring import JudgeQuery, score_queries
from hjd_al.messages import format_estimate
from hjd_al.project import Project
from hjd_al.runtime.context import ProjectContext, create_context
from hjd_al.stats.metrics import compute_kl_divergence, compute_total_variation, estimate_mean
from hjd_al.task import Explanation, Item
from hjd_al.util.arrays import Floats
from scripts.benchmarks import corpora, paper_explanations
from scripts.benchmarks.corpora import Corpus, CorpusVote
from scripts.benchmarks.harness import BenchmarkContext, export_results, main, print_row
from scripts.benchmarks.paper_explanations import GUIDES, ExplanationsByItem
lazy from scripts.benchmarks.explanation_diversity import COLUMNS, compute_similarities

METRICS = ("kl", "js_distance", "tvd", "distance_correlation")
FULL_PROTOCOL_ITEMS = 12
ABLATION_ITEMS = 200


@contextmanager
def open_context(bench: BenchmarkContext, name: str) -> Iterator[ProjectContext]:
    with Project.create(bench.create_empty_directory(name), {"preset": "nli"}) as project:
        yield create_context(project.settings, project.store, project.cache, TerminalProgress(), project.folder)


def estimate_single_explanation_mjds(context: ProjectContext, corpus: Corpus, by_item: ExplanationsByItem) -> Floats:
    """Return the paper's (n_items, n_labels) MJDs from one prompt per explanation.

    The prompts are those of the default estimator, so they share its cached replies.
    """
    orders = list_option_orders(context.settings)
    rows = []
    queries = []
    for row, (record, explanations) in enumerate(zip(corpus.records, by_item, strict=True)):
        item = Item(0, record.id, tuple(record.fields.values()), row)
        item_queries = [JudgeQuery(item, orders[choose_order_index(e, len(orders))], (e,)) for e in explanations] or [
            JudgeQuery(item, o) for o in orders
        ]
        rows += [row] * len(item_queries)
        queries += item_queries
    probabilities = to_probabilities(
        score_queries(queries, context.settings, context.models.create_llm_client("judge", context.settings.judge))[0],
        context.settings.estimator,
    )
    return np.array([np.nanmean(probabilities[np.array(rows) == row], axis=0) for row in range(len(by_item))])


def print_metrics(name: str, corpus: Corpus, mjds: Floats) -> None:
    scores = compute_common_metrics(corpus.compute_reference(), mjds)
    print_row(name, *(scores[metric].value for metric in METRICS))


def shuffle_explanations(by_item: ExplanationsByItem) -> ExplanationsByItem:
    """Replace each explanation with a random one for the same label from another item."""
    rng = np.random.default_rng(0)
    by_label = defaultdict(list)
    for row, explanations in enumerate(by_item):
        for explanation in explanations:
            by_label[explanation.label].append((row, explanation))

    def draw_substitute(row: int, label: str) -> Explanation:
        candidates = [explanation for source_row, explanation in by_label[label] if source_row != row]
        return candidates[rng.integers(len(candidates))]

    return [
        [draw_substitute(row, explanation.label) for explanation in explanations]
        for row, explanations in enumerate(by_item)
    ]


def build_explained_corpus(corpus: Corpus, by_item: ExplanationsByItem) -> Corpus:
    """Return `corpus` with one vote for each explanation."""
    votes = [
        tuple(CorpusVote(f"voter {n}", e.label, e.text) for n, e in enumerate(explanations)) for explanations in by_item
    ]
    return corpus.with_records(
        [replace(record, votes=item_votes) for record, item_votes in zip(corpus.records, votes, strict=True)]
    )


def run_parser(bench: BenchmarkContext) -> None:
    for model in ("Llama3", "Mixtral"):
        sizes = np.array(
            [
                len(entries)
                for entries in paper_explanations.parse_published_replies(bench.data_directory, model).values()
            ]
        )
        print_row(model, "replies", len(sizes), "with an entry", int((sizes > 0).sum()), "mean entries", sizes.mean())
    print_row("selection", "the authors' explanations that we pick too", "items where all are equal")
    for mode in ("first", "longest"):
        for guide in GUIDES:
            selected = paper_explanations.select_from_replies(bench.data_directory, "Llama3", guide, mode)
            pairs = list(
                zip(
                    map(set, selected),
                    map(set, paper_explanations.load_published_selection(bench.data_directory, guide, mode)),
                    strict=True,
                )
            )
            overlap = sum(len(a & b) for a, b in pairs) / sum(len(b) for _, b in pairs)
            print_row(f"{guide}, {mode}", overlap, np.mean([a == b for a, b in pairs]))


def run_table_1(bench: BenchmarkContext) -> None:
    corpus = corpora.read_chen(bench.data_directory, "mnli")
    rows: dict[str, ExplanationsByItem] = {
        "no explanations": [[] for _ in corpus.records],
        "human": paper_explanations.load_human_explanations(bench.data_directory),
    }
    rows |= {
        f"Llama 3, {guide}": paper_explanations.load_published_selection(bench.data_directory, guide, "longest")
        for guide in GUIDES
    }
    print_row("explanations", *METRICS)
    with open_context(bench, "table-1") as context:
        for name, by_item in rows.items():
            print_metrics(name, corpus, estimate_single_explanation_mjds(context, corpus, by_item))


def run_figure_5(bench: BenchmarkContext) -> None:
    corpus = corpora.read_chen(bench.data_directory, "varierr")
    human = paper_explanations.load_human_explanations(bench.data_directory)
    generated = paper_explanations.load_published_selection(bench.data_directory, "varierr", "longest")
    print_row("replaced", *METRICS)
    with open_context(bench, "figure-5") as context:
        for name, substitutes in (("Llama 3", generated), ("noise", shuffle_explanations(generated))):
            for count in range(5):
                mixed = [
                    _replace_explanations(originals, replacements, count, row)
                    for row, (originals, replacements) in enumerate(zip(human, substitutes, strict=True))
                ]
                print_metrics(
                    f"{count} of 4 by {name}", corpus, estimate_single_explanation_mjds(context, corpus, mixed)
                )


def _replace_explanations(
    originals: list[Explanation], substitutes: list[Explanation], count: int, seed: int
) -> list[Explanation]:
    mixed = list(originals)
    unused = list(substitutes)
    for index in np.random.default_rng(seed).permutation(len(originals))[:count]:
        if match := next((e for e in unused if e.label == originals[index].label), None):
            mixed[index] = match
            unused.remove(match)
    return mixed


def run_cross_model(bench: BenchmarkContext) -> None:
    corpus = corpora.read_chen(bench.data_directory, "mnli")
    rows = {
        "our explainer": export_results(bench.create_updated_project("cross-model-own", corpus))[1],
        "Llama 3": paper_explanations.load_published_selection(bench.data_directory, "mnli", "longest"),
        "Mixtral": paper_explanations.select_from_replies(bench.data_directory, "Mixtral", "mnli", "longest"),
    }
    print_row("explanations", *METRICS)
    with open_context(bench, "cross-model") as context:
        for name, by_item in rows.items():
            print_metrics(name, corpus, estimate_single_explanation_mjds(context, corpus, by_item))


def run_full_protocol(bench: BenchmarkContext) -> None:
    """Run all 90 prompts for three label-free explanations, through the command line."""
    corpus = corpora.read_chen(bench.data_directory, "mnli")
    corpus = corpus.with_records(corpus.records[:FULL_PROTOCOL_ITEMS])
    by_item = paper_explanations.load_published_selection(bench.data_directory, "label-free", "longest")[
        :FULL_PROTOCOL_ITEMS
    ]
    explained_corpus = build_explained_corpus(corpus, by_item)
    full_mjds = export_results(
        bench.create_updated_project("full-protocol", explained_corpus, "estimator.kind=paper", model_explanations=True)
    )[0]
    with open_context(bench, "full-protocol-short") as context:
        short_mjds = estimate_single_explanation_mjds(context, corpus, by_item)
    print_metrics("90 prompts an item", corpus, full_mjds)
    print_metrics("3 prompts an item", corpus, short_mjds)
    print_row("mean TVD between the two", compute_total_variation(full_mjds, short_mjds).mean())


def run_table_20(bench: BenchmarkContext) -> None:
    rows = {"human": paper_explanations.load_human_explanations(bench.data_directory)}
    for mode in ("first", "longest"):
        rows |= {
            f"Llama 3, {g}, {mode}": paper_explanations.load_published_selection(bench.data_directory, g, mode)
            for g in GUIDES
        }
    rows["our explainer, mnli"] = export_results(
        bench.create_updated_project("table-20-own", corpora.read_chen(bench.data_directory, "mnli"))
    )[1]
    print_row("explanations", *COLUMNS)
    with open_context(bench, "table-20") as context:
        for name, by_item in rows.items():
            texts = [[e.text for e in explanations] for explanations in by_item if len(explanations) > 1]
            vectors = context.models.encoders.embed_texts(
                context.settings.selector.model, [text for item_texts in texts for text in item_texts]
            )
            item_inputs = zip(texts, np.split(vectors, np.cumsum(list(map(len, texts)))[:-1]), strict=True)
            print_row(name, *np.mean([np.mean(compute_similarities(*item), axis=0) for item in item_inputs], axis=0))


def run_ablation(bench: BenchmarkContext) -> None:
    """Score the calibrated estimator on development items, with each kind of explanation."""
    corpus = corpora.read_chaosnli_dev(bench.data_directory).with_drawn_votes(3, seed=0)
    corpus = corpus.with_records(corpus.records[:ABLATION_ITEMS])
    generated_mjds, by_item = export_results(bench.create_updated_project("ablation", corpus))
    blank = [[Explanation(vote.label, "", "model") for vote in record.votes] for record in corpus.records]
    generated = [
        _replace_explanations(votes, explanations, len(votes), 0)
        for votes, explanations in zip(blank, by_item, strict=True)
    ]
    variants = {
        "none": blank,
        "the label alone": [
            [replace(e, text=f"I choose {e.label}.") for e in explanations] for explanations in generated
        ],
        "noise": shuffle_explanations(generated),
    }
    mjds = {
        name: export_results(
            bench.create_updated_project(
                "ablation", build_explained_corpus(corpus, explanations), "explainer.model=", model_explanations=True
            )
        )[0]
        for name, explanations in variants.items()
    }
    kls = {
        name: compute_kl_divergence(corpus.compute_reference(), rows)
        for name, rows in (mjds | {"our explainer": generated_mjds}).items()
    }
    print_row("explanations", "KL", "gain over none")
    for name, kl in kls.items():
        print_row(name, f"{kl.mean():.4f}", format_estimate(estimate_mean(kls["none"] - kl)))


if __name__ == "__main__":
    parts = (run_parser, run_table_1, run_figure_5, run_cross_model, run_full_protocol, run_table_20, run_ablation)
    main(__doc__, {part.__name__.removeprefix("run_").replace("_", "-"): part for part in parts})
