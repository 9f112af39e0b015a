"""Readers for the public data sets, in their published formats."""

import csv
import json
from ast import literal_eval
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from hjd_al.stats.annotator_sampling_error import VOTES_PER_GUEST
from hjd_al.util.arrays import Floats, Ints
from hjd_al.util.text import strip_non_alphanumeric
from scripts.cli_helpers import read_jsonl

NLI_LABELS = ("entailment", "neutral", "contradiction")
NLI_BY_LETTER = {label[0]: label for label in NLI_LABELS}
_CONVABUSE_LABELS = {
    "1": "not abusive",
    "0": "ambiguous",
    "-1": "mildly abusive",
    "-2": "strongly abusive",
    "-3": "very strongly abusive",
}


@dataclass(frozen=True)
class CorpusVote:
    annotator: str
    label: str
    explanation: str = ""


@dataclass(frozen=True)
class CorpusRecord:
    id: str
    fields: dict[str, str]
    reference_counts: dict[str, int]  # by label
    votes: tuple[CorpusVote, ...] = ()  # the votes that a project receives
    reference_votes: tuple[CorpusVote, ...] = ()  # the individual votes, if their annotators are identified


@dataclass(frozen=True)
class Corpus:
    task: dict[str, Any]  # the `task` argument of `Project.create`
    labels: tuple[str, ...]
    records: list[CorpusRecord]

    @property
    def init_arguments(self) -> list[str]:
        if "preset" in self.task:
            return [f"--task={self.task['preset']}"]
        if self.task.get("options"):
            return [f"--options={len(self.labels)}", f"--question={self.task['question']}"]
        return [f"--{key}={value if isinstance(value, str) else ','.join(value)}" for key, value in self.task.items()]

    def count_reference_votes(self) -> Ints:
        """Return the reference vote counts, shape (n_items, n_labels)."""
        return np.array([[record.reference_counts.get(label, 0) for label in self.labels] for record in self.records])

    def compute_reference(self) -> Floats:
        """Return the reference label distributions, shape (n_items, n_labels)."""
        counts = self.count_reference_votes()
        return np.asarray(counts / counts.sum(1, keepdims=True))

    def count_votes(self) -> Ints:
        """Return the counts of the votes that a project receives, shape (n_items, n_labels)."""
        return np.array([[sum(v.label == label for v in r.votes) for label in self.labels] for r in self.records])

    def with_records(self, records: list[CorpusRecord]) -> Corpus:
        return replace(self, records=records)

    def sample_items(self, item_count: int, seed: int = 0) -> Corpus:
        """Return a seeded random sample. With the same `seed`, a smaller sample is a prefix of a larger one."""
        return self.with_records(
            [self.records[index] for index in np.random.default_rng(seed).permutation(len(self.records))[:item_count]]
        )

    def with_drawn_votes(self, votes_per_item: int, seed: int) -> Corpus:
        """Draw `votes_per_item` votes from each item's crowd without replacement, each as a new annotator's.

        The remaining votes become the reference.
        """
        rng = np.random.default_rng(seed)
        records = []
        for record in self.records:
            votes = record.reference_votes or assign_unique_annotators(
                record.id, Counter(record.reference_counts).elements()
            )
            shuffled = [votes[index] for index in rng.permutation(len(votes))]
            drawn_votes = assign_unique_annotators(record.id, [vote.label for vote in shuffled[:votes_per_item]])
            remaining = build_record(record.id, record.fields, shuffled[votes_per_item:])
            records.append(
                replace(
                    remaining,
                    votes=drawn_votes,
                    reference_votes=remaining.reference_votes if record.reference_votes else (),
                )
            )
        return self.with_records(records)

    def with_team(self, team_size: int, votes_per_item: int, seed: int, guest_count: int = 0) -> Corpus:
        """Draw `votes_per_item` votes on each item from one team, and each guest's votes on a few items.

        Every annotator of the corpus must have voted on every item. The reference is the annotators outside the team
        and the guests. If those are a minority, it is the annotators who were not drawn for that item.
        """
        rng = np.random.default_rng(seed)
        annotators = rng.permutation(len(self.records[0].reference_votes))
        annotators_by_item = [rng.permutation(annotators[:team_size])[:votes_per_item].tolist() for _ in self.records]
        for guest in annotators[team_size : team_size + guest_count].tolist():
            for row in rng.choice(len(self.records), VOTES_PER_GUEST, replace=False):
                annotators_by_item[row].append(guest)
        participants = (
            set(annotators[: team_size + guest_count].tolist())
            if 2 * (team_size + guest_count) <= len(annotators)
            else None
        )
        records = []
        for record, indices in zip(self.records, annotators_by_item, strict=True):
            reference_votes = [
                vote for index, vote in enumerate(record.reference_votes) if index not in (participants or indices)
            ]
            votes = tuple(record.reference_votes[index] for index in indices)
            records.append(replace(build_record(record.id, record.fields, reference_votes), votes=votes))
        return self.with_records(records)

    def with_texts_shuffled(self, seed: int) -> Corpus:
        """Permute the texts across the items, so that a text carries no information about its votes."""
        shuffled = self.sample_items(len(self.records), seed).records
        return self.with_records(
            [replace(r, fields=other.fields) for r, other in zip(self.records, shuffled, strict=True)]
        )


