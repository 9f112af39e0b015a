import re

import pytest

from scripts.simulated_annotators import SimulatedAnnotator
from tests.backends.test_access_control import invite_annotator, submit_all_votes
from tests.backends.test_study import STUDY_SETTINGS, build_study_link
from tests.conftest import add_votes, sample_crowd_votes
from tests.fakes import LABELS, TASK, make_color_text
from tests.studio_fixtures import make_unique_name

pytestmark = [pytest.mark.real, pytest.mark.usefixtures("llm")]
MARKUP = "</script><script>document.title='x'</script><img src=x> **bold** <!--"
LONG_LABELS = [f"这条评论表达了对产品质量和售后服务的看法以及其他很多内容{n}" for n in range(5)]


def open_report(page, project):
    """Open the report, and return a list that accumulates its page errors and network requests."""
    errors = []
    page.on("request", lambda request: request.url.startswith("file:") or errors.append(request.url))
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.goto(project.report().resolve().as_uri())
    return errors


def get_displayed_ids(page):
    return page.locator("article > div > p > bdi:first-child").all_inner_texts()


def check_mobile_layout(page):
    """Resize the page to a phone's width, expand all details, and return whether there is no horizontal overflow."""
    page.set_viewport_size({"width": 390, "height": 750})
    page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
    return page.evaluate("document.documentElement.scrollWidth") <= 390


@pytest.mark.parametrize("label_count", [2, 3, 6])
def test_report_is_offline_escapes_markup_and_shows_full_labels(make_project, page, label_count):
    labels = ["<script>red</script> $x$", *LONG_LABELS][:label_count]
    project = make_project(60, task=TASK | {"labels": labels, "question": MARKUP}, holdout__share=0.3)
    project.add([{"id": "<i>", "text": MARKUP}])
    votes = [(item, annotator, labels[len(label) % label_count]) for item, annotator, label in sample_crowd_votes(60)]
    add_votes(project, [*votes, ("<i>", "ann@example.com", labels[0], f"{MARKUP} ann@example.com")], hold_out=True)
    project.update()
    errors = open_report(page, project)

    plot_text = page.locator("figure.human").inner_text()
    assert [label for label in (labels if label_count > 2 else labels[:1]) if label not in plot_text] == []
    page.fill("#search", "THING 57")
    assert make_color_text(57) in page.locator("#rows").inner_text()
    page.fill("#search", "bold")
    row = page.locator("article").inner_text()
    assert (row.count(MARKUP), "person" in row, labels[0] in row) == (2, True, True)
    assert (errors, page.locator("img").count(), page.title().endswith("report")) == ([], 0, True)
    assert ("example.com" in page.content(), check_mobile_layout(page)) == (False, True)


def test_report_shows_full_items_and_explanations_in_columns(make_project, page):
    code = "def f():\n    return 1"
    long_id = "i" * 200
    project = make_project()
    texts = {long_id: f"{'word ' * 900}needle{' word' * 900}", "code": code, "arabic": "مرحبا بالعالم!"}
    project.add({"id": name, "text": text} for name, text in texts.items())
    votes = [(long_id, f"p{n}", "red", f"Reason {n}.") for n in range(12)]
    minority = f"{'so ' * 200}minority{' so' * 200}"
    add_votes(project, [*votes, (long_id, "q", "blue", minority), ("code", "q", "red"), ("arabic", "q", "red")])
    open_report(page, project)

    assert page.locator("article", has_text="def f").locator(".text").inner_text() == code
    assert page.get_by_text("مرحبا").evaluate("text => getComputedStyle(text).direction") == "rtl"
    page.fill("#search", "needle minority")
    assert (get_displayed_ids(page), page.locator(".explanation").count()) == ([long_id], 13)
    red, blue = (column.bounding_box() for column in page.locator(".explanation-column").all())
    assert (red["y"] == blue["y"], red["x"] < blue["x"], check_mobile_layout(page)) == (True, True, True)


def test_report_restores_filters_on_back_and_prints_all_items(make_project, page):
    project = make_project(60)
    add_votes(
        project,
        [
            (str(n), annotator, "blue" if n > 56 and annotator == "a" else "red")
            for n in range(60)
            for annotator in "abc"
        ],
    )
    open_report(page, project)
    assert (get_displayed_ids(page)[:4], len(get_displayed_ids(page))) == (["57", "58", "59", "0"], 25)
    page.evaluate("addEventListener('beforeprint', () => window.printed = document.querySelectorAll('article').length)")
    page.pdf()
    assert (page.evaluate("printed"), len(get_displayed_ids(page))) == (60, 25)
    page.click("#show-more")
    assert len(get_displayed_ids(page)) == 50

    page.select_option("[name=sort]", "added")
    assert get_displayed_ids(page)[:2] == ["0", "1"]
    page.select_option("[name=show]", "split")
    page.fill("#search", "green")
    page.goto("about:blank")
    page.go_back()
    assert (page.input_value("#search"), page.input_value("[name=show]"), get_displayed_ids(page)) == (
        "green",
        "split",
        ["58"],
    )
    page.select_option("[name=label]", label="blue")
    assert get_displayed_ids(page) == []


