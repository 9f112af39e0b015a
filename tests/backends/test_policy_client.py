"""`PolicyClient` with fake responses of the private server."""

from hjd_al.backends.label_studio.policy_client import PolicyClient
from hjd_al.backends.label_studio.server_app.policy import ParticipantRecord


def test_submission_on_a_new_server_does_not_overwrite_one_from_before_the_move(make_project, monkeypatch):
    project = make_project(1)
    store = project.store
    record = ParticipantRecord(
        account="7",
        name="p",
        id="P",
        guest=False,
        minutes=5,
        finished=True,
        about={},
        checks=[],
        submission_id=1,
        study_id="pilot",
        session_id="first",
        votes=3,
        skips=0,
        active=False,
        withdrawn=False,
    )
    monkeypatch.setattr(PolicyClient, "_send_request", lambda *_: [record.model_dump()])
    PolicyClient(None, project.settings, store, store.bindings.get_or_create()).pull_participants()
    store.bindings.release_binding("votes")
    record.study_id = "main"
    binding = store.bindings.get_or_create()
    for _ in range(2):
        PolicyClient(None, project.settings, store, binding).pull_participants()
    assert [participant.study_id for participant in store.invites.list_participants()] == ["pilot", "main"]
    assert store.invites.count_finished_elsewhere(binding.campaign_id) == 1
