import pytest
import torch
from transformers import DebertaV2Config, DebertaV2Model

from hjd_al.models.deberta_positions import limit_relative_positions


@torch.inference_mode()
def test_limiting_relative_positions_keeps_outputs():
    """The widths are below, at and above the 8 position buckets, of which the outer half are logarithmic."""
    config = DebertaV2Config(
        vocab_size=50,
        hidden_size=16,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=16,
        relative_attention=True,
        position_buckets=8,
        max_position_embeddings=32,
        share_att_key=True,
        pos_att_type=["p2c", "c2p"],
        initializer_range=0.5,
    )
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = DebertaV2Model(config).eval()
        batches = [torch.randint(50, (2, width)) for width in (1, 20, 3, 8, 6)]
    expected_states = [model(batch).last_hidden_state for batch in batches]
    limit_relative_positions(model)
    for batch, expected in zip(batches, expected_states, strict=True):
        assert model(batch).last_hidden_state.numpy() == pytest.approx(expected.numpy(), abs=1e-4)
    assert model.encoder.layer[0].attention.self.pos_ebd_size == 6
