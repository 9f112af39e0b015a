"""The labeling page: its config, and its behavior in a real browser."""

import re
from contextlib import closing, contextmanager
from xml.etree.ElementTree import fromstring

import pytest
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import expect

from hjd_al.backends.label_studio.hotkeys import assign_hotkeys
from hjd_al.backends.label_studio.label_config import LabelConfigBuilder
from hjd_al.storage import Store
from hjd_al.task import MAIN_QUESTION, Item, Task
from tests.conftest import export_rows_by_id
from tests.fakes import TASK
from tests.studio_fixtures import PHONE_VIEWPORT, copy_session, make_unique_name

ANNOTATIONS_URL_PATTERN = re.compile(r"/api/tasks/\d+/annotations")
TOAST_SELECTOR = "[class^=toast-viewport] li"
RECORD_TOASTS = f"""() => {{
    window.toastTops = {{}};
    const record = () => document.querySelectorAll("{TOAST_SELECTOR}").forEach(toast => {{
        if (toast.checkVisibility()) toastTops[toast.innerText.trim()] = toast.getBoundingClientRect().y;
    }});
    new MutationObserver(record).observe(document, {{childList: true, attributes: true, subtree: true}});
}}"""

pytestmark = pytest.mark.usefixtures("llm", "disabled_report")


def make_config_builder(**changes):
    tasks = {MAIN_QUESTION: Task(**TASK | changes)}
    with closing(Store.create_temporary()) as store:
        store.labels.sync_tasks(tasks)
        return LabelConfigBuilder(tasks, store)


def parse_config(template="questions.xml", **changes):
    return fromstring(make_config_builder(**changes).render_config(template))


@pytest.mark.parametrize(
    ("labels", "expected_keys"),
    [
        (["red", "green"], [None, None]),
        (["10", "20", "1.5"], [None, None, None]),
        (["0", "1", "2"], ["0", "1", "2"]),
        (["5 stars", "1 star", "unsure"], ["5", "1", "q"]),
        (["-1", "0", "1", "10"], ["q", "0", "1", "w"]),
        (["1a", "1b", "٢"], ["q", "w", "2"]),
    ],
)
def test_numeric_label_gets_its_digit_as_hotkey(labels, expected_keys):
    assert [choice.get("hotkey") for choice in parse_config(labels=labels).iter("Choice")] == expected_keys
    data = make_config_builder(labels=labels, options=True).build_task_data(Item(0, "", ("text",), 0, tuple(labels)))
    assert [option.get("hotkey") for option in data["options"]] == expected_keys


@given(st.lists(st.text("012 a.", min_size=1, max_size=3), max_size=40))
def test_hotkeys_are_unique(texts):
    keys = [key for key in assign_hotkeys(texts) if key]
    assert len(set(keys)) == len(keys)


@pytest.mark.parametrize("template", ["questions.xml", "review.xml"])
def test_guidelines_render_markdown_without_images_or_scripts(template):
    guidelines = (
        "**Mind** $text <img src=x onerror=alert(1)>\n\n"
        "- ![picture](http://127.0.0.1/a.png)\n- [script](javascript:alert(1)) <javascript:alert(1)>"
    )
    markup = parse_config(template, guidelines=guidelines).find("HyperText").get("value")
    root = fromstring(markup.replace(" open>", ">"))
    assert {tag.tag for tag in root.iter()} == {"details", "summary", "div", "p", "strong", "ul", "li", "a"}
    assert [link.get("href") for link in root.iter("a")] == ["http://127.0.0.1/a.png"]
    assert "Mind $text <img src=x onerror=alert(1)>" in "".join(root.itertext())
    assert "$" not in markup


@pytest.fixture
def open_as_invitee(page):
    def open_personal_link(project, votes=None):
        page.goto(project.invite(make_unique_name("invited"), votes=votes).link)
        return page

    return open_personal_link


def find_item(page):
    return page.locator(".hjd-field .lsf-richtext__container")


def submit_answer(page, key, explanation):
    """Press the hotkey `key`, type `explanation` and submit. Return the item's text."""
    text = find_item(page).inner_text()
    page.keyboard.press(key)
    page.fill("textarea[name=why]", explanation)
    page.keyboard.press("Control+Enter")
    return text


def assert_item_changed(page, text):
    expect(find_item(page).filter(has_not_text=text)).to_be_visible()


