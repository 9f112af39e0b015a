"""The model sets of `init --models`, each of which maps a role to a model name."""

PLUGIN_PREFIX = "plugin:"  # marks the name of a model or selector that is passed in through the Python API
SENTENCE_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
INSTRUCTED_ENCODER = "intfloat/multilingual-e5-large-instruct"  # reads the question before each text

MODEL_SETS: dict[str, dict[str, str]] = {
    "default": {
        "explainer": "ibm-granite/granite-4.0-350m",
        "judge": "google/flan-t5-large",
        "nli encoder": "MoritzLaurer/DeBERTa-v3-large-mnli-fever-anli-ling-wanli",
        "encoder": INSTRUCTED_ENCODER,
        "sentences": SENTENCE_MODEL,
        "fine-tune": "FacebookAI/roberta-base",
        "nli fine-tune": "cross-encoder/nli-deberta-v3-base",
        "explain-then-predict": "google/flan-t5-base",
    },
    "small": {
        "explainer": "HuggingFaceTB/SmolLM2-135M-Instruct",
        "judge": "google/flan-t5-small",
        "nli encoder": "cross-encoder/nli-deberta-v3-xsmall",
        "encoder": SENTENCE_MODEL,
        "sentences": SENTENCE_MODEL,
        "fine-tune": SENTENCE_MODEL,
        "nli fine-tune": "cross-encoder/nli-deberta-v3-xsmall",
        "explain-then-predict": "google/flan-t5-small",
    },
    "multilingual": {
        "explainer": "",
        "judge": "",
        "nli encoder": "MoritzLaurer/mDeBERTa-v3-base-mnli-xnli",
        "encoder": INSTRUCTED_ENCODER,
        "sentences": "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
        "fine-tune": "FacebookAI/xlm-roberta-base",
        "nli fine-tune": "MoritzLaurer/mDeBERTa-v3-base-mnli-xnli",
    },
}
