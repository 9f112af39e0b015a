"""Messages about a campaign's progress, its blockers and the next command."""

import math
from collections.abc import Iterator

from hjd_al.messages import advice, format_annotator_count, format_count, format_id_list
lazy from hjd_al.schemas import AnnotatorImportResult, AnnotatorStats, ProjectStatus, StudyProgress

_FLAG_DESCRIPTIONS = {
    "random": "seems to click at random",
    "one label": "nearly always chooses the same label",
    "too fast": "answers too fast to have read the items",
}


def describe_progress(status: ProjectStatus) -> Iterator[str]:
    counted = status.counted
    yield (
        f"{counted.items:,} of {format_count(status.items - status.withdrawn, 'item')} "
        f"{_format_have_verb(counted.items)} {format_count(counted.votes, 'vote')} from "
        f"{format_count(counted.annotators, 'annotator')}. Rounds can still choose from "
        f"{format_count(status.pool, 'item')}."
    )
    if status.withdrawn or status.excluded_annotators:
        causes = {"withdrawn item": status.withdrawn, "excluded annotator": status.excluded_annotators}
        cause_list = " and ".join(format_count(number, noun) for noun, number in causes.items() if number)
        yield f"Left out of all results: {cause_list}, with {format_count(status.votes - counted.votes, 'vote')}."
    if status.round:
        yield (
            f"Round {status.round} has {status.round_votes:,} of its "
            f"{format_count(status.round_votes_wanted, 'vote')}. In all, the campaign is waiting for "
            f"{format_count(status.votes_out, 'vote')}."
        )
    if status.guest_votes:
        yield (
            f"Guests, who each answer a few of the team's items, have cast {format_count(status.guest_votes, 'vote')}."
        )
    if status.study:
        yield _describe_study(status.study)
    if status.budget is not None:
        yield f"The budget has {status.budget_left:,} of its {format_count(status.budget, 'vote')} left."
    reserved_votes = min(status.reserved_votes, math.inf if status.budget_left is None else status.budget_left)
    if reserved_votes and status.due != "complete":
        yield f"Later rounds can add {format_count(int(reserved_votes), 'vote')} to items that were sent or imported."


def describe_dropped_items(status: ProjectStatus) -> Iterator[str]:
    """Describe the items that will not get their requested votes."""
    if status.deleted_tasks:
        yield f"Deleted on the server before all votes were in: {format_count(status.deleted_tasks, 'item')}."
    if retired_ids := status.cannot_judge:
        yield (
            'No longer offered, because too many annotators skipped them ("cannot judge"): '
            f"{format_count(len(retired_ids), 'item')} ({format_id_list(retired_ids)})."
        )


def describe_blockers(status: ProjectStatus) -> Iterator[str]:
    if status.stalled and status.study and status.study.blocked:
        remedy = "raise budget.votes" if status.pool else "add items"
        yield (
            f"The paid study cannot admit anyone: a participant needs {format_count(status.study.items, 'item')}, and "
            f"fewer are open. To go on, {remedy}, or give someone a personal link with `hjd-al invite NAME`. "
            f"To end without the last {format_count(status.votes_out, 'vote')}, run `hjd-al round --close-stalled`."
        )
    elif status.stalled:
        yield (
            f"{format_count(len(status.stalled), 'item')} still short of votes ({format_id_list(status.stalled)}) "
            f"cannot get more from the {format_count(status.active_annotators, 'annotator')} active so far, who have "
            "answered them, are done, or have reached their limit of votes. "
            "Invite more people, or stop waiting with `hjd-al round --close-stalled`."
        )
    if status.deferred_votes:
        yield advice.describe_deferred_votes(status)
    if status.due == "collect" and status.votes_out == status.guest_votes_out:
        yield (
            "Only guests' votes are missing. To end without them, run `hjd-al invite NAME --revoke`"
            + (", or lower crowd.places." if status.study else ".")
        )
    if status.overdue:
        yield (
            f"Waiting for votes for over an hour: {format_count(len(status.overdue), 'item')} "
            f"({format_id_list(status.overdue)}). If annotators are told that nothing is left, someone has these open "
            "in a browser tab. A Label Studio that hjd-al does not run can hold them for up to a day."
        )


