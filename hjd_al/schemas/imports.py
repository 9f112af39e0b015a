"""The results of the commands that read a file into the project."""

from typing import Literal

from hjd_al.schemas.base import ResultModel
from hjd_al.schemas.campaign import ReplacementVotes


class SkippedRecords(ResultModel):
    """Records of an input file that were read but not stored, all for the same `reason`."""

    unit: str  # such as row, sheet or annotation
    count: int
    reason: str
    places: list[str]  # the source locations of the first few records, such as "line 7"

    def __str__(self) -> str:
        locations = ", ".join(dict.fromkeys(self.places)) + (" and more" if self.count > len(self.places) else "")
        if self.count == 1:
            return f"Left out 1 {self.unit} ({locations}), because {self.reason}."
        return f"Left out {self.count:,} {self.unit}s ({locations}), each because {self.reason}."


class ImportResult(ResultModel):
    """The result of `add` or `add-votes`. `rows` counts the items or votes found, and `left_out` lists
    skipped records.
    """

    rows: int
    new: int
    erased: int = 0  # votes that were skipped because their annotator was erased
    replaced: int = 0  # stored votes whose label or explanation changed
    extended: int = 0  # stored votes that gained answers to more questions
    left_out: list[SkippedRecords] = []
    notes: list[str] = []


class AnnotatorImportResult(ResultModel):
    """The result of `add-annotators`."""

    rows: int
    annotators: int
    attributes: list[str]
    unknown: list[str]  # the name in each row that was skipped because no such annotator has answered
    left_out: list[SkippedRecords] = []
    notes: list[str] = []
    submissions: int = 0  # of the paid study, whose status on the platform was read
    withdrawn: int = 0  # people who were excluded because they returned the study or revoked their consent
    replacements: ReplacementVotes = ReplacementVotes()


class ScoreImportResult(ResultModel):
    """The result of `add-scores`. `voted_without_scores` counts the items with votes that the file lacks."""

    name: str
    items: int
    read_as: Literal["probabilities", "logits", "labels"]
    voted_without_scores: int
    left_out: list[SkippedRecords]
    notes: list[str] = []
