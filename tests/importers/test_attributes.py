"""Tests of how `add_annotators` parses annotator names and attribute values."""

import pytest

from hjd_al.errors import InputError
from tests.conftest import add_votes
from tests.importers.helpers import write_project_file


@pytest.fixture
def project(make_project):
    project = make_project(1)
    add_votes(project, [("0", name, "red") for name in ("7", "8", "9")])
    return project


def get_attributes(project):
    attributes = project.store.attributes.get_all()
    return {annotator.name: attributes.get(annotator.key, {}) for annotator in project.store.annotators.list_all()}


def test_add_annotators_matches_integers_written_as_floats(project):
    result = project.add_annotators(write_project_file(project, "a.csv", "annotator,grade\n7.0,3\n8.0,3.0\n9,3.5\n"))
    assert result.unknown == []
    assert get_attributes(project) == {"7": {"grade": "3"}, "8": {"grade": "3"}, "9": {"grade": "3.5"}}


def test_add_annotators_treats_prolific_placeholders_as_missing(project):
    project.store.attributes.set_values(project.store.annotators.list_all()[1].key, {"Sex": "CONSENT_REVOKED"})
    rows = [
        "annotator,Sex,Student",
        "7,Female,DATA_EXPIRED",
        "8,CONSENT_REVOKED,CONSENT_REVOKED",
        "9,CONSENT_REVOKED,CONSENT_REVOKED",
        "9,Male,No",
    ]
    result = project.add_annotators(write_project_file(project, "a.csv", "\n".join(rows)))
    assert get_attributes(project) == {"7": {"Sex": "Female"}, "8": {}, "9": {"Sex": "Male", "Student": "No"}}
    assert [(skipped.count, skipped.unit) for skipped in result.left_out] == [(1, "cell"), (4, "cell")]
    assert result.annotators == 2


@pytest.mark.parametrize("row", [{"annotator": "x" * 501}, {"age": "x" * 501}, {"x" * 501: "old"}])
def test_add_annotators_rejects_long_names_and_values(project, row):
    with pytest.raises(InputError, match=r"row 2 has .*over 500 characters"):
        project.add_annotators([{"annotator": "7", "age": "young"}, {"annotator": "8"} | row])
    assert project.store.attributes.get_all() == {}
