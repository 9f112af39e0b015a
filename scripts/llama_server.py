"""Run a transformers checkpoint in llama.cpp's `llama-server`, for tests and benchmarks."""

import json
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
lazy import gguf
lazy from safetensors.torch import load_file


def write_gguf(directory: Path, path: Path) -> None:
    """Convert the Llama checkpoint in `directory`. Only the tokenization of SmolLM2 is exact."""
    config, vocabulary, tokenizer_config = (
        json.loads((directory / f"{name}.json").read_text()) for name in ("config", "tokenizer", "tokenizer_config")
    )
    head_counts = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(head_counts["q_proj"])
    writer.add_head_count_kv(head_counts["k_proj"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    tokens = sorted(vocabulary["model"]["vocab"], key=vocabulary["model"]["vocab"].get)
    control_tokens = {token["content"] for token in vocabulary["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in control_tokens else gguf.TokenType.NORMAL for token in tokens]
    )
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in vocabulary["model"]["merges"]])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    if chat_template := tokenizer_config.get("chat_template"):
        writer.add_chat_template(chat_template)
    tensor_names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in load_file(directory / "model.safetensors").items():
        values = tensor.float()  # half precision is several times slower in a llama-server built without AVX2
        if head_count := head_counts.get(name.split(".")[-2]):  # llama.cpp interleaves the two halves of each head
            values = values.reshape(head_count, 2, -1, values.shape[1]).transpose(1, 2).reshape(values.shape)
        writer.add_tensor(tensor_names.get_name(name, try_suffixes=[".weight"]), values.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@contextmanager
def run_llama_server(model_path: Path, options: str) -> Iterator[tuple[str, int]]:
    """Yield the server's URL and process id once it has loaded the model."""
    with socket.create_server(("127.0.0.1", 0)) as probe_socket:
        port = probe_socket.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    command = ["llama-server", "--model", str(model_path), "--host", "127.0.0.1", "--port", str(port), *options.split()]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with suppress(httpx.TransportError):
                    if httpx.get(f"{url}/health").status_code == 200:
                        break
                time.sleep(0.2)
            else:
                raise subprocess.CalledProcessError(server.returncode, command)
            yield url, server.pid
        finally:
            server.terminate()
