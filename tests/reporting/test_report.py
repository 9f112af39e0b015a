import html
import json
import re

import numpy as np
import pytest

from hjd_al.errors import InputError
from hjd_al.messages.status import build_status_messages
from hjd_al.questions import get_question
from hjd_al.reporting.html import annotators, items
from hjd_al.reporting.html.budget_options import compare_budget_options
from hjd_al.reporting.html.distributions import build_distribution_plot
from hjd_al.reporting.question_results import read_question_results
from hjd_al.task import Task
from tests.conftest import add_votes, sample_crowd_votes
from tests.fakes import LABELS, TASK

pytestmark = pytest.mark.usefixtures("llm")


def render_report_text(project):
    return html.unescape(re.sub("</?code>", "`", project.report().read_text()))


def build_vote_plot(project):
    results = read_question_results(project.settings, project.store)[0]
    return build_distribution_plot(results, results.vote_shares)


def test_round_refreshes_report_and_omits_plots_with_few_votes(make_project, backend):
    project = make_project(9, round__size=4)
    project.round(board=backend)
    assert "0 of 9 items have 0 votes" in (project.folder / "report.html").read_text()
    backend.cast_votes()
    project.round(board=backend)
    page = (project.folder / "report.html").read_text()
    assert ("4 of 9 items have 12 votes" in page, "<svg" in page, "Too few votes yet" in page) == (True, False, True)
    assert "person 1" not in page.replace("person 1 says so", "")


def test_report_distinguishes_missing_update_from_too_few_votes(make_project):
    project = make_project(60)
    add_votes(project, sample_crowd_votes(60))
    before = render_report_text(project)
    project.update()
    after = render_report_text(project)
    assert ("Nothing is estimated yet" in before, "No item is held out" in after) == (True, True)
    assert "Too few votes" not in before + after


def test_report_matches_status_findings_and_plan_forecasts(make_project):
    project = make_project(100)
    add_votes(project, sample_crowd_votes(60), hold_out=True)
    summary = project.update()
    page = render_report_text(project)
    assert [finding.text for finding in build_status_messages(project.status()) if finding.text not in page] == []
    comparison = compare_budget_options(
        project.settings, read_question_results(project.settings, project.store)[0], summary
    )
    more_annotators, more_votes, more_items = comparison.options
    budget_options = project.plan(comparison.votes, items=60).purchases
    assert (more_annotators.items, more_votes.items, more_items.items) == (60, 60, budget_options.more_items.items)
    assert (
        max(more_annotators.error, more_votes.error)
        < comparison.current_error
        == pytest.approx(more_items.error, rel=0.05)
    )
    assert (more_annotators.error / more_votes.error) ** 2 == pytest.approx(
        budget_options.more_people.mjd_kl / budget_options.more_votes.mjd_kl
    )
    assert more_annotators.description in page


def test_report_keeps_unrelated_file_and_round_continues(make_project, backend):
    project = make_project(3)
    (project.folder / "report.html").write_text("mine")
    with pytest.raises(InputError, match="not an hjd-al report"):
        project.report()
    assert project.round(board=backend).sent == 3
    assert (project.folder / "report.html").read_text() == "mine"


def test_report_over_size_limit_keeps_most_disputed_items(make_project, monkeypatch):
    monkeypatch.setattr(items, "_MAX_BYTES", 1000)
    project = make_project(60)
    add_votes(
        project,
        [
            (str(n), annotator, "blue" if (n, annotator) == (41, "a") else "red")
            for n in range(60)
            for annotator in "ab"
        ],
    )
    page = render_report_text(project)
    assert re.search(r"holds the \d+ most disputed items of 60", page)
    assert '"items":[{"id":"41",' in page


