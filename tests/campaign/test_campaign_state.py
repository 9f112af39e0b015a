"""No sequence of commands requests more votes than `budget.votes`."""

import random
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import pytest

import hjd_al
from hjd_al.campaign import invitations
from hjd_al.campaign_state import CampaignState
from hjd_al.errors import InputError
from hjd_al.project import Project
from hjd_al.storage.campaign import Selection
from tests.fakes import LABELS

pytestmark = pytest.mark.usefixtures("llm")
ANNOTATORS = ["ann", "bo", "cy", "di", "ed"]
GUESTS = ["gus", "gia"]


class RandomCampaign:
    """Runs random commands on a project, and casts only the votes that a server would accept."""

    def __init__(self, project, backend, rng):
        self.project = project
        self.backend = backend
        self.rng = rng
        self.withdrawn_ids = []

    def run_round(self):
        """Run a round, and assert that the votes that the backend has or still accepts fit the budget."""
        status = self.project.round(board=self.backend, now=self.rng.random() < 0.5).status
        cast_votes = sum(response.kind == "vote" for task in self.backend.tasks.values() for response in task.responses)
        open_slots = sum(self.backend.get_open_slots().values())
        assert cast_votes + open_slots + status.guest_votes_out <= status.budget
        return status

    def submit_responses(self):
        self.run_round()
        for task_id, slot_count in self.backend.get_open_slots().items():
            if self.rng.random() < 0.3:  # enough skips to retire the item
                for name in self._sample_new_annotators(task_id, self.project.settings.round.votes):
                    self.backend.submit_response(task_id, name, None, kind="skip")
            else:
                for name in self._sample_new_annotators(task_id, self.rng.randint(0, slot_count)):
                    self.backend.submit_response(task_id, name, self.rng.choice(LABELS))

    def cast_guest_vote(self):
        if self.run_round().guest_votes_out:
            task = self.rng.choice(list(self.backend.tasks.values()))
            for name, invite in self.project.store.invites.get_all().items():
                responses = [r for t in self.backend.tasks.values() for r in t.responses if r.annotator == name]
                is_new_item = all(response.item != task.item for response in responses)
                if is_new_item and len(responses) < invite.max_votes and not invite.revoked:
                    self.backend.submit_response(task.task_id, name, "red")
                    task.responses[-1] = replace(task.responses[-1], email=name)  # links the vote to the invite
                    return

    def exclude_annotator(self):
        options = self.rng.choice([{}, {"ask_again": True}, {"undo": True}])
        self.project.exclude(self.rng.choice(ANNOTATORS), **options)

    def withdraw_item(self):
        self.withdrawn_ids.append(self.rng.choice(list(self.backend.items.values())).id)
        self.project.withdraw(self.withdrawn_ids[-1])

    def reinstate_items(self):
        self.project.withdraw(self.withdrawn_ids, undo=True)

    def invite_guest(self):
        options = {"revoke": True} if self.rng.random() < 0.3 else {"guest": True, "votes": self.rng.randint(1, 8)}
        self.project.invite(self.rng.choice(GUESTS), **options)

    def _sample_new_annotators(self, task_id, max_count):
        answered_names = {response.annotator for response in self.backend.tasks[task_id].responses}
        names = [name for name in ANNOTATORS if name not in answered_names]
        return self.rng.sample(names, min(max_count, len(names)))


@pytest.mark.parametrize("seed", range(12))
def test_random_commands_never_exceed_the_budget(make_project, backend, monkeypatch, seed):
    monkeypatch.setattr(Project, "_refresh_report", lambda self: None)
    monkeypatch.setattr(invitations, "connect_policy_client", lambda _: Mock(build_personal_link=lambda _: "a link"))
    rng = random.Random(seed)
    project = make_project(
        60,
        budget__votes=rng.randint(12, 30),
        round__size=3,
        round__votes=rng.randint(1, 3),
        round__top_up=rng.choice([0, 0.4]),
        holdout__votes=rng.randint(1, 4),
        selector__kind="random",
        estimator__kind="votes",
    )
    campaign = RandomCampaign(project, backend, rng)
    commands = [
        *[campaign.submit_responses, campaign.exclude_annotator] * 2,
        campaign.cast_guest_vote,
        campaign.withdraw_item,
        campaign.reinstate_items,
        campaign.invite_guest,
    ]
    campaign.run_round()
    for command in rng.choices(commands, k=40):
        with suppress(InputError):  # the budget is too low, or the name is not known yet
            command()
        state = CampaignState.read(project.settings, project.store)
        assert state.committed_votes <= project.settings.budget.votes, command.__name__
    campaign.run_round()


def test_round_that_exceeds_the_budget_is_rolled_back(make_project):
    project = make_project(2, budget__votes=5)
    state = CampaignState.read(project.settings, project.store)
    with pytest.raises(InputError, match=r"budget\.votes to 6"):
        state.add_round([Selection(1, "train", 3), Selection(2, "train", 3)], [], {})
    assert state.reload() == state


def test_only_campaign_state_calls_the_repository_methods_that_commit_votes():
    package_directory = Path(hjd_al.__file__).parent
    call_pattern = re.compile(
        r"(campaign|reannotations)\.(add_round|add_imported_items|set_requested_votes|request_replacement)"
        r"|invites\.save_invite"
    )
    source_paths = [path for path in package_directory.rglob("*.py") if path.parent.name != "storage"]
    caller_paths = [path for path in source_paths if call_pattern.search(path.read_text())]
    assert caller_paths == [package_directory / "campaign_state.py"]
