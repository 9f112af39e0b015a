"""Readers for the rating tasks of LeWiDi 2025, with the train and dev splits joined.

Each record's `reference_votes` holds all its votes with their annotators' ids, and `votes` is empty.
"""

import gzip
import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from scripts.benchmarks.corpora import Corpus, CorpusVote, build_custom_corpus, build_record

CSC_SAMPLE_ITEM_COUNT = 900


def read_paraphrase(data_directory: Path) -> Corpus:
    """Read 450 pairs of questions. The same four annotators rated every pair."""
    question = "How close in meaning are the two questions, from -5 (unrelated) to 5 (the same)?"
    return _read_ratings(data_directory, ("Paraphrase_train.json", "Paraphrase_dev.json"), range(-5, 6), question)


def read_csc(data_directory: Path) -> Corpus:
    """Read 6,332 responses to 71 situations, each with 4 or 6 ratings."""
    question = "How sarcastic is the response, from 1 (not at all) to 6 (completely)?"
    return _read_ratings(data_directory, ("CSC_train.json.gz", "CSC_dev.json"), range(1, 7), question)


LEWIDI_SAMPLES: dict[str, Callable[[Path], Corpus]] = {
    "paraphrase": read_paraphrase,
    "csc": lambda directory: read_csc(directory).sample_items(CSC_SAMPLE_ITEM_COUNT),
}


def _read_ratings(data_directory: Path, file_names: tuple[str, ...], points: range, question: str) -> Corpus:
    records = []
    for file_name in file_names:
        content = (data_directory / "lewidi" / file_name).read_bytes()
        rows = json.loads(gzip.decompress(content) if file_name.endswith(".gz") else content)
        records += [
            build_record(
                f"{row['split']}-{key}",
                {name.lower(): text for name, text in row["text"].items()},
                [CorpusVote(annotator, label) for annotator, label in row["annotations"].items()],
            )
            for key, row in rows.items()
        ]
    corpus = build_custom_corpus(tuple(map(str, points)), question, records)
    return replace(corpus, task=corpus.task | {"kind": "rating"})
