from contextlib import closing

from hypothesis import given
from hypothesis import strategies as st

from hjd_al.label_studio_format.submissions import SubmissionParser
from hjd_al.storage import Store
from hjd_al.storage.ledger import Response
from hjd_al.task import MAIN_QUESTION, Item, Task
from scripts.simulated_annotators import build_annotation_result
from tests.fakes import LABELS, TASK, build_answers, get_main_answer

ANNOTATORS = st.sampled_from(["ann", "bo", "cy"])
ACTIONS = st.tuples(
    st.sampled_from(["vote", "skip", "edit", "overwrite", "delete"]),
    ANNOTATORS,
    st.sampled_from(LABELS),
    st.integers(0, 9),
)


def create_store():
    store = Store.create_temporary()
    store.labels.sync_tasks({"": Task(**TASK)})
    store.items.add_items([Item(0, "0", ("text",), 0)])
    return store


def get_labels_by_account(store):
    return {
        vote.response.annotator: get_main_answer(vote.response).label
        for vote in store.imports.get_counted_votes().values()
    }


@given(st.lists(ACTIONS, max_size=25))
def test_ledger_counts_latest_vote_of_each_annotator(actions):
    server = {}
    votes = []
    deleted_at = {}
    with closing(create_store()) as store:
        for step, (action, annotator, label, index) in enumerate(actions):
            if action in ("vote", "skip"):
                server[str(step)] = Response(str(step), 1, annotator, action, build_answers(label))
                votes += [(str(step), annotator, label)] * (action == "vote")
            elif server:
                previous = server.pop(sorted(server)[index % len(server)])
                if action == "delete":
                    deleted_at[previous.reference] = step
                else:
                    kind = "vote" if action == "edit" else "overwritten"
                    server[previous.reference] = Response(
                        previous.reference, 1, previous.annotator, kind, build_answers(label, f"step {step}")
                    )
                    votes += [(previous.reference, previous.annotator, label)] * (action == "edit")
            store.ledger.record_responses("server", server.values(), complete=True)
            votes_by_precedence = sorted(votes, key=lambda vote: deleted_at.get(vote[0], len(actions)))
            assert get_labels_by_account(store) == {annotator: label for _, annotator, label in votes_by_precedence}
            assert not store.ledger.record_responses("server", server.values(), complete=True)


def test_ledger_treats_same_id_on_two_servers_as_two_annotators():
    with closing(create_store()) as store:
        for server in ("one", "two"):
            store.ledger.record_responses(server, [Response("1", 1, "7", "vote", build_answers("red"))])
        assert store.ledger.count_votes() == (2, 1, 2)


def test_ledger_counts_vote_of_deleted_user_once():
    with closing(create_store()) as store:
        store.ledger.record_responses("server", [Response("1", 1, "7", "vote", build_answers("red"))])
        store.ledger.record_responses(
            "server",
            [
                Response("1", 1, None, "vote", build_answers("red")),
                Response("2", 1, None, "vote", build_answers("blue")),
            ],
        )
        assert get_labels_by_account(store) == {"7": "red", "unknown 2": "blue"}


def test_ledger_ignores_overwrite_and_its_text_after_both_users_are_deleted():
    with closing(create_store()) as store:
        for annotator, kind, label in (("7", "vote", "red"), ("7", "overwritten", "blue"), (None, "vote", "blue")):
            text = "theirs" * (label == "blue")
            store.ledger.record_responses(
                "server", [Response("1", 1, annotator, kind, build_answers(label, text), raw={"result": text})]
            )
        assert get_labels_by_account(store) == {"7": "red"}
        assert "theirs" not in "".join(store.db.conn.iterdump())


def test_ledger_identifies_annotator_by_email_across_servers_and_erasure():
    with closing(create_store()) as store:
        for server, label in (("server", "red"), ("new", "blue")):
            store.ledger.record_responses(
                server, [Response("1", 1, server, "vote", build_answers(label), email="ann@example.com")]
            )
        assert [vote.label for vote in store.ledger.list_voted_items()[0].votes] == ["red"]
        store.start_erasure(1)
        store.ledger.record_responses(
            "third", [Response("1", 1, "ann", "vote", build_answers("red", "Again."), email="ann@example.com")]
        )
        assert store.ledger.count_votes() == (0, 0, 0)
        assert not any(text in "".join(store.db.conn.iterdump()) for text in ("example.com", "'ann'", "Again."))


def test_ledger_record_ignores_older_edit():
    with closing(create_store()) as store:
        for label, day, complete in (("blue", 2, True), ("red", 1, False)):
            response = Response(
                "1", 1, "7", "vote", build_answers(label), raw={"updated_at": f"2026-01-0{day}T10:00:00Z"}
            )
            store.ledger.record_responses("server", [response], complete=complete)
        assert get_labels_by_account(store) == {"7": "blue"}


def parse_annotation(**overrides):
    annotation = {
        "id": 1,
        "completed_by": 2,
        "updated_by": 2,
        "created_at": "2026-01-01T10:00:00.000010Z",
        "updated_at": "2026-01-01T10:00:00.000030Z",
        "result": build_annotation_result("red", "  so red "),
    }
    with closing(create_store()) as store:
        [response] = SubmissionParser({MAIN_QUESTION: Task(**TASK)}, store).iter_responses(
            {"annotations": [annotation | overrides]}, 1
        )
    return response


def test_annotation_parser_classifies_response_kinds():
    assert (parse_annotation().kind, get_main_answer(parse_annotation()).explanation) == ("vote", "so red")
    assert parse_annotation(was_cancelled=True).kind == "skip"
    assert parse_annotation(was_cancelled=True, updated_at="2026-01-01T10:05:00Z").kind == "skip"
    assert parse_annotation(was_cancelled=True, updated_by=3, updated_at="2026-01-01T10:05:00Z").kind == "overwritten"
    assert parse_annotation(result=build_annotation_result("mauve")).kind == "invalid"
    assert parse_annotation(updated_by=3, updated_at="2026-01-01T10:05:00Z").kind == "overwritten"
    assert parse_annotation(completed_by=None, updated_by=3, updated_at="2026-01-01T10:05:00Z").kind == "overwritten"
    assert (
        parse_annotation(updated_by=None, updated_at="2026-01-01T10:05:00Z").kind == "overwritten"
    )  # by a deleted user
    assert parse_annotation(updated_by=3).kind == "vote"  # cast by a script in someone's name


@given(
    st.recursive(
        st.none() | st.integers() | st.text(max_size=3),
        lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["from_name", "value", "choices"]), inner),
        max_leaves=8,
    )
)
def test_annotation_parser_marks_arbitrary_json_result_invalid(result):
    assert parse_annotation(result=result).kind == "invalid"
