"""Group token sequences into batches that minimize padding."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

lazy import torch

from hjd_al.util.arrays import Floats

VectorBatches = Iterator[tuple[list[int], Floats]]  # for each batch: input indices, and one vector per index
PADDING_MULTIPLE = 8


def get_token_budget(device: str) -> int:
    """Return the token count of one forward pass: enough to occupy the cores, few enough to fit their caches."""
    return 1536 if device == "cpu" else 16384


def group_by_padded_length(
    lengths: Sequence[int], token_budget: int, multiple: int = PADDING_MULTIPLE
) -> Iterator[tuple[list[int], int]]:
    """Yield (sequence indices, padded length) for each batch.

    A sequence's padding depends only on its length. In bf16, different padding causes different rounding, so a result
    would otherwise depend on the other inputs of the same round.
    """
    indices_by_width: dict[int, list[int]] = defaultdict(list)
    for index, length in enumerate(lengths):
        indices_by_width[max(1, -(-length // multiple)) * multiple].append(index)
    for width, indices in sorted(indices_by_width.items()):
        batch_size = max(1, token_budget // width)
        for start in range(0, len(indices), batch_size):
            yield indices[start : start + batch_size], width


def run_encoder_in_batches(
    encoding: Any, pad_id: int, device: Any, forward: Callable[[dict[str, Any]], Any]
) -> VectorBatches:
    """Apply `forward` to the tokenizer output `encoding`, and yield (indices, vectors) for each batch."""
    columns = dict(encoding)
    for indices, width in group_by_padded_length(list(map(len, columns["input_ids"])), get_token_budget(device.type)):
        inputs = {
            name: pad_sequences(
                [rows[i] for i in indices], device, width=width, value=pad_id if name == "input_ids" else 0
            )[0]
            for name, rows in columns.items()
        }
        with torch.inference_mode():
            vectors = forward(inputs).cpu().numpy()
        yield indices, vectors


def pad_sequences(
    rows: Sequence[Sequence[int]], device: torch.device, *, width: int = 0, pad_left: bool = False, value: int = 0
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the padded token ids and their attention mask, both of shape (n_rows, width)."""
    width = max(width, *map(len, rows))

    def pad_row(row: Sequence[int], fill_value: int) -> list[int]:
        padding = [fill_value] * (width - len(row))
        return [*padding, *row] if pad_left else [*row, *padding]

    ids = torch.tensor([pad_row(row, value) for row in rows], dtype=torch.long, device=device)
    mask = torch.tensor([pad_row([1] * len(row), 0) for row in rows], dtype=torch.long, device=device)
    return ids, mask
