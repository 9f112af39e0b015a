"""Evaluate the three predictors on unseen items through `update` and `predict`, with one seed each."""

from functools import partial

import numpy as np
from scipy.special import softmax

from hjd_al.models.cache import ModelOutputCache
from hjd_al.models.encoders import Encoders
from hjd_al.progress import Progress
from hjd_al.settings_file import create_settings
from hjd_al.stats.metrics import compute_cross_entropy, compute_weighted_f1
from hjd_al.task import Item
from hjd_al.util.arrays import Floats
from scripts.benchmarks import corpora
from scripts.benchmarks.corpora import Corpus
from scripts.benchmarks.harness import BenchmarkContext, main, print_row, run_predict_command
lazy from hjd_al.llm.base import Prompt
lazy from hjd_al.llm.local.model import LocalLLM
lazy from hjd_al.predictors import explain_then_predict, seq2seq
lazy from hjd_al.predictors.training import TrainingJob

TEST_ITEMS = 900
ENCODER_WITHOUT_ANLI = "cross-encoder/nli-deberta-v3-large"  # trained on SNLI and MNLI alone
ECQA_TEST_ITEMS = 400
EXPLAIN_THEN_PREDICT = "predictor.kind=explain-then-predict"
NO_LLMS = ("judge.model=", "explainer.model=")


def print_scores(name: str, test: Corpus, probabilities: Floats) -> None:
    reference = test.compute_reference()
    f1 = float(compute_weighted_f1(reference, probabilities, np.ones((1, len(probabilities))))[0])
    accuracy = float((reference.argmax(1) == probabilities.argmax(1)).mean())
    print_row(
        name,
        "cross-entropy",
        float(compute_cross_entropy(reference, probabilities).mean()),
        "weighted F1",
        f1,
        "accuracy",
        accuracy,
    )


def run_chen_split(name: str, settings: tuple[str, ...], bench: BenchmarkContext) -> None:
    """Train on Chen et al.'s items. The development split is the unvoted pool from which the head distills."""
    labeled = corpora.read_chen(bench.data_directory, "mnli")
    test = corpora.read_chaosnli_test(bench.data_directory)
    corpus = labeled.with_records(labeled.records + corpora.read_chaosnli_dev(bench.data_directory).records)
    print_scores(
        name, test, run_predict_command(bench.create_updated_project(f"predictor-{name}", corpus, *settings), test)
    )


def run_anli(bench: BenchmarkContext) -> None:
    settings = (*NO_LLMS, f"encoder.model={ENCODER_WITHOUT_ANLI}")
    directory = bench.create_updated_project(
        "predictor-anli", corpora.read_chen(bench.data_directory, "mnli"), *settings
    )
    task = create_settings({"preset": "nli"}, "default", {}).task
    encoders = Encoders(ModelOutputCache(bench.cache_directory), Progress())
    for subset in ("R1", "R2", "R3"):
        test = corpora.read_anli(bench.data_directory, subset)
        print_scores(f"{subset}, the head", test, run_predict_command(directory, test))
        logits = encoders.encode_items(task, ENCODER_WITHOUT_ANLI, _build_items(test))[0]["encoder"]
        print_scores(f"{subset}, the encoder before", test, softmax(logits, axis=1))


def run_explain_then_predict(name: str, corpus: Corpus, test: Corpus, bench: BenchmarkContext, *settings: str) -> None:
    """Train on `corpus` and score on `test`. An empty `corpus` gives the untrained model of round 0."""
    untrained = () if corpus.records else ("predictor.epochs=0", "estimator.kind=votes")
    corpus = corpus if corpus.records else test.with_records(test.records[:1])
    print_scores(
        name,
        test,
        run_predict_command(
            bench.create_updated_project(name, corpus, EXPLAIN_THEN_PREDICT, *settings, *untrained), test
        ),
    )


def run_esnli(name: str, train_size: int, settings: tuple[str, ...], bench: BenchmarkContext) -> None:
    pool, test = (corpora.read_esnli(bench.data_directory, split) for split in ("dev", "test"))
    run_explain_then_predict(
        name, pool.sample_items(train_size), test.sample_items(TEST_ITEMS), bench, *NO_LLMS, *settings
    )


def run_ecqa(train_size: int, bench: BenchmarkContext) -> None:
    pool, test = (corpora.read_ecqa(bench.data_directory, split) for split in ("val", "test"))
    run_explain_then_predict(
        f"ecqa-{train_size}", pool.sample_items(train_size), test.sample_items(ECQA_TEST_ITEMS), bench
    )


def run_transfer(bench: BenchmarkContext) -> None:
    """Predict MNLI's original label on ChaosNLI's items, all of which are contested. Run esnli-180 first."""
    corpus, test = (
        corpora.with_mnli_label(bench.data_directory, load(bench.data_directory))
        for load in (corpora.read_chaosnli_dev, corpora.read_chaosnli_test)
    )
    explainer = f"predictor.explainer={(bench.output_directory / 'esnli-180').resolve()}"
    run_explain_then_predict("transfer", corpus.sample_items(180), test, bench, *NO_LLMS, explainer)


def run_self_rationalization(bench: BenchmarkContext) -> None:
    """Train one model to write the label and then its explanation (Marasović et al.), on the same 180 items."""
    settings = create_settings({"preset": "nli"}, "default", {"predictor.kind": "explain-then-predict"})
    output_directory = bench.create_empty_directory("rationalise")
    corpus = corpora.read_esnli(bench.data_directory, "dev").sample_items(180)
    test = corpora.read_esnli(bench.data_directory, "test").sample_items(TEST_ITEMS)
    replies = [f"{vote.label} because {vote.explanation}" for record in corpus.records for vote in record.votes]
    examples = list(
        zip(
            (explain_then_predict.build_explainer_prompt(settings.task, item) for item in _build_items(corpus)),
            replies,
            strict=True,
        )
    )
    TrainingJob(
        "train",
        settings.predictor_model,
        seq2seq.build_seq2seq_model,
        seq2seq.compute_generation_loss,
        examples,
        explain_then_predict.DEFAULT_SCHEDULE,
        0,
        output_directory,
    )(Progress())
    prompts = [Prompt(explain_then_predict.build_explainer_prompt(settings.task, item)) for item in _build_items(test)]
    generated = dict(
        pair for batch in LocalLLM(str(output_directory), Progress()).write(prompts, 6, 0, False) for pair in batch
    )
    is_correct = [
        generated[row].text.startswith(next(iter(record.reference_counts))) for row, record in enumerate(test.records)
    ]
    print_row("self-rationalisation", "accuracy", float(np.mean(is_correct)))


def _build_items(corpus: Corpus) -> list[Item]:
    return [Item(0, record.id, tuple(record.fields.values()), 0) for record in corpus.records]


if __name__ == "__main__":
    main(
        __doc__,
        {
            "head": partial(run_chen_split, "head", ()),
            "head-alone": partial(run_chen_split, "head-alone", ("predictor.distil=0",)),
            "fine-tune": partial(run_chen_split, "fine-tune", ("predictor.kind=fine-tune",)),
            "anli": run_anli,
            **{
                f"esnli-{train_size}": partial(run_esnli, f"esnli-{train_size}", train_size, ())
                for train_size in (0, 180, 450)
            },
            "esnli-180-smoothed": partial(run_esnli, "esnli-180-smoothed", 180, ("estimator.kind=votes",)),
            **{f"ecqa-{train_size}": partial(run_ecqa, train_size) for train_size in (0, 180)},
            "transfer": run_transfer,
            "self-rationalisation": run_self_rationalization,
        },
    )