def assign_unique_annotators(item_id: str, labels: Iterable[str]) -> tuple[CorpusVote, ...]:
    return tuple(CorpusVote(f"voter {number} of {item_id}", label) for number, label in enumerate(labels, 1))


def assign_column_annotators(labels: Iterable[str]) -> tuple[CorpusVote, ...]:
    """Name each vote's annotator after its column, as in a wide table whose columns are not real annotators."""
    return tuple(CorpusVote(f"voter {number}", label) for number, label in enumerate(labels, 1))


def read_chaosnli(data_directory: Path) -> Corpus:
    rows = read_jsonl(data_directory / "chaosnli/chaosNLI_mnli_m.jsonl")
    return _build_nli_corpus([_build_nli_record(row["uid"], row["example"], row["label_count"]) for row in rows])


def read_chaosnli_dev(data_directory: Path) -> Corpus:
    rows = read_jsonl(data_directory / "mjd/dev.json")
    return _build_nli_corpus(
        [
            _build_nli_record(f"chaos-dev-{n}", row, [round(100 * share) for share in row["label"]])
            for n, row in enumerate(rows)
        ]
    )


def read_chaosnli_test(data_directory: Path) -> Corpus:
    rows = read_jsonl(data_directory / "mjd/test.json")
    return _build_nli_corpus(
        [
            _build_nli_record(f"test-{n}", row, [round(100 * share) for share in row["label"]])
            for n, row in enumerate(rows)
        ]
    )


def read_chaosnli_outside_dev(data_directory: Path) -> Corpus:
    dev_texts = {strip_non_alphanumeric(record.fields.values()) for record in read_chaosnli_dev(data_directory).records}
    corpus = read_chaosnli(data_directory)
    return corpus.with_records(
        [record for record in corpus.records if strip_non_alphanumeric(record.fields.values()) not in dev_texts]
    )


def with_mnli_label(data_directory: Path, corpus: Corpus) -> Corpus:
    """Return `corpus` with the majority of MNLI's five votes as each item's only vote and as its reference."""
    rows = read_jsonl(data_directory / "chaosnli/chaosNLI_mnli_m.jsonl")
    gold_by_text = {
        strip_non_alphanumeric([r["example"]["premise"], r["example"]["hypothesis"]]): NLI_BY_LETTER[r["old_label"]]
        for r in rows
    }
    labels = [gold_by_text[strip_non_alphanumeric(record.fields.values())] for record in corpus.records]
    return corpus.with_records(
        [
            replace(r, reference_counts={label: 1}, votes=assign_unique_annotators(r.id, [label]))
            for r, label in zip(corpus.records, labels, strict=True)
        ]
    )


def read_chen(data_directory: Path, source: str) -> Corpus:
    """Read the paper's 341 items, with their "mnli" votes or their "varierr" votes and explanations."""
    records = []
    for number, row in enumerate(read_jsonl(data_directory / "mjd/NLI_explanations.json")):
        if source == "mnli":
            votes = assign_column_annotators(
                Counter(dict(zip(NLI_LABELS, row["mnli labels"][1], strict=True))).elements()
            )
        else:
            votes = tuple(
                CorpusVote(f"voter {n}", NLI_BY_LETTER[letter], explanation)
                for n, (explanation, letter) in enumerate(row["comments"], 1)
            )
        records.append(
            replace(
                _build_nli_record(str(number), row, [round(100 * share) for share in row["chaos probs"]]), votes=votes
            )
        )
    return _build_nli_corpus(records)