@contextmanager
def expect_toast(page, text):
    """Wait for a toast that the block causes. The page records it, because it may expire before a locator finds it."""
    page.evaluate(RECORD_TOASTS)
    yield
    page.wait_for_function("text => Object.keys(toastTops).some(toast => toast.includes(text))", arg=text)


def assert_notice(page, text):
    expect(page.locator("#hjd-notice")).to_contain_text(text)
    expect(page.locator("#hjd-notice")).to_be_in_viewport(ratio=1)


def pull_explanations(project):
    project.round()
    return {
        row["text"]: [(explanation["label"], explanation["text"]) for explanation in row["explanations"]]
        for row in export_rows_by_id(project).values()
        if any(row["votes"].values())
    }


def get_text_box(locator, text):
    """Return the bounding box of the substring `text` in the element."""
    return locator.evaluate(
        """(element, text) => {
            const range = new Range(), node = element.firstChild, start = node.data.indexOf(text);
            range.setStart(node, start);
            range.setEnd(node, start + text.length);
            return range.getBoundingClientRect().toJSON();
        }""",
        text,
    )


@pytest.mark.real
def test_config_lays_out_any_text_on_phone_without_injected_assets(make_project, page, open_as_new_member):
    """An external server has neither the injected script nor the injected style sheet."""
    task = TASK | {"options": True, "labels": list("ABCDEFGHIJKL"), "guidelines": "Read *this* first."}
    project = make_project(task=task, round__votes=1)
    long_url = "http://127.0.0.1/" + "a" * 200
    options = ["first\n    second", long_url, *"cdefghijkl"]
    project.add([{"text": f"هذا جيد!\nif x:\n    y\n{long_url} {n}", "options": options} for n in range(2)])
    project.round()

    def strip_injected_assets(route):
        response = route.fetch()
        stripped_html, removed_count = re.subn(r"(?s)<style>#hjd-notice.*?</script>", "", response.text())
        assert removed_count
        route.fulfill(response=response, body=stripped_html)

    page.set_viewport_size(PHONE_VIEWPORT)
    page.route(re.compile(r"/data\?.*labeling=1"), strip_injected_assets)
    open_as_new_member(project)
    arabic, code, indented, _ = (page.locator(".lsf-richtext__line").nth(n) for n in range(4))
    assert get_text_box(arabic, "!")["right"] <= get_text_box(arabic, "جيد")["left"] + 1
    assert get_text_box(arabic, "هذا")["right"] > 300
    assert get_text_box(indented, "y")["left"] > get_text_box(code, "if")["left"] + 10
    option = page.get_by_text("first second")
    first_box = get_text_box(option, "first")
    second_box = get_text_box(option, "second")
    assert (second_box["top"] > first_box["top"], second_box["left"] > first_box["left"]) == (True, True)
    assert page.locator(".hjd").evaluate("page => page.scrollWidth") <= PHONE_VIEWPORT["width"]
    for selector in (".hjd details em", "button[name=submit]", "[data-testid=bottombar-skip-button]"):
        expect(page.locator(selector)).to_be_in_viewport(ratio=1)

    text = find_item(page).inner_text()
    page.keyboard.press("3")
    expect(page.get_by_test_id("textarea-add-button")).to_be_hidden()
    page.click("button[name=submit]")
    assert_item_changed(page, text)
    page.get_by_test_id("prev-task").click()
    page.get_by_test_id("bottombar-update-button").wait_for()
    page.fill("textarea[name=why]", "On second thought.")
    page.get_by_test_id("textarea-add-button").click()
    with page.expect_response(lambda response: response.request.method == "PATCH" and "/annotations/" in response.url):
        page.click("button[name=submit]")
    assert list(pull_explanations(project).values()) == [[("C", "On second thought.")]]


@pytest.mark.real
def test_sign_up_form_fits_phone_viewport_and_leads_to_labeling_stream(private_studio, page):
    page.set_viewport_size(PHONE_VIEWPORT)
    page.goto(private_studio[1].invite_link)
    for selector in ("#email", "#password", "button[type=submit]"):
        expect(page.locator(selector)).to_be_in_viewport(ratio=1)
    page.fill("#email", f"{make_unique_name('browser')}@example.com")
    page.fill("#password", "a long password 12")
    page.select_option("#how_find_us", "Search engine")
    page.click("button[type=submit]")
    page.wait_for_url(re.compile("labeling=1"), wait_until="commit")


