"""Provide a project's encoders, LLM clients and plug-ins. A model is loaded on first use."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from hjd_al.config.llm_settings import LLMSettings
from hjd_al.config.model_sets import PLUGIN_PREFIX
from hjd_al.errors import SettingsError
from hjd_al.models.cache import ModelOutputCache
from hjd_al.progress import Progress
from hjd_al.storage.labels import LabelRepository
from hjd_al.storage.replies import ReplyRepository
lazy from hjd_al.llm.cached_client import CachedLLMClient
lazy from hjd_al.models.encoders import Encoders


@dataclass(frozen=True)
class ModelClients:
    """The models of one run on one question. Each LLM client records its usage in that run."""

    encoders: Encoders
    llms: dict[str, CachedLLMClient]  # by role


@dataclass
class ModelProvider:
    """All questions of a project share one provider, so that a text is encoded once."""

    cache: ModelOutputCache
    progress: Progress
    labels: LabelRepository  # of the main question
    local_replies: ReplyRepository
    paid_replies: ReplyRepository  # of servers and plug-ins
    plugins: Mapping[str, Any]
    allows_int8: bool  # whether local LLMs may be quantized for speed

    @cached_property
    def encoders(self) -> Encoders:
        return Encoders(self.cache, self.progress, self.labels.get_codes())

    def create_clients(self, llms_by_role: Mapping[str, LLMSettings], *, dry_run: bool = False) -> ModelClients:
        llm_clients = {role: self.create_llm_client(role, llm, dry_run=dry_run) for role, llm in llms_by_role.items()}
        return ModelClients(self.encoders, llm_clients)

    def create_llm_client(self, role: str, llm_settings: LLMSettings, *, dry_run: bool = False) -> CachedLLMClient:
        """Return a cached client for `llm_settings`. `role` is its name in messages."""
        is_plugin = llm_settings.model.startswith(PLUGIN_PREFIX)
        return CachedLLMClient(
            role,
            llm_settings,
            self.local_replies if llm_settings.is_local else self.paid_replies,
            self.cache,
            self.progress,
            dry_run=dry_run,
            allows_int8=self.allows_int8,
            plugin_factory=partial(self.get_plugin, llm_settings.model) if is_plugin else None,
        )

    def get_plugin(self, setting: str) -> Any:
        name = setting.removeprefix(PLUGIN_PREFIX)
        if name not in self.plugins:
            raise SettingsError(
                f"The settings name {setting}, which was not given. Run this from Python, with "
                f"Project(folder, plugins={{{name!r}: ...}}), or change the setting."
            )
        return self.plugins[name]
