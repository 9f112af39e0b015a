"""`round --follow`: run the campaign to completion, and keep the annotators' task queue filled.

Model inference is slow, so sending items never waits for it: the selector fills a prefetch queue in advance.
While the selector or an update runs, a background thread polls the backend and sends rounds from that queue.
That thread runs no model, and only one of the two threads modifies the campaign at a time.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, nullcontext
from dataclasses import replace
from threading import Event

import numpy as np

from hjd_al.analysis.status import build_status, read_status
from hjd_al.campaign import polling
from hjd_al.campaign.round import collect_responses, record_top_ups, save_round_snapshot, send_selected_items
from hjd_al.campaign.scheduler import Scheduler
from hjd_al.campaign_state import CampaignState
from hjd_al.config.paths import DATABASE_FILE
from hjd_al.errors import HjdError, ModelError
from hjd_al.messages import format_count
from hjd_al.pipeline.fingerprint import is_up_to_date
from hjd_al.pipeline.update import Update
from hjd_al.runtime.context import ProjectContext
from hjd_al.schemas import RoundReport
from hjd_al.selection.batch import choose_items, select_next_batch
from hjd_al.selection.holdout_split import split_pool
from hjd_al.selection.pool import ExplanationsByItem
from hjd_al.selection.strategies import get_selector_spec
from hjd_al.storage import Store
from hjd_al.util.arrays import Ints

_PREFETCH_ROUNDS = 3


def run_continuously(polling_context: polling.PollingContext) -> RoundReport:
    with polling_context.lock_project() as context:
        save_round_snapshot(context.store)
    return polling.poll_until_done(ContinuousRunner(polling_context).poll_once, polling_context.progress)


class PrefetchQueue:
    """Items that the selector has chosen in advance for the next rounds."""

    def __init__(self) -> None:
        self._methods_by_key: dict[int, str] = {}  # in selection order
        self._taken_count = 0  # since the last fill

    @property
    def item_keys(self) -> Ints:
        return np.array(list(self._methods_by_key), int)

    def needs_refill(self, context: ProjectContext) -> bool:
        train_keys = split_pool(context.settings, context.store).train_keys
        return int(np.isin(self.item_keys, train_keys).sum()) < min(context.settings.round.size, len(train_keys))

    def fill_queue(self, context: ProjectContext, explanations_by_item: ExplanationsByItem | None = None) -> None:
        """Refill the queue with at least twice the items taken since the last fill, so that it outlasts an update."""
        settings = context.settings
        state = CampaignState.read(settings, context.store)
        remaining_keys = split_pool(settings, context.store).train_keys
        methods_by_key = dict[int, str]()
        rng = np.random.default_rng([settings.seed, state.last_round + 1])
        target_size = max(_PREFETCH_ROUNDS * settings.round.size, 2 * self._taken_count)
        if not state.last_round:
            target_size += state.pending_study_votes // settings.round.fixed_votes
        while len(remaining_keys) and len(methods_by_key) < target_size:
            batch_size = min(settings.round.size, len(remaining_keys))
            batch = choose_items(context, remaining_keys, batch_size, rng, explanations_by_item)
            # Shuffled, because a round may take only a part of the batch.
            methods_by_key |= {key: batch[key] for key in rng.permutation(list(batch)).tolist()}
            remaining_keys = np.setdiff1d(remaining_keys, list(batch))
        context.models.encoders.release_models()
        self._methods_by_key = methods_by_key
        self._taken_count = 0

    def select_items(self, candidate_keys: Ints, item_count: int, rng: np.random.Generator) -> dict[int, str]:
        """Return `item_count` of `candidate_keys` with their selection methods. Random items cover any shortfall."""
        self._taken_count += item_count
        methods_by_key = self._methods_by_key  # the main thread may replace the attribute
        queued_keys = np.array(list(methods_by_key), int)
        selected_keys = queued_keys[np.isin(queued_keys, candidate_keys)][:item_count]
        unselected_keys = np.setdiff1d(candidate_keys, selected_keys)
        random_keys = rng.choice(unselected_keys, item_count - len(selected_keys), replace=False)
        selected_methods = {key: methods_by_key[key] for key in selected_keys.tolist()}
        return selected_methods | dict.fromkeys(random_keys.tolist(), "random")


class ContinuousRunner:
    def __init__(self, polling_context: polling.PollingContext) -> None:
        self._polling_context = polling_context
        self._scheduler = Scheduler("follow")
        self._prefetch_queue = PrefetchQueue()
        self._pending_reports: list[RoundReport] = []  # not yet returned by `poll_once`

    def poll_once(self) -> tuple[RoundReport, bool]:
        """Poll, send and update as far as each is due. Return the report, and whether to poll again."""
        with self._polling_context.lock_project() as context:
            state = CampaignState.read(context.settings, context.store)
            if state.can_add_items and self._prefetch_queue.needs_refill(context):
                # No annotator is active before the first round, so its items can wait for the selector.
                with self._poll_in_background(context) if state.last_round else nullcontext():
                    self._prefetch_queue.fill_queue(context)
            report = self._poll_and_send(context)
            self._scheduler.record_poll(report)
            state = state.reload()
            if self._scheduler.is_update_due(state):
                self._run_update(context, state, report)
                state = state.reload()
            merged_report = polling.merge_reports(self._pending_reports)
            merged_report.status = build_status(state)
            self._pending_reports = []
            return merged_report, self._scheduler.is_poll_due(state, merged_report)

    def _run_update(self, context: ProjectContext, state: CampaignState, report: RoundReport) -> None:
        """Run an update, and record it in `report`. A `ModelError` is raised only if the campaign is complete."""
        is_final = state.next_action == "complete"
        self._scheduler.record_update(state)
        save_round_snapshot(context.store)
        with self._poll_in_background(context):
            try:
                update = Update(context)
                summary = update.ensure_estimates()
                report.seconds = update.seconds
                report.updated = True
                self._scheduler.record_update_success()
                if CampaignState.read(context.settings, context.store).can_add_items:
                    min_explanations = get_selector_spec(context).min_explanations
                    self._prefetch_queue.fill_queue(context, update.explain_sample(min_explanations))
                update.store_explanations(summary, should_stop=lambda: self._are_new_estimates_due(context))
                context.store.campaign.set_pending_update(False)
            except ModelError as error:
                if is_final:
                    raise
                context.progress.say(f"The update failed, and will be tried again later. {error}")
            if report.updated:  # the MJDs are stored even if the explainer then failed
                self._polling_context.refresh_report()

    def _are_new_estimates_due(self, context: ProjectContext) -> bool:
        """Return whether the votes that the background thread has pulled call for the next update."""
        self._scheduler.record_background_poll(self._pending_reports[-1])
        state = CampaignState.read(context.settings, context.store)
        return self._scheduler.is_update_due(state) and not is_up_to_date(context.settings, context.store)

    def _poll_and_send(self, context: ProjectContext) -> RoundReport:
        """Pull responses, and send as many rounds as the task queue needs."""
        backend = self._polling_context.open_backend(context.settings, context.store)
        state, report = collect_responses(context, backend)
        self._pending_reports.append(report)
        self._scheduler.record_vote_count(report.status.votes)
        while self._scheduler.is_selection_due(state):
            record_top_ups(select_next_batch(context, self._prefetch_queue.select_items), report)
            state = state.reload()
        send_selected_items(context, backend, report)
        if report.sent:
            context.progress.say(f"Sent {format_count(report.sent, 'item')}.")
        if report.top_ups:
            context.progress.say(f"Asked for {format_count(report.top_up_votes, 'more vote')} on earlier items.")
        if report.has_requests:
            report.status = read_status(context.settings, context.store)
        return report

    @contextmanager
    def _poll_in_background(self, context: ProjectContext) -> Iterator[None]:
        """Keep polling in a background thread while the `with` block runs.

        A failed poll is reported at once and retried. If the error persists, the main thread's next poll raises it.
        """
        stop_event = Event()

        def poll_until_stopped() -> None:
            previous_message = ""
            while not stop_event.wait(polling.POLL_INTERVAL_SECONDS):
                try:
                    with closing(Store.open(context.directory / DATABASE_FILE)) as store:  # one connection per thread
                        self._poll_and_send(replace(context, store=store))
                except Exception as error:
                    message = str(error) if isinstance(error, HjdError) else f"{type(error).__name__}: {error}"
                    if message != previous_message:
                        context.progress.say(f"Polling the board failed, and will be retried. {message}")
                    previous_message = message
                else:
                    previous_message = ""

        with ThreadPoolExecutor(1) as executor:
            future = executor.submit(poll_until_stopped)
            try:
                yield
            finally:
                stop_event.set()
        future.result()