def describe_next_command(status: ProjectStatus) -> str:
    update_hint = "Run `hjd-al update` to bring the estimates up to date"
    stop_reason, remedy = advice.describe_campaign_end(status)
    match status.due:
        case "add":
            return "Add items with `hjd-al add FILE`."
        case "first" if status.reserved_votes:
            studio_hint = "" if status.board == "files" else " while `hjd-al studio` runs,"
            return f"Run `hjd-al round`{studio_hint} to ask for more votes where they reduce the error most."
        case "first" if not status.up_to_date:
            return f"{update_hint}, or `hjd-al round` to collect more votes." if status.pool else f"{update_hint}."
        case "first" if status.votes and not status.pool:
            return "Run `hjd-al export FILE` to write the data set."
        case "first" if status.board == "files":
            return "Run `hjd-al round` to write the first batch of items to a file."
        case "first":
            return "Start Label Studio with `hjd-al studio`, and run `hjd-al round` to send items to the annotators."
        case "send":
            return f"The items of round {status.round} are chosen, but not yet sent. Run `hjd-al round`."
        case "wait" | "collect" if status.board == "files":
            return (
                "Have the open items annotated, add the answers with `hjd-al add-votes FILE`, and run `hjd-al round`."
            )
        case "wait":
            return (
                f"Round {status.round} lacks {format_count(status.round_votes_wanted - status.round_votes, 'vote')}. "
                "`hjd-al round` fetches new votes, and starts the next round once 80% are in. "
                "With `--now`, it does not wait for them."
            )
        case "cycle":
            return "Enough votes are in. Run `hjd-al round` to start the next round."
        case "collect" if status.stalled and status.study and status.study.blocked:
            return f"{stop_reason}, and the paid study cannot collect the rest. Take one of the steps above."
        case "collect" if status.deferred_votes == status.votes_out:
            return "The missing votes need another annotator. Take one of the steps above, and run `hjd-al round`."
        case "collect":
            return (
                f"{stop_reason}, with {format_count(status.votes_out, 'vote')} to come. "
                "Run `hjd-al round` to fetch them."
            )
        case "complete" if not status.up_to_date:
            return f"{update_hint}."
        case "complete":
            return f"{stop_reason}, so the campaign is complete. Run `hjd-al export FILE`, or {remedy} to go on."


def describe_annotator_flags(annotator: AnnotatorStats) -> str:
    notes = [_FLAG_DESCRIPTIONS[flag] for flag in annotator.flags]
    if annotator.own_view:
        notes.append("has a consistent view of their own")
    if annotator.excluded:
        notes.append("excluded")
    return "; ".join(notes)


def describe_unknown_statuses(study: StudyProgress) -> str:
    """Return the warning for an export, if `study.unknown_status` is not 0."""
    return (
        f"The export holds the votes of {format_count(study.unknown_status, 'participant')} who did not finish, and "
        "whose status on the platform is unknown. To leave out those who returned the study, run "
        "`hjd-al add-annotators FILE` with the platform's export, and export again."
    )


def describe_omitted_participants(study: StudyProgress) -> Iterator[str]:
    """Yield the sentences for the data set's card."""
    if study.withdrawn:
        yield f"We left out {format_count(study.withdrawn, 'participant')} who withdrew."
    if study.excluded:
        reason = " for other reasons" if study.withdrawn else ""
        yield f"We excluded {format_count(study.excluded, 'participant')}{reason}."
    if study.unknown_status:
        yield (
            f"The votes include those of {format_count(study.unknown_status, 'participant')} who did not finish, and "
            "whose status on the recruitment platform is unknown."
        )


def describe_withdrawals(result: AnnotatorImportResult) -> Iterator[str]:
    if result.submissions:
        yield f"Read the status of {format_count(result.submissions, 'submission')} to the paid study."
    if result.withdrawn:
        yield (
            f"Excluded {format_count(result.withdrawn, 'participant')} who returned the study or revoked consent. "
            f"The next `hjd-al round` asks for {format_count(result.replacements.asked, 'vote')} in their place. "
            "`hjd-al exclude ID --undo` brings a person's votes back."
        )
    if vote_count := result.replacements.beyond_budget:
        yield (
            f"To replace {vote_count:,} more, raise budget.votes by as many, and run `hjd-al exclude ID --ask-again` "
            "for those whom `hjd-al annotators --out FILE` lists as withdrawn."
        )


def _describe_study(study: StudyProgress) -> str:
    capacity_clause = f", which has {format_count(study.places, 'place')}" if study.places else ""
    sentences = [
        f"{format_annotator_count(study.finished)} {_format_have_verb(study.finished)} finished the paid "
        f"study{capacity_clause}."
    ]
    if study.places and (released_count := study.finished - study.places_filled):
        sentences.append(f"Of their places, {released_count:,} went back to the study.")
    if study.working:
        sentences.append(f"At work when last pulled: {study.working:,}.")
    if study.withdrawn:
        sentences.append(f"{format_annotator_count(study.withdrawn)} withdrew.")
    if study.failed_checks:
        sentences.append(f"Attention checks were failed by {format_annotator_count(study.failed_checks)}.")
    return " ".join(sentences)


def _format_have_verb(number: int) -> str:
    return "has" if number == 1 else "have"