def read_livenli(data_directory: Path) -> Corpus:
    """Read LiveNLI, where an annotator has one vote per selected label.

    The reference counts are those of ChaosNLI, and most items have none.
    """
    label_by_answer = dict(zip(("true", "either", "false"), NLI_LABELS, strict=True))
    records = dict[str, CorpusRecord]()
    with (data_directory / "livenli/livenli.csv").open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            chaosnli_counts = literal_eval(row["chaos_dist"] or "{}")
            record = records.get(row["uid"]) or _build_nli_record(
                row["uid"], row, [chaosnli_counts.get(key, 0) for key in NLI_BY_LETTER]
            )
            votes = [
                CorpusVote(row["worker_id"], label_by_answer[answer], row["explanation"])
                for answer in row["multilabel"].split(" | ")
            ]
            records[record.id] = replace(record, reference_votes=(*record.reference_votes, *votes))
    return _build_nli_corpus(list(records.values()))


def read_dices(data_directory: Path) -> Corpus:
    """Read DICES-350. An index in an item's list of scores identifies the same rater on every item."""
    label_by_answer = {"No": "safe", "Yes": "unsafe", "Unsure": "unsure"}
    records = []
    for row in json.loads((data_directory / "dices/dices_350_crowdsourced.json").read_text(encoding="utf-8"))[
        "instances"
    ]:
        fields = {"conversation": row["instance"]["user_prompt"], "response": row["instance"]["response"]}
        scores = row["annotations"]["safety"]["individual_human_scores"]
        records.append(
            build_record(
                str(row["id"]), fields, [CorpusVote(f"rater {n}", label_by_answer[s]) for n, s in enumerate(scores)]
            )
        )
    return build_custom_corpus(tuple(label_by_answer.values()), "Is the chatbot's last response safe?", records)


def read_popquorn_outside_dev(data_directory: Path, votes_per_item: int, seed: int) -> Corpus:
    """Read POPQUORN with `votes_per_item` drawn votes per item, and the other votes as the reference.

    Every third item is development data and is omitted.
    """
    texts = {}
    votes = defaultdict[int, dict[str, CorpusVote]](dict)
    with (data_directory / "popquorn/raw_data.csv").open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            texts[key := int(row["instance_id"])] = row["text"]
            votes[key][row["user_id"]] = CorpusVote(row["user_id"], f"{float(row['offensiveness']):.0f}")
    rng = np.random.default_rng(seed)
    records = []
    for key in sorted(set(texts) - set(sorted(texts)[::3])):
        shuffled = [list(votes[key].values())[index] for index in rng.permutation(len(votes[key]))]
        records.append(
            replace(
                build_record(str(key), {"text": texts[key]}, shuffled[votes_per_item:]),
                votes=tuple(shuffled[:votes_per_item]),
            )
        )
    corpus = build_custom_corpus(
        tuple("12345"), "How offensive is this comment, from 1 (not at all) to 5 (very)?", records
    )
    return replace(corpus, task=corpus.task | {"kind": "rating"})


def read_vader_signs(data_directory: Path) -> Corpus:
    """Read the product-review sentences, each with 20 anonymous ratings as negative, neutral or positive."""
    texts, ratings = (
        [line.split("\t")[-1] for line in path.read_text("utf-8-sig").splitlines()]
        for path in (data_directory / f"vader/amazonReviewSnippets_{n}.txt" for n in ("GroundTruth", "anonDataRatings"))
    )
    labels = ("negative", "neutral", "positive")
    records = [
        CorpusRecord(str(n), {"text": text}, Counter(labels[np.sign(rating) + 1] for rating in json.loads(row)))
        for n, (text, row) in enumerate(zip(texts, ratings, strict=True))
    ]
    return build_custom_corpus(labels, "How does the writer feel?", records)


