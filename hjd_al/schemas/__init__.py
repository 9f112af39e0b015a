"""Result models that commands return. `--json` serializes them directly, so their field names are public."""

lazy from hjd_al.schemas.annotators import (
    AnnotatorFlag,
    AnnotatorReport,
    AnnotatorStats,
    DivisiveItem,
    FlagDisparity,
    GroupComparison,
    GroupStats,
)
lazy from hjd_al.schemas.base import SMOOTHED_VOTES, CalibrationBin, IntervalEstimate, PopulationKind
lazy from hjd_al.schemas.campaign import Invitation, ReannotationResult, ReplacementVotes, ReviewReport, RoundReport
lazy from hjd_al.schemas.diagnostics import DiagnosticCheck, DiagnosticReport
lazy from hjd_al.schemas.estimator import (
    CrossValidation,
    GuestRecommendation,
    JudgeLevel,
    LevelShares,
    MethodScores,
    MJDPrecision,
    TeamCoverage,
    TeamSamplingError,
    VoteComparison,
)
lazy from hjd_al.schemas.evaluation import EvaluationResult, LabelScores, PredictorEvaluation
lazy from hjd_al.schemas.guidelines import GuidelineChange, VersionDifference, VoteGroupStats
lazy from hjd_al.schemas.imports import AnnotatorImportResult, ImportResult, ScoreImportResult, SkippedRecords
lazy from hjd_al.schemas.model_comparison import PREDICTOR_NAME, ModelComparison, ModelScores, ReferenceScores
lazy from hjd_al.schemas.planning import BudgetOptions, BudgetPlan, TargetPlan, VoteAllocation
lazy from hjd_al.schemas.predictor import (
    DoublingGain,
    HeldOutQuality,
    LearningCurvePoint,
    ModelExportResult,
    PredictionBasis,
    PredictionPrecision,
)
lazy from hjd_al.schemas.prevalence import GroupPrevalence, PrevalenceReport
lazy from hjd_al.schemas.simulation import AllocationResult, SelectorResult, SimulatedPoint, SimulationResult
lazy from hjd_al.schemas.status import IncludedCounts, LLMSpend, NextAction, ProjectStatus, ReviewRates, StudyProgress
lazy from hjd_al.schemas.update import HEAD_PREFIX, LLMUsage, UpdateSummary, VoteSources

__all__ = [
    "HEAD_PREFIX",
    "PREDICTOR_NAME",
    "SMOOTHED_VOTES",
    "AllocationResult",
    "AnnotatorFlag",
    "AnnotatorImportResult",
    "AnnotatorReport",
    "AnnotatorStats",
    "BudgetOptions",
    "BudgetPlan",
    "CalibrationBin",
    "CrossValidation",
    "DiagnosticCheck",
    "DiagnosticReport",
    "DivisiveItem",
    "DoublingGain",
    "EvaluationResult",
    "FlagDisparity",
    "GroupComparison",
    "GroupPrevalence",
    "GroupStats",
    "GuestRecommendation",
    "GuidelineChange",
    "HeldOutQuality",
    "ImportResult",
    "IncludedCounts",
    "IntervalEstimate",
    "Invitation",
    "JudgeLevel",
    "LLMSpend",
    "LLMUsage",
    "LabelScores",
    "LearningCurvePoint",
    "LevelShares",
    "MJDPrecision",
    "MethodScores",
    "ModelComparison",
    "ModelExportResult",
    "ModelScores",
    "NextAction",
    "PopulationKind",
    "PredictionBasis",
    "PredictionPrecision",
    "PredictorEvaluation",
    "PrevalenceReport",
    "ProjectStatus",
    "ReannotationResult",
    "ReferenceScores",
    "ReplacementVotes",
    "ReviewRates",
    "ReviewReport",
    "RoundReport",
    "ScoreImportResult",
    "SelectorResult",
    "SimulatedPoint",
    "SimulationResult",
    "SkippedRecords",
    "StudyProgress",
    "TargetPlan",
    "TeamCoverage",
    "TeamSamplingError",
    "UpdateSummary",
    "VersionDifference",
    "VoteAllocation",
    "VoteComparison",
    "VoteGroupStats",
    "VoteSources",
]
