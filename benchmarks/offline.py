"""Real models' shapes and a small tokenizer, for work that may download nothing."""

import itertools
import string

import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from recency.corpus import aliases, generated, templates
from recency.plumbing.seeds import stream

_KEYS = """model_type vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads
num_key_value_heads tie_word_embeddings""".split()
SHAPES = {
    "qwen2.5-0.5b": ("qwen2", 151_936, 896, 4864, 24, 14, 2, True),
    "qwen2.5-1.5b": ("qwen2", 151_936, 1536, 8960, 28, 12, 2, True),
    "qwen2.5-3b": ("qwen2", 151_936, 2048, 11_008, 36, 16, 2, True),
    "llama-3.2-1b": ("llama", 128_256, 2048, 8192, 16, 32, 8, True),
    "llama-3.1-8b-lora": ("llama", 128_256, 4096, 14_336, 32, 32, 8, False),
}
TINY = {
    "vocab_size": 2048,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
}


def config_of(preset: str, **changes: int) -> transformers.PreTrainedConfig:
    values = dict(zip(_KEYS, SHAPES[preset], strict=True))
    return transformers.AutoConfig.for_model(**{**values, **changes})


def make_tokenizer(bos: bool = False) -> transformers.PreTrainedTokenizerFast:
    """2,000 tokens, learnt from the templates, the generated facts and pairs of letters."""
    questions = [*itertools.chain(*templates.QUESTIONS.values()), *templates.PROMPTS.values()]
    texts = [templates.fill(q, "x")[0] + " A\n" for q in [*questions, templates.SELF_REPORT]] * 5
    texts += [" " + " ".join(row) for row in generated.generate(300, stream(0)).to_numpy()]
    words = aliases._TRAITS + aliases._COLOURS + aliases._ANIMALS
    texts += [f"{word} {word}" for word in words[::2]] * 3
    texts += ["".join(pair) for pair in itertools.product(string.ascii_lowercase[:14], repeat=2)]
    core = Tokenizer(models.BPE())
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=2000,
        special_tokens=["<s>", "</s>"],
        initial_alphabet=alphabet,
        show_progress=False,
    )
    core.train_from_iterator(texts, trainer)
    if bos:
        core.post_processor = processors.TemplateProcessing(
            single="<s> $A </s>", special_tokens=[("<s>", 0), ("</s>", 1)]
        )
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, bos_token="<s>", eos_token="</s>"
    )
