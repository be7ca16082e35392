"""What a run stores of its circuits: metrics, predictions, details and arrays."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from arithlens.causal.patterns import mean_patterns
from arithlens.datasets.pairs import Pair
from arithlens.files import Record
from arithlens.models.loading import LanguageModel
from arithlens.runs.writer import RunWriter
from arithlens.sites import HEAD, NEURON, Site, SiteGrid
from arithlens.stats.metrics import Metric, under
from arithlens.studies.circuit.behaviour import Behaviour
from arithlens.studies.circuit.faithfulness import Faithfulness
from arithlens.studies.circuit.places import Place
from arithlens.studies.circuit.site_effects import Effects, SiteEffects, largest_first
from arithlens.studies.circuit.tasks import commonest_length

_PATTERN_HEADS = 4
_PATTERN_TOKENS = 20


@dataclass(frozen=True)
class PlaceResult:
    """What was measured at one place."""

    place: Place
    behaviour: Behaviour
    has_shares: bool
    """Whether its gap is clear enough to be shared out among the sites."""
    effects: Effects
    faithfulness: Faithfulness | None
    metrics: list[Metric]


def rule_metrics(
    by_place: Sequence[PlaceResult], behaviour: Behaviour, site_effects: SiteEffects
) -> list[Metric]:
    """The metrics of all the places pooled, and then of each. `behaviour` has all their pairs."""
    has_shares = all(result.has_shares for result in by_place)
    effects = {grid: _pooled(by_place, grid) for grid in by_place[0].effects}
    metrics = [*behaviour.metrics(), *site_effects.metrics(effects, behaviour, has_shares)]
    faithfulness = [result.faithfulness for result in by_place if result.faithfulness]
    if len(faithfulness) == len(by_place):
        metrics += Faithfulness.pooled(faithfulness).metrics()
    for result in by_place:
        metrics += under(result.metrics, place=result.place.number)
    return metrics


def rule_predictions(by_place: Sequence[PlaceResult]) -> list[Record]:
    predictions = []
    for result in by_place:
        place = {"place": result.place.number}
        predictions += [row | place for row in result.behaviour.predictions()]
    return predictions


def describe_place(result: PlaceResult, model: LanguageModel) -> Record:
    """Its entry in run.json."""
    return {
        "place": result.place.number,
        "name": result.place.name,
        "has_shares": result.has_shares,
        "tokens": token_labels(result.place.pairs, model),
    }


def token_labels(pairs: Sequence[Pair], model: LanguageModel) -> list[str]:
    """The text of each token of one base, in braces where the prompts of its length differ."""
    length = commonest_length(pairs)
    prompts = [pair.base.tokens for pair in pairs] + [pair.source.tokens for pair in pairs]
    by_position = np.array([prompt for prompt in prompts if len(prompt) == length]).T
    labels = []
    for tokens in by_position.tolist():
        text = str(model.tokenizer.decode(tokens[:1]))
        varies = len(set(tokens)) > 1
        labels.append("{" + text.strip() + "}" if varies else text)
    return labels


def save_arrays(writer: RunWriter, by_place: Sequence[PlaceResult], model: LanguageModel) -> None:
    """Save every neuron's effect, and the top heads' attention, which runs the model once more."""
    for grid in by_place[0].effects:
        if grid.component == NEURON:
            writer.save("neurons", **_neuron_effects(by_place, grid))
        if grid.component == HEAD:
            patterns = _patterns(by_place, grid, model)
            if patterns:
                writer.save("patterns", **patterns)


def _pooled(by_place: Sequence[PlaceResult], grid: SiteGrid) -> NDArray:
    return np.vstack([result.effects[grid] for result in by_place])


def _neuron_effects(by_place: Sequence[PlaceResult], grid: SiteGrid) -> dict[str, NDArray]:
    """Every neuron's mean effect as [block, neuron]: over all pairs, and at each place."""
    by_name = {"effect": _pooled(by_place, grid)}
    for result in by_place:
        if result.place.number:
            by_name[f"effect-{result.place.number}"] = result.effects[grid]
    return {name: effects.mean(0).reshape(grid.layers, -1) for name, effects in by_name.items()}


def _patterns(
    by_place: Sequence[PlaceResult], grid: SiteGrid, model: LanguageModel
) -> dict[str, NDArray]:
    """Each place's top heads as [head, (block, index)], and their mean attention."""
    arrays = {}
    for result in by_place:
        heads = _top_heads(result.effects[grid], grid)
        length = commonest_length(result.place.pairs)
        bases = [pair.base.tokens for pair in result.place.pairs if len(pair.base.tokens) == length]
        attention = mean_patterns(model, bases, heads, _PATTERN_TOKENS)
        if attention is not None:
            suffix = "" if result is by_place[0] else f"-{result.place.number}"
            arrays[f"heads{suffix}"] = np.array([(head.layer, head.index) for head in heads])
            arrays[f"attention{suffix}"] = attention
    return arrays


def _top_heads(effects: NDArray, grid: SiteGrid) -> list[Site]:
    """The heads with the largest effects, each once though it may have a site at every token."""
    sites = (grid[number] for number in largest_first(effects))
    heads = dict.fromkeys(Site(site.layer, component=HEAD, index=site.index) for site in sites)
    return list(heads)[:_PATTERN_HEADS]
