"""Simulate a campaign on recorded votes, to compare selectors or vote allocations in paired trials."""

import csv
import json
from collections.abc import Callable, Sequence
from dataclasses import astuple, replace
from functools import partial
from pathlib import Path

import numpy as np

from hjd_al.config.model_sets import PLUGIN_PREFIX
from hjd_al.config.round_settings import SELECTOR_NAMES, TARGET_LABEL_SELECTOR
from hjd_al.config.settings import Settings
from hjd_al.errors import InputError
from hjd_al.importers.items import get_mapped_group_column
from hjd_al.importers.tables import Table, annotate_read_errors
from hjd_al.importers.votes.context import VoteOptions
from hjd_al.importers.votes.reference import CrowdItem, read_crowd
from hjd_al.messages import format_count
from hjd_al.messages.simulation import build_simulation_table
from hjd_al.models import checkpoints
from hjd_al.predictors.registry import compute_head_features
from hjd_al.questions import get_question
from hjd_al.runtime.context import ProjectContext
from hjd_al.schemas import IntervalEstimate, SelectorResult, SimulatedPoint, SimulationResult
from hjd_al.simulation.allocations import list_allocations, run_allocation_trial, summarize_allocations
from hjd_al.simulation.trial import (
    RoundScores,
    TrialDesign,
    list_crowd_items,
    list_eligible_annotators,
    run_trial,
    split_crowd,
)
from hjd_al.stats.metrics import estimate_positive_mean, estimate_proportion
from hjd_al.storage.items import ItemRepository
from hjd_al.util.arrays import Floats
from hjd_al.util.atomic import write_text_atomically
from hjd_al.util.hashing import compute_digest
from hjd_al.util.version import VERSION
lazy from hjd_al.reporting.html.charts import save_selector_curves

_MIN_ITEMS = 20
_TEST_SHARE = 0.3
_MAX_TEST_ITEMS = 1000
_MIN_ROUNDS = 4
_MAX_ROUNDS = 10
_MAX_POOL_SHARE = 0.5  # above this share, all selectors choose nearly the same items
_MAX_PRECOMPUTED_ITEMS = 5000
_TRIALS_DIRECTORY = "trials"
_JSON_FILE = "results.json"
_CSV_FILE = "results.csv"
_PLOT_FILE = "curves.png"


def run_simulation(
    context: ProjectContext,
    source: Table,
    options: VoteOptions,
    selectors: Sequence[str],
    trial_count: int | None,
    round_count: int | None,
    output_directory: Path,
    team_size: int | None,
    *,
    compares_allocations: bool = False,
) -> SimulationResult:
    settings = context.settings
    if compares_allocations and selectors:
        raise InputError("--allocations cannot go with --selectors, because it takes random items. Pass one of them.")
    allocation_names = list(list_allocations(settings)) if compares_allocations else []
    selector_names = list(dict.fromkeys(["random", *(selectors or [*SELECTOR_NAMES, settings.selector.kind])]))
    known_names = (*SELECTOR_NAMES, TARGET_LABEL_SELECTOR)
    if TARGET_LABEL_SELECTOR in selector_names:
        settings.resolve_target_label()  # fails before the first trial
    if unknown_names := [
        name for name in selector_names if name not in known_names and not name.startswith(PLUGIN_PREFIX)
    ]:
        raise InputError(f"There is no selector {unknown_names[0]!r}. Choose from: {', '.join(known_names)}.")
    if (trial_count is not None and trial_count < 2) or (round_count is not None and round_count < 1):
        raise InputError("A simulation needs at least 2 trials and 1 round.")
    if not (output_directory / _TRIALS_DIRECTORY).is_dir() and any(
        (output_directory / name).exists() for name in (_JSON_FILE, _CSV_FILE, _PLOT_FILE)
    ):
        raise InputError(f"{output_directory} holds files that a simulation would replace. Choose another --out.")
    crowd = _read_simulation_crowd(context, source, options)
    if team_size is not None:
        _validate_team_size(team_size, settings, crowd)
    design = replace(_build_design(settings, len(crowd), round_count), team_size=team_size)
    trial_count = trial_count or (10 if settings.predictor.kind == "head" else 3)
    pool_size = min(len(split_crowd(settings, crowd, design, trial)[1]) for trial in range(trial_count))
    context.progress.say(
        f"{trial_count} trials of {design.round_count} rounds for each of: "
        f"{'; '.join(allocation_names) or ', '.join(selector_names)}. "
        f"Results go to {output_directory}."
    )
    (output_directory / _TRIALS_DIRECTORY).mkdir(parents=True, exist_ok=True)
    run_trials = partial(_run_trials, context, crowd, design, trial_count, output_directory / _TRIALS_DIRECTORY)
    curves = {} if compares_allocations else run_trials(run_trial, selector_names)
    allocations = summarize_allocations(run_trials(run_allocation_trial, allocation_names)) if allocation_names else {}
    result = SimulationResult(
        trials=trial_count,
        pool_items=pool_size,
        selectors={
            name: _summarize_selector(curve, None if name == "random" else curves["random"])
            for name, curve in curves.items()
        },
        allocations=allocations,
        has_annotators=bool(crowd[0].answers_by_annotator),
        reading=get_question(settings.task).score_note,
        rounds=design.round_count,
        round_size=design.round_size,
        test_items=design.test_item_count,
        team=design.team_size,
    )
    _write_results(result, output_directory)
    return result


