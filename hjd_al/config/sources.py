"""The names under which the estimator weights its sources of evidence."""

# Each is a table of the settings. The first is the main judge, which alone reads explanations.
JUDGE_ROLES = ("judge", "second_judge")
# By role, the source that holds a served judge's stated probabilities beside its log-probabilities.
STATED_SOURCES = {role: f"{role} (stated)" for role in JUDGE_ROLES}
JUDGE_OUTPUTS = (*JUDGE_ROLES, *STATED_SOURCES.values())
ENCODER_OUTPUTS = ("encoder", "characters", "comparison")
# "explanations" and "models" name the explanation weight, and the ablations of the cross-validation.
# `compare-models` lists "predictor" beside the sources.
BUILT_IN_SOURCES = (*JUDGE_ROLES, *ENCODER_OUTPUTS, "explanations", "models", "predictor")


def get_source_name(score_set_name: str) -> str:
    """Return the source name of an added score set, which differs from every built-in name and every other set's.

    A stored set may predate a built-in source of its name. No set's name contains a space, so the suffix is unique.
    """
    return f"{score_set_name} (added)" if score_set_name in BUILT_IN_SOURCES else score_set_name
