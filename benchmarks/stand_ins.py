"""Checkpoints of real models' shapes, with random weights and a tokenizer that is built here."""

import json
import string
from dataclasses import dataclass
from itertools import islice, product
from pathlib import Path
from typing import Any

from scale import GEMMA_2_9B
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import AutoConfig, PreTrainedTokenizerFast

from arithlens.datasets.formats import BOXED_FORMATS
from arithlens.datasets.subtraction import difference, total
from arithlens.models.loading import LanguageModel
from arithlens.models.source import find_model
from arithlens.models.weights import quiet_transformers

LLAMA_3_8B = {
    "num_hidden_layers": 32,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128_256,
}
SPECIAL_TOKENS = ["<pad>", "<eos>", "<bos>"]
# The studies' controls take seed 0.
SEED = 1


@dataclass(frozen=True)
class StandIn:
    name: str
    family: str
    shape: dict[str, Any]
    digits_in_token: int

    def write(self, folder: Path, device: str, dtype: str) -> None:
        """Save the checkpoint. Its weights are drawn on `device`, which is then left empty."""
        ids = {"pad_token_id": 0, "eos_token_id": 1, "bos_token_id": 2}
        AutoConfig.for_model(self.family, **self.shape, **ids).save_pretrained(folder)
        self.tokenizer().save_pretrained(folder)
        model = LanguageModel(find_model(str(folder)), device, dtype).with_random_weights(SEED)
        with quiet_transformers():
            model.module.save_pretrained(folder, max_shard_size="5GB")
        model.unload()

    def tokenizer(self) -> PreTrainedTokenizerFast:
        """One token for each of the prompts' words, runs of symbols such as `{-`, and numbers."""
        number = rf"\p{{N}}{{1,{self.digits_in_token}}}"
        pieces = Regex(rf" ?\p{{L}}+|{number}| ?[^\s\p{{L}}\p{{N}}]+\n*|\s+")
        bytes_ = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        tokenizer = Tokenizer(models.BPE())
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
            [pre_tokenizers.Split(pieces, "isolated"), bytes_]
        )
        trainer = trainers.BpeTrainer(
            special_tokens=SPECIAL_TOKENS, initial_alphabet=bytes_.alphabet(), show_progress=False
        )
        tokenizer.train_from_iterator(_texts(), trainer)
        tokenizer.model = _filled_up(tokenizer, self.shape["vocab_size"])
        tokenizer.decoder = decoders.ByteLevel()
        tokenizer.post_processor = processors.TemplateProcessing(
            single="<bos> $A", special_tokens=[("<bos>", 2)]
        )
        return PreTrainedTokenizerFast(
            tokenizer_object=tokenizer, pad_token="<pad>", eos_token="<eos>", bos_token="<bos>"
        )


GEMMA = StandIn("Gemma-2-9B", "gemma2", GEMMA_2_9B, digits_in_token=1)
LLAMA = StandIn("Llama-3.1-8B", "llama", LLAMA_3_8B, digits_in_token=3)


def _texts() -> list[str]:
    texts = [str(number) for number in range(1000)]
    for form, problem in product(BOXED_FORMATS, [difference(1, 2), total(1, 2)]):
        texts.append(form.prompt(problem) + form.answer(problem.answer))
    return texts


def _filled_up(tokenizer: Tokenizer, size: int) -> models.BPE:
    """The same merges, and made-up words for all other ids, since some work scans them all."""
    learnt = json.loads(tokenizer.to_str())["model"]
    vocabulary = learnt["vocab"]
    words = map("".join, product(string.ascii_uppercase, repeat=4))
    for word in islice(words, size - len(vocabulary)):
        vocabulary[f"Ġ{word}"] = len(vocabulary)
    return models.BPE(vocabulary, [tuple(merge) for merge in learnt["merges"]])
