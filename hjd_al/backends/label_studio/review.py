"""Collect human reviews of generated explanations, with the two questions of Chen et al. (their §6)."""

from typing import Any

from hjd_al.backends.label_studio.client import RemoteProject, StudioClient
from hjd_al.backends.label_studio.label_config import LabelConfigBuilder
from hjd_al.config.settings import Settings
from hjd_al.errors import CampaignMissingError, InputError
from hjd_al.label_studio_format.annotations import extract_control_values, format_label_control, is_task_swapped
from hjd_al.label_studio_format.submissions import SubmissionParser
from hjd_al.questions import get_question
from hjd_al.schemas import ReviewReport
from hjd_al.storage import Store
from hjd_al.storage.reviews import Review
from hjd_al.task import MAIN_QUESTION
from hjd_al.util.hashing import compute_digest, derive_seed

_NO_LABEL = "label.none"
_EXTRA_CHOICES = [(_NO_LABEL, "none of them")]
_EXPLANATION_KEY = "explanations"  # no field can have this name


def run_review(
    client: StudioClient, settings: Settings, store: Store, project_name: str, send_count: int
) -> ReviewReport:
    """Pull the submitted reviews, and send `send_count` more explanations, sampled at random."""
    if get_question(settings.task).is_multilabel:
        raise InputError(
            'A review asks which one label an explanation supports, so it cannot serve the "multi" question in [task]. '
            "You can read the explanations in `hjd-al report`."
        )
    try:
        project = RemoteProject(client, store.bindings, "review")
    except CampaignMissingError:
        if store.bindings.get_or_create("review").url != client.connection.public_url:
            raise
        store.bindings.release_binding("review")  # it was deleted: verdicts are stored, and open reviews are resent
        project = RemoteProject(client, store.bindings, "review")
    codes = store.labels.get_codes()
    config_builder = LabelConfigBuilder({MAIN_QUESTION: settings.task}, store, extra_choices=_EXTRA_CHOICES)
    project.ensure_created(f"hjd-al review: {project_name}", config := config_builder.render_config("review.xml"), 1)
    project.update_config(config)

    already_sampled = {(review.item, review.explanation) for review in store.reviews.list_all()}
    generated = [(item, e) for item, estimate in store.results.get_estimates().items() for e in estimate.explanations]
    candidates = [pair for pair in generated if pair[1].source == "model" and pair not in already_sampled]
    store.reviews.add_reviews(
        sorted(candidates, key=lambda pair: derive_seed(settings.seed, pair[0], pair[1].text))[:send_count]
    )

    tasks = {str(task["meta"].get("text")): task for task in project.list_tasks()}
    reviews = {_compute_review_id(review, codes): review for review in store.reviews.list_all()}
    submissions = SubmissionParser(config_builder.tasks, store)
    store.reviews.record_answers(
        (review.key, verdict[0], verdict[1])
        for review_id, review in reviews.items()
        if review_id in tasks and (verdict := _extract_verdict(tasks[review_id], submissions))
    )
    unsent = {review_id: r for review_id, r in reviews.items() if review_id not in tasks and r.faithful is None}
    campaign_id = store.bindings.get_or_create("review").campaign_id
    # A pair is shown in the order that its explanation was written for.
    swapped_explanations = {pair for pair in generated if pair[1].swapped}
    new_tasks = []
    for (review_id, review), item in zip(
        unsent.items(), store.items.get_items(r.item for r in unsent.values()), strict=True
    ):
        swapped = (review.item, review.explanation) in swapped_explanations
        meta = {"campaign": campaign_id, "item": item.key, "text": review_id, "swapped": swapped}
        new_tasks.append(
            {
                "data": config_builder.build_task_data(item, swapped=swapped)
                | {_EXPLANATION_KEY: review.explanation.text},
                "meta": meta,
            }
        )
    project.add_tasks(new_tasks)
    return ReviewReport(
        sent=len(unsent), link=store.bindings.get_or_create("review").link, rates=store.reviews.compute_rates()
    )


def _compute_review_id(review: Review, codes: dict[str, str]) -> str:
    return compute_digest(review.item, codes[review.explanation.label], review.explanation.text)


def _extract_verdict(
    task: dict[str, Any], submissions: SubmissionParser
) -> tuple[bool, str] | tuple[None, None] | None:
    """Return whether the explanation is faithful, and which label it supports. One "no" overrides any "yes".

    `(None, None)` clears the stored verdict, because only skips remain. None keeps it, as after a deletion.
    """
    labels_by_code = submissions.get_codes_by_value(MAIN_QUESTION, swapped=is_task_swapped(task)) | {_NO_LABEL: ""}
    answers = {}  # each reviewer's latest
    for annotation in sorted(task["annotations"], key=lambda annotation: annotation["id"]):
        faithful, supported_codes = (
            extract_control_values(annotation, control, "choices")
            for control in ("faithful", format_label_control(MAIN_QUESTION))
        )
        if (
            not annotation["was_cancelled"]
            and faithful in (["yes"], ["no"])
            and supported_codes
            and supported_codes[0] in labels_by_code
        ):
            reviewer = str(annotation.get("completed_by") or f"deleted {annotation['id']}")
            answers[reviewer] = faithful == ["yes"], labels_by_code[supported_codes[0]]
    if not answers and any(annotation["was_cancelled"] for annotation in task["annotations"]):
        return None, None
    return min(answers.values(), key=lambda answer: answer[0], default=None)
