"""The result of `doctor`."""

from typing import Literal

from hjd_al.schemas.base import ResultModel


class DiagnosticCheck(ResultModel):
    """The outcome of one check of `doctor`."""

    name: str
    state: Literal["ok", "failed", "skipped"]
    detail: str


class DiagnosticReport(ResultModel):
    """The result of `doctor`."""

    checks: list[DiagnosticCheck]
