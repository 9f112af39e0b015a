"""With scoring = "both", the default of new projects, a served judge also states the crowd's split."""

import json

from tests.conftest import add_votes, edit_settings, export_rows_by_id
from tests.llm import providers
from tests.llm.test_hosted import make_hosted_mock  # noqa: F401

# ruff: noqa: F811

ITEM_COUNT = 6  # of `make_hosted_mock`


def count_stated_requests(requests):
    return sum("response_format" in request for request in requests)


def test_new_project_uses_both_scorings_as_sources_and_forecasts_them(make_hosted_mock):
    mock = make_hosted_mock(providers.mock_default_model, explainer__model="")
    project = mock.project
    [forecast] = project.forecast()
    summary = project.update()
    assert forecast.new_prompts == len(mock.requests) == 2 * count_stated_requests(mock.requests) == 2 * ITEM_COUNT
    assert {"judge", "judge (stated)"} <= set(summary.weights)
    [row] = project.predictions([{"text": "New."}], judge=True)
    assert row["prediction_sources"][-2:] == ["judge", "judge (stated)"]

    mock.requests.clear()
    with edit_settings(project, 'scoring = "both"', 'scoring = "stated"') as stated_project:
        assert "judge (stated)" not in stated_project.update().weights
    assert mock.requests == []


def test_project_without_scoring_key_keeps_its_method_for_pool_items(make_hosted_mock):
    mock = make_hosted_mock(providers.mock_claude, explainer__model="")
    with edit_settings(mock.project, 'scoring = "both"', "") as project:
        project.update()
        mock.provider = providers.mock_default_model  # the server now has log-probabilities, of another scale
        mock.requests.clear()
        list(project.predictions([{"text": "New."}], judge=True))
        assert len(mock.requests) == count_stated_requests(mock.requests) == 1


def test_judge_that_cannot_state_percentages_gets_only_the_trial(make_hosted_mock):
    def reply_without_percentages(body):
        return providers.mock_default_model(json.loads(json.dumps(body).replace("JSON", "a letter")))

    mock = make_hosted_mock(reply_without_percentages, explainer__model="")
    project = mock.project
    project.add({"id": f"new {n}", "text": f"Text {n}."} for n in range(9))
    add_votes(project, [(f"new {n}", "ann", "green") for n in range(6)])
    assert "judge (stated)" not in project.update().weights
    rows = export_rows_by_id(project, everything=True, judge=True)
    assert rows["new 8"]["prediction_sources"][-1] == "judge"
    assert (len(mock.requests), count_stated_requests(mock.requests)) == (15 + 8, 8)
