"""How a tokenizer splits numbers and prompts, and where a prompt ends inside a token."""

from collections.abc import Iterator

from arithlens.datasets.formats import Format, find_templates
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
        folder, task = user_path(settings.model), None
        is_path = settings.model and not isinstance(settings.model, InMemory)
        if is_path and not settings.revision and any(folder.glob("tokenizer*.json")):
            self.location, self.commit = str(folder.resolve()), None
            self.tokenizer = load_tokenizer(self.location, None, settings.trust_remote_code)
        else:
            source = find_model(settings.model, settings.revision, settings.trust_remote_code)
            self.location, self.commit = source.location, source.commit
            self.tokenizer, task = source.tokenizer, source.trained_on
        self.formats: list[Format] = [*find_templates(settings.templates)] or (
            [task.format] if task else [*find_templates(["1,2,3,4,5,plain"])]
        )
        self.is_users = isinstance(settings.model, InMemory)
        super().__init__(settings, self)

    def plan(self) -> list[Record]:
        return [
            {"job": f"template {form.name}", "sample": form.prompt(difference(3, 8))}
            for form in self.formats
        ]

    def identity(self) -> Record:
        fingerprint = content_key(self.tokenizer.get_vocab())
        place = {"name": self.settings.model, "location": self.location, "commit": self.commit}
        origin = {"in_memory": True} if isinstance(self.settings.model, InMemory) else {}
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
        for kind, texts in (("number", self.settings.numbers), ("prompt", self.settings.prompts)):
            for text in texts:
                alone = tuple(self.tokenizer.encode(text, add_special_tokens=False))
                tokens = alone if kind == "number" else encode(self.tokenizer, [text])[0]
                yield {"prompt": text, "kind": kind, "ids": tokens, "tokens": self.pieces(tokens)}

    def endings(self) -> Iterator[Record]:
        for form in self.formats:
            for sign, pairs in _PAIRS.items():
                problems = [difference(a, b) for a, b in pairs]
                prompts, answers = (
                    list(map(form.prompt, problems)),
                    [form.answer(p.answer) for p in problems],
                )
                merged = [ids is None for ids in answer_tokens(self.tokenizer, prompts, answers)]
                shown = merged.index(True) if any(merged) else 0
                alone, joint = encode(
                    self.tokenizer, [prompts[shown], prompts[shown] + answers[shown]]
                )
                yield {
                    "prompt": prompts[shown],
                    "kind": "template",
                    "template": form.name,
                    "sign": sign,
                    "merges": any(merged),
                    "ids": alone,
                    "tokens": self.pieces(alone),
                    "with_answer": self.pieces(joint),
                }

    def measure(self, writer: RunWriter) -> Results:
        splits, endings = list(self.splits()), list(self.endings())
        metrics = [
            Estimate(largest_single_token_number(self.tokenizer)).named("largest_single_token"),
            *(Estimate(len(row["ids"])).named("tokens", text=row["prompt"]) for row in splits),
            *(
                Estimate(int(row["merges"])).named(
                    "merges", template=row["template"], sign=row["sign"]
                )
                for row in endings
            ),
        ]
        return Results(under(metrics, model=self.settings.model), splits + endings)
