"""Loading the labeling page without a session or on a slow device, and its controls on a phone."""

import re

import pytest
from playwright.sync_api import expect

from scripts.simulated_annotators import create_http_client
from tests.backends.test_earlier_answers import SKIP_BUTTON
from tests.backends.test_page import TOAST_SELECTOR, assert_item_changed, expect_toast, find_item
from tests.conftest import add_votes, sample_crowd_votes
from tests.studio_fixtures import make_unique_name

pytestmark = [pytest.mark.real, pytest.mark.usefixtures("llm", "disabled_report")]

# Runs the request timeouts ten times as fast, so that a delay of 4 s stands for 40 s.
SCALE_TIMEOUTS = (
    "{ const timeout = AbortSignal.timeout.bind(AbortSignal); AbortSignal.timeout = ms => timeout(ms / 10) }"
)
SLEEP = "await new Promise(resolve => setTimeout(resolve, 4000))"
DELAYS = {
    "body_read": f"""{{
        const readText = Response.prototype.text;
        let callCount = 0;
        Response.prototype.text = async function () {{ if (callCount++ < 3) {SLEEP}; return readText.call(this) }};
    }}""",
    "response": f"""{{
        const nativeFetch = window.fetch;
        window.fetch = async (url, options) => {{
            if (String(url).includes("next_task")) {SLEEP};
            return nativeFetch(url, options);
        }};
    }}""",
}


@pytest.mark.parametrize("delay", DELAYS)
def test_page_shows_item_when_load_exceeds_request_timeout(make_private_project, phone_page, delay):
    phone_page.add_init_script(SCALE_TIMEOUTS + DELAYS[delay])
    phone_page.goto(make_private_project(1).invite(make_unique_name("person")).link)
    expect(find_item(phone_page)).to_be_visible()
    expect(phone_page.get_by_text("Runtime error")).to_have_count(0)


def test_page_reloads_when_script_fails_to_load(make_private_project, phone_page):
    phone_page.route(re.compile(r"/react-app/\d+\.js"), lambda route: route.abort(), times=1)
    phone_page.goto(make_private_project(1).invite(make_unique_name("person")).link)
    expect(find_item(phone_page)).to_be_visible()


def test_review_link_opens_after_sign_in_by_personal_link(make_private_project, phone_page):
    project = make_private_project(1)
    add_votes(project, sample_crowd_votes(1))
    personal_link = project.invite(make_unique_name("person")).link
    phone_page.goto(project.review(1).link)
    expect(phone_page.get_by_text("personal link")).to_be_in_viewport(ratio=1)
    phone_page.get_by_role("link", name="sign in with your password").tap()
    expect(phone_page.locator("#password")).to_be_visible()
    phone_page.goto(personal_link)
    expect(phone_page.get_by_text("Is the explanation faithful")).to_be_visible()
    phone_page.goto(personal_link, wait_until="commit")
    assert phone_page.url == project.status().link


def test_only_pages_set_the_session_cookie_of_a_signed_out_browser(private_studio):
    expected = {"user/login/": True, "sw.js": False, "favicon.ico": False, "heidi-tips": False, "api/version": False}
    url = private_studio[1].url
    assert {path: "sessionid" in create_http_client(url).get(path).cookies for path in expected} == expected


def test_toast_has_text_and_covers_no_control_and_postpone_is_disabled(make_private_project, phone_page):
    phone_page.goto(make_private_project(2).invite(make_unique_name("person")).link)
    text = find_item(phone_page).inner_text()
    with expect_toast(phone_page, "Task skipped successfully"):
        phone_page.tap(SKIP_BUTTON)
    assert_item_changed(phone_page, text)
    expect(phone_page.locator(TOAST_SELECTOR)).to_have_count(0)
    toast_tops = phone_page.evaluate("toastTops")
    actual = {
        "toast_texts": list(toast_tops),
        "toast_is_above_form": max(toast_tops.values()) < phone_page.locator(".hjd").bounding_box()["y"],
        "can_postpone": phone_page.get_by_test_id("next-task").is_enabled(),
    }
    assert actual == {"toast_texts": ["Task skipped successfully"], "toast_is_above_form": True, "can_postpone": False}
