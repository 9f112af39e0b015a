import re

import numpy as np
import pytest

from hjd_al.errors import InputError
from hjd_al.stats.groups import find_overflagged_groups
from hjd_al.storage.invitations import Participant
from tests.conftest import add_votes, sample_crowd_votes
from tests.fakes import LABELS


@pytest.fixture
def voted_project(make_project):
    """A project in which annotators d, e and f label every other item red."""
    project = make_project(90, estimator__kind="votes")
    votes = sample_crowd_votes(90, "abcdef")
    add_votes(
        project, [(n, annotator, "red" if annotator > "c" and int(n) % 2 else label) for n, annotator, label in votes]
    )
    return project


def test_annotators_reports_effects_and_group_differences(voted_project, cli, tmp_path):
    rows = ["A,plain,left", "b,Plain,right", "annotator-3,plain,left", "d,fans,right", "e,fans,left", "#6,fans,"]
    (tmp_path / "people.csv").write_text("\n".join(["worker,side,hand", *rows, "zed,fans,left"]))
    output = cli("-C", voted_project.folder, "add-annotators", tmp_path / "people.csv", "--map", "annotator=worker")
    assert "Stored hand, side for 6 annotators" in output
    assert "1 row about people who have not answered" in output
    result = voted_project.annotators()
    first = result.people[0]
    last = result.people[-1]
    assert (first.attributes, last.attributes) == ({"hand": "left", "side": "plain"}, {"side": "fans"})
    assert first.leaning["red"].high < 0 < last.leaning["red"].low
    assert last.shares["red"] == pytest.approx(2 / 3, abs=0.1)
    differing = {
        name: [group.differs for group in comparison.groups.values()] for name, comparison in result.groups.items()
    }
    assert differing == {"hand": [False, False], "side": [True, True]}
    assert "against the rest" in cli("-C", voted_project.folder, "annotators")


def test_report_and_export_omit_annotator_attributes(voted_project, embeddings):
    voted_project.add_annotators({"annotator": annotator, "faith": "zoroastrian"} for annotator in "abc")
    voted_project.export(voted_project.folder / "votes.csv", single_votes=True)
    assert "zoroastrian" not in voted_project.report().read_text() + (voted_project.folder / "votes.csv").read_text()


def test_add_annotators_only_reads_listed_columns_of_vote_file(voted_project):
    rows = [{"annotator": "a", "label": label, "age": "30s"} for label in ("red", "blue")]
    with pytest.raises(InputError, match="second value for 'label'"):
        voted_project.add_annotators(rows)
    assert voted_project.store.attributes.get_all() == {}
    assert voted_project.add_annotators(rows, only=["age"]).attributes == ["age"]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"annotator": "nobody", "age": "30s"}, "no attribute of anyone"),
        ({"annotator": "", "age": "30s"}, "has no annotator"),
        ({"name": "a", "age": "30s"}, "no column 'annotator'"),
        ({"annotator": "a", "age": "x" * 501}, "over 500 characters"),
        ({"annotator": "a"} | {f"q{n}": "yes" for n in range(101)}, "takes 100 attributes"),
    ],
)
def test_add_annotators_rejects_invalid_table(voted_project, row, message):
    with pytest.raises(InputError, match=message):
        voted_project.add_annotators([row])


def test_excluded_annotator_keeps_label_shares_and_leaves_groups(voted_project):
    voted_project.add_annotators({"annotator": annotator, "side": "one"} for annotator in "abc")
    voted_project.exclude("a")
    result = voted_project.annotators()
    assert (result.people[0].leaning, sum(result.people[0].shares.values())) == (None, pytest.approx(1))
    assert result.groups["side"].groups["one"].people == 2


@pytest.fixture
def flagged_project(make_project):
    """Of 16 annotators, the first 4 always choose red and are flagged."""
    project = make_project(30, estimator__kind="votes")
    add_votes(project, [(str(n), f"p{k}", LABELS[n % 3 if k > 3 else 0]) for k in range(16) for n in range(30)])
    return project


def test_flag_disparity_is_reported_and_html_report_omits_group(flagged_project, cli):
    flagged_project.add_annotators({"annotator": f"p{k}", "hand": "left" if k % 2 else "right"} for k in range(16))
    assert "unevenly" not in cli("-C", flagged_project.folder, "annotators") + flagged_project.report().read_text()
    flagged_project.add_annotators({"annotator": f"p{k}", "faith": "zoroastrian"} for k in range(5))
    flagged_project.exclude("p0")
    output = cli("-C", flagged_project.folder, "annotators")
    page = (flagged_project.folder / "report.html").read_text()
    assert "unevenly by faith: on 4 of 5 people in the group 'zoroastrian', and on 0 of 11 others" in output
    assert "Flags fall unevenly on a group of annotators" in page
    assert re.findall(r"zoroastrian|\bfaith\b", page) == []


def test_attention_check_disparity_is_reported(flagged_project, cli):
    flagged_project.add_annotators(
        {"annotator": f"p{k}", "language": "other" if k > 11 else "English"} for k in range(16)
    )
    for key in range(1, 17):
        flagged_project.store.invites.save_participant(
            Participant(key, False, True, f"paid-{key}", 5, 1, int(key > 12))
        )
    assert "Failed attention checks fall unevenly by language: on 4 of 4" in cli(
        "-C", flagged_project.folder, "annotators"
    )


def test_find_overflagged_groups_controls_false_positive_rate():
    rng = np.random.default_rng(0)
    groups = np.repeat(list("abcdef"), [120, 40, 20, 10, 5, 5])

    def measure_rate(probabilities):
        draws = (rng.random((400, len(groups))) < probabilities).tolist()
        return np.mean([bool(find_overflagged_groups(groups.tolist(), is_flagged)) for is_flagged in draws])

    assert measure_rate(0.06) < 0.06
    assert measure_rate(np.where(groups == "b", 0.25, 0.03)) > 0.8