def _read_simulation_crowd(context: ProjectContext, source: Table, options: VoteOptions) -> list[CrowdItem]:
    settings = context.settings
    column_map = options.columns
    with annotate_read_errors(source):
        crowd = read_crowd(
            source, settings.task, column_map, context.progress.say, context.question_display_name, options=options
        )
        if not all(crowd_item.item for crowd_item in crowd):
            raise InputError(
                f"a simulation needs the texts. Add the columns {list(settings.task.fields)}, or pass --map."
            )
        # Keep one row per text, so that no test item has a duplicate in the pool.
        unique_items = list(
            {crowd_item.item.text_hash: crowd_item for crowd_item in reversed(crowd) if crowd_item.item}.values()
        )
        if len(unique_items) < _MIN_ITEMS:
            raise InputError(f"it has {len(unique_items)} different texts. A simulation needs at least {_MIN_ITEMS}.")
    if get_mapped_group_column(column_map) != "":
        unique_items = [_fill_stored_group(crowd_item, context.store.items) for crowd_item in unique_items]
    if groups := {item.group for item in list_crowd_items(unique_items) if item.group}:
        context.progress.say(
            f"The items are in {format_count(len(groups), 'group')}, and the test items share none with the pool."
        )
    return unique_items


def _fill_stored_group(crowd_item: CrowdItem, item_repository: ItemRepository) -> CrowdItem:
    """If `crowd_item` has no group, return it with that of the project's item with the same id and text."""
    if crowd_item.item and crowd_item.item.group is None and (key := item_repository.get_key(crowd_item.id)):
        [stored_item] = item_repository.get_items([key])
        if stored_item.text_hash == crowd_item.item.text_hash:
            return replace(crowd_item, item=replace(crowd_item.item, group=stored_item.group))
    return crowd_item


def _validate_team_size(team_size: int, settings: Settings, crowd: list[CrowdItem]) -> None:
    if team_size < settings.round.votes:
        raise InputError(
            f"A team of {team_size} cannot give an item {settings.round.votes} votes. Enlarge it, or lower round.votes."
        )
    if not crowd[0].answers_by_annotator:
        raise InputError(
            "A team differs from a crowd by its members' leanings, and counts do not show those. "
            "Give a crowd file that names each vote's annotator, or leave out --team."
        )
    if team_size > (eligible_count := len(list_eligible_annotators(crowd))):
        raise InputError(
            f"A team's members must each have voted on a quarter of the crowd's items, and {eligible_count} have. "
            "Take a smaller team, or leave out --team."
        )


