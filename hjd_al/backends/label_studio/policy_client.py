"""Client of the private server's access-control app: pushes the policy and pulls the participants."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any
from urllib.parse import urlencode

from hjd_al.backends.label_studio.client import StudioClient
from hjd_al.backends.label_studio.label_config import LabelConfigBuilder
from hjd_al.backends.label_studio.server_app import paths
from hjd_al.backends.label_studio.server_app.policy import (
    AttentionCheck,
    ParticipantRecord,
    PersonalLink,
    Policy,
    ScheduledCheck,
    StudyPolicy,
)
from hjd_al.campaign_state import CampaignState
from hjd_al.config.annotator_settings import PROLIFIC_PARAMETER, AttentionCheckSettings
from hjd_al.config.settings import Settings
from hjd_al.label_studio_format.submissions import SubmissionParser
from hjd_al.storage import Store
from hjd_al.storage.backend_bindings import BackendBinding
from hjd_al.storage.invitations import Invite, Participant
from hjd_al.task import MAIN_QUESTION, Item
from hjd_al.util.hashing import compute_digest


@dataclass(frozen=True)
class PolicyClient:
    client: StudioClient
    settings: Settings
    store: Store
    binding: BackendBinding

    def build_personal_link(self, invite: Invite) -> str:
        return self._build_link(paths.JOIN_PATH, invite.key)

    def build_study_link(self) -> str | None:
        """Return the study link, or None if `crowd.places` is 0.

        Prolific substitutes its placeholders. Other platforms append their parameter or have their own placeholder.
        """
        crowd = self.settings.crowd
        if not crowd.places:
            return None
        link = self._build_link(paths.STUDY_PATH, self._derive_key("study"))
        if crowd.id_parameter != PROLIFIC_PARAMETER:
            return f"{link}&{crowd.id_parameter}=ID"
        parameters = (paths.STUDY_PARAMETER, paths.SESSION_PARAMETER, PROLIFIC_PARAMETER)
        return link + "".join(f"&{name}={{{{%{name}%}}}}" for name in parameters)

    def build_preview_link(self) -> str | None:
        """Return the link that shows the study without storing votes, or None if there is no `crowd.consent`."""
        return (
            self._build_link(paths.PREVIEW_PATH, self._derive_key("preview")) if self.settings.crowd.consent else None
        )

    def pull_participants(self) -> None:
        records = list(map(ParticipantRecord.model_validate, self._send_request("GET", paths.PARTICIPANTS_PATH)))
        with self.store.write_transaction():
            stored = {(p.annotator, p.number): p for p in self.store.invites.list_participants()}
            # Submissions from before a move keep their numbers. `server` is empty in rows from format 3.
            submission_counts = Counter(
                p.annotator for p in stored.values() if p.server not in ("", self.binding.campaign_id)
            )
            erased_keys = self.store.annotators.get_erased_keys()
            for record in records:
                key = self.store.annotators.get_or_create_key(self.binding.campaign_id, record.account, record.name)
                previous = stored.get((key, submission_counts[key]))
                if previous is None:  # first pull only, to preserve the user's corrections
                    self.store.attributes.set_values(key, record.about)
                participant = self._build_participant(record, key, submission_counts[key], previous)
                if key in erased_keys:
                    participant = replace(
                        participant, id="", session_id="", minutes=0.0, checks_passed=0, checks_failed=0
                    )
                if participant != previous:
                    self.store.invites.save_participant(participant)
                submission_counts[key] += 1

    def push_policy(self, *, last_sized_task: int | None = None) -> None:
        settings = self.settings
        store = self.store
        state = CampaignState.read(settings, store)
        requests = state.requests
        invites = self.store.invites.get_all().values()
        first_task_ids: dict[int, int] = {}
        for request in requests:
            if request.task_id:
                first_task_ids[request.round] = min(request.task_id, first_task_ids.get(request.round, request.task_id))
        superseded_ids = frozenset(store.reannotations.get_superseded_task_ids(self.binding.campaign_id))
        policy = Policy(
            annotators=settings.annotators,
            links={
                invite.name: PersonalLink(key_digest=compute_digest(invite.key), votes=invite.max_votes)
                for invite in invites
                if not invite.revoked
            },
            guests=frozenset(invite.name for invite in invites if invite.guest),
            barred=frozenset(
                [invite.name for invite in invites if invite.revoked]
                + [annotator.name for annotator in store.annotators.list_all() if annotator.excluded]
            ),
            erased=frozenset(store.invites.get_erased_name_digests()),
            study=self._build_study_policy(),
            guest_votes=state.count_cast_guest_votes() + state.pending_guest_votes,
            retired=frozenset(request.task_id for request in requests if request.task_id and not request.is_active)
            | superseded_ids,
            superseded=superseded_ids,
            more_rounds=(bool(state.unsent_requests) or state.may_select_later) if requests else None,
            round_starts=sorted(first_task_ids.values()),
            last_sized_task=last_sized_task,
        )
        self._send_request("PUT", paths.POLICY_PATH, policy.model_dump_json())

    def _derive_key(self, purpose: str) -> str:
        """Return a link's secret. It is derived from the owner's token, so it survives restarts and restores."""
        return compute_digest(purpose, self.client.connection.token, self.binding.campaign_id)

    def _build_participant(
        self, record: ParticipantRecord, annotator_key: int, number: int, previous: Participant | None
    ) -> Participant:
        """Return the submission in `record`, with what only the stored `previous` version knows."""
        check_results = [self._is_check_passed(check) for check in record.checks if check.annotation]
        participant = Participant(
            annotator_key,
            record.guest,
            record.finished,
            record.id,
            record.minutes,
            checks_passed=sum(check_results),
            checks_failed=check_results.count(False),
            number=number,
            study_id=record.study_id,
            session_id=record.session_id,
            server=self.binding.campaign_id,
            submission_id=record.submission_id,
            votes=record.votes,
            skips=record.skips,
            active=record.active,
            withdrawn=record.withdrawn,
        )
        if previous is None:
            return participant
        return replace(
            participant,
            status=previous.status,
            withdrawn=record.withdrawn or previous.withdrawn,
            caused_exclusion=previous.caused_exclusion,
        )

    def _build_study_policy(self) -> StudyPolicy:
        """Return the study's policy, even for a closed study, so that active participants can finish."""
        invites = self.store.invites
        server = self.binding.campaign_id
        capacity = max(0, self.settings.crowd.places - invites.count_finished_elsewhere(server))
        crowd = self.settings.crowd.model_copy(update={"places": capacity})
        return StudyPolicy(
            key_digest=compute_digest(self._derive_key("study")),
            preview_key_digest=compute_digest(self._derive_key("preview")),
            settings=crowd,
            checks=list(map(self._build_attention_check, crowd.checks)),
            released=frozenset(
                p.submission_id
                for p in invites.list_participants()
                if p.submission_id and p.server == server and p.is_released
            ),
        )

    def _build_attention_check(self, check: AttentionCheckSettings) -> AttentionCheck:
        task = self.settings.task
        codes = self.store.labels.get_codes()
        item = Item(0, "", (check.text,) * len(task.fields), 0, check.options)
        data = LabelConfigBuilder(self.settings.tasks, self.store).build_task_data(item)
        return AttentionCheck(data=data, expected=codes[self.settings.main_question.find_answer(check.answer) or ""])

    @cached_property
    def _submission_parser(self) -> SubmissionParser:
        return SubmissionParser(self.settings.tasks, self.store)

    def _is_check_passed(self, check: ScheduledCheck) -> bool:
        [response] = self._submission_parser.iter_responses({"annotations": [check.annotation]}, 0)
        return response.kind == "vote" and response.answers[MAIN_QUESTION].label == check.expected

    def _build_link(self, path: str, key: str) -> str:
        return f"{self.client.connection.public_url}/{path}?{urlencode({paths.KEY_PARAMETER: key})}"

    def _send_request(self, method: str, path: str, body: str | None = None) -> Any:
        connection = self.client.connection
        url = f"{connection.url}/{path}/{self.binding.project_id}"
        headers = {"Authorization": f"Token {connection.token}"}
        with self.client.translate_errors():
            response = self.client.http.request(method, url, content=body, headers=headers)
            return response.raise_for_status().json()
