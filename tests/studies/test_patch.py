import pytest

import arithlens
from arithlens.errors import ArithlensError
from arithlens.models.tokens import largest_single_token_number
from arithlens.report.summary import one
from arithlens.studies.patch.run import PatchStudy
from arithlens.studies.patch.settings import PatchSettings


def test_patching_moves_the_sign_and_a_same_sign_source_does_not(subtractor):
    run = arithlens.patch(model=subtractor.path)
    assert run.info["tokens"] == {"plain": ["{a}", "{a}", "-", "{b}", "{b}", "="]}
    gap = one(run.metrics, "margin_gap", series="swapped").value
    last = {"layer": 3, "token": 5}
    assert gap > 5
    assert one(run.metrics, "margin_change", series="swapped", **last).value == pytest.approx(gap)
    assert one(run.metrics, "absolute_change", series="same_sign", **last).value < gap / 3
    assert one(run.metrics, "absolute_change", series="swapped", layer=0, token=5).value < 1e-4


def test_patching_lines_operands_up_as_they_split_in_the_prompt():
    backwards = "Take {b} from {a} ({op}):"
    study = PatchStudy(PatchSettings(model="gpt2", subset="100-999", templates=("2", backwards)))
    assert "{a}{a} -{b}{b} =" in "".join(study.by_template["2"].labels)
    assert study.by_template[backwards].labels[:4] == ["Take", "{b}", "{b}", " from"]
    assert largest_single_token_number(study.model.tokenizer) == 361


@pytest.mark.parametrize(
    ("options", "message"), [({"layers": [4]}, "from 0 to 3"), ({"subset": "9-11"}, "line up")]
)
def test_bad_settings_are_explained(options, message):
    with pytest.raises(ArithlensError, match=message):
        arithlens.patch(model="tiny", **options)
