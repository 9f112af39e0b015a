"""An in-process transformers model: a chat model or a seq2seq model."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer

from hjd_al.errors import ModelError
from hjd_al.llm.base import TOO_LONG, Prompt, Reply, ReplyBatches, append_opener_instruction
from hjd_al.llm.local import reasoning_tags
from hjd_al.llm.local.constrained_decoding import QuoteTokens, fill_keyword_quotations, move_first_literal_to_opener
from hjd_al.llm.local.decoding import DecodingBatch, SharedPrefixBatch, select_batch_class
from hjd_al.llm.local.letter_scoring import (
    DEFAULT_CONTEXT_LENGTH,
    build_score_reply,
    create_special_token_escaper,
    find_letter_token_ids,
)
from hjd_al.llm.local.prefix_tree import TokenSequences, run_tree_prefill
from hjd_al.llm.local.sampling import GenerationState, build_fixed_reply, sample_replies
from hjd_al.models import checkpoints
from hjd_al.progress import Progress
from hjd_al.prompts.templates import LETTER_INSTRUCTION

_RECURRENT_MODEL_TYPES = {"mamba", "mamba2", "falcon_mamba", "recurrent_gemma", "rwkv", "xlstm"}  # no key-value cache
_PROBE_PROMPT = "Is the sea salty?\nA. yes\nB. no\n" + LETTER_INSTRUCTION
_MAX_TAG_TOKENS = 6  # enough for <think> split into several tokens


class LocalLLM:
    def __init__(self, name: str, progress: Progress, *, int8: bool = False) -> None:
        self.name = name
        with checkpoints.open_checkpoint(name, progress) as directory:
            config = AutoConfig.from_pretrained(directory, trust_remote_code=False)
            if config.model_type in _RECURRENT_MODEL_TYPES:
                raise ModelError(f"{name} is a recurrent model, which cannot be run here. Serve it, and set base_url.")
            self.is_seq2seq = bool(config.is_encoder_decoder)
            self.tokenizer = AutoTokenizer.from_pretrained(directory, trust_remote_code=False)
            auto_class = AutoModelForSeq2SeqLM if self.is_seq2seq else AutoModelForCausalLM
            self.model = checkpoints.load_model(auto_class, directory, int8=int8)
        self.batch_class = select_batch_class(self.model)
        self._quote_tokens = QuoteTokens(self.tokenizer)
        self.context_length = getattr(config.get_text_config(), "max_position_embeddings", DEFAULT_CONTEXT_LENGTH)
        special_tokens = {token.content for token in self.tokenizer.added_tokens_decoder.values() if token.special}
        self._escape_special_tokens = create_special_token_escaper(
            {*special_tokens, *self.tokenizer.all_special_tokens}
        )
        self._reasoning_prefill = (
            self._build_reasoning_prefill() if self.tokenizer.chat_template and not self.is_seq2seq else ""
        )

    def score(self, prompts: Sequence[Prompt], options: int) -> ReplyBatches:
        letter_token_ids = self._get_letter_token_ids(options)
        states: list[torch.Tensor] = []

        def score_prompts(valid_prompts: Sequence[Prompt], tokens: TokenSequences) -> ReplyBatches:
            if self.batch_class is SharedPrefixBatch:
                batches = ((chunk.prompt_indices, chunk.logits) for chunk in run_tree_prefill(self.model, tokens))
            else:
                batches = (
                    (rows, batch.logits) for rows, batch in self._iter_prefilled_batches(valid_prompts, tokens, 1)
                )
            for rows, logits in batches:
                scores = torch.stack([logits[:, ids].logsumexp(1) for ids in letter_token_ids], dim=1)
                letter_masses = (scores.logsumexp(1) - logits.logsumexp(1)).exp().tolist()
                hidden_states = states[-1].flatten(0, 1).float().cpu().numpy()
                states.clear()
                replies = map(build_score_reply, scores.tolist(), letter_masses, hidden_states, strict=True)
                yield list(zip(rows, replies, strict=True))

        with self.model.get_output_embeddings().register_forward_pre_hook(lambda _, inputs: states.append(inputs[0])):
            yield from self._process_prompts(prompts, 1, score_prompts)

    def write(self, prompts: Sequence[Prompt], max_tokens: int, temperature: float, one_sentence: bool) -> ReplyBatches:
        def create_state(prompt: Prompt) -> GenerationState:
            decoder_prompt = replace(prompt, opener="") if self.is_seq2seq else prompt  # it is instructed to write it
            return GenerationState(decoder_prompt, self._quote_tokens, max_tokens, one_sentence=one_sentence)

        def generate_replies(valid_prompts: Sequence[Prompt], tokens: TokenSequences) -> ReplyBatches:
            for rows, batch in self._iter_prefilled_batches(valid_prompts, tokens, max_tokens):
                for finished_replies in sample_replies(
                    batch, [create_state(valid_prompts[row]) for row in rows], self._quote_tokens, temperature
                ):
                    yield [(rows[slot], reply) for slot, reply in finished_replies.items()]

        prompts = list(map(fill_keyword_quotations, prompts))
        fixed_replies = {index: reply for index, prompt in enumerate(prompts) if (reply := build_fixed_reply(prompt))}
        yield list(fixed_replies.items())
        indices = [index for index in range(len(prompts)) if index not in fixed_replies]
        open_prompts = [prompts[i] if self.is_seq2seq else move_first_literal_to_opener(prompts[i]) for i in indices]
        for batch in self._process_prompts(open_prompts, max_tokens, generate_replies):
            yield [(indices[row], reply) for row, reply in batch]

    def _process_prompts(
        self,
        prompts: Sequence[Prompt],
        max_new_tokens: int,
        process: Callable[[Sequence[Prompt], TokenSequences], ReplyBatches],
    ) -> ReplyBatches:
        """Apply `process` to the prompts that leave `max_new_tokens` of the context for the reply. The others fail."""
        encoded = [self.tokenize_prompt(prompt) for prompt in prompts]
        valid_indices = [i for i, tokens in enumerate(encoded) if len(tokens) + max_new_tokens <= self.context_length]
        if too_long_indices := sorted(set(range(len(prompts))) - set(valid_indices)):
            yield [(index, Reply(failure=TOO_LONG)) for index in too_long_indices]
        for batch in process([prompts[i] for i in valid_indices], [encoded[i] for i in valid_indices]):
            yield [
                (valid_indices[row], replace(reply, tokens_in=len(encoded[valid_indices[row]]))) for row, reply in batch
            ]

    def _iter_prefilled_batches(
        self, prompts: Sequence[Prompt], tokens: TokenSequences, max_new_tokens: int
    ) -> Iterator[tuple[list[int], DecodingBatch]]:

        groups = [prompt.group or f"alone {index}" for index, prompt in enumerate(prompts)]
        for rows, width in self.batch_class.plan_batches(tokens, groups, self.model.device.type, max_new_tokens):
            with torch.inference_mode():
                batch = self.batch_class(self.model, [tokens[row] for row in rows], width, use_cache=max_new_tokens > 1)
            yield rows, batch

    def tokenize_prompt(self, prompt: Prompt) -> list[int]:
        text = self._escape_special_tokens(append_opener_instruction(prompt) if self.is_seq2seq else prompt.text)
        is_chat = not self.is_seq2seq and self.tokenizer.chat_template
        if is_chat:
            text = self._apply_chat_template(text) + self._reasoning_prefill
        elif not self.is_seq2seq:
            text += "\n"
        if not self.is_seq2seq:
            text += self._escape_special_tokens(prompt.opener)
        return list(self.tokenizer(text, add_special_tokens=not is_chat, verbose=False)["input_ids"])

    def _apply_chat_template(self, text: str) -> str:
        messages = [{"role": "user", "content": text}]
        chat = self.tokenizer.apply_chat_template(
            messages, tokenize=False, add_generation_prompt=True, enable_thinking=False
        )
        return str(chat)

    @torch.inference_mode()
    def _build_reasoning_prefill(self) -> str:
        """Return an empty reasoning block to prefill in each reply, if the model's reasoning cannot be disabled."""
        chat = self._apply_chat_template(_PROBE_PROMPT)
        if closing_tag := reasoning_tags.get_pending_closing_tag(chat):
            return closing_tag
        prompt = list(self._iter_token_ids(chat))
        reply = list[int]()
        while len(reply) < _MAX_TAG_TOKENS and reasoning_tags.can_start_tag(self.tokenizer.decode(reply)):
            logits = self.model(input_ids=torch.tensor([prompt + reply], device=self.model.device)).logits
            reply.append(int(logits[0, -1].argmax()))
        reply_prefix = self.tokenizer.decode(reply)
        if reasoning_tags.is_channel_start(reply_prefix):
            raise ModelError(
                f"{self.name} always thinks first, which cannot be skipped here. Serve it, and set base_url."
            )
        return reasoning_tags.build_empty_reasoning_block(reply_prefix)

    def _get_letter_token_ids(self, option_count: int) -> list[list[int]]:
        return find_letter_token_ids(self.name, self._iter_token_ids, self.tokenizer.decode, option_count)

    def _iter_token_ids(self, text: str) -> Iterator[int]:
        yield from self.tokenizer(text, add_special_tokens=False)["input_ids"]
