"""Skip the relative positions of DeBERTa that a batch is too short to use."""

from typing import Any


def limit_relative_positions(model: Any) -> None:
    """Make each attention layer of a DeBERTa model use only the position embeddings within a batch's width.

    Transformers projects all 512 in every layer of every batch, and scores each token against them. The outputs do not
    change. Any other architecture is left as it is.
    """
    for module in model.modules():
        if hasattr(module, "pos_ebd_size"):
            module.register_forward_pre_hook(_slice_position_embeddings, with_kwargs=True)


def _slice_position_embeddings(attention: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    embeddings = options["rel_embeddings"]  # (2 * max_distance, hidden_size); the middle row is for distance 0
    max_distance = len(embeddings) // 2
    attention.pos_ebd_size = distance = min(arguments[0].shape[1], max_distance)
    return arguments, options | {"rel_embeddings": embeddings[max_distance - distance : max_distance + distance]}
