"""Poll the backend once or, for `round --wait`, until the votes arrive, running the models between polls."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

from hjd_al.backends import BackendFactory
from hjd_al.campaign.round import run_round, save_round_snapshot
from hjd_al.campaign.scheduler import Scheduler
from hjd_al.campaign_state import CampaignState
from hjd_al.errors import ProjectBusyError, StudioUnreachableError
from hjd_al.messages import format_count
from hjd_al.messages.campaign import describe_blockers
from hjd_al.pipeline.fingerprint import is_up_to_date
from hjd_al.progress import Progress
from hjd_al.runtime.context import ProjectContext
from hjd_al.schemas import RoundReport
lazy from hjd_al.estimation.estimators import create_estimator
lazy from hjd_al.pipeline.update import Update

POLL_INTERVAL_SECONDS = 5.0

# Polls once, and returns the report and whether to poll again.
PollFunction = Callable[[], tuple[RoundReport, bool]]


@dataclass(frozen=True)
class PollingContext:
    """The project's callbacks that a polling loop uses."""

    lock_project: Callable[[], AbstractContextManager[ProjectContext]]  # the lock is released between polls
    open_backend: BackendFactory
    refresh_report: Callable[[], None]
    progress: Progress


def run_or_wait(polling: PollingContext, *, now: bool, wait: bool, close_stalled: bool) -> RoundReport:
    scheduler = Scheduler("wait" if wait else "now" if now else "once")
    is_first_poll = True

    def poll_once() -> tuple[RoundReport, bool]:
        nonlocal is_first_poll
        with polling.lock_project() as context:
            backend = polling.open_backend(context.settings, context.store)
            if is_first_poll:
                save_round_snapshot(context.store)
            report = run_round(context, backend, scheduler, close_stalled=close_stalled)
            scheduler.record_poll(report)
            if report.updated or report.has_requests or (report.pulled and not wait):
                polling.refresh_report()
            is_waiting = scheduler.is_poll_due(CampaignState.read(context.settings, context.store), report)
            if is_waiting and (is_first_poll or "vote" in report.pulled):
                _cache_model_outputs(context)
            is_first_poll = False
            return report, is_waiting

    return poll_until_done(poll_once, polling.progress)


def poll_until_done(poll_once: PollFunction, progress: Progress) -> RoundReport:
    """Return the merged reports of all polls. After the first poll, an outage or a busy project is retried."""
    report, is_waiting = poll_once()
    last_message = ""
    error_message = ""
    while is_waiting:
        waiting_message = f"Waiting for {format_count(report.status.votes_out, 'vote')}."
        message = error_message or " ".join([waiting_message, *describe_blockers(report.status)])
        if message != last_message and (error_message or report.status.votes_out):  # else the next round follows
            progress.say(last_message := message)
        time.sleep(POLL_INTERVAL_SECONDS)
        try:
            poll_report, is_waiting = poll_once()
        except (StudioUnreachableError, ProjectBusyError) as error:
            error_message = f"Still waiting. {error}"
        else:
            report = merge_reports([report, poll_report])
            error_message = ""
    return report


def merge_reports(reports: Sequence[RoundReport]) -> RoundReport:
    """Return the totals of several polls' `reports`, with the status of the last one."""
    return RoundReport(
        pulled=sum((Counter(report.pulled) for report in reports), Counter()),
        corrected=sum(report.corrected for report in reports),
        reopened=sum(report.reopened for report in reports),
        notes=list(dict.fromkeys(note for report in reports for note in report.notes)),
        updated=any(report.updated for report in reports),
        sent=sum(report.sent for report in reports),
        held_out=sum(report.held_out for report in reports),
        top_ups=sum(report.top_ups for report in reports),
        top_up_votes=sum(report.top_up_votes for report in reports),
        seconds={step: seconds for report in reports for step, seconds in report.seconds.items()},
        status=reports[-1].status,
    )


def _cache_model_outputs(context: ProjectContext) -> None:
    """Run the models on the votes so far, so that the update after the last vote is short."""
    if not is_up_to_date(context.settings, context.store) and create_estimator(context.settings).is_incremental:
        Update(context).cache_model_outputs()
