"""Measure the quality of generated explanations. `sheets` writes a sample for a reviewer, without the labels.

The reviewer adds two keys to each row of reasons-NAME.jsonl: `faithful` (true if the explanation makes sense and says
nothing false about the item), and `supports` (the label that it argues for, or null). Then run `scores`.
"""

import json
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np
from scipy.stats import binomtest

from hjd_al.project import Project
from scripts.benchmarks import corpora
from scripts.benchmarks.corpora import Corpus, CorpusRecord
from scripts.benchmarks.harness import BenchmarkContext, export_results, main, print_row
from scripts.cli_helpers import read_jsonl, write_jsonl

ITEM_COUNT = 42
VOTES_PER_ITEM = 3
ROW_COUNT = 100
DEVELOPMENT_ITEM_COUNT = 156  # leading items of each sample that were read while developing the templates
_SENTIMENTS = ("negative", "neutral", "positive")


def load_editorials(data_directory: Path) -> Corpus:
    texts, ratings = (
        {cells[0]: cells[-1] for cells in (line.split("\t") for line in path.read_text("utf-8-sig").splitlines())}
        for path in (
            data_directory / f"vader/nytEditorialSnippets_{name}.txt" for name in ("GroundTruth", "anonDataRatings")
        )
    )
    records = [
        CorpusRecord(key, {"text": text}, Counter(_SENTIMENTS[sign + 1] for sign in np.sign(json.loads(ratings[key]))))
        for key, text in texts.items()
    ]
    task = {"labels": _SENTIMENTS, "fields": ("text",), "question": "What is the sentiment of this sentence?"}
    return Corpus(task, _SENTIMENTS, records)


CORPORA: dict[str, Callable[[Path], Corpus]] = {"nli": corpora.read_chaosnli_outside_dev, "other": load_editorials}


def write_review_sheets(bench: BenchmarkContext) -> None:
    print_row("Task", "Votes", "Share with a reason", "Prompts", "Seconds")
    for name, load in CORPORA.items():
        sample = load(bench.data_directory).sample_items(DEVELOPMENT_ITEM_COUNT + ITEM_COUNT)
        corpus = sample.with_records(sample.records[DEVELOPMENT_ITEM_COUNT:]).with_drawn_votes(VOTES_PER_ITEM, seed=0)
        directory = bench.create_updated_project(f"reasons-{name}", corpus, 'judge.model=""')
        with Project(directory) as project:
            task = project.settings.task
            summary = project.store.results.get_summary()
        assert summary is not None
        explained = [
            (r, e)
            for r, explanations in zip(corpus.records, export_results(directory)[1], strict=True)
            for e in explanations
        ]
        sampled = [explained[index] for index in np.random.default_rng(0).permutation(len(explained))[:ROW_COUNT]]
        task_fields = {"question": task.question, "labels": task.labels}
        write_jsonl(
            bench.output_directory / f"reasons-{name}.jsonl",
            ({"n": n, **record.fields, **task_fields, "reason": e.text} for n, (record, e) in enumerate(sampled, 1)),
        )
        write_jsonl(
            bench.output_directory / f"reasons-{name}.key.jsonl",
            ({"n": n, "label": e.label} for n, (_, e) in enumerate(sampled, 1)),
        )
        print_row(
            name, summary.votes, len(explained) / summary.votes, summary.llms[0].prompts, summary.seconds["explain"]
        )


def score_review_sheets(bench: BenchmarkContext) -> None:
    print_row("Task", "Read", "Faithful", "Support their label", "Both", "Its 95% interval")
    for name in CORPORA:
        answer_key = {
            row["n"]: row["label"] for row in read_jsonl(bench.output_directory / f"reasons-{name}.key.jsonl")
        }
        rows = read_jsonl(bench.output_directory / f"reasons-{name}.jsonl")
        if not all(isinstance(row.get("faithful"), bool) and "supports" in row for row in rows):
            raise SystemExit(f"Add `faithful` and `supports` to each row of reasons-{name}.jsonl, then run `scores`.")
        faithful = np.array([row["faithful"] for row in rows])
        supporting = np.array([row["supports"] == answer_key[row["n"]] for row in rows])
        valid_count = int((faithful & supporting).sum())
        low, high = binomtest(valid_count, len(rows)).proportion_ci()
        print_row(name, len(rows), faithful.sum(), supporting.sum(), valid_count, f"{low:.0%} to {high:.0%}")


if __name__ == "__main__":
    main(__doc__, {"sheets": write_review_sheets, "scores": score_review_sheets})
