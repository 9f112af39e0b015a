"""Measure how often `annotators` flags spammers and attentive annotators, in simulations and on POPQUORN."""

import csv
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from scipy.special import ndtr, ndtri

from hjd_al import Project
from hjd_al.stats.peer_model import PeerModel
from hjd_al.stats.posterior import normalize_rows
from hjd_al.stats.response_patterns import ResponsePattern, classify_responses
from hjd_al.util.arrays import Floats, Ints
from scripts.benchmarks import corpora, multilabel, pairs, ratings
from scripts.benchmarks.corpora import Corpus
from scripts.benchmarks.harness import BenchmarkContext, main, print_row

CAMPAIGN_COUNT = 200
VOTES_PER_ANNOTATOR = 100
VOTES_PER_ITEM = 3
TEAMS = (
    (*["honest"] * 4, "leaning", "shifted", "shifted and noisy", "minority", "clicker"),
    ("honest", "honest", "clicker"),
    ("honest", "honest", "biased clicker"),
)
_ATTRIBUTES = ("gender", "race", "age", "occupation", "education")


@dataclass(frozen=True)
class ReferenceDistributions:
    probabilities: Floats  # (n_items, n_subtasks, n_labels)
    is_ordinal: bool = False


def load_reference(load: Callable[[Path], Corpus], data_directory: Path) -> ReferenceDistributions:
    corpus = load(data_directory)
    return ReferenceDistributions(corpus.compute_reference()[:, None], corpus.task.get("kind") == "rating")


