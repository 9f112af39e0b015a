from hjd_al.config.settings import Settings
from hjd_al.task import MAIN_QUESTION, NLI_PRESET
from tests.fakes import TASK

QUESTIONS = {"size": {"kind": "rating", "question": "How big?", "labels": ["s", "m", "l"]}}


def test_secondary_spec_has_head_predictor_and_no_explainer():
    settings = Settings(task=TASK, questions=QUESTIONS, predictor={"kind": "fine-tune"}, explainer={"model": "llm"})
    assert [(name, spec.predictor.kind, spec.explainer.model) for name, spec in settings.question_specs.items()] == [
        (MAIN_QUESTION, "fine-tune", "llm"),
        ("size", "head", ""),
    ]
    assert settings.for_question("size").main_question.scale == (1, 2, 3)


def test_copy_rebuilds_cached_specs():
    settings = Settings(task=TASK, questions=QUESTIONS)
    assert settings.question_specs is settings.question_specs
    assert settings.model_copy(update={"questions": {}}).question_names == [MAIN_QUESTION]
    assert settings.with_section_values("explainer", model="new").question_specs[MAIN_QUESTION].explainer.model == "new"


def test_cached_specs_affect_neither_equality_nor_dump():
    settings = Settings(task=TASK, questions=QUESTIONS)
    assert settings == Settings(task=TASK, questions=QUESTIONS) == settings.model_copy()
    assert settings.model_dump().keys() == Settings.model_fields.keys()


def test_secondary_question_shares_encoder_of_preset():
    settings = Settings(task=NLI_PRESET, questions=QUESTIONS)
    assert settings.question_specs["size"].encoder_task == settings.task
    assert settings.for_question("size").encoder_model == settings.encoder_model