def test_report_lists_flagged_annotator_with_valid_exclude_command(make_project, cli, monkeypatch):
    project = make_project(90)
    careful_votes = [(str(n), f"p{(3 * n + k) % 210}", LABELS[n % 3]) for n in range(90) for k in range(3)]
    add_votes(project, [*careful_votes, *((str(n), "lazy", "red") for n in range(90))])
    page = render_report_text(project)
    assert len(re.findall(r"<th>annotator-\d+", page)) == 211
    monkeypatch.setattr(annotators, "_MAX_UNFLAGGED_ROWS", 10)
    page = render_report_text(project)
    assert "Not listed: 200 annotators" in page
    [flagged_pseudonym] = re.findall(r"`hjd-al exclude (annotator-\d+)`", page)
    cli("-C", project.folder, "exclude", flagged_pseudonym)
    assert [annotator.name for annotator in project.annotators().people if annotator.excluded] == ["lazy"]
    assert "hjd-al exclude" not in render_report_text(project)


def test_report_omits_excluded_annotator_explanations_before_update(make_project):
    project = make_project(1)
    add_votes(project, [("0", "ann", "red", "It looks crimson."), ("0", "bo", "red")])
    project.update()
    assert "It looks crimson." in render_report_text(project)
    project.exclude("ann")
    assert "It looks crimson." not in render_report_text(project)


def test_histogram_has_one_bin_per_tenth(make_project):
    project = make_project(11, task=TASK | {"labels": ["yes", "no"]})
    add_votes(project, [(str(n), f"p{k}", "yes" if k < n else "no") for n in range(11) for k in range(10)])
    assert build_vote_plot(project).bars == {str(10 * n): 1 for n in range(11)}


def test_rating_plot_keeps_scale_order(make_project):
    project = make_project(12, task=TASK | {"kind": "rating", "labels": ["low", "middle", "high"]})
    add_votes(project, [(str(n), annotator, "high" if n else "middle") for n in range(12) for annotator in "ab"])
    vote_plot = build_vote_plot(project)
    assert (list(vote_plot.strips), vote_plot.bars) == (
        ["low", "middle", "high"],
        {"1": 0, "1.5": 0, "2": 1, "2.5": 0, "3": 11},
    )


@pytest.mark.parametrize(("kind", "expected"), [("choice", [0.5, 0.5]), ("rating", [0.5, 1]), ("multi", [1, 1])])
def test_disagreement_depends_on_question_kind(kind, expected):
    question = get_question(Task(**TASK, kind=kind))
    assert question.compute_disagreement(np.array([[0.5, 0.5, 0], [0.5, 0, 0.5]])).tolist() == expected


def read_linked_votes(project):
    """Return (item id, pseudonym, label indices) for each vote that the report links to an annotator."""
    data = json.loads(re.search(r'id="data">(.*?)</script>', project.report().read_text())[1])
    votes = {item["id"]: item["answers"][0].get("flaggedVotes", {}) for item in data["items"]}
    return [
        (item_id, annotator, labels)
        for item_id, flagged_votes in votes.items()
        for annotator, (labels, _) in flagged_votes.items()
    ]


def test_report_links_only_flagged_votes_to_pseudonym(make_project):
    project = make_project(30)
    add_votes(
        project,
        [(str(n), annotator, LABELS[0 if annotator == "d" else n % 3]) for annotator in "abcd" for n in range(30)],
    )
    assert sorted(read_linked_votes(project)) == sorted((str(n), "annotator-4", [0]) for n in range(30))
    project.exclude("d")
    assert read_linked_votes(project) == []


def test_report_over_size_limit_keeps_sample_of_flagged_votes(make_project, monkeypatch):
    monkeypatch.setattr(items, "_MAX_BYTES", 5000)
    project = make_project(90)
    votes = [
        (str(n), annotator, LABELS[(n + k * (n >= 30)) % 3]) for k, annotator in enumerate("abc") for n in range(90)
    ]
    add_votes(project, [*votes, *((str(n), "d", "red") for n in range(30))])
    linked_count = len(read_linked_votes(project))
    page = render_report_text(project)
    assert linked_count >= 8
    assert f"Show their votes on {linked_count} of 30 items" in page
    assert len(re.search(r'"items":\[(.*?)]}</script>', page)[1]) < 5100
