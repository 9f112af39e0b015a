import httpx
import pytest

from hjd_al.backends.label_studio import retry


@pytest.mark.parametrize(
    ("statuses", "expected_delays"),
    [([429, 429, 201], [7, 7]), ([502], []), ([429] * 8, [7, 7, 7, 8, 16, 30, 60])],
)
def test_retrying_client_retries_only_on_status_429(monkeypatch, statuses, expected_delays):
    bodies = []
    delays = []

    def handle_request(request):
        bodies.append(request.content)
        return httpx.Response(statuses[len(bodies) - 1], headers={"Retry-After": "7"})

    monkeypatch.setattr(retry.time, "sleep", delays.append)
    with retry.RetryingClient(transport=httpx.MockTransport(handle_request)) as client:
        assert client.post("http://localhost/import", content=b"tasks").status_code == statuses[-1]
    assert (bodies, delays) == ([b"tasks"] * len(statuses), expected_delays)
