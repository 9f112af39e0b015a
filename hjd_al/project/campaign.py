"""The `Project` methods that collect votes and change a running campaign."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, closing, suppress
from functools import partial
from pathlib import Path

from hjd_al.errors import ProjectBusyError
from hjd_al.project.updates import UpdateCommands
lazy from hjd_al.backends import make_polling_backend_factory, open_backend
lazy from hjd_al.backends.base import Backend
lazy from hjd_al.backends.label_studio.launcher import StudioSession, launch_studio
lazy from hjd_al.campaign import admin
lazy from hjd_al.campaign.continuous_runner import run_continuously
lazy from hjd_al.campaign.erasure import erase_annotator
lazy from hjd_al.campaign.invitations import publish_study_link, update_invitation
lazy from hjd_al.campaign.polling import PollingContext, run_or_wait
lazy from hjd_al.campaign.reannotation import reannotate_round
lazy from hjd_al.campaign.round import forecast_round, send_guest_items, validate_round_options
lazy from hjd_al.campaign.study import pull_study_responses
lazy from hjd_al.reporting.export.output_paths import validate_file_format, validate_replaceable
lazy from hjd_al.reporting.payment_report import write_payment_report
lazy from hjd_al.schemas import Invitation, ReannotationResult, ReplacementVotes, ReviewReport, RoundReport


class CampaignCommands(UpdateCommands):
    def studio(
        self, *, host: str | None = None, port: int | None = None, public_url: str | None = None
    ) -> AbstractContextManager[StudioSession]:
        """Run the private Label Studio, unless the environment points to an existing one."""
        self._require_writable()
        return launch_studio(self._build_context(self.store), host, port, public_url)

    def invite(self, name: str, *, votes: int | None = None, guest: bool = False, revoke: bool = False) -> Invitation:
        """Create or revoke a personal link to the private server, which must be running."""
        with self._lock_for_writing() as context:
            invitation = update_invitation(context, name, votes, guest=guest, revoke=revoke)
            if invitation.link:
                send_guest_items(context)
            return invitation

    def study_link(self, *, preview: bool = False) -> str:
        """Return the link of the paid study in [crowd], or with `preview` one that stores no vote."""
        with self._lock_for_writing() as context:
            link = publish_study_link(context, preview=preview)
            send_guest_items(context)
            return link

    def pay_list(self, out: str | Path, *, force: bool = False) -> int:
        """Write each annotator's id, votes, minutes and attention checks, and return the number of annotators."""
        validate_file_format(out := Path(out))
        validate_replaceable([out], self.store.results, force=force)
        try:
            with self._lock_for_writing() as context:
                pull_study_responses(context)
        except ProjectBusyError:
            self.progress.say("Another command is changing the project, so the list is as of the last pull.")
        return write_payment_report(self.store, out)

    def round(
        self,
        *,
        now: bool = False,
        wait: bool = False,
        follow: bool = False,
        close_stalled: bool = False,
        board: Backend | None = None,
    ) -> RoundReport:
        """Pull the votes, and run the next cycle if it is due.

        With `wait`, poll until a cycle has run or the last vote has arrived. With `follow`, continue until the budget
        or the pool is exhausted.
        """
        validate_round_options(now=now, wait=wait, follow=follow, close_stalled=close_stalled)
        self._require_items()
        backend_factory = (lambda *_: board) if board else make_polling_backend_factory(self.folder)
        polling = PollingContext(
            partial(self._lock_for_writing, sync_report=False), backend_factory, self._refresh_report, self.progress
        )
        if follow:
            result = run_continuously(polling)
        else:
            result = run_or_wait(polling, now=now, wait=wait, close_stalled=close_stalled)
        with suppress(ProjectBusyError):  # the lock's holder syncs the report itself
            self.sync_report()
        return result

    def preview_round(self, *, now: bool = False) -> RoundReport:
        """Return what `round` would do, without changing the project or the server."""
        self._require_items()
        with closing(self.store.create_temporary_copy(self.settings.tasks)) as temporary_store:
            return forecast_round(
                self._build_context(temporary_store), open_backend(self.settings, temporary_store, self.folder), now=now
            )

    def reannotate(self, round: int) -> ReannotationResult:  # noqa: A002 (named after the option)
        """Send the items of `round` out again under the current guidelines, as far as the budget allows."""
        with self._lock_for_writing() as context:
            return reannotate_round(context, open_backend(self.settings, self.store, self.folder), round)

    def review(self, send: int = 0) -> ReviewReport:
        """Pull the reviews of generated explanations, and send out `send` more."""
        with self._lock_for_writing():
            if send:
                self.update(retry=False)
            report = open_backend(self.settings, self.store, self.folder).sync_explanation_reviews(send)
            self.store.create_change_snapshot()
            return report

    def withdraw(self, ids: Iterable[str | int], *, undo: bool = False) -> int:
        """Take items out of the campaign and its results, and return how many changed. Their votes stay stored."""
        with self._lock_for_writing():
            item_ids = [ids] if isinstance(ids, str) else map(str, ids)
            return admin.withdraw_items(self.settings, self.store, item_ids, undo=undo)

    def exclude(self, who: str | int, *, undo: bool = False, ask_again: bool = False) -> ReplacementVotes:
        """Exclude an annotator's votes from all results. They stay stored. `ask_again` requests replacements."""
        with self._lock_for_writing():
            return admin.exclude_annotator(self.settings, self.store, str(who), undo=undo, ask_again=ask_again)

    def erase(self, who: str | int) -> None:
        """Permanently delete an annotator's name, votes and explanations, and everything derived from them."""
        with self._lock_for_writing() as context:
            erase_annotator(context, str(who), self._refresh_report)

    def move(self) -> None:
        """Continue in a new Label Studio project. The next round sends the unfinished items there."""
        with self._lock_for_writing():
            admin.move_campaign(self.settings, self.store, self.folder)
