"""Client for a model on an OpenAI-compatible server. It probes the server, then sends prompts concurrently."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from functools import partial
from itertools import islice

from hjd_al.config.llm_settings import LLMSettings
from hjd_al.errors import ModelError
from hjd_al.llm.base import NO_LETTER, TOO_LONG, NoLogprobsError, Prompt, Reply, ReplyBatches, append_opener_instruction
from hjd_al.llm.remote import verbalized_probabilities
from hjd_al.llm.remote.completions import (
    EMPTY_REPLY,
    NO_LOGPROBS,
    REASONING_TRUNCATED,
    parse_generated_text,
    parse_letter_scores,
    parse_verbalized_scores,
)
from hjd_al.llm.remote.endpoint import FORBIDDEN, PROMPT_TRUNCATED, REFUSED, REJECTED, ChatEndpoint
from hjd_al.llm.remote.parameter_negotiation import RequestOptions
from hjd_al.progress import Progress

PromptSender = Callable[[Prompt], Reply]
PendingPrompts = Iterator[tuple[int, Prompt]]
_MAX_PROBES = 3
_MAX_CONSECUTIVE_FAILURES = 10
_DISABLE_REASONING_HINT = (
    "If it is a thinking model, you can also turn that off in {role}.extra_body: "
    '{{ reasoning_effort = "none" }} or {{ chat_template_kwargs = {{ enable_thinking = false }} }}.'
)
_STATED_SCORING_HINT = (
    'Where a model gives no logprobs for its answer, set {role}.scoring = "stated". ' + _DISABLE_REASONING_HINT
)
_HINTS_BY_FAILURE = {
    NO_LETTER: _STATED_SCORING_HINT,
    NO_LOGPROBS: _STATED_SCORING_HINT,
    verbalized_probabilities.MISSING_PROBABILITIES: (
        "Use a stronger model, or check that {role}.prompt asks for no other form of reply."
    ),
    REASONING_TRUNCATED: "Raise {role}.thinking_tokens. " + _DISABLE_REASONING_HINT,
    EMPTY_REPLY: "Check the model on its server. " + _DISABLE_REASONING_HINT,
    TOO_LONG: "Raise the server's context length, or lower {role}.item_chars or {role}.thinking_tokens.",
    PROMPT_TRUNCATED: "Raise the server's context length (Ollama: OLLAMA_CONTEXT_LENGTH), or lower {role}.item_chars.",
    REJECTED: "Check {role}.extra_body, {role}.length_parameter and {role}.thinking_tokens.",
    FORBIDDEN: "The account may lack access to this model. {key_remedy}",
}


class RemoteLLM:
    def __init__(
        self, role: str, settings: LLMSettings, progress: Progress | None = None, *, skip_probe: bool = False
    ) -> None:
        self.role = role
        self.settings = settings
        self.endpoint = ChatEndpoint(role, settings, progress or Progress())
        self._is_probed = skip_probe  # the remaining prompts may be only those that always fail
        self._failed_probes: list[Reply] = []  # billed, so their tokens are added to the next reply

    def score(self, prompts: Sequence[Prompt], options: int) -> ReplyBatches:
        request_options = RequestOptions(1, logprobs=True)
        parse = partial(parse_letter_scores, option_count=options)
        return self._send_prompts(
            prompts, lambda prompt: self.endpoint.request_reply(prompt.text, request_options, parse)
        )

    def score_verbalized(self, prompts: Sequence[Prompt], option_count: int) -> ReplyBatches:
        """Score the options like `score`, but from percentages that the model generates as text."""
        request_options = RequestOptions(
            verbalized_probabilities.get_max_reply_tokens(option_count),
            {"response_format": verbalized_probabilities.build_response_format(option_count)},
        )
        parse = partial(parse_verbalized_scores, option_count=option_count)
        return self._send_prompts(
            prompts,
            lambda p: self.endpoint.request_reply(
                verbalized_probabilities.build_percentage_prompt(p.text, option_count), request_options, parse
            ),
        )

    def write(self, prompts: Sequence[Prompt], max_tokens: int, temperature: float, one_sentence: bool) -> ReplyBatches:
        def send_prompt(prompt: Prompt) -> Reply:
            # The seed gives distinct explanations for one label where a server or gateway would repeat the first.
            sampling = {"temperature": temperature} | ({"seed": prompt.seed} if prompt.seed else {})
            return self.endpoint.request_reply(
                append_opener_instruction(prompt), RequestOptions(max_tokens, sampling), parse_generated_text
            )

        return self._send_prompts(prompts, send_prompt)

    def _send_prompts(self, prompts: Sequence[Prompt], send: PromptSender) -> ReplyBatches:
        pending = enumerate(prompts)
        if not self._is_probed:
            yield from self._send_probes(pending, send)
        yield from self._send_concurrently(pending, send)

    def _send_probes(self, pending: PendingPrompts, send: PromptSender) -> ReplyBatches:
        """Send one request at a time until one succeeds, so that a misconfiguration costs few tokens."""
        probes: list[tuple[int, Reply]] = []
        for index, prompt in pending:
            reply = send(prompt).with_tokens_of(*self._failed_probes)
            self._failed_probes.clear()
            if reply.failure_kind == REFUSED:  # caused by the item, not by the configuration
                yield [(index, reply)]
                continue
            probes.append((index, reply))
            if reply.failure_kind in ("", NO_LOGPROBS) or len(probes) == _MAX_PROBES:
                break
        if not probes:
            return
        last_reply = probes[-1][1]
        if last_reply.failure_kind in (NO_LOGPROBS, NO_LETTER):
            self._failed_probes = [reply for _, reply in probes]
            raise NoLogprobsError(self._format_failure(last_reply), last_reply.failure)
        if last_reply.transient or (last_reply.failure and len(probes) == _MAX_PROBES):
            raise ModelError(self._format_failure(last_reply))
        self._is_probed = True
        yield probes

    def _send_concurrently(self, pending: PendingPrompts, send: PromptSender) -> ReplyBatches:
        in_flight: dict[Future[Reply], int] = {}
        failed_indices: list[int] = []  # consecutive in the order of sending, which replies do not keep
        fatal_error = None
        with ThreadPoolExecutor(self.settings.concurrency) as executor:
            while True:
                # After a fatal error, in-flight requests are still collected because they are billed.
                for index, prompt in islice(pending, 0 if fatal_error else self.settings.concurrency - len(in_flight)):
                    in_flight[executor.submit(send, prompt)] = index
                if not in_flight:
                    break
                batch = []
                for future in wait(in_flight, return_when=FIRST_COMPLETED).done:
                    index = in_flight.pop(future)
                    try:
                        reply = future.result()
                    except ModelError as error:
                        fatal_error = error
                        continue
                    batch.append((index, reply))
                    is_prompt_error = reply.failure_kind in (TOO_LONG, PROMPT_TRUNCATED, REJECTED)
                    if reply.transient and not is_prompt_error:
                        failed_indices.append(index)
                    else:
                        failed_indices = [failed_index for failed_index in failed_indices if failed_index > index]
                    if len(failed_indices) >= _MAX_CONSECUTIVE_FAILURES:
                        fatal_error = fatal_error or ModelError(self._format_failure(reply))
                yield batch
        if fatal_error:
            raise fatal_error

    def _format_failure(self, reply: Reply) -> str:
        hint = _HINTS_BY_FAILURE.get(reply.failure_kind, "Check the server and the {role}'s settings.")
        return (
            f"The {self.role} {self.settings.model!r} at {self.settings.base_url} keeps failing: "
            f"{reply.failure.rstrip('.')}.\n{hint.format(role=self.role, key_remedy=self.endpoint.api_key_hint)} "
            "Then run this again; its replies so far are kept."
        )
