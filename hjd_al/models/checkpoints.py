"""Locate, download and load the checkpoints of local models."""

import ctypes
import gc
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from logging import ERROR, getLogger
from pathlib import Path
from typing import Any

lazy import ctranslate2
lazy import torch
lazy from huggingface_hub import snapshot_download, try_to_load_from_cache
lazy from huggingface_hub.errors import GatedRepoError, LocalEntryNotFoundError
lazy from huggingface_hub.utils.tqdm import disable_progress_bars
lazy from transformers import logging

from hjd_al.config.model_sets import INSTRUCTED_ENCODER, MODEL_SETS, SENTENCE_MODEL
from hjd_al.errors import HjdError, ModelError
from hjd_al.progress import Progress
lazy from hjd_al.models.int8 import is_int8_supported, quantize_model

# A sentence-transformers model can store weights in numbered subdirectories; a static one has no others.
_MODULE_WEIGHTS_PATTERN = "[0-9]*_*/model.safetensors"
# Excludes pickled weights and Python files, so that a checkpoint cannot execute code.
ALLOW_PATTERNS = ["*.json", "*.jinja", "*.model", "*.txt", "model*.safetensors", _MODULE_WEIGHTS_PATTERN]
IGNORE_PATTERNS = ["onnx/*", "openvino/*", "runs/*", "original/*"]
# On a GPU, transformers would otherwise download compiled kernels from the hub and run them.
SAFE_LOAD_OPTIONS = {"use_safetensors": True, "use_kernels": False}
# Models validated in int8, by role. Other models may have values outside the range of int8.
INT8_MODELS = {
    "explainer": (MODEL_SETS["default"]["explainer"], "HuggingFaceTB/SmolLM2-360M-Instruct"),
    "judge": (MODEL_SETS["default"]["judge"],),
    "nli": (MODEL_SETS["default"]["nli encoder"],),
    "embedding": (INSTRUCTED_ENCODER,),
    "selector": (SENTENCE_MODEL, INSTRUCTED_ENCODER),
}
_CT2_ROLES = ("judge", "embedding", "selector")  # CTranslate2 runs their int8 models. It does not support DeBERTa.
# Of NVIDIA, Jetson, ROCm and WSL drivers. Not every build of CTranslate2 detects a GPU.
_GPU_DEVICE_FILES = tuple(Path("/dev", name) for name in ("nvidiactl", "nvmap", "kfd", "dxg"))


def get_model_id(name: str, *, int8: bool = False) -> str:
    """Return the model's identifier in cache keys.

    For a directory it includes the modification time, because the model can be retrained in place.
    """
    mtimes = [file.stat().st_mtime_ns for file in _list_weight_files(name)] if name else []
    model_id = f"{Path(name).resolve()}@{max(mtimes)}" if mtimes else name
    if not int8:
        return model_id
    uses_ct2 = any(name in INT8_MODELS[role] for role in _CT2_ROLES)
    return f"{model_id} in int8 with CTranslate2" if uses_ct2 else f"{model_id} in int8"


def select_device_and_dtype() -> tuple[str, torch.dtype]:
    """Return the fastest available device, with bf16 if its hardware supports it and fp32 otherwise."""
    if torch.cuda.is_available():
        supports_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
        return "cuda", torch.bfloat16 if supports_bf16 else torch.float32
    if torch.backends.mps.is_available():
        return "mps", torch.float32
    return "cpu", torch.bfloat16 if torch.cpu.get_capabilities().get("avx512_bf16") else torch.float32


def should_use_int8(name: str, role: str) -> bool:
    """Return whether the model is validated in int8 for `role` and runs faster in int8 on this CPU.

    Use int8 only for outputs that are then calibrated against the votes, or that only rank items.
    """
    if name not in INT8_MODELS[role] or Path(name).is_dir():  # a directory of that name may hold other weights
        return False
    if role in _CT2_ROLES:
        return not has_gpu() and "int8" in ctranslate2.get_supported_compute_types("cpu")
    return select_device_and_dtype() == ("cpu", torch.float32) and is_int8_supported()