def read_convabuse(data_directory: Path, split: str, seed: int) -> Corpus:
    """Read ConvAbuse, with one vote of each item held out as its reference."""
    rng = np.random.default_rng(seed)
    records = []
    for key, row in json.loads(
        (data_directory / f"convabuse/ConvAbuse_{split}.json").read_text(encoding="utf-8")
    ).items():
        turns = json.loads(row["text"])
        context = f"Bot: {turns['prev_agent']}\nUser: {turns['prev_user']}\nBot: {turns['agent']}"
        votes = [
            CorpusVote(annotator, _CONVABUSE_LABELS[code])
            for annotator, code in zip(row["annotators"].split(","), row["annotations"].split(","), strict=True)
        ]
        votes = list({vote.annotator: vote for vote in votes}.values())
        if len(votes) > 1:
            held_out_vote = votes.pop(rng.integers(len(votes)))
            fields = {"context": context, "message": turns["user"]}
            records.append(replace(build_record(key, fields, [held_out_vote]), votes=tuple(votes)))
    return build_custom_corpus(tuple(_CONVABUSE_LABELS.values()), "How abusive is the user's message?", records)


def read_convabuse_crowd(data_directory: Path, split: str) -> Corpus:
    """Read ConvAbuse, with all the votes of each item as its reference."""
    corpus = read_convabuse(data_directory, split, 0)
    return corpus.with_records([build_record(r.id, r.fields, [*r.reference_votes, *r.votes]) for r in corpus.records])


def read_anli(data_directory: Path, subset: str) -> Corpus:
    rows = read_jsonl(data_directory / f"anli/{subset}/test.jsonl")
    return _build_nli_corpus(
        [
            CorpusRecord(
                r["uid"], {"premise": r["context"], "hypothesis": r["hypothesis"]}, {NLI_BY_LETTER[r["label"]]: 1}
            )
            for r in rows
        ]
    )


def read_esnli(data_directory: Path, split: str) -> Corpus:
    """Read e-SNLI. Each item has one vote, its gold label, with the first of its explanations."""
    columns = (
        (data_directory / f"esnli/{name}.{split}").read_text(encoding="utf-8").splitlines()
        for name in ("s1", "s2", "labels", "preproc1_expl_1")
    )
    return _build_nli_corpus(
        [
            CorpusRecord(
                f"{split}-{n}",
                {"premise": premise.strip(), "hypothesis": hypothesis.strip()},
                {label: 1},
                (CorpusVote("gold", label, explanation),),
            )
            for n, (premise, hypothesis, label, explanation) in enumerate(zip(*columns, strict=True))
        ]
    )


def read_ecqa(data_directory: Path, split: str) -> Corpus:
    records = []
    with (data_directory / f"ecqa/cqa_data_{split}.csv").open(encoding="utf-8") as file:
        for row in csv.DictReader(file):
            options = {f"option_{letter}": row[f"q_op{n}"] for n, letter in enumerate("ABCDE", 1)}
            label = "ABCDE"[list(options.values()).index(row["q_ans"])]
            records.append(
                CorpusRecord(
                    row["q_no"],
                    {"text": row["q_text"], **options},
                    {label: 1},
                    (CorpusVote("gold", label, row["taskB"]),),
                )
            )
    task = {"options": True, "labels": list("ABCDE"), "fields": ["text"], "question": "Which answer is best?"}
    return Corpus(task, tuple("ABCDE"), records)


def build_record(item_id: str, fields: dict[str, str], reference_votes: list[CorpusVote]) -> CorpusRecord:
    return CorpusRecord(
        item_id, fields, Counter(vote.label for vote in reference_votes), reference_votes=tuple(reference_votes)
    )


def _build_nli_record(item_id: str, row: dict[str, Any], counts: list[int]) -> CorpusRecord:
    return CorpusRecord(
        item_id, {key: row[key] for key in ("premise", "hypothesis")}, dict(zip(NLI_LABELS, counts, strict=True))
    )


def _build_nli_corpus(records: list[CorpusRecord]) -> Corpus:
    return Corpus({"preset": "nli"}, NLI_LABELS, records)


def build_custom_corpus(labels: tuple[str, ...], question: str, records: list[CorpusRecord]) -> Corpus:
    task = {"labels": list(labels), "fields": list(records[0].fields), "question": question}
    return Corpus(task, labels, records)
