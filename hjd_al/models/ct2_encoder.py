"""Run a transformer encoder on the CPU with CTranslate2, in int8. Only its one-time conversion imports torch."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from filelock import FileLock
lazy import ctranslate2
lazy from platformdirs import user_cache_path
lazy from tokenizers import Tokenizer

from hjd_al.errors import ModelError
from hjd_al.models import checkpoints
from hjd_al.models.batching import group_by_padded_length
from hjd_al.progress import Progress
from hjd_al.util.arrays import Floats
from hjd_al.util.atomic import delete_temporary_siblings, replace_atomically
from hjd_al.util.hashing import compute_digest
lazy from hjd_al.models.ct2_conversion import convert_encoder

_CONVERSION_VERSION = 1  # increment when `convert_encoder` writes other files
_TOKEN_BUDGET = 768  # of a batch, including its padding
_PADDING_MULTIPLE = 16  # the linear layers skip the padding, so only the attention pays for it


class CT2Encoder:
    """The encoder stack and the tokenizer of the model `name`, whose checkpoint is in `checkpoint_directory`.

    Each thread runs whole batches. No thread then spins at a barrier, and outputs do not depend on the thread count.
    """

    def __init__(self, name: str, checkpoint_directory: str, progress: Progress) -> None:
        directory = _ensure_converted(name, checkpoint_directory, progress)
        self.thread_count = _get_thread_count()
        try:
            self.tokenizer = Tokenizer.from_file(str(directory / "tokenizer.json"))
            # Loading sets the calling thread's OpenMP thread count to `intra_threads`, which would also limit torch.
            with ThreadPoolExecutor(1) as executor:
                options = {"compute_type": "int8", "inter_threads": self.thread_count, "intra_threads": 1}
                self._encoder = executor.submit(ctranslate2.Encoder, str(directory), **options).result()
        except Exception as error:  # tokenizers raises the base class
            raise ModelError(
                f"Cannot load the int8 copy of {name}: {error}\nDelete {directory}, and it will be made again."
            ) from error

    def encode_tokens(self, sequences: Sequence[Sequence[int]]) -> Iterator[tuple[list[int], list[Floats]]]:
        """Yield for each batch the sequences' indices and last hidden states, of shape (n_tokens, hidden_size)."""
        batches = list(group_by_padded_length(list(map(len, sequences)), _TOKEN_BUDGET, _PADDING_MULTIPLE))

        def encode_batch(batch: tuple[list[int], int]) -> tuple[list[int], list[Floats]]:
            indices, width = batch
            return indices, self._run_model([sequences[index] for index in indices], width)

        with ThreadPoolExecutor(self.thread_count) as executor:
            yield from executor.map(encode_batch, batches, buffersize=2 * self.thread_count)

    def _run_model(self, sequences: Sequence[Sequence[int]], width: int) -> list[Floats]:
        """Pad to `width`, not to the longest sequence: int8 would amplify the rounding that other padding causes."""
        lengths = np.array(list(map(len, sequences)), np.int32)
        token_ids = np.zeros((len(sequences), width), np.int32)
        token_ids[np.arange(width) < lengths[:, None]] = np.concatenate(sequences)
        output = self._encoder.forward_batch(*map(ctranslate2.StorageView.from_array, (token_ids, lengths)))
        states = np.asarray(output.last_hidden_state)
        return [row[:length].copy() for row, length in zip(states, lengths, strict=True)]


def _get_thread_count() -> int:
    """Return OMP_NUM_THREADS, which the other numerical libraries also follow, or else the usable CPU count."""
    setting = os.environ.get("OMP_NUM_THREADS", "")
    return (int(setting) if setting.isdecimal() else 0) or os.process_cpu_count() or 1


def _ensure_converted(name: str, checkpoint_directory: str, progress: Progress) -> Path:
    """Return the directory of the converted model in the user's cache. It exists only once it is complete."""
    digest = compute_digest(checkpoints.get_model_id(checkpoint_directory), _CONVERSION_VERSION)
    directory = user_cache_path("hjd-al") / f"int8-{digest[:12]}-{Path(name).name}"
    if directory.exists():
        return directory
    progress.say(f"Converting {name} to int8, into {directory}. This happens once.")
    try:
        with FileLock(f"{directory}.lock"):
            if not directory.exists():  # another process may have converted it meanwhile
                delete_temporary_siblings(directory)
                with replace_atomically(directory) as temporary_path:
                    convert_encoder(checkpoint_directory, temporary_path)
    except OSError as error:
        if error.errno is None:  # transformers raises it for an unusable checkpoint
            raise
        raise ModelError(
            f"Cannot store the int8 copy of {name} in {directory.parent}: {error.strerror}.\n"
            "It needs up to 0.6 GB. Free that space, or set XDG_CACHE_HOME to a folder that you can write to."
        ) from error
    return directory
