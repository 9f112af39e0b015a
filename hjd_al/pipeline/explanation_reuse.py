"""Reuse of the previous update's generated explanations, for the items whose inputs have not changed.

Deriving them again from the stored replies builds and validates every prompt, which was a third of a large update.
"""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from copy import deepcopy

from hjd_al.config.settings import Settings
from hjd_al.explanations import count_missing_explanations, generate_explanations
from hjd_al.llm.cached_client import CachedLLMClient
from hjd_al.models import checkpoints
from hjd_al.task import Explanation, VotedItem
from hjd_al.util.hashing import compute_digest
from hjd_al.util.version import VERSION

MIN_ITEMS_FOR_REUSE = 1000  # fewer take under a second, and their usage stays exact


class ReusingExplainer:
    """Generates the explanations of only those items whose previous ones are not known to be current.

    For each item that it explains, it caches a receipt under a digest of the inputs and the resulting explanations. The
    receipt holds no text, only the item's equal share of its batch's usage. It is a JSON object, so `erase` discards it
    like a reply.
    """

    def __init__(self, settings: Settings, explainer: CachedLLMClient) -> None:
        self._settings = settings
        self._explainer = explainer
        model_id = checkpoints.get_model_id(settings.explainer.model)
        self._settings_digest = compute_digest(VERSION, settings.dump_update_settings(), model_id)

    def explain_items(
        self, voted_items: Sequence[VotedItem], previous_by_item: Mapping[int, list[Explanation]]
    ) -> list[list[Explanation]]:
        """Return the result of `generate_explanations`, except for the order of an item's explanations."""
        receipt_keys = {
            item_key: self._compute_receipt_key(voted_item, previous_by_item[item_key])
            for voted_item in voted_items
            if (item_key := voted_item.item.key) in previous_by_item
        }
        receipts = self._explainer.cache.get_entries(list(receipt_keys.values()))
        reused_keys = {item_key: key for item_key, key in receipt_keys.items() if key in receipts}
        self._add_usage(Counter(receipts[key] for key in reused_keys.values()))
        changed_items = [voted_item for voted_item in voted_items if voted_item.item.key not in reused_keys]
        generated = iter(self._generate_with_receipts(changed_items) if changed_items else [])
        return [
            previous_by_item[voted_item.item.key] if voted_item.item.key in reused_keys else next(generated)
            for voted_item in voted_items
        ]

    def _generate_with_receipts(self, voted_items: Sequence[VotedItem]) -> list[list[Explanation]]:
        usage = self._explainer.usage
        usage_before = deepcopy(usage)
        generated = generate_explanations(voted_items, self._settings, self._explainer)
        receipt = {
            "prompts": (usage.prompts - usage_before.prompts) / len(voted_items),
            "flaws": {flaw: count / len(voted_items) for flaw, count in (usage.flaws - usage_before.flaws).items()},
        }
        receipt_bytes = json.dumps(receipt).encode()
        # A failed prompt leaves its item an explanation short. The next update must report or retry it.
        has_failures = usage.failures != usage_before.failures
        self._explainer.cache.store_entries(
            (self._compute_receipt_key(voted_item, explanations), receipt_bytes)
            for voted_item, explanations in zip(voted_items, generated, strict=True)
            if not has_failures or len(explanations) == count_missing_explanations(voted_item, self._settings).total()
        )
        return generated

    def _add_usage(self, item_counts_by_receipt: Mapping[bytes, int]) -> None:
        """Count the stored replies behind the reused explanations, as if they had been read."""
        prompt_count = 0.0
        flaw_counts: dict[str, float] = {}
        for receipt_bytes, item_count in item_counts_by_receipt.items():
            receipt = json.loads(receipt_bytes)
            prompt_count += item_count * receipt["prompts"]
            for flaw, share in receipt["flaws"].items():
                flaw_counts[flaw] = flaw_counts.get(flaw, 0) + item_count * share
        usage = self._explainer.usage
        usage.prompts += round(prompt_count)
        usage.flaws += Counter({flaw: round(count) for flaw, count in flaw_counts.items()})

    def _compute_receipt_key(self, voted_item: VotedItem, explanations: Sequence[Explanation]) -> str:
        item = voted_item.item
        required_counts = count_missing_explanations(voted_item, self._settings)
        outputs = sorted((e.label, e.text, e.swapped) for e in explanations)
        return compute_digest(self._settings_digest, item.texts, item.options, required_counts, outputs)
