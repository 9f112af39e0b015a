"""Send an LLM only the prompts that have no stored reply, and store each batch of replies on arrival."""

import json
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np

from hjd_al.config.llm_settings import JudgeSettings, LLMSettings
from hjd_al.errors import ModelError
from hjd_al.llm.base import LLM, NoLogprobsError, Prompt, Reply, ReplyBatches
from hjd_al.llm.plugin import PluginLLM
from hjd_al.llm.remote import verbalized_probabilities
from hjd_al.models import checkpoints
from hjd_al.models.cache import ModelOutputCache
from hjd_al.progress import Progress
from hjd_al.schemas import LLMUsage
from hjd_al.storage.replies import ReplyRepository, StoredReply
from hjd_al.util.hashing import compute_digest
lazy from hjd_al.llm.local.model import LocalLLM
lazy from hjd_al.llm.local.t5_judge import T5Judge
lazy from hjd_al.llm.remote.client import RemoteLLM

CHARS_PER_TOKEN = 4
_CHOOSE_SIGNATURE: list[object] = ["choose"]
_STATED_REQUEST = "state"
_MAX_CHOICE_TOKENS = 48
_STATED_TRIAL_PROMPTS = 8
_NOT_SENT_REPLY = Reply(failure="not sent")


def create_llm(role: str, settings: LLMSettings, progress: Progress, skip_probe: bool, int8: bool) -> LLM:
    if settings.base_url:
        return RemoteLLM(role, settings, progress, skip_probe=skip_probe)
    if int8 and isinstance(settings, JudgeSettings):
        return T5Judge(settings.model, progress)
    return LocalLLM(settings.model, progress, int8=int8)


