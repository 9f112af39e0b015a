"""Stored results that another version wrote are recomputed."""

import numpy as np
import pytest
from safetensors.numpy import save

from tests.conftest import add_votes, export_rows_by_id, sample_crowd_votes

pytestmark = pytest.mark.usefixtures("llm")


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE updates SET summary = 'not JSON'",
        """UPDATE updates SET summary = replace(summary, '"estimator":', '"method":')""",
        """UPDATE updates SET summary = replace(summary, '"weights":', '"shares":')""",  # a field with a default
        "UPDATE estimates SET mjd = '[0.5, 0.25, 0.25]'",
        "UPDATE estimates SET explanations = '{' WHERE item = 3",
        "UPDATE updates SET predictor = x'00'",
        f"UPDATE updates SET predictor = x'{save({'other': np.zeros(1)}).hex()}'",
    ],
    ids=lambda change: change[7:60],
)
def test_unreadable_results_are_recomputed(make_project, statement):
    project = make_project(5)
    add_votes(project, sample_crowd_votes(4))
    rows = export_rows_by_id(project, everything=True)
    weights = project.status().summary.weights
    with project.store.db.atomic():
        project.store.db.execute(statement)
    assert project.status().up_to_date == ("predictor" in statement)
    assert export_rows_by_id(project, everything=True) == rows
    status = project.status()
    assert (status.up_to_date, status.summary.weights, project.store.results.list_summaries()[-1].votes) == (
        True,
        weights,
        12,
    )
