"""The explanations that Chen et al. published for their 341 items."""

import re
import tarfile
from collections import Counter
from pathlib import Path
from typing import Literal

from hjd_al.explanations.list_generation import parse_list_entries, select_entries
from hjd_al.task import Explanation
from scripts.benchmarks.corpora import NLI_BY_LETTER, NLI_LABELS, read_chen
from scripts.cli_helpers import read_jsonl

ExplanationsByItem = list[list[Explanation]]
SelectionMode = Literal["first", "longest"]
GUIDES = {"label-free": "label-free", "varierr": "varierr-label-guided", "mnli": "mnli-label-guided"}


def load_human_explanations(data_directory: Path) -> ExplanationsByItem:
    return [
        [Explanation(v.label, v.explanation.strip(), "human") for v in r.votes]
        for r in read_chen(data_directory, "varierr").records
    ]


def load_published_selection(data_directory: Path, guide: str, mode: SelectionMode) -> ExplanationsByItem:
    """Return the explanations that the authors selected from Llama 3's replies."""
    [path] = [
        p for p in (data_directory / "mjd/Llama3-selected").iterdir() if p.stem.lower() == f"{GUIDES[guide]}-{mode}"
    ]
    comments = [next(cell for key, cell in row.items() if "comments" in key) for row in read_jsonl(path)]
    return [[Explanation(NLI_BY_LETTER[letter], text.strip(), "model") for text, letter in row] for row in comments]


def parse_published_replies(data_directory: Path, model: str) -> dict[tuple[int, str], list[str]]:
    """Parse the raw replies of `model` ("Llama3" or "Mixtral") into explanations, by item index and label."""
    lists = {}
    with tarfile.open(data_directory / f"mjd/{model}-raw-output.tar.gz") as archive:
        for member in archive:
            if (name := re.search(r"/(\d+)/([ENC])$", member.name)) and (file := archive.extractfile(member)):
                reply = re.split(r"assistant<\|end_header_id\|>|\[/INST\]", file.read().decode())[-1]
                lists[int(name[1]), NLI_BY_LETTER[name[2].lower()]] = parse_list_entries(
                    re.sub(r"<\|eot_id\|>|</s>", "", reply)
                )
    return lists


def select_from_replies(data_directory: Path, model: str, guide: str, mode: SelectionMode) -> ExplanationsByItem:
    lists = parse_published_replies(data_directory, model)
    records = read_chen(data_directory, guide).records
    label_counts = [Counter(NLI_LABELS if guide == "label-free" else [vote.label for vote in r.votes]) for r in records]
    return [
        [
            Explanation(label, text, "model")
            for label in counts
            for text in select_entries(lists[item, label], counts[label], mode)
        ]
        for item, counts in enumerate(label_counts)
    ]
