"""How a tokenizer splits numbers and prompts, and where a prompt ends inside a token.

1. The tokenizer is loaded alone, with no weights.
2. `splits` tokenises the user's numbers and prompts.
3. `ending` tokenises each format's prompt with and without an answer of each sign.
4. `report.py` shows the tokens.
"""

from collections.abc import Iterator, Sequence
from itertools import product

from arithlens.datasets.formats import BOXED_FORMATS, PLAIN_FORMAT, Format, find_templates
from arithlens.datasets.subtraction import difference
from arithlens.files import Record, content_key, user_path
from arithlens.models.source import find_model
from arithlens.models.tokenizer_loading import load_tokenizer
from arithlens.models.tokens import Tokens, answer_tokens, encode, largest_single_token_number
from arithlens.runs.writer import RunWriter
from arithlens.settings.in_memory import InMemory
from arithlens.stats.metrics import Estimate, under
from arithlens.studies.study import Results, Study
from arithlens.studies.tokens.settings import TokensSettings

_PAIRS = {"negative": [(3, 8), (12, 57), (100, 999)], "positive": [(8, 3), (57, 12), (999, 100)]}


class TokensStudy(Study):
    settings: TokensSettings

    def __init__(self, settings: TokensSettings):
        self.is_users = isinstance(settings.model, InMemory)
        trained_on = None
        if _has_tokenizer_files(settings):
            self.location = str(user_path(settings.model).resolve())
            self.commit = None
            self.tokenizer = load_tokenizer(self.location, None, settings.trust_remote_code)
        else:
            source = find_model(settings.model, settings.revision, settings.trust_remote_code)
            self.location = source.location
            self.commit = source.commit
            self.tokenizer = source.tokenizer
            trained_on = source.trained_on

        self.formats: Sequence[Format]
        if settings.templates:
            self.formats = find_templates(settings.templates)
        elif trained_on:
            self.formats = [trained_on.format]
        else:
            self.formats = [*BOXED_FORMATS, PLAIN_FORMAT]
        super().__init__(settings, self)

    def plan(self) -> list[Record]:
        return [
            {"job": f"template {form.name}", "sample": form.prompt(difference(3, 8))}
            for form in self.formats
        ]

    def identity(self) -> Record:
        fingerprint = content_key(self.tokenizer.get_vocab())
        place = {"name": self.settings.model, "location": self.location, "commit": self.commit}
        origin = {"in_memory": True} if self.is_users else {}
        return place | origin | {"fingerprint": fingerprint}

    def pieces(self, tokens: Tokens) -> list[str]:
        """Each token's text. A part of a character is shown as the vocabulary spells it."""
        texts = [str(self.tokenizer.decode([token])) for token in tokens]
        spelt = self.tokenizer.convert_ids_to_tokens(list(tokens))
        return [
            piece.replace("▁", " ") if "�" in text or "▁" in piece else text
            for text, piece in zip(texts, spelt, strict=True)
        ]

    def splits(self) -> Iterator[Record]:
        """The tokens of each --number alone, and of each --prompt as a model is given it."""
        for number in self.settings.numbers:
            ids = tuple(self.tokenizer.encode(number, add_special_tokens=False))
            yield {"prompt": number, "kind": "number", "ids": ids, "tokens": self.pieces(ids)}
        for prompt in self.settings.prompts:
            (ids,) = encode(self.tokenizer, [prompt])
            yield {"prompt": prompt, "kind": "prompt", "ids": ids, "tokens": self.pieces(ids)}

    def ending(self, form: Format, sign: str) -> Record:
        """Whether a format's last token merges with answers of a sign, shown on one example."""
        problems = [difference(a, b) for a, b in _PAIRS[sign]]
        prompts = [form.prompt(problem) for problem in problems]
        answers = [form.answer(problem.answer) for problem in problems]
        merged = [ids is None for ids in answer_tokens(self.tokenizer, prompts, answers)]
        shown = merged.index(True) if any(merged) else 0
        prompt = prompts[shown]
        alone, with_answer = encode(self.tokenizer, [prompt, prompt + answers[shown]])
        return {
            "prompt": prompt,
            "kind": "template",
            "template": form.name,
            "sign": sign,
            "merges": any(merged),
            "ids": alone,
            "tokens": self.pieces(alone),
            "with_answer": self.pieces(with_answer),
        }

    def measure(self, writer: RunWriter) -> Results:
        splits = list(self.splits())
        endings = [self.ending(form, sign) for form, sign in product(self.formats, _PAIRS)]

        largest = largest_single_token_number(self.tokenizer)
        metrics = [Estimate(largest).named("largest_single_token")]
        for row in splits:
            metrics.append(Estimate(len(row["ids"])).named("tokens", text=row["prompt"]))
        for row in endings:
            merges = Estimate(1 if row["merges"] else 0)
            metrics.append(merges.named("merges", template=row["template"], sign=row["sign"]))
        return Results(under(metrics, model=self.settings.model), splits + endings)


def _has_tokenizer_files(settings: TokensSettings) -> bool:
    """Whether --model is a folder with a tokenizer in it, which then needs no weights."""
    if not settings.model or isinstance(settings.model, InMemory) or settings.revision:
        return False
    return any(user_path(settings.model).glob("tokenizer*.json"))