def has_gpu() -> bool:
    """Return whether torch has a GPU. On a machine without a GPU driver, this does not import torch."""
    has_device_file = any(path.exists() for path in _GPU_DEVICE_FILES)
    has_driver = sys.platform == "darwin" or has_device_file or ctranslate2.get_cuda_device_count() > 0
    return has_driver and select_device_and_dtype()[0] != "cpu"


def list_gpu_devices() -> list[str]:
    return [f"cuda:{index}" for index in range(torch.cuda.device_count())]


@contextmanager
def open_checkpoint(name: str, progress: Progress) -> Iterator[str]:
    """Like `locate_checkpoint`, for a model that transformers loads."""
    with disable_library_output(), locate_checkpoint(name, progress) as directory:
        yield directory


@contextmanager
def locate_checkpoint(name: str, progress: Progress) -> Iterator[str]:
    """Yield the model's directory, downloading it if necessary, and convert load failures to `ModelError`."""
    try:
        with disable_progress_bars():
            directory = name if Path(name).is_dir() else _download_model(name, progress)
        with progress.step(f"load {name}"):
            yield directory
    except HjdError:
        raise
    except Exception as error:  # the hub and transformers raise many unrelated types
        if _is_gated(error):
            raise ModelError(
                f"The model {name!r} is gated. Accept its terms on its Hugging Face page, "
                "then log in with `hf auth login` or set HF_TOKEN."
            ) from error
        reason = str(error).strip().partition("\n")[0]
        raise ModelError(
            f"Cannot load the model {name!r}: {reason}\nCheck its name in hjd-al.toml and your connection. "
            "It must be a folder or a Hugging Face model with safetensors weights."
        ) from error


def _is_gated(error: BaseException | None) -> bool:
    return error is not None and (isinstance(error, GatedRepoError) or _is_gated(error.__cause__))


@contextmanager
def disable_library_output() -> Iterator[None]:
    """Disable the Hugging Face warnings and progress bars, and restore the caller's settings on exit."""
    previous_verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    sentence_logger = getLogger("sentence_transformers")
    previous_level = sentence_logger.level
    sentence_logger.setLevel(ERROR)
    previous_hook = logging.set_tqdm_hook(
        lambda factory, arguments, options: factory(*arguments, **options | {"disable": True})
    )
    try:
        with disable_progress_bars():
            yield
    finally:
        logging.set_verbosity(previous_verbosity)
        sentence_logger.setLevel(previous_level)
        logging.set_tqdm_hook(previous_hook)


def load_model(auto_class: Any, directory: str, *, int8: bool = False) -> Any:
    """Load a transformers model onto the fastest device, ready for inference."""
    device, dtype = select_device_and_dtype()
    model = auto_class.from_pretrained(directory, dtype=dtype, trust_remote_code=False, **SAFE_LOAD_OPTIONS).to(device)
    if int8:
        quantize_model(model)
    return model


def release_unused_memory() -> None:
    """Run the garbage collector: a model's modules form reference cycles, so dropping it frees nothing."""
    gc.collect()
    if platform.libc_ver()[0] == "glibc":  # glibc would retain freed memory while the next model loads
        ctypes.CDLL(None).malloc_trim(0)


def get_cached_revision(name: str) -> str | None:
    """Return the commit hash of a Hub model in the local cache, or None if it is not there."""
    with suppress(ValueError):  # not a valid Hub repository id
        if isinstance(path := try_to_load_from_cache(name, "config.json"), str):
            return Path(path).parent.name
    return None


def _list_weight_files(directory: str) -> list[Path]:
    return [*Path(directory).glob("*.safetensors"), *Path(directory).glob(_MODULE_WEIGHTS_PATTERN)]


def _download_model(name: str, progress: Progress) -> str:
    patterns: dict[str, Any] = {"allow_patterns": ALLOW_PATTERNS, "ignore_patterns": IGNORE_PATTERNS}
    # Prefer the local copy: it works offline, and a new upload cannot change a running campaign.
    with suppress(LocalEntryNotFoundError):
        directory = str(snapshot_download(name, local_files_only=True, **patterns))
        if _list_weight_files(directory):
            return directory
    files = snapshot_download(name, dry_run=True, **patterns)
    byte_count = sum(file.file_size or 0 for file in files if file.will_download)
    progress.say(f"Downloading {name} ({byte_count / 1e6:,.0f} MB). This happens once.")
    return str(snapshot_download(name, **patterns))
