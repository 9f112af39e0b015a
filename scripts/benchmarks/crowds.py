"""Small samples of the data sets that have several votes per item, with a large LLM's stated scores for some.

Each record's `reference_votes` or `reference_counts` holds all its votes, and `votes` is empty.
"""

import csv
import json
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from hjd_al.util.arrays import Floats
from scripts.benchmarks import corpora, ratings
from scripts.benchmarks.corpora import Corpus, CorpusVote, build_custom_corpus, build_record

SAMPLE_ITEM_COUNT = 360
STATED_SCORE_FILES = {
    "dices": "dices_350",
    "chen": "mjd_341",
    "vader": "vader_reviews",
    "commonsense": "commonsense",
}
_COMMONSENSE_LABELS = ("disagree", "agree")  # in the order of the codes 0 and 1


def read_stated_scores(data_directory: Path, name: str) -> dict[str, Floats]:
    """Return the model-labelled stated scores of the crowd `name` by item id, in the order of its labels."""
    rows = _read_csv(data_directory / f"stated-scores/{STATED_SCORE_FILES[name]}.csv")
    return {row.pop("item_id"): np.array(list(row.values()), float) for row in rows}


def split_development_items(corpus: Corpus) -> tuple[Corpus, Corpus]:
    """Return every third record, on which designs are chosen, and the other records, on which they are scored."""
    records = corpus.records
    return corpus.with_records(records[::3]), corpus.with_records([r for n, r in enumerate(records) if n % 3])


def read_chen(data_directory: Path) -> Corpus:
    corpus = corpora.read_chen(data_directory, "mnli")
    return corpus.with_records([replace(record, votes=()) for record in corpus.records])


def read_vader(data_directory: Path) -> Corpus:
    """Read the product-review sentences that have stated scores."""
    corpus = corpora.read_vader_signs(data_directory)
    lines = (data_directory / "vader/amazonReviewSnippets_GroundTruth.txt").read_text("utf-8-sig").splitlines()
    records = [replace(record, id=line.split("\t")[0]) for record, line in zip(corpus.records, lines, strict=True)]
    scored_ids = read_stated_scores(data_directory, "vader")
    return corpus.with_records([record for record in records if record.id in scored_ids])


def read_commonsense(data_directory: Path, *, scored_only: bool = True) -> Corpus:
    """Read the statements with their real annotators. By default, only those that have stated scores."""
    votes = defaultdict[str, dict[str, CorpusVote]](dict)
    for row in _read_csv(data_directory / "commonsense/participant_ratings.csv"):
        label = _COMMONSENSE_LABELS[int(row["I_agree"])]
        votes[row["statement_id"]][row["participant_id"]] = CorpusVote(row["participant_id"], label)
    ids = read_stated_scores(data_directory, "commonsense") if scored_only else votes
    records = [
        build_record(row["statement_id"], {"statement": row["statement"]}, list(votes[row["statement_id"]].values()))
        for row in _read_csv(data_directory / "commonsense/statements.csv")
        if row["statement_id"] in ids
    ]
    return build_custom_corpus(_COMMONSENSE_LABELS, "Do you agree with this statement?", records)


def read_hs_brexit(data_directory: Path) -> Corpus:
    """Read the hate speech question. The same six annotators voted on every tweet."""
    labels = ("not hateful", "hateful")
    records = [
        build_record(
            f"{split}-{key}",
            {"tweet": row["text"]},
            [
                CorpusVote(annotator, labels[int(code)])
                for annotator, code in zip(row["annotators"].split(","), row["annotations"].split(","), strict=True)
            ],
        )
        for split in ("train", "test")
        for key, row in json.loads((data_directory / f"hs-brexit/HS-Brexit_{split}.json").read_text("utf-8")).items()
    ]
    return build_custom_corpus(labels, "Is this tweet hate speech?", records)


def read_convabuse(data_directory: Path) -> Corpus:
    """Read the development split's messages that have at least 3 votes."""
    corpus = corpora.read_convabuse_crowd(data_directory, "dev")
    return corpus.with_records([record for record in corpus.records if len(record.reference_votes) >= 3])


CROWDS: dict[str, Callable[[Path], Corpus]] = {
    "dices": corpora.read_dices,
    "chen": read_chen,
    "vader": read_vader,
    "commonsense": read_commonsense,
    "convabuse": lambda directory: read_convabuse(directory).sample_items(SAMPLE_ITEM_COUNT),
    "hs-brexit": lambda directory: read_hs_brexit(directory).sample_items(SAMPLE_ITEM_COUNT),
    "popquorn": lambda directory: ratings.read_popquorn_ratings(directory).sample_items(SAMPLE_ITEM_COUNT),
}


def _read_csv(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))
