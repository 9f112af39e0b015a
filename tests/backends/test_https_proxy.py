"""A paid study in a real browser, through Caddy with TLS on the loopback address and the shipped Caddyfile."""

import base64
import hashlib
import os
import re
import shutil
import ssl
import subprocess
import time
from contextlib import contextmanager

import httpx
import pytest
from playwright.sync_api import expect

from hjd_al.backends.label_studio.credentials import Credentials
from hjd_al.backends.label_studio.proxy_config import render_caddyfile
from hjd_al.project import Project
from tests.backends.test_page import find_item
from tests.backends.test_study import CHECK_TEXT, STUDY_SETTINGS, build_study_link, read_payment_report
from tests.conftest import export_rows_by_id, export_vote_counts
from tests.fakes import TASK, make_color_text
from tests.studio_fixtures import find_free_port, launch_browser_context, run_offline_studio

pytestmark = [
    pytest.mark.real,
    pytest.mark.usefixtures("llm"),
    pytest.mark.skipif(not shutil.which("caddy"), reason="caddy is not installed"),
]

PARTICIPANT_ID = "5F3A09C1D2"
# Caddy issues its own certificate for an IP address. These keep it on loopback and out of the system's trust store.
TEST_OPTIONS = "{\nadmin off\nskip_install_trust\ndefault_bind 127.0.0.1\nauto_https disable_redirects\n"
SUM_TRANSFER_SIZES = "performance.getEntries().reduce((total, entry) => total + (entry.transferSize ?? 0), 0)"


@contextmanager
def run_caddy(caddyfile, public_url, directory):
    """Yield a client that trusts the proxy, and the Chromium argument that does."""
    (directory / "Caddyfile").write_text(caddyfile.replace("{\n", TEST_OPTIONS, 1))
    environment = os.environ | dict.fromkeys(("XDG_DATA_HOME", "XDG_CONFIG_HOME"), str(directory))
    authority = directory / "caddy/pki/authorities/local"
    with (
        (directory / "caddy.log").open("w") as log_file,
        subprocess.Popen(["caddy", "run"], cwd=directory, env=environment, stderr=log_file) as process,
    ):
        try:
            while "certificate obtained" not in (log := (directory / "caddy.log").read_text()):
                assert process.poll() is None, log
                time.sleep(0.05)
            command = ["openssl", "pkey", "-pubout", "-outform", "der", "-in", authority / "intermediate.key"]
            key_digest = base64.b64encode(hashlib.sha256(subprocess.check_output(command)).digest()).decode()
            context = ssl.create_default_context(cafile=authority / "root.crt")
            with httpx.Client(base_url=public_url, verify=context, trust_env=False, timeout=120) as client:
                yield client, f"--ignore-certificate-errors-spki-list={key_digest}"  # unlike ignoring errors, it caches
        finally:
            process.kill()


def complete_study(page, link):
    """Return the bytes that the first and the second load of the labeling page transferred."""
    page.goto(link)
    expect(page.get_by_text("We keep your <answers>.")).to_be_in_viewport(ratio=1)
    expect(page.get_by_text("You can skip at most 1 of them.")).to_be_visible()
    page.get_by_label("How old are you?").select_option("40 or more")
    page.get_by_role("button", name="I agree").click()
    transfer_sizes = []
    for number in range(1, 5):
        expect(page.get_by_text(f"Item {number} of 4")).to_be_in_viewport(ratio=1)
        if number == 2:
            transfer_sizes.append(page.evaluate(SUM_TRANSFER_SIZES))
            page.get_by_role("link", name="Withdraw").tap()
            page.get_by_role("link", name="Stay in the study").tap()
            find_item(page).wait_for()
            transfer_sizes.append(page.evaluate(SUM_TRANSFER_SIZES))
        page.locator(".hjd-choices").get_by_text("green" if find_item(page).inner_text() == CHECK_TEXT else "red").tap()
        expect(page.locator("button[name=submit]")).to_be_in_viewport(ratio=1)
        page.fill("textarea[name=why]", f"My id is {PARTICIPANT_ID}.")
        page.tap("button[name=submit]")
    expect(page.locator("#code")).to_have_text("C0DE42")
    return transfer_sizes


def test_participant_completes_study_on_phone_through_caddy_and_no_output_has_secrets(
    migrated_directory, tmp_path_factory, chromium, cli
):
    settings = {key.replace("__", "."): value for key, value in STUDY_SETTINGS.items()} | {"selector.kind": "random"}
    public_url = f"https://127.0.0.1:{find_free_port()}"
    caddy_directory = tmp_path_factory.mktemp("caddy")
    server_url = Credentials.read_file(migrated_directory / "studio").url
    caddyfile = render_caddyfile(public_url, server_url)
    with (
        Project.create(migrated_directory, TASK, settings=settings) as project,
        run_caddy(caddyfile, public_url, caddy_directory) as (client, trust_argument),
    ):
        project.add({"text": make_color_text(number)} for number in range(5))
        with (
            run_offline_studio(migrated_directory, "--public-url", public_url),
            launch_browser_context(chromium, tmp_path_factory, trust_argument, is_phone=True) as browser,
        ):
            assert (migrated_directory / "studio/Caddyfile").read_text() == caddyfile
            project.round()
            link = build_study_link(project, PARTICIPANT_ID)
            first_size, second_size = complete_study(browser.new_page(), link)
            assert (1e6 < first_size < 3e6, second_size < 1e5) == (True, True)
            login_page = client.get("/user/login/")
            cookies = [*(cookie["secure"] for cookie in browser.cookies()), *(c.secure for c in client.cookies.jar)]
            assert (len(cookies) >= 3, all(cookies)) == (True, True)
            assert (login_page.headers["X-Frame-Options"], login_page.headers["Strict-Transport-Security"]) == (
                "DENY",
                "max-age=2592000",
            )
            for url in (public_url, server_url):
                assert client.post(f"{url}/user/login/", content=b"x" * 1_000_001).status_code == 413
            row = read_payment_report(project, cli)[PARTICIPANT_ID]
        assert client.get(link, headers={"Referer": link}).status_code == 502

        assert [row[key] for key in ("votes", "checks_passed", "checks_failed", "finished")] == ["3", "1", "0", "True"]
        assert 0 < float(row["minutes"]) < 5
        assert export_vote_counts(project) == [{"red": 1}] * 3
        assert list(project.store.attributes.get_all().values()) == [{"age": "40 or more"}]
        project.export(project.folder / "data set")
        log_paths = [migrated_directory / "studio/server.log", caddy_directory / "caddy.log"]
        paths = [*(project.folder / "data set").iterdir(), project.report(), *log_paths]
        all_output = str(export_rows_by_id(project)) + "".join(path.read_text("latin-1") for path in paths)
    assert '"status":502' in all_output
    secrets = (PARTICIPANT_ID.casefold(), re.search(r"key=(\w+)", link)[1])
    assert not [secret for secret in secrets if secret in all_output.casefold()]
