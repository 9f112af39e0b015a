"""One simulated campaign, which runs the production round loop on a temporary store."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from hjd_al.backends.replay import ReplayBackend
from hjd_al.campaign.round import run_round
from hjd_al.campaign.scheduler import Scheduler
from hjd_al.config.settings import Settings
from hjd_al.errors import InputError
from hjd_al.importers.votes.reference import CrowdItem, stack_crowd_counts
from hjd_al.predictors.registry import load_predictor
from hjd_al.progress import Progress
from hjd_al.questions import Question, get_question
from hjd_al.questions.pair_sides import swap_item_texts
from hjd_al.runtime.context import ProjectContext, create_context
from hjd_al.stats.group_splits import compute_clusters, split_by_cluster
from hjd_al.stats.metrics import compute_item_accuracy, compute_kl_divergence, compute_subtask_mean
from hjd_al.stats.posterior import normalize_rows
from hjd_al.storage import Store
from hjd_al.storage.ledger import Ledger
from hjd_al.task import MAIN_QUESTION, Item, Vote, VotedItem
from hjd_al.util.hashing import derive_seed

RoundScores = tuple[float, float, float, float]  # vote count, KL, accuracy, KL of the MJDs or NaN


@dataclass(frozen=True)
class TrialDesign:
    round_count: int
    round_size: int
    test_item_count: int
    team_size: int | None = None  # number of annotators who cast all the votes


def run_trial(
    project_context: ProjectContext, crowd: Sequence[CrowdItem], design: TrialDesign, selector: str, trial_index: int
) -> list[RoundScores]:
    """Run one simulated campaign with `selector`, and return the scores after each round.

    Trials with the same `trial_index` have the same test items and team, and draw the same votes on an item.
    """
    settings = project_context.settings.with_section_values("selector", kind=selector)
    with open_trial(project_context, settings, crowd, design, trial_index) as (context, backend, test_items):
        run_round(context, backend, Scheduler(), cross_validate=False)
        curve = []
        for round_number in range(1, design.round_count + 1):
            if round_number == design.round_count:  # the last round updates but selects no further items
                context.settings = context.settings.with_section_values("budget", votes=0)
            run_round(context, backend, Scheduler("now"), cross_validate=False)
            curve.append(score_round(context, backend, test_items))
    return curve


@contextmanager
def open_trial(
    project_context: ProjectContext,
    settings: Settings,
    crowd: Sequence[CrowdItem],
    design: TrialDesign,
    trial_index: int,
) -> Iterator[tuple[ProjectContext, ReplayBackend, list[CrowdItem]]]:
    """Yield a temporary project that has `settings` and the trial's pool, its backend, and the test items."""
    seed = _derive_trial_seed(project_context.settings, trial_index)
    test_items, pool = split_crowd(project_context.settings, crowd, design, trial_index)
    settings = (
        settings.model_copy(update={"seed": seed, "questions": {}})
        .with_section_values("round", size=design.round_size)
        .with_section_values("holdout", share=0)  # the test items replace the held-out set
        .with_section_values("budget", votes=None, target_error=None)
    )
    if settings.predictor.explainer not in ("fine-tune", "llm"):
        settings = settings.with_section_values(
            "predictor", explainer=str(project_context.directory / Path(settings.predictor.explainer).expanduser())
        )
    with closing(Store.create_temporary()) as store, TemporaryDirectory(prefix="hjd-al-") as directory:
        if (
            project_context.store.labels.question == MAIN_QUESTION
        ):  # a preset's encoder identifies its labels by their codes
            store.labels.copy_from(project_context.store.labels)
        store.labels.sync_tasks(settings.tasks)
        store.items.add_items(list_crowd_items(pool))
        context = create_context(
            settings,
            store,
            project_context.models.cache,
            Progress(),
            Path(directory),
            project_context.models.plugins,
            paid_replies=project_context.store.replies,
        )
        team = None
        crowd_by_id = {crowd_item.id: crowd_item for crowd_item in pool}
        if design.team_size:
            team = set(
                np.random.default_rng([seed, 1])
                .choice(list_eligible_annotators(crowd), design.team_size, replace=False)
                .tolist()
            )
            test_items = _exclude_annotators(test_items, team, get_question(settings.task))
        question = get_question(settings.task)
        backend = ReplayBackend(
            question, crowd_by_id, store.labels.get_codes(), settings.round.initial_votes, seed, team
        )
        yield context, backend, test_items


