"""The kinds of question. All kind-specific behaviour is defined here, so that no other code branches on the kind."""

from hjd_al.questions.choice import Question
from hjd_al.questions.multi import MultilabelQuestion
from hjd_al.questions.pair import PairwiseQuestion
from hjd_al.questions.rating import RatingQuestion
from hjd_al.task import Task

_QUESTION_CLASSES: dict[str, type[Question]] = {
    "choice": Question,
    "rating": RatingQuestion,
    "multi": MultilabelQuestion,
    "pair": PairwiseQuestion,
}

__all__ = ["Question", "get_question"]


def get_question(task: Task) -> Question:
    return _QUESTION_CLASSES[task.kind](task)
