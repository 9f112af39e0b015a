"""Estimate how a large crowd would label each item, from a few votes."""

from hjd_al.util.threads import set_default_wait_policy
lazy from hjd_al.api import estimate_mjds
lazy from hjd_al.errors import HjdError
lazy from hjd_al.llm.base import LLM, Prompt, Reply
lazy from hjd_al.progress import Progress
lazy from hjd_al.project import Project
lazy from hjd_al.selection.pool import Pool, Selector
lazy from hjd_al.task import Item

__all__ = ["LLM", "HjdError", "Item", "Pool", "Progress", "Project", "Prompt", "Reply", "Selector", "estimate_mjds"]

set_default_wait_policy()
