"""Fakes of the models and of Label Studio, for fast tests and fault injection."""

import re
from dataclasses import replace

import numpy as np

from hjd_al.backends.base import Backend
from hjd_al.backends.label_studio.task_overlap import StudioTask, update_overlaps
from hjd_al.llm.base import Reply
from hjd_al.progress import Progress
from hjd_al.storage.ledger import QuestionAnswer, Response
from hjd_al.task import MAIN_QUESTION
from hjd_al.util.hashing import derive_seed
from scripts.benchmarks.stub_models import build_stub_explanation

LABELS = ("red", "green", "blue")
TASK = {"labels": LABELS, "fields": ["text"], "question": "Which colour?"}


def build_answers(label, explanation=""):
    """Return the `answers` of a response to the main question. A `label` of None means no choice."""
    return {MAIN_QUESTION: QuestionAnswer(label or "", explanation)}


def get_main_answer(response):
    return response.answers[MAIN_QUESTION]


def make_color_text(index):
    """Return a text that names its most probable label."""
    return f"Thing {index} is rather {LABELS[index % 3]}."


def get_true_probabilities(text):
    weights = np.array([0.8 if label in text else 0.1 for label in LABELS])
    return weights / weights.sum()


class FakeLLM:
    """Generates a different explanation for each seed, and scores highest the option that the item names."""

    def __init__(self):
        self.received_prompts = []

    def write(self, prompts, max_tokens, temperature, one_sentence):
        for position, prompt in enumerate(prompts):
            self.received_prompts.append(prompt)
            list_reply = "Reasons:\n1. A short one.\n2. The longest one of them all.\n3. One in between here."
            yield [(position, Reply(text=build_stub_explanation(prompt) if one_sentence else list_reply))]

    def score(self, prompts, options):
        for position, prompt in enumerate(prompts):
            self.received_prompts.append(prompt)
            names = re.findall(r"^[A-Z]\. (.*)$", prompt.text, re.MULTILINE)
            item = prompt.text.partition("\n")[0]
            noise = np.random.default_rng(derive_seed(prompt.text)).normal(0, 0.2, options)
            yield [
                (
                    position,
                    Reply(
                        scores=tuple(5 + 2 * (name in item) + offset for name, offset in zip(names, noise, strict=True))
                    ),
                )
            ]


def generate_fake_embeddings(self, name, texts):
    for position, text in enumerate(texts):
        vector = np.random.default_rng(derive_seed(text)).normal(0, 0.2, 8)
        vector[:3] += [label in text for label in LABELS]
        yield [position], [vector / np.linalg.norm(vector)]


class RecordingProgress(Progress):
    def __init__(self):
        self.messages = []

    def say(self, message):
        self.messages.append(message)


class FakeBackend(Backend):
    """An in-memory backend that counts task overlap as Label Studio does."""

    def __init__(self):
        self.tasks = {}
        self.items = {}
        self.posted_keys = []
        self.drop_next_reply = False
        self._response_count = 0

    def fetch_tasks(self):
        return list(self.tasks.values())

    def post_items(self, items):
        for item in items:
            self.posted_keys.append(item.key)
            self.items[item.key] = item
            self.tasks[len(self.posted_keys)] = StudioTask(
                len(self.posted_keys), item.key, [], overlap=3, is_closed=False
            )
        if self.drop_next_reply:
            self.drop_next_reply = False
            raise ConnectionError

    def request_votes(self, requests, spare_votes):
        return update_overlaps(list(self.tasks.values()), requests, spare_votes, self.set_overlap)

    def set_overlap(self, task_id, overlap, closed):
        self.tasks[task_id] = replace(self.tasks[task_id], overlap=overlap, is_closed=closed)

    def delete_responses(self, references):
        for task in self.tasks.values():
            task.responses[:] = [response for response in task.responses if response.reference not in references]

    def get_open_slots(self):
        """Return how many more votes each open task accepts, by task id."""
        return {task.task_id: task.free_slot_count for task in self.tasks.values() if task.free_slot_count}

    def submit_response(self, task_id, annotator, label, explanation="", kind="vote"):
        self._response_count += 1
        task = self.tasks[task_id]
        answers = build_answers(label, explanation)
        task.responses.append(Response(str(self._response_count), task.item, annotator, kind, answers))

    def cast_votes(self, max_votes=None):
        """Fill the open slots with sampled votes, each by an annotator who is new to the task."""
        task_ids = [task_id for task_id, count in self.get_open_slots().items() for _ in range(count)]
        for task_id in task_ids[:max_votes]:
            task = self.tasks[task_id]
            text = self.items[task.item].texts[0]
            annotator = f"person {len(task.responses)}"
            rng = np.random.default_rng(derive_seed(text, annotator))
            self.submit_response(
                task_id,
                annotator,
                str(rng.choice(LABELS, p=get_true_probabilities(text))),
                f"{annotator} says so" * (rng.random() < 0.2),
            )
