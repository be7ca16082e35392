"""Warnings on asking a model to subtract."""

from arithlens.datasets.rules import Rule
from arithlens.datasets.subtraction import difference, total
from arithlens.tasks.asking import Asking
from arithlens.tasks.subset import Subset


def subtraction_warnings(asking: Asking, subset: Subset, has_other_forms: bool) -> list[str]:
    """`has_other_forms` is whether a + b or -b + a is asked too."""
    rule = Rule.parse("a-b")
    warnings = asking.warnings(rule)
    trained_on = asking.source.trained_on
    if not trained_on:
        return warnings

    if has_other_forms and trained_on.rule == rule:
        warnings.append(
            "This model was fine-tuned on a - b alone, so a + b and -b + a are new to it."
        )
    if any(form.prompt(total(1, 2)) == form.prompt(difference(1, 2)) for form in asking.formats):
        warnings.append("This format shows no operator, so the model cannot tell a + b from a - b.")
    return warnings + subset.warnings(asking.source)
