import json
from pathlib import Path

import pytest

from arithlens import ArithlensError
from arithlens.datasets.labelled_file import read_labelled
from arithlens.datasets.labels import interpret, typed

CLEAN = 'prompt,label,group\n007,yes,g1\nNA,no,g1\n3 - 8 = ,yes,g2\n"a, ""b""; −\nc",no,g3\n'
EXPECTED = (
    ["007", "NA", "3 - 8 = ", 'a, "b"; −\nc'],
    ["yes", "no", "yes", "no"],
    ["g1", "g1", "g2", "g3"],
)
ONE = '{"prompt": "a", "label": 1}'


def delimited(by):
    return CLEAN.replace(", ", "\0").replace(",", by).replace("\0", ", ")


def read(content, name="file.csv", **columns):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    rows = read_labelled(
        Path(name), **{"text": "prompt", "label": "label", "group": None} | columns
    )
    return rows.prompts, rows.labels, rows.groups


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        delimited(";"),
        "sep=;\n" + delimited(";"),
        delimited("\t"),
        CLEAN.replace("prompt,label,group", " Prompt , LABEL,Group\xa0"),
        CLEAN.replace("g1\n", "g1\n\n,,\n") + "\n\n",
        "My prompts, December\n\n" + CLEAN,
        CLEAN.replace("g1\n", "g1,,\n").replace("yes", " yes "),
        CLEAN.replace("NA,no,g1", "NA,\uff4eo,g\uff11"),
        CLEAN.replace("g2\n", "g2\nprompt,label,group\n"),
    ],
    ids=range(13),
)
def test_files_as_spreadsheets_save_them(content):
    assert read(content) == EXPECTED


def test_json_lines_keep_their_spelling_and_columns_can_be_named():
    lines = '{"Q": 1.50, "y": true, "x": [1]}\r\n\n{"Q": "a\u2028b ", "y": 0}\n'
    assert read(lines, "f.jsonl", text="q", label="Y") == (
        ["1.50", "a\u2028b "],
        ["true", "0"],
        None,
    )


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        (CLEAN.replace("NA,no", "NA,"), "f.csv", "row 3: 'label' is missing"),
        ("title\n" + CLEAN.replace("g2", ""), "f.csv", "row 5: 'group' is missing"),
        (CLEAN.replace("3 - 8", "3,8"), "f.csv", "Row 4 has more cells"),
        (CLEAN.replace('c"', "c"), "f.csv", "Row 5 cannot be read"),
        (CLEAN.replace("label", "y"), "f.csv", "no column 'label'.*'prompt', 'y', 'group'"),
        (CLEAN.replace("group", "Label"), "f.csv", "Two columns"),
        (CLEAN.encode("utf-16"), "f.csv", "not UTF-8"),
        ("prompt,label\né,1".encode("cp1252"), "f.csv", "not UTF-8"),
        ("prompt,label\n", "f.csv", "rows of data"),
        ("prompt,label\n" + "x" * 200_000 + ",1", "f.csv", "Row 2 cannot be read"),
        ('{"prompt": "a", "label": null}', "f.jsonl", "record 1: 'label' is missing"),
        ('{"prompt": "a", "label": 1}\n\n{"prompt": "b"}', "f.jsonl", "line 3: 'label' is missing"),
        (
            '{"q": "a", "y": 1}\n{"q": "b"}',
            "f.jsonl",
            "no column 'prompt', 'label'.*'q', 'y'. Name",
        ),
        ('{"n": [{"x": 1}], "all": [{"q": 1}, {"q": 2}]}', "f.json", "records have 'q'. Name"),
        (f'{{"train": [{ONE}], "test": [{ONE}]}}', "f.json", "several lists .*'train', 'test'"),
        ('{"prompt": {"0": "a"}, "label": {"0": 1}}', "f.json", "whole columns.*'records'"),
        ('{"prompt": "a", "label": 1, "Label": 2}', "f.json", "Two columns are named 'label'"),
        ('{\n"examples": [\n{"prompt": "a",}]}', "f.json", "not a valid JSON text .*line 3"),
        (f"{ONE}\n{ONE[:-1]}", "f.jsonl", "Line 2 is not a valid"),
        (" \n", "f.json", "f.json is empty"),
        ('[{"prompt": "a", "label": 1}, 2]', "f.json", "Record 2 is not a JSON object"),
        ('[{"prompt": "a",\n"label": 1', "f.json", "not a valid JSON text .*line 2"),
        ('{\n"data": []\n}', "f.json", "no column 'prompt', 'label'; its records have 'data'"),
        ('{"prompt": ["a", "b"], "label": 1}', "f.jsonl", "'prompt' is a list"),
        (b"PK\x03\x04\0", "f.xlsx", "save it as CSV"),
        (b"PK\x03\x04\0", "renamed.csv", "save it as CSV"),
        ('{"prompt": "\\ud83d", "label": 1}', "f.jsonl", "The file is not a valid"),
    ],
    ids=range(27),
)
def test_faults_are_named(content, name, message):
    with pytest.raises(ArithlensError, match=message):
        read(content, name)


