"""Mock servers on the loopback address: an OpenAI-compatible server, and a fault-injecting proxy."""

import json
import math
import random
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import httpx

from hjd_al.util.hashing import compute_digest

MockResponse = tuple[int, bytes] | None  # (status, body), or None to drop the connection


class _Server(ThreadingHTTPServer):
    request_queue_size = 256


@contextmanager
def run_mock_server(
    handle_request: Callable[[BaseHTTPRequestHandler, bytes], MockResponse], *, retry_after: bool = True
) -> Iterator[str]:
    """Yield the URL of a server that passes each request and its body to `handle_request`.

    With `retry_after`, every response has a header that shortens the client's backoff to 1 ms.
    """

    class Handler(BaseHTTPRequestHandler):
        def dispatch_request(self) -> None:
            with suppress(ConnectionError):  # the client may have been killed
                content_length = int(self.headers.get("Content-Length", 0))
                if len(body := self.rfile.read(content_length)) == content_length and (
                    response := handle_request(self, body)
                ):
                    self.send_response(response[0])
                    self.send_header("Content-Type", "application/json")
                    self.send_header("Content-Length", str(len(response[1])))
                    if retry_after:
                        self.send_header("Retry-After-Ms", "1")
                    self.end_headers()
                    self.wfile.write(response[1])

        do_GET = do_POST = do_PATCH = do_DELETE = dispatch_request  # noqa: N815

        def log_message(self, *_: Any, **__: Any) -> None:
            pass

    with _Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class FixedLatencyLLM:
    """Responds to any chat request after a fixed latency, and records the digest of each request."""

    def __init__(self, latency_seconds: float) -> None:
        self.latency_seconds = latency_seconds
        self.requests = list[str]()

    def __call__(self, _: BaseHTTPRequestHandler, body: bytes) -> MockResponse:
        self.requests.append(key := compute_digest(body.decode()))
        time.sleep(self.latency_seconds)
        top_logprobs = [
            {"token": letter, "logprob": math.log(0.3) - int(key[n], 16) / 16} for n, letter in enumerate("ABC")
        ]
        logprobs = {"content": [{"token": "A", "logprob": 0, "top_logprobs": top_logprobs}]}
        choice = {"index": 0, "message": {"content": f"Reason {key}."}, "finish_reason": "stop", "logprobs": logprobs}
        return 200, json.dumps({"choices": [choice], "usage": {"prompt_tokens": 100, "completion_tokens": 5}}).encode()


class FaultyProxy:
    """Forwards requests and injects faults: a 502 before or after the server acts, or a dropped response."""

    def __init__(self, target_url: str, seed: int) -> None:
        self.http = httpx.Client(base_url=target_url, timeout=120, trust_env=False)
        self.rng = random.Random(seed)
        self.is_faulty = True
        self.requests = list[str]()
        self.faults = Counter[str]()

    def __call__(self, request: BaseHTTPRequestHandler, body: bytes) -> MockResponse:
        self.requests.append(request.path)
        # A round makes many reads and few writes, and a lost write is the harder case.
        fault_rate = (0.05 if request.command == "GET" else 0.5 if request.command == "POST" else 0.2) * self.is_faulty
        fault = self.rng.choice(["502 before", "502 after", "dropped reply"]) if self.rng.random() < fault_rate else ""
        self.faults.update([fault] * bool(fault))
        if fault == "502 before":
            return 502, b"{}"
        headers = {name: request.headers[name] for name in ("Authorization", "Content-Type") if name in request.headers}
        response = self.http.request(request.command, request.path, content=body, headers=headers)
        return None if fault == "dropped reply" else (502, b"{}") if fault else (response.status_code, response.content)