def _build_design(settings: Settings, item_count: int, round_count: int | None) -> TrialDesign:
    """Return a design with the project's round size, reduced if the pool is too small for a learning curve."""
    test_item_count = min(_MAX_TEST_ITEMS, int(_TEST_SHARE * item_count))
    pool_size = item_count - test_item_count
    if round_count and round_count > pool_size:
        raise InputError(
            f"The crowd leaves a pool of {pool_size} items, too few for {round_count} rounds. Ask for fewer."
        )
    max_selected_items = pool_size if round_count else int(_MAX_POOL_SHARE * pool_size)
    if not round_count and settings.budget.votes:
        max_selected_items = min(max_selected_items, settings.budget.votes // settings.round.fixed_votes)
    round_count = round_count or min(_MAX_ROUNDS, max(_MIN_ROUNDS, max_selected_items // settings.round.size))
    return TrialDesign(
        round_count, max(1, min(settings.round.size, max_selected_items // round_count)), test_item_count
    )


def _run_trials(
    context: ProjectContext,
    crowd: list[CrowdItem],
    design: TrialDesign,
    trial_count: int,
    trials_directory: Path,
    run_named_trial: Callable[[ProjectContext, Sequence[CrowdItem], TrialDesign, str, int], list[RoundScores]],
    names: list[str],
) -> dict[str, Floats]:
    """Return the scores of each selector or allocation in `names`, shape (n_trials, n_rounds, n_scores).

    A finished trial is cached under a hash of all its inputs. A change to a plug-in's code or state cannot be
    detected, so its trials are always rerun.
    """
    settings = context.settings
    relevant_settings = [
        settings.dump_update_settings(),
        settings.round.model_dump(),
        settings.selector.model_dump(exclude={"kind"}),
    ]
    models = list(map(checkpoints.get_model_id, [*settings.update_model_names, settings.selector.model]))
    setup_hash = compute_digest(VERSION, relevant_settings, models, astuple(design), list(map(astuple, crowd)))
    paths = {
        (name, trial_index): trials_directory / f"{compute_digest(setup_hash, name, trial_index)}.json"
        for trial_index in range(trial_count)
        for name in names
    }
    pending_runs = [run for run, path in paths.items() if run[0].startswith(PLUGIN_PREFIX) or not path.exists()]
    if pending_runs and len(crowd) <= _MAX_PRECOMPUTED_ITEMS:  # avoids loading the encoder in every round
        compute_head_features(context, list_crowd_items(crowd))
        context.models.encoders.release_models()
    with context.progress.step("simulate", len(pending_runs)) as advance:
        for name, trial in pending_runs:
            write_text_atomically(paths[name, trial], json.dumps(run_named_trial(context, crowd, design, name, trial)))
            advance(1)
    return {
        name: np.array([json.loads(paths[name, trial_index].read_text("utf-8")) for trial_index in range(trial_count)])
        for name in names
    }


def _summarize_selector(scores: Floats, random_scores: Floats | None) -> SelectorResult:
    """Summarise a selector's learning curve, with paired differences from random selection.

    Both arrays have shape (n_trials, n_rounds, n_scores). `random_scores` is None for the random selector itself.
    """
    votes, kl, accuracy, mjd_kl = scores.T  # each of shape (n_rounds, n_trials)
    baseline_kl = kl if random_scores is None else random_scores.T[1]
    relative_excess = (kl - baseline_kl) / baseline_kl.mean(1, keepdims=True)
    matching_rounds = np.flatnonzero(kl.mean(1) <= baseline_kl[-1].mean())
    return SelectorResult(
        curve=[
            SimulatedPoint(
                votes=votes[round_index].mean(),
                kl=estimate_positive_mean(kl[round_index]),
                accuracy=estimate_proportion(accuracy[round_index]),
                mjd_kl=None if np.isnan(mjd_kl[round_index]).any() else estimate_positive_mean(mjd_kl[round_index]),
                kl_over_random=None
                if random_scores is None
                else _estimate_relative_change(relative_excess[round_index]),
            )
            for round_index in range(len(kl))
        ],
        mean_kl_over_random=None if random_scores is None else _estimate_relative_change(relative_excess.mean(0)),
        votes_to_match_random=votes[matching_rounds[0]].mean()
        if len(matching_rounds) and random_scores is not None
        else None,
    )


def _estimate_relative_change(changes: Floats) -> IntervalEstimate:
    """Return the mean of the relative KL `changes`, with an interval that stays above -1, since KL is positive."""
    ratio = estimate_positive_mean(1 + changes)
    return IntervalEstimate(value=ratio.value - 1, low=ratio.low - 1, high=ratio.high - 1)


def _write_results(result: SimulationResult, output_directory: Path) -> None:
    write_text_atomically(output_directory / _JSON_FILE, result.model_dump_json(indent=2))
    with (output_directory / _CSV_FILE).open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([cell.removeprefix("+") for cell in row] for row in build_simulation_table(result))
    if result.selectors:
        save_selector_curves(result, output_directory / _PLOT_FILE)
    else:
        (output_directory / _PLOT_FILE).unlink(missing_ok=True)  # it shows an earlier result
