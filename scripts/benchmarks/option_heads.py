"""Compare the estimator's two heads for per-item options, by position and shared by all options, on ECQA.

ECQA has a gold answer and no crowd, so the votes are simulated: each is the gold answer with probability 0.7, and
otherwise any other option. The MJDs are scored against that distribution.
"""

import time
from dataclasses import replace
from functools import partial

import numpy as np

from hjd_al.config.model_sets import INSTRUCTED_ENCODER, SENTENCE_MODEL
from hjd_al.estimation.data import EncodedVotes, Evidence
from hjd_al.estimation.fitting import estimate_calibrated
from hjd_al.models.cache import ModelOutputCache
from hjd_al.models.encoders import Encoders
from hjd_al.progress import Progress
from hjd_al.stats.metrics import compute_kl_divergence
from hjd_al.task import Item, Task
from scripts.benchmarks.corpora import read_ecqa
from scripts.benchmarks.harness import BenchmarkContext, main, print_row

GOLD_PROBABILITY = 0.7
VOTES_PER_ITEM = 3


def compare_heads(model: str, item_counts: tuple[int, ...], bench: BenchmarkContext) -> None:
    corpus = read_ecqa(bench.data_directory, "test")
    texts = [tuple(record.fields.values()) for record in corpus.records]
    items = [Item(key, str(key), fields[:1], key, fields[1:]) for key, fields in enumerate(texts)]
    encoders = Encoders(ModelOutputCache(bench.cache_directory), Progress())
    scores, features = encoders.encode_items(Task(**corpus.task), model, items)
    gold = corpus.compute_reference()
    distributions = np.where(gold, GOLD_PROBABILITY, (1 - GOLD_PROBABILITY) / (gold.shape[1] - 1))
    print_row("items", "KL by position", "KL with one regression", "change ± standard error", "CPU seconds of each")
    for item_count in item_counts:
        divergences, seconds = np.zeros((2, 2, bench.draw_count))
        for seed in range(bench.draw_count):
            rng = np.random.default_rng(seed)
            rows = rng.choice(len(items), item_count, replace=False)
            votes = EncodedVotes.from_counts(rng.multinomial(VOTES_PER_ITEM, distributions[rows]))
            row_scores, row_features = ({"encoder": by_source["encoder"][rows]} for by_source in (scores, features))
            evidence = Evidence(votes, rows, np.ones(item_count, bool), row_scores, row_features)
            for index, option_sources in enumerate([(), ("encoder",)]):
                start = time.process_time()
                mjds = estimate_calibrated(replace(evidence, option_sources=option_sources), None).mjds
                seconds[index, seed] = time.process_time() - start
                divergences[index, seed] = compute_kl_divergence(distributions[rows], mjds).mean()
        changes = (divergences[1] - divergences[0]) / divergences[0].mean()
        change = f"{changes.mean():+.1%} ± {changes.std(ddof=1) / np.sqrt(len(changes)):.1%}"
        print_row(item_count, *divergences.mean(1), change, seconds.mean(1).round(1))


if __name__ == "__main__":
    main(
        __doc__,
        {
            "small": partial(compare_heads, SENTENCE_MODEL, (50, 300, 2000)),
            "default": partial(compare_heads, INSTRUCTED_ENCODER, (50, 300, 2000)),
        },
    )
