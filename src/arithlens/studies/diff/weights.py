"""How far each part's weights moved."""

from arithlens.causal.grafts import Grafter
from arithlens.models.parts import member_at
from arithlens.models.quantised import quantisation_of
from arithlens.models.weight_change import WeightChange, weight_change
from arithlens.stats.metrics import Estimate, Metric


def weight_metrics(grafter: Grafter) -> list[Metric]:
    """Each part's change, and then that of the whole model. Quantised weights have none."""
    if quantisation_of(grafter.host.config) or quantisation_of(grafter.donor.config):
        return []
    head = grafter.host.get_output_embeddings()
    metrics = []
    total = WeightChange()
    for part, paths in grafter.paths.items():
        if grafter.is_tied:
            # Its matrix is counted with the embedding.
            paths = [path for path in paths if member_at(grafter.host, path) is not head]
        change = weight_change(grafter.host, grafter.donor, paths)
        metrics.append(Estimate(change.relative).named("weight_change", **vars(part)))
        total += change
    return [*metrics, Estimate(total.relative).named("total_weight_change")]
