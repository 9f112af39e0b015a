import pytest

from hjd_al.util.urls import is_loopback_url


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST.", "127.0.0.1", "127.8.9.10", "127.1", "[::1]", "0.0.0.0"])
def test_is_loopback_url_accepts_loopback_hosts(host):
    assert is_loopback_url(f"http://{host}:8080/v1")


@pytest.mark.parametrize(
    "host", ["127.example.com", "127.0.0.1.example.com", "127.0.0.256", "localhost.example.com", "192.0.2.1", ""]
)
def test_is_loopback_url_rejects_other_hosts(host):
    assert not is_loopback_url(f"http://{host}:8080/v1")
