"""Cache of a project's tasks, so that a poll lists only the tasks that changed."""

import time
from datetime import datetime, timedelta
from typing import Any

lazy from hjd_al.backends.label_studio.client import StudioClient

_COMMIT_LAG = timedelta(seconds=10)  # a change is timestamped before it is committed and can be listed
_FULL_REFRESH_SECONDS = 900  # in case the server changes a task without updating its timestamp


class TaskCache:
    """Lives for one command, so each command starts with a full listing."""

    def __init__(self) -> None:
        self._tasks: dict[int, dict[str, Any]] = {}
        self._source: tuple[str, int | None] | None = None
        self._refreshed_at: datetime | None = None  # by the server's clock
        self._next_full_refresh = 0.0

    def refresh_tasks(self, client: StudioClient, project_id: int | None) -> list[dict[str, Any]]:
        """Update the cache and return all tasks, ordered by id.

        Creating, editing or deleting an annotation updates its task's timestamp. Deleting a task lowers the task count.
        """
        task_count, server_time = client.count_tasks(project_id)
        source = (client.connection.url, project_id)
        tasks = None
        if self._refreshed_at and source == self._source and time.monotonic() < self._next_full_refresh:
            changed_tasks = client.list_tasks(project_id, changed_since=self._refreshed_at - _COMMIT_LAG)
            tasks = self._tasks | {task["id"]: task for task in changed_tasks}
        if tasks is None or len(tasks) != task_count:
            tasks = {task["id"]: task for task in client.list_tasks(project_id)}
            self._next_full_refresh = time.monotonic() + _FULL_REFRESH_SECONDS
        self._tasks = tasks
        self._source = source
        self._refreshed_at = server_time
        return [tasks[task_id] for task_id in sorted(tasks)]
