"""Implement `hjd-al studio`: start or connect to Label Studio, and set up the campaign's project."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from filelock import FileLock

from hjd_al.backends.label_studio.backend import StudioBackend
from hjd_al.backends.label_studio.credentials import ServerConnection, find_external_server
from hjd_al.backends.label_studio.server import build_server_exit_error, run_private_server
from hjd_al.config.paths import LOCK_FILE, STUDIO_DIRECTORY
from hjd_al.errors import CampaignMissingError
from hjd_al.runtime.context import ProjectContext


@dataclass(frozen=True)
class StudioSession:
    invite_link: str
    labelling_link: str
    study_link: str | None = None
    wait: Callable[[], None] | None = None  # private server only: blocks, and raises if it stops


@contextmanager
def launch_studio(
    context: ProjectContext, host: str | None, port: int | None, public_url: str | None
) -> Iterator[StudioSession]:
    if connection := find_external_server():
        context.progress.say(
            'Ask annotators to open the labelling link and press "Label All Tasks". On an existing server, hjd-al '
            "cannot keep votes blind or stop votes beyond the budget: see docs/studio.md."
        )
        yield StudioSession(*_ensure_project_and_fetch_links(context, connection))
        return
    studio_directory = context.directory / STUDIO_DIRECTORY
    with run_private_server(studio_directory, context.progress, host, port, public_url) as (connection, process):

        def wait_for_exit() -> None:
            process.wait()
            raise build_server_exit_error(studio_directory)

        yield StudioSession(*_ensure_project_and_fetch_links(context, connection), wait_for_exit)


def _ensure_project_and_fetch_links(
    context: ProjectContext, connection: ServerConnection
) -> tuple[str, str, str | None]:
    """Create the Label Studio project if needed, and return the invite, labeling and study links."""
    with FileLock(context.directory / LOCK_FILE):  # blocking, so a polling round cannot fail the start
        context.store.labels.sync_tasks(context.settings.tasks)
        backend = StudioBackend(context.settings, context.store, context.directory, connection)
        try:
            backend.ensure_project()
        except CampaignMissingError as error:  # the server must stay up for `move`
            context.progress.say(str(error))
            return backend.client.fetch_invite_link(), "none until the campaign is moved here", None
        if backend.policy_client:
            backend.policy_client.push_policy()
    study_link = backend.policy_client.build_study_link() if backend.policy_client else None
    return backend.client.fetch_invite_link(), context.store.bindings.get_or_create().link or "", study_link
