"""User-facing errors. Each message states the cause and the fix."""


class HjdError(Exception):
    """Base of every error that the command line prints without a traceback."""


class SettingsError(HjdError):
    """The settings are invalid, or are incompatible with the project's stored data."""


class InputError(HjdError):
    """A file or an argument cannot be used. Nothing was stored."""


class ProjectBusyError(HjdError):
    """Another process holds the project's write lock."""


class StudioError(HjdError):
    """Label Studio cannot be started, reached or used."""


class StudioUnreachableError(StudioError):
    """A request to Label Studio failed with a possibly transient error."""


class CampaignMissingError(StudioError):
    """The campaign's project does not exist on the Label Studio server."""


class ModelError(HjdError):
    """A model cannot be loaded or does not respond."""