@pytest.mark.real
def test_page_supports_hotkeys_explanation_edits_and_waiting_for_next_round(make_private_project, open_as_invitee):
    task = TASK | {"labels": list("01234"), "guidelines": "\n".join(f"- Rule {n}" for n in range(8))}
    project = make_private_project(3, task=task, round__votes=1, round__size=2)
    page = open_as_invitee(project)
    expect(page.get_by_text("Rule 7")).to_be_visible()
    first_text = submit_answer(page, "2", "")
    assert_item_changed(page, first_text)
    expect(page.get_by_text("Rule 7")).to_be_hidden()

    page.get_by_test_id("prev-task").click()
    page.get_by_test_id("bottombar-update-button").wait_for()
    page.fill("textarea[name=why]", "Added later.")
    with expect_toast(page, "Annotation updated"):
        page.keyboard.press("Control+Enter")
    page.get_by_test_id("next-task").click()
    assert_item_changed(page, first_text)
    second_text = submit_answer(page, "0", "At once.")

    assert_notice(page, "More will come")
    expect(page.get_by_text("have been completed")).to_be_hidden()
    assert pull_explanations(project) == {first_text: [("2", "Added later.")], second_text: [("0", "At once.")]}
    assert find_item(page).inner_text() not in (first_text, second_text)
    expect(page.locator("#hjd-notice")).to_be_hidden(timeout=5000)
    submit_answer(page, "1", "")
    assert_notice(page, "no further round")


@pytest.mark.real
def test_network_failure_neither_loses_nor_duplicates_answers(make_project, open_as_new_member, owner_api):
    project = make_project(4, round__votes=1)
    project.round()
    page = open_as_new_member(project)
    find_item(page).wait_for()

    page.context.set_offline(True)
    page.keyboard.press("2")
    assert_notice(page, "cannot be reached")  # the draft could not be saved
    offline_text = submit_answer(page, "1", "During a cut.")
    page.wait_for_function("Object.values(localStorage).some(value => value.includes('During a cut.'))")
    page.context.set_offline(False)
    assert_item_changed(page, offline_text)

    page.route(ANNOTATIONS_URL_PATTERN, lambda route: (route.fetch(), route.abort()), times=1)
    unconfirmed_text = submit_answer(page, "2", "The reply was lost.")
    assert_item_changed(page, unconfirmed_text)

    page.route(ANNOTATIONS_URL_PATTERN, lambda route: route.fulfill(status=502))
    closed_page_text = submit_answer(page, "3", "The page was closed.")
    stream_url = page.url
    assert_notice(page, "cannot be reached")
    page.goto("about:blank")
    page.unroute(ANNOTATIONS_URL_PATTERN)
    page.goto(stream_url)
    assert_item_changed(page, closed_page_text)

    assert pull_explanations(project) == {
        offline_text: [("red", "During a cut.")],
        unconfirmed_text: [("green", "The reply was lost.")],
        closed_page_text: [("blue", "The page was closed.")],
    }
    remote_project = owner_api.get(f"/api/projects/{project.store.bindings.get_binding().project_id}/").json()
    assert remote_project["total_annotations_number"] == 3


@pytest.mark.real
def test_pending_answer_is_sent_only_after_its_author_signs_in(make_project, open_as_new_member, make_members):
    project = make_project(2, round__votes=1)
    project.round()
    page = open_as_new_member(project)
    find_item(page).wait_for()
    session_cookies = page.context.cookies()

    page.context.clear_cookies()
    text = submit_answer(page, "1", "While signed out.")
    assert_notice(page, "You are signed out")

    [other_member] = make_members(project, 1)
    copy_session(other_member, page)
    for _ in range(2):  # the first may have been sent before the cookie was set
        assert (
            page.wait_for_event("response", lambda response: bool(ANNOTATIONS_URL_PATTERN.search(response.url))).status
            == 401
        )

    page.context.add_cookies(session_cookies)
    assert_item_changed(page, text)
    assert pull_explanations(project) == {text: [("red", "While signed out.")]}


@pytest.mark.real
def test_page_shows_notices_for_rejected_answer_and_completed_quota(make_private_project, open_as_invitee):
    project = make_private_project(3, round__votes=1)
    page = open_as_invitee(project, votes=1)
    text = find_item(page).inner_text()
    project.withdraw([text.split()[1]])
    project.round()
    submit_answer(page, "1", "")
    assert_notice(page, "was not saved. This item no longer has a place for you")
    page.get_by_role("link", name="Go on").click()
    assert_item_changed(page, text)
    submit_answer(page, "1", "")
    assert_notice(page, "all the answers that were asked of you")