def load_dices(data_directory: Path) -> ReferenceDistributions:
    """Load the second half of DICES-350. The first half is development data."""
    probabilities = load_reference(corpora.read_dices, data_directory).probabilities
    return ReferenceDistributions(probabilities[len(probabilities) // 2 :])


def load_multilabel(data_directory: Path) -> ReferenceDistributions:
    texts = multilabel.read_texts(data_directory, development=False).values()
    selection_rates = np.array([(np.array(list(by_annotator.values())) > 0).mean(0) for by_annotator in texts])
    return ReferenceDistributions(np.stack([1 - selection_rates, selection_rates], axis=-1))


def load_pairs(data_directory: Path) -> ReferenceDistributions:
    rows = pairs.load_pairs(data_directory, development=False, pairs_per_debate=None)
    counts = [[sum(vote["label"] == label for vote in row["votes"]) for label in pairs.LABELS] for row in rows]
    return ReferenceDistributions(normalize_rows(np.array(counts, float))[:, None])


def draw_labels(kind: str, probabilities: Floats, rng: np.random.Generator, *, is_ordinal: bool) -> Ints:
    """Draw the label indices of one annotator of this `kind`, from (n_items, n_labels) `probabilities`."""
    item_count, label_count = probabilities.shape
    if kind == "clicker":
        return np.asarray(rng.integers(label_count, size=item_count))
    if kind == "biased clicker":
        return np.asarray(rng.choice(label_count, item_count, p=rng.dirichlet(np.ones(label_count))))
    if kind == "minority":
        ranking = np.argsort(-probabilities)
        return np.where(np.count_nonzero(probabilities, axis=1) > 1, ranking[:, 1], ranking[:, 0])
    if kind == "leaning":
        probabilities = normalize_rows(probabilities * np.exp(rng.normal(0, 1, label_count)))
    labels: Ints = (rng.random((item_count, 1)) > probabilities.cumsum(1)[:, :-1]).sum(1)
    if not kind.startswith("shifted"):
        return labels
    # An honest label becomes a standard normal score, which is shifted up the scale or toward the rarer labels.
    order = np.arange(label_count) if is_ordinal else np.argsort(-probabilities.mean(0))
    label_shares = probabilities.mean(0)[order]
    ranks = np.argsort(order)[labels]
    scores = ndtri(label_shares.cumsum()[ranks] - label_shares[ranks] * rng.uniform(1e-9, 1, item_count))
    if kind.endswith("noisy"):
        scores = (scores + rng.normal(size=item_count)) / np.sqrt(2)
    return np.asarray(order[np.searchsorted(label_shares.cumsum()[:-1], ndtr(scores + rng.uniform(0.5, 1.5)))])


def simulate_votes(reference: ReferenceDistributions, team: Sequence[str], seed: int) -> list[Ints]:
    """Return, for each subtask, rows of (item index, index in `team`, label index)."""
    rng = np.random.default_rng(seed)
    annotators = np.concatenate([rng.permutation(len(team)) for _ in range(VOTES_PER_ANNOTATOR)])
    items = np.arange(len(annotators)) // VOTES_PER_ITEM
    subtask_votes = []
    for probabilities in rng.choice(reference.probabilities, items[-1] + 1).swapaxes(0, 1):
        labels = np.array([draw_labels(kind, probabilities, rng, is_ordinal=reference.is_ordinal) for kind in team])
        subtask_votes.append(np.column_stack([items, annotators, labels[annotators, items]]))
    return subtask_votes


def classify_annotators(
    reference: ReferenceDistributions, subtask_votes: Sequence[Ints]
) -> list[ResponsePattern | None]:
    responses = defaultdict(list)
    for votes in subtask_votes:
        model = PeerModel(votes, votes[-1, 0] + 1, reference.probabilities.shape[2], is_ordinal=reference.is_ordinal)
        for annotator in np.unique(votes[:, 1]).tolist():
            items, _, labels = votes[votes[:, 1] == annotator].T
            responses[annotator].append(model.compare_votes(items, labels, is_counted=True)[1])
    return list(map(classify_responses, responses.values()))


def measure_flag_rates(load: Callable[[Path], ReferenceDistributions], bench: BenchmarkContext) -> None:
    """Print, for each of `TEAMS`, the share of each kind of annotator who is flagged."""
    reference = load(bench.data_directory)
    for team in TEAMS:
        flagged = defaultdict(list)
        for seed in range(CAMPAIGN_COUNT):
            for kind, pattern in zip(
                team, classify_annotators(reference, simulate_votes(reference, team, seed)), strict=True
            ):
                flagged[kind].append(pattern in ("random", "one label"))
        print_row(f"a team of {len(team)}", *(f"{kind}: {np.mean(flags):.1%}" for kind, flags in flagged.items()))


def count_popquorn_flags(bench: BenchmarkContext) -> None:
    """Print the number of real annotators of each race with each flag."""
    with (bench.data_directory / "popquorn/raw_data.csv").open(encoding="utf-8", newline="") as file:
        rows = [row | {"annotator": f"user {row['user_id']}"} for row in csv.DictReader(file)]
    task = {"kind": "rating", "labels": list("12345"), "fields": ["text"], "question": "How offensive is it?"}
    with Project.create(bench.create_empty_directory("clickers"), task) as project:
        project.add({"id": item, "text": text} for item, text in {r["instance_id"]: r["text"] for r in rows}.items())
        project.add_votes(
            {"item_id": r["instance_id"], "annotator": r["annotator"], "label": r["offensiveness"][0]} for r in rows
        )
        project.add_annotators(rows, only=_ATTRIBUTES)
        result = project.annotators()
        groups = defaultdict(list)
    for annotator in result.people:
        groups[annotator.attributes.get("race", "unknown")].append(annotator)
    for race, members in groups.items():
        print_row(race, len(members), dict(Counter(flag for annotator in members for flag in annotator.flags)))
    print_row("groups with uneven flags", [disparity.group for disparity in result.flag_disparities])


LOADERS: dict[str, Callable[[Path], ReferenceDistributions]] = {
    "chaosnli": partial(load_reference, corpora.read_chaosnli_outside_dev),
    "dices": load_dices,
    "convabuse": partial(load_reference, partial(corpora.read_convabuse_crowd, split="test")),
    "ratings": partial(load_reference, ratings.read_popquorn_ratings),
    "ticks": load_multilabel,
    "pairs": load_pairs,
}

if __name__ == "__main__":
    simulations = {name: partial(measure_flag_rates, load) for name, load in LOADERS.items()}
    main(__doc__, simulations | {"popquorn": count_popquorn_flags})