def split_crowd(
    settings: Settings, crowd: Sequence[CrowdItem], design: TrialDesign, trial_index: int
) -> tuple[list[CrowdItem], list[CrowdItem]]:
    """Return the test items and the pool. No group spans both, nor does a pair with its swapped copy."""
    items = list_crowd_items(crowd)
    swapped_hashes = None
    if get_question(settings.task).is_pairwise:
        swapped_hashes = np.array([swap_item_texts(item).text_hash for item in items])
    clusters = compute_clusters(
        np.array([item.text_hash for item in items]), [item.group for item in items], swapped_hashes
    )
    test_items, pool = split_by_cluster(
        clusters, design.test_item_count, np.random.default_rng(_derive_trial_seed(settings, trial_index))
    )
    if not len(pool):
        raise InputError(
            "The crowd's groups are too few to keep the test items apart from the pool. "
            "Give smaller groups, or pass `--map group=`."
        )
    return [crowd[row] for row in test_items], [crowd[row] for row in pool]


def _derive_trial_seed(settings: Settings, trial_index: int) -> int:
    return derive_seed(settings.seed, "trial", trial_index)


def list_eligible_annotators(crowd: Sequence[CrowdItem]) -> list[str]:
    """Return the annotators who can be team members: those who voted on at least a quarter of the items."""
    vote_counts = Counter(name for crowd_item in crowd for name in crowd_item.answers_by_annotator)
    return sorted(name for name, vote_count in vote_counts.items() if 4 * vote_count >= len(crowd))


def list_crowd_items(crowd: Sequence[CrowdItem]) -> list[Item]:
    return [crowd_item.item for crowd_item in crowd if crowd_item.item]


def score_round(context: ProjectContext, backend: ReplayBackend, test_items: Sequence[CrowdItem]) -> RoundScores:
    predict = load_predictor(context)
    summary = context.store.results.get_summary()
    question = backend.question
    reference = normalize_rows(stack_crowd_counts(question, test_items))
    probabilities = (
        question.split_by_subtask(predict(list_crowd_items(test_items)).probabilities)
        if predict
        else normalize_rows(np.ones(reference.shape))
    )
    estimates = {key: estimate.mjd for key, estimate in context.store.results.get_estimates().items() if estimate.mjd}
    if not estimates:
        raise InputError("No item of a trial's first round got an MJD. Raise round.size, or take a larger team.")
    return (
        summary.votes if summary else 0,
        float(compute_subtask_mean(compute_kl_divergence, reference, probabilities).mean()),
        float(compute_subtask_mean(compute_item_accuracy, reference, probabilities).mean()),
        _compute_mjd_kl(context.store.ledger, backend, estimates),
    )


def _compute_mjd_kl(ledger: Ledger, backend: ReplayBackend, estimates: Mapping[int, Mapping[str, float]]) -> float:
    """Return the mean KL from the recorded votes that were not drawn, or NaN if every one was drawn.

    If the backend keeps a reference, the votes that could have been drawn are left out too. Otherwise the noise of the
    reference would depend on the allocation.
    """
    question = backend.question
    voted_items = [voted_item for voted_item in ledger.list_voted_items() if voted_item.item.key in estimates]
    if backend.keeps_reference:
        voted_items = [_with_drawable_votes(voted_item, backend) for voted_item in voted_items]
    remaining_counts = stack_crowd_counts(
        question, [backend.reference_by_key[voted_item.item.key] for voted_item in voted_items]
    )
    remaining_counts = remaining_counts - question.count_subtask_votes(voted_items)
    if not (has_reference := remaining_counts.any((0, 2))).any():
        return np.nan
    mjds = question.split_by_subtask(
        np.array([[estimates[voted_item.item.key][label] for label in question.labels] for voted_item in voted_items])
    )
    return float(
        compute_subtask_mean(
            compute_kl_divergence, normalize_rows(remaining_counts[:, has_reference]), mjds[:, has_reference]
        ).mean()
    )


def _with_drawable_votes(voted_item: VotedItem, backend: ReplayBackend) -> VotedItem:
    key = voted_item.item.key
    answers = backend.iter_drawable_votes(backend.reference_by_key[key])
    return replace(voted_item, votes=tuple(Vote(key, index, label) for index, (_, label) in enumerate(answers)))


def _exclude_annotators(crowd: list[CrowdItem], names: set[str], question: Question) -> list[CrowdItem]:
    """Return `crowd` without the votes of `names`. If they are its only annotators, return it unchanged."""
    remaining = [crowd_item.exclude_annotators(names, question) for crowd_item in crowd]
    return [crowd_item for crowd_item in remaining if crowd_item.vote_count] or crowd
