"""The app's tables in Label Studio's database. They have no foreign keys, so they never block a deletion."""

from functools import lru_cache

from django.db import models
from django.utils import timezone

from hjd_al.backends.label_studio.server_app.policy import Policy, ScheduledCheck
from hjd_al.backends.label_studio.server_app.slot_policy import SubmissionState

parse_policy = lru_cache(Policy.model_validate_json)


class Campaign(models.Model):
    project_id = models.IntegerField(primary_key=True)
    rules_json = models.TextField()

    class Meta:
        db_table = "hjd_al_gate_campaign"

    @property
    def policy(self) -> Policy:
        return parse_policy(self.rules_json)


class Place(models.Model):
    """A user's lease on a task. The row is kept after the lease expires, because they may still answer late."""

    project_id = models.IntegerField()
    task_id = models.IntegerField(db_index=True)
    user_id = models.IntegerField(db_index=True)
    held_until = models.DateTimeField(null=True, db_index=True)  # None once answered or released
    shown = models.BooleanField(default=False)
    draft = models.JSONField(null=True)

    class Meta:
        db_table = "hjd_al_gate_place"


class Submission(models.Model):
    """A user's consent to one study on the platform, such as a pilot. It keeps the terms that they consented to."""

    project_id = models.IntegerField()
    user_id = models.IntegerField(db_index=True)
    external_id = models.TextField()  # empty once the user is erased
    study_id = models.TextField(default="")
    session_id = models.TextField(default="")
    previous_annotation_id = models.IntegerField(default=0)  # annotations up to this id belong to earlier submissions
    guest = models.BooleanField()
    items = models.IntegerField()
    max_skips = models.IntegerField(null=True)
    code = models.TextField(default="")
    redirect = models.TextField(default="")
    about = models.JSONField()
    checks_json = models.JSONField()
    started_at = models.DateTimeField()
    seen_at = models.DateTimeField()  # not updated once `finished` is set
    finished = models.BooleanField(default=False)
    withdrawn = models.BooleanField(default=False)
    displaced = models.BooleanField(default=False)
    preview = models.BooleanField(default=False)

    class Meta:
        db_table = "hjd_al_gate_participant"

    @property
    def checks(self) -> list[ScheduledCheck]:
        return [ScheduledCheck.model_validate(check) for check in self.checks_json]

    @property
    def has_outcome(self) -> bool:
        return bool(self.finished or self.withdrawn)

    @property
    def state(self) -> SubmissionState:
        idle_seconds = (timezone.now() - self.seen_at).total_seconds()
        return SubmissionState(self.pk, idle_seconds, self.finished, self.withdrawn, self.displaced)
