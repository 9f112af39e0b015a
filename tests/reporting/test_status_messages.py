import html
import json
import re
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from hjd_al.cli.output import status
from hjd_al.estimation.estimates import compute_mjd_precision
from hjd_al.messages import describe_gain, format_cost
from hjd_al.messages.status import build_status_messages
from hjd_al.schemas import IntervalEstimate, LLMUsage, UpdateSummary
from hjd_al.stats.error_forecast import forecast_error_from_kl, forecast_kl, forecast_kl_with_guests
from tests.conftest import add_votes, sample_crowd_votes
from tests.estimation.synthetic_data import SyntheticDataset, SyntheticTeamDataset
from tests.fakes import build_answers

pytestmark = pytest.mark.usefixtures("llm")


def compute_true_error(dataset, estimates):
    return np.take_along_axis(abs(estimates.mjds - dataset.true_mjds), estimates.mjds.argmax(1)[:, None], 1).mean()


def build_summary(dataset):
    estimates = dataset.run_estimator()
    fields = {"kl_by_votes": estimates.kl_by_votes, "team": estimates.team}
    fields["precision"] = compute_mjd_precision(estimates)
    return UpdateSummary(
        items=len(dataset.true_mjds), votes=3 * len(dataset.true_mjds), estimator="", explanations={}, **fields
    )


def test_status_shows_error_in_points_and_log_loss_only_in_details(make_project, cli):
    project = make_project(60, holdout__share=0.3)
    add_votes(project, sample_crowd_votes(60), hold_out=True)
    error = project.update().precision.error
    default_output, detailed_output = (cli("-C", project.folder, "status", *option) for option in ([], ["--details"]))
    assert f"about {100 * error:.1f} percentage points off" in default_output
    assert "More votes: 2 more on every item, 120 in all" in default_output
    assert not re.search("log-loss|weight|KL|Brier", default_output)
    assert [
        message.text for message in build_status_messages(project.status()) if message.text not in detailed_output
    ] == []


def test_status_headline_counts_included_votes_and_json_counts_all(make_project, cli):
    project = make_project(10)
    add_votes(project, sample_crowd_votes(8))
    project.exclude("c")
    project.withdraw(["0"])
    for text in (cli("-C", project.folder, "status"), html.unescape(project.report().read_text())):
        assert "7 of 9 items have 14 votes from 2 annotators" in text
        assert "1 withdrawn item and 1 excluded annotator, with 10 votes" in text
    assert json.loads(cli("-C", project.folder, "status", "--json"))["votes"] == 24


def test_status_reports_stale_estimates_instead_of_too_few_votes(make_project, cli):
    project = make_project(60)
    add_votes(project, sample_crowd_votes(5))
    project.update()
    add_votes(project, sample_crowd_votes(60))
    text = cli("-C", project.folder, "status")
    assert ("from before the latest votes" in text, "Too few votes" in text) == (True, False)


def test_summary_reports_llm_failures_of_secondary_question():
    usage = LLMUsage(role="judge", model="m", prompts=419, failures=Counter(refused=319))
    question_summary = UpdateSummary(items=9, votes=9, estimator="calibrated", explanations={}, llms=[usage])
    text = status.format_update_summary(
        UpdateSummary(items=0, votes=0, estimator="calibrated", explanations={}, questions={"tone": question_summary})
    )
    assert text.startswith('Question "tone"')
    assert "failed on 319 of 419 prompts" in text


def test_round_report_counts_changed_vote_as_correction(make_project, backend):
    project = make_project(4)
    project.round(board=backend)
    backend.submit_response(1, "ann", "red")
    assert "Pulled 1 new vote." in status.format_round_report(project.round(board=backend))
    responses = backend.tasks[1].responses
    responses[0] = replace(responses[0], answers=build_answers("blue"))
    assert "Pulled 0 new votes and 1 correction" in status.format_round_report(project.round(board=backend))


def test_import_result_reports_duplicate_rows_as_repeats(make_project):
    text = status.format_import_result(make_project().add([{"id": "1", "text": "same"}] * 3), "item")
    assert ("already" in text, "repeats" in text) == (False, True)


def test_formatting_of_negative_gain_and_small_costs():
    assert (
        describe_gain("KL", IntervalEstimate(value=-0.177, low=-0.2, high=0.1))
        == "raises KL by 0.177 (-0.100 to 0.200)"
    )
    assert list(map(format_cost, (0.0016, 0.000021, 0, 0.25, 1234.5))) == [
        "0.0016",
        "0.000021",
        "0.00",
        "0.25",
        "1,234.50",
    ]


@pytest.mark.parametrize(
    "make_dataset", [lambda seed: SyntheticDataset(200, seed=seed), lambda seed: SyntheticTeamDataset(4, seed=seed)]
)
def test_expected_error_matches_mean_true_error(make_dataset):
    datasets = [make_dataset(seed) for seed in range(12)]
    estimates = [dataset.run_estimator(cross_validate=False) for dataset in datasets]
    expected_error = np.mean([compute_mjd_precision(dataset_estimates).error for dataset_estimates in estimates])
    assert expected_error == pytest.approx(
        np.mean(list(map(compute_true_error, datasets, estimates, strict=True))), rel=0.2
    )


def test_forecast_for_more_votes_matches_true_error():
    forecast_errors = []
    true_errors = []
    for seed in range(4):
        summary = build_summary(SyntheticDataset(200, seed=seed))
        forecast_errors.append(forecast_error_from_kl(summary, forecast_kl(summary, 5)))
        dataset = SyntheticDataset(200, votes_per_item=5, seed=seed)
        true_errors.append(compute_true_error(dataset, dataset.run_estimator(cross_validate=False)))
    assert np.mean(forecast_errors) == pytest.approx(np.mean(true_errors), rel=0.1)


def test_forecast_for_guests_matches_true_error():
    forecast_errors = []
    true_errors = []
    for seed in range(8):
        summary = build_summary(SyntheticTeamDataset(3, seed=seed))
        if guests := summary.team.guests:
            forecast_errors.append(forecast_error_from_kl(summary, forecast_kl_with_guests(summary, guests.people)))
            dataset = SyntheticTeamDataset(3, guest_count=guests.people, seed=seed)
            true_errors.append(compute_true_error(dataset, dataset.run_estimator(cross_validate=False)))
    assert np.mean(forecast_errors) == pytest.approx(np.mean(true_errors), rel=0.2)


@pytest.mark.parametrize(
    ("estimator", "population", "is_applied"),
    [("calibrated", "team", True), ("votes", "team", False), ("calibrated", {"age": {"old": 1}}, False)],
)
def test_status_and_card_name_population_only_if_applied(make_project, estimator, population, is_applied):
    project = make_project(4, estimator__kind=estimator, population=population)
    add_votes(project, sample_crowd_votes(4))
    project.export(project.folder / "shared")
    status_text = " ".join(message.text for message in build_status_messages(project.status()))
    card = (project.folder / "shared/README.md").read_text()
    assert (
        "whole team" in status_text,
        "whole team" in card,
        "weighted to" in card.replace("not weighted to", ""),
    ) == (
        is_applied,
        is_applied,
        False,
    )
    assert bool(project.status().summary.notes) != is_applied