def test_report_has_section_and_item_order_per_question(make_project, page):
    questions = {
        "size": {"kind": "rating", "question": "How big?", "labels": ["s", "m", "l"]},
        "tags": {"kind": "multi", "question": "Which apply?", "labels": ["old", "new"]},
    }
    project = make_project(
        task=TASK | {"kind": "pair", "fields": ["a", "b"], "labels": ["A", "B"]},
        questions=questions,
    )
    project.add({"id": n, "a": make_color_text(n), "b": f"Other {n}."} for n in range(12))
    for question, majority_label, minority_label, disputed_item in [
        (None, "A", "B", 3),
        ("size", "s", "l", 5),
        ("tags", "[]", "old|new", 7),
    ]:
        votes = [
            (n, annotator, minority_label if (n, annotator) == (disputed_item, "a") else majority_label, "Why.")
            for n in range(12)
            for annotator in "ab"
        ]
        add_votes(project, votes, question=question)
    open_report(page, project)

    assert [text.split()[1] for text in page.locator(".question-summary h2").all_inner_texts()] == [
        "colour?",
        "big?",
        "apply?",
    ]
    for question_index, disputed_item in enumerate("357"):
        page.select_option("[name=question]", str(question_index))
        assert get_displayed_ids(page)[0] == disputed_item
    project.update()
    errors = open_report(page, project)
    page.select_option("[name=question]", "2")
    first_item_text = page.locator("article").first.inner_text()
    assert ("Reasons for old + new" in first_item_text, "Reasons for none of these" in first_item_text) == (True, True)
    assert (bool(re.search(r"mean [\d.]+ \(", first_item_text)), errors, check_mobile_layout(page)) == (True, [], True)


def test_report_shows_guest_and_participant_without_private_data(make_private_project, page):
    project = make_private_project(6, round__votes=1, **STUDY_SETTINGS | {"crowd__places": 1, "crowd__guests": True})
    submit_all_votes(invite_annotator(project))
    project.round()
    submit_all_votes(invite_annotator(project, votes=2, guest=True), "blue")
    participant = SimulatedAnnotator.from_link(
        build_study_link(project, paid_id := make_unique_name("5F3A-PAID")), age="40 or more"
    )
    while task := participant.fetch_next_task():
        participant.cast_vote(task["id"], "red", f"I am {paid_id}.")
    status = project.round().status
    errors = open_report(page, project)

    progress = page.locator("#progress").inner_text()
    assert "6 of 6 items have 11 votes from 3 annotators" in progress
    assert "1 person has finished the paid study" in progress
    assert re.search("failed 1 attention check. hjd-al exclude annotator-", page.locator("#flagged").inner_text())
    assert sorted(page.locator("#annotators tbody small").all_inner_texts()) == ["", "guest", "paid participant"]
    page.select_option("[name=show]", "split")
    assert (len(get_displayed_ids(page)), errors, check_mobile_layout(page)) == (2, [], True)
    private_values = [paid_id, "40 or more", status.link.split("/")[2], *(p.name for p in project.annotators().people)]
    assert [secret for secret in private_values if secret.casefold() in page.content().casefold()] == []


def test_report_link_filters_by_flagged_annotator(make_project, page):
    project = make_project(40)
    votes = [(str(n), annotator, LABELS[n % 3]) for annotator in "abc" for n in range(40)]
    add_votes(project, [*votes, *((str(n), "d", "red") for n in range(10, 40))])
    errors = open_report(page, project)
    page.fill("#search", "no such text")
    page.get_by_role("link", name="Show their votes").click()
    page.reload()
    assert get_displayed_ids(page) == [str(n) for n in range(10, 35)]
    assert page.locator(".vote").all_inner_texts() == ["annotator-4 chose red"] * 25
    assert (errors, check_mobile_layout(page)) == ([], True)
    page.select_option("[name=annotator]", "")
    assert (get_displayed_ids(page)[0], page.locator(".vote").count()) == ("0", 0)


def test_omitted_labels_are_counted_with_their_total_share(make_project, page):
    labels = [f"topic {n}" for n in range(12)]
    project = make_project(36, task=TASK | {"labels": labels}, estimator__kind="votes")
    add_votes(
        project,
        [
            (str(n), annotator, labels[(n + (annotator == "c" and n % 2)) % 12])
            for n in range(36)
            for annotator in "abc"
        ],
    )
    open_report(page, project)
    assert "Not shown: 10 labels with no vote." in page.locator("article").first.inner_text()
    project.update()
    page.reload()
    text = page.locator("article").first.inner_text()
    omitted = re.search(r"Not shown: 10 labels with no vote and a share under 5%, (\d+)% in all", text)
    assert sum(map(int, [omitted[1], *re.findall(r"(\d+)% \(", text)])) == pytest.approx(100, abs=1)