def labels_of(text, kind="auto"):
    labels = text.split("|")
    found, _ = interpret(labels, [f"row {row}" for row in range(len(labels))], kind)
    return found.classes, found.values.tolist()


def test_the_kind_of_label_is_guessed_and_can_be_overridden():
    assert labels_of("1.1|1.10", "classes") == (["1.1", "1.10"], [0, 1])
    assert labels_of("b|a|NA", "classes") == (["NA", "a", "b"], [2, 1, 0])
    assert labels_of("1|0|1.0") == (["0", "1"], [1, 0, 1])
    assert labels_of("10|9|−1") == (["−1", "9", "10"], [2, 1, 0])
    assert labels_of("10|9|−1", "number") == (None, [10, 9, -1])
    assert labels_of("0.5|1e2|3") == (None, [0.5, 100, 3])
    assert labels_of("0.5|1e2|3", "classes")[0] == ["0.5", "3", "1e2"]
    assert labels_of("|".join(map(str, range(11))))[0] is None


def test_long_integers_stay_distinct_classes():
    assert labels_of("90071992547409921|90071992547409922")[1] == [0, 1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a|a", "only one value"),
        ("1|1.0", "only one value"),
        ("1e200|2.5|3", "beyond a float"),
        ("1,5|2,5|3", "row 0, '1,5', is not a plain number"),
        ("1|2|NA", "row 2, 'NA', is not a plain number"),
        ("a|b|#N/A", "missing in row 2"),
        ("yes.|yes|no", "a full stop"),
        ("yes|no|NA", "missing value"),
        ("Yes|yes|no", "differ only in case"),
        ("|".join(f"c{i}" for i in range(101)), "more than 100 classes"),
    ],
    ids=range(10),
)
def test_doubtful_labels_are_refused(text, message):
    with pytest.raises(ArithlensError, match=message):
        labels_of(text)


def test_a_json_list_of_records_is_read_and_a_list_can_be_a_group():
    records = [
        {"prompt": "a", "label": [39.5], "group": [412, 733]},
        {"prompt": "b", "label": [2], "group": [412, 733]},
        {"prompt": "c", "label": [3], "group": [41, 2733]},
    ]
    for name, text in [
        ("f.json", json.dumps(records, indent=2)),
        ("f.jsonl", "\n".join(map(json.dumps, records))),
    ]:
        prompts, labels, groups = read(text, name)
        assert (prompts, labels) == (["a", "b", "c"], ["39.5", "2", "3"])
        assert groups[0] == groups[1] != groups[2]


EXAMPLES = [{"input": "2+2", "target": "4"}, {"input": "2+3", "target": "5"}]


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    "whole",
    [
        {"note": "…", "examples": EXAMPLES},
        {"keywords": ["sums"], "authors": [{"name": n} for n in "abc"], "examples": EXAMPLES},
        {"data": {"test": EXAMPLES}},
        {"input": "A sum", "target": "Its result", "examples": EXAMPLES},
    ],
)
def test_the_one_list_of_records_in_an_object_is_read(whole, indent):
    rows = read(json.dumps(whole, indent=indent), "f.json", text="input", label="target")
    assert rows == (["2+2", "2+3"], ["4", "5"], None)


def test_a_single_record_is_not_taken_for_a_wrapper():
    record = {"prompt": "a", "label": 1, "turns": [{"role": "user"}]}
    assert read(json.dumps(record), "f.jsonl") == (["a"], ["1"], None)


def test_a_label_stays_as_typed_where_another_form_would_mean_something_else():
    assert read("prompt,label\na,10²\nb,102\nc,½")[1] == ["10²", "102", "½"]


@pytest.mark.parametrize(
    ("classes", "values"),
    [
        (["−1", "10"], [-1, 10]),
        (["0.5", "3"], [0.5, 3.0]),
        (["FALSE", "true"], [False, True]),
        (["007", "8"], ["007", "8"]),
        (["1.1", "1.10"], ["1.1", "1.10"]),
    ],
)
def test_classes_have_the_type_that_they_spell(classes, values):
    assert [(type(v), v) for v in typed(classes)] == [(type(v), v) for v in values]
