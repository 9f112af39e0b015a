"""The Python API: a project directory, with a method for each command."""

from hjd_al.project.analysis import AnalysisCommands
from hjd_al.project.base import CACHE_ENVIRONMENT_VARIABLE
from hjd_al.project.campaign import CampaignCommands
from hjd_al.project.exports import ExportCommands
from hjd_al.project.imports import ImportCommands

__all__ = ["CACHE_ENVIRONMENT_VARIABLE", "Project"]


class Project(ImportCommands, CampaignCommands, AnalysisCommands, ExportCommands):
    """Open a project. `plugins` has the selectors and LLMs that its settings call "plugin:NAME"."""
