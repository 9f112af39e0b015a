"""Helpers for campaigns on the files backend whose guidelines change."""

import csv
import re

import pytest

from hjd_al.campaign.scheduler import Scheduler
from hjd_al.project import Project

FILES_CAMPAIGN = {
    "board__kind": "files",
    "selector__kind": "random",
    "holdout__share": 0,
    "judge__model": "",
    "explainer__model": "",
}


@pytest.fixture
def fast_rounds(monkeypatch, llm):
    """Rounds without the update and the report, which take most of their time."""
    monkeypatch.setattr(Scheduler, "is_update_due", lambda *_: False)
    monkeypatch.setattr(Project, "_refresh_report", lambda _: None)


def set_guidelines(project, text):
    path = project.folder / "hjd-al.toml"
    path.write_text(re.sub(r'(?m)^guidelines = "[^"]*"', f'guidelines = "{text}"', path.read_text()))


def read_round_file(project, round_number):
    with (project.folder / f"rounds/round-{round_number:04}.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def get_item_number(item_id):
    return int(item_id.partition("~")[0])


def answer_round(project, round_number, get_label, annotators="abc"):
    """Import an answer by each of `annotators` to each row of a round's file. `get_label` takes the item's number."""
    item_ids = [row["item_id"] for row in read_round_file(project, round_number)]
    return project.add_votes(
        [
            {"item_id": item_id, "annotator": name, "label": get_label(get_item_number(item_id))}
            for item_id in item_ids
            for name in annotators
        ]
    )