class CachedLLMClient:
    """LLM client that reuses stored replies and records token usage.

    With `dry_run`, no prompt is sent: new replies are placeholders, and `usage` is an estimate. With `allows_int8`, a
    local model may trade precision for speed. While `stored_only` is set, a prompt without a stored reply fails.
    """

    def __init__(
        self,
        role: str,
        settings: LLMSettings,
        reply_store: ReplyRepository,
        cache: ModelOutputCache,
        progress: Progress,
        *,
        dry_run: bool = False,
        allows_int8: bool = False,
        plugin_factory: Callable[[], LLM] | None = None,
    ) -> None:
        self.role = role
        self.settings = settings
        self.reply_store = reply_store
        self.cache = cache
        self.progress = progress
        self.dry_run = dry_run
        self.allows_int8 = allows_int8
        self.plugin_factory = plugin_factory
        self.stored_only = False
        self.usage = LLMUsage(role=role, model=settings.model)
        self.has_transient_failures = False
        scoring = settings.scoring if isinstance(settings, JudgeSettings) and settings.base_url else "logprobs"
        self.scoring = "auto" if scoring == "both" else scoring  # the method of `score`
        self._can_state_probabilities: bool | None = None  # the result of the trial in `score_stated_if_capable`
        self.loaded_models: dict[str, LLM] = {}  # by model name; loaded on first use
        self._failure_messages: dict[str, str] = {}  # the first message of each failure kind

    def write(self, prompts: Sequence[Prompt], max_tokens: int, temperature: float, one_sentence: bool) -> list[Reply]:
        def make_placeholder(key: str) -> Reply:
            lines = [f"{n}. {key} {'word ' * 16}" for n in range(1, 2 if one_sentence else 11)]
            return Reply(text="\n".join(lines), tokens_out=max_tokens // 2, is_placeholder=True)

        return self._get_or_generate_replies(
            prompts,
            ["write", max_tokens, temperature, one_sentence],
            lambda llm, uncached: llm.write(uncached, max_tokens, temperature, one_sentence),
            make_placeholder,
        )

    def decode_greedily(self, prompts: Sequence[Prompt]) -> list[Reply]:
        """Return a local model's greedy completion of each prompt, constrained to its `frame`."""
        return self._get_or_generate_replies(
            prompts,
            _CHOOSE_SIGNATURE,
            lambda llm, uncached: llm.write(uncached, _MAX_CHOICE_TOKENS, 0, True),
            lambda _: Reply(),
        )

    def score(self, prompts: Sequence[Prompt], option_count: int) -> list[Reply]:
        """Score the first `option_count` letters for each prompt.

        Log-probabilities and verbalized probabilities differ in scale, so a judge keeps the scoring method that has
        already succeeded.
        """
        logprob_signature = ["score", option_count]
        stated_signature = [_STATED_REQUEST, option_count]
        if self.scoring == "auto" and self._has_successful_reply(prompts, logprob_signature):
            self.scoring = "logprobs"
        elif self.scoring == "auto" and self._has_successful_reply(prompts, stated_signature):
            self.scoring = "stated"
        placeholder = Reply(scores=(1.0,) * option_count, tokens_out=1)
        if self.scoring != "stated":
            try:
                return self._get_or_generate_replies(
                    prompts,
                    logprob_signature,
                    lambda llm, uncached: llm.score(uncached, option_count),
                    lambda _: placeholder,
                )
            except NoLogprobsError as error:
                if self.scoring != "auto":
                    raise
                self.scoring = "stated"
                self.progress.say(
                    f"The {self.role} {self.settings.model} is asked to state its probabilities, "
                    f"because it {error.reason.rstrip('.')}."
                )
        return self._score_stated(prompts, option_count)

    def score_stated_if_capable(self, prompts: Sequence[Prompt], option_count: int) -> list[Reply]:
        """Return verbalized probabilities from a server that `score` has already scored by log-probabilities.

        The first prompts of the first call are a trial. If all of them fail, no other prompt is sent.
        """
        replies = []
        if self._can_state_probabilities is None:
            trial_prompts = prompts if self.stored_only else prompts[:_STATED_TRIAL_PROMPTS]
            replies = self._score_stated(trial_prompts, option_count, skip_probe=True)
            if replies:
                self._can_state_probabilities = any(not reply.failure for reply in replies)
        prompts = prompts[len(replies) :]
        if self._can_state_probabilities or self.stored_only:
            return replies + self._score_stated(prompts, option_count, skip_probe=True)
        return replies + [_NOT_SENT_REPLY] * len(prompts)

    def release_model(self) -> None:
        """Unload the model, so that only one large model is in memory at a time."""
        if self.loaded_models:
            self.loaded_models.clear()
            if self.settings.is_local:
                checkpoints.release_unused_memory()

    @cached_property
    def _uses_int8(self) -> bool:
        role = "judge" if isinstance(self.settings, JudgeSettings) else "explainer"
        return self.allows_int8 and self.settings.is_local and checkpoints.should_use_int8(self.settings.model, role)

    @cached_property
    def _model_key(self) -> list[object]:
        """The part of a cache key that identifies the model.

        It excludes the server URL, so that a change of port does not cause every reply to be paid for again. It also
        excludes an explainer's precision, so that explanations stay valid when a project moves to another machine.
        """
        llm = self.settings
        if not llm.is_local:
            return [llm.model, llm.extra_body]
        return [checkpoints.get_model_id(llm.model, int8=isinstance(llm, JudgeSettings) and self._uses_int8)]

    def _score_stated(self, prompts: Sequence[Prompt], option_count: int, *, skip_probe: bool = False) -> list[Reply]:
        placeholder = Reply(
            scores=(1.0,) * option_count,
            tokens_in=len(verbalized_probabilities.build_percentage_prompt("", option_count)) // CHARS_PER_TOKEN,
            tokens_out=verbalized_probabilities.REPLY_TOKENS_PER_OPTION * option_count,
        )
        return self._get_or_generate_replies(
            prompts,
            [_STATED_REQUEST, option_count],
            lambda server, uncached: server.score_verbalized(uncached, option_count),
            lambda _: placeholder,
            skip_probe=skip_probe,
        )

    def _compute_keys(self, prompts: Sequence[Prompt], signature: list[object]) -> list[str]:
        return [
            compute_digest(self._model_key, signature, prompt.text, prompt.opener, prompt.seed) for prompt in prompts
        ]

    def _has_successful_reply(self, prompts: Sequence[Prompt], signature: list[object]) -> bool:
        return any(
            not _deserialize_reply(text.encode()).failure
            for text in self.reply_store.get_replies(self._compute_keys(prompts, signature)).values()
        )

    def _get_or_generate_replies(
        self,
        prompts: Sequence[Prompt],
        signature: list[object],
        send: Callable[[Any, list[Prompt]], ReplyBatches],
        make_placeholder: Callable[[str], Reply],
        *,
        skip_probe: bool = False,
    ) -> list[Reply]:
        keys = self._compute_keys(prompts, signature)
        prompts_by_key = dict(zip(keys, prompts, strict=True))
        replies = {
            key: _deserialize_reply(text.encode())
            for key, text in self.reply_store.get_replies(list(prompts_by_key)).items()
        }
        if self.settings.is_local:
            cached = self.cache.get_entries([key for key in prompts_by_key if key not in replies])
            cached_replies = {key: _deserialize_reply(value) for key, value in cached.items()}
            replies |= cached_replies
            if not self.dry_run:
                self._store_replies(cached_replies, prompts_by_key, signature)
        new_keys = [key for key in prompts_by_key if key not in replies]
        if self.stored_only:
            return [replies.get(key, _NOT_SENT_REPLY) for key in keys]
        if self.dry_run:
            replies |= {key: make_placeholder(key) for key in new_keys}
        elif new_keys:
            if self.settings.model not in self.loaded_models:
                skip_probe |= any(not reply.failure for reply in replies.values())
                self.loaded_models[self.settings.model] = (
                    PluginLLM(self.plugin_factory())
                    if self.plugin_factory
                    else create_llm(self.role, self.settings, self.progress, skip_probe, self._uses_int8)
                )
            start_time = time.monotonic()
            with self.progress.step("explain" if self.role == "explainer" else self.role, len(new_keys)) as advance:
                for batch in send(self.loaded_models[self.settings.model], [prompts_by_key[key] for key in new_keys]):
                    batch_replies = {new_keys[index]: reply for index, reply in batch}
                    final_replies = {key: reply for key, reply in batch_replies.items() if not reply.transient}
                    self._store_replies(final_replies, prompts_by_key, signature)
                    if self.settings.is_local:
                        self.cache.store_entries((key, _serialize_reply(reply)) for key, reply in final_replies.items())
                    replies |= batch_replies
                    advance(len(batch))
            self.usage.seconds = (self.usage.seconds or 0) + time.monotonic() - start_time
            if not all(key in replies for key in new_keys):
                raise ModelError(f"The {self.role} left prompts out. It must yield a Reply for each, even a failure.")
        self._record_usage(replies, {key: prompts_by_key[key] for key in new_keys})
        return [replies[key] for key in keys]

    def _store_replies(self, replies: dict[str, Reply], prompts: dict[str, Prompt], signature: list[object]) -> None:
        """Persist explanations and paid replies in the database. A local judge's scores can be recomputed."""
        if replies and (not self.settings.is_local or self.role == "explainer"):
            self.reply_store.add_replies(
                StoredReply(
                    key,
                    self.role,
                    self.settings.model,
                    _serialize_request(prompts[key], signature),
                    _serialize_reply(reply).decode(),
                    reply.tokens_in,
                    reply.tokens_out,
                    self.settings.compute_cost(reply.tokens_in, reply.tokens_out),
                )
                for key, reply in replies.items()
            )

    def _record_usage(self, replies: dict[str, Reply], new_prompts: dict[str, Prompt]) -> None:
        usage = self.usage
        usage.prompts += len(replies)
        usage.new_prompts += len(new_prompts)
        for key, prompt in new_prompts.items():
            usage.tokens_in += replies[key].tokens_in + (len(prompt.text) // CHARS_PER_TOKEN if self.dry_run else 0)
            usage.tokens_out += replies[key].tokens_out
        usage.cost = self.settings.compute_cost(usage.tokens_in, usage.tokens_out)
        # Server messages can differ for each request, so failures are counted under one message per kind.
        usage.failures.update(
            self._failure_messages.setdefault(r.failure_kind, r.failure) for r in replies.values() if r.failure
        )
        usage.flaws.update(reply.flaw for reply in replies.values() if reply.flaw)
        self.has_transient_failures |= any(reply.transient for reply in replies.values())


@contextmanager
def use_shared_model(llm_clients: Sequence[CachedLLMClient]) -> Iterator[None]:
    """Load a local model once for all `llm_clients`, and release every client's model on exit."""
    local_clients = [llm_client for llm_client in llm_clients if llm_client.settings.is_local]
    for llm_client in local_clients:
        llm_client.loaded_models = local_clients[0].loaded_models
    try:
        yield
    finally:
        for llm_client in llm_clients:
            llm_client.release_model()


def _serialize_request(prompt: Prompt, signature: list[object]) -> str:
    """Return the request as JSON.

    The prompt of a constrained choice does not contain its item. It is stored as null, so that `erase` treats the reply
    as related to any item.
    """
    return json.dumps(
        {"prompt": None if signature == _CHOOSE_SIGNATURE else prompt.text, "seed": prompt.seed, "manner": signature}
    )


def _serialize_reply(reply: Reply) -> bytes:
    """Return the reply as JSON, followed by a NUL and the hidden state if it has one. JSON contains no NUL."""
    values = {  # a stored format: the keys do not follow the attribute names
        "text": reply.text,
        "scores": reply.scores,
        "failure": reply.failure,
        "flaw": reply.flaw,
        "tokens_in": reply.tokens_in,
        "tokens_out": reply.tokens_out,
    }
    json_bytes = json.dumps({key: value for key, value in values.items() if value}).encode()
    return json_bytes if reply.state is None else json_bytes + b"\0" + reply.state.astype("<f4").tobytes()


def _deserialize_reply(value: bytes) -> Reply:
    json_bytes, _, state = value.partition(b"\0")
    values = json.loads(json_bytes)
    return Reply(
        text=values.get("text", ""),
        scores=values.get("scores", ()),
        state=np.frombuffer(state, "<f4") if state else None,
        failure=values.get("failure", ""),
        flaw=values.get("flaw", ""),
        tokens_in=values.get("tokens_in", 0),
        tokens_out=values.get("tokens_out", 0),
    )
