"""HTTP client that retries on the rate limits of hosted servers."""

import time
from typing import Any

import httpx

_RETRY_DELAYS = (1, 2, 4, 8, 16, 30, 60)  # seconds; their sum exceeds a per-minute rate limit window
_MAX_RETRY_DELAY = 120


class RetryingClient(httpx.Client):
    """Retries a request after status 429, which guarantees that it was not executed.

    No other failure is retried: repeating an import after a lost response would duplicate every task.
    """

    def send(self, request: httpx.Request, **options: Any) -> httpx.Response:
        for delay in _RETRY_DELAYS:
            response = super().send(request, **options)
            if response.status_code != httpx.codes.TOO_MANY_REQUESTS:
                return response
            response.close()
            retry_after = response.headers.get("Retry-After", "")
            time.sleep(min(_MAX_RETRY_DELAY, max(delay, int(retry_after) if retry_after.isdecimal() else 0)))
        return super().send(request, **options)
