import json
import math

import pytest

from autotuned import ArgumentError, BatchNormProblem, ConvProblem
from autotuned.workloads import json_reader, lines, workload
from autotuned.workloads.read import read_workloads

CONV = ConvProblem(input=(2, 4, 8, 8), weight=(4, 2, 2, 2), groups=2, padding="same", activation="elu", scale=0.5)
NORM = BatchNormProblem(input=(2, 4), direction="backward", weight=False)
MIXED = "MIOpenDriver convfp16 -n 8 -I NHWC\nMIOpenDriver bnormfp16 -m 1 -r 1\nMIOpenDriver bnormfp16 -m 1 -b 1\n"


@pytest.mark.parametrize(
    ("model", "layers", "parameters", "multiply_adds"),
    # torchvision's published totals, less the classifier's.
    [
        ("resnet50", 53, 25_557_032 - 2_049_000, 4.089e9 - 2.048e6),
        ("mobilenet_v2", 52, 3_504_872 - 1_281_000, 0.2995e9),
    ],
)
def test_the_models_are_torchvisions(model, layers, parameters, multiply_adds):
    posed = [item.problem for item in read_workloads([model]).items for _ in range(item.count)]
    convs = [problem for problem in posed if problem.group == "conv" and problem.direction == "forward"]
    norms = [problem for problem in posed if problem.group == "batch_norm"]
    assert (len(convs), len(norms), len(posed)) == (layers, 2 * layers, 5 * layers - 1)
    assert sum(math.prod(conv.weight) + 2 * conv.weight[0] for conv in convs) == parameters
    work = sum(math.prod(conv.weight) * math.prod(conv.output[2:]) for conv in convs)
    assert work == pytest.approx(multiply_adds, rel=2e-3)
    assert all(norm.training for norm in norms)
    assert [problem.direction for problem in posed if problem.input[1] == 3] == ["forward", "backward_weight"]


def test_options_replace_what_the_file_says(problems):
    found = problems(MIXED, batch=3, dtype="float32", layout="NCHW", allow_tf32=False, bias=True)
    assert {(problem.input[0], problem.dtype, problem.layout) for problem in found} == {(3, "float32", "NCHW")}
    assert [(problem.bias, problem.allow_tf32) for problem in found[:3]] == [(True, False), *[(False, False)] * 2]


@pytest.mark.parametrize(
    ("wanted", "kept"),
    [
        ("forward", "forward forward"),
        ("backward_data", "backward_data"),
        ("backward", "backward_data backward_weight backward"),
    ],
)
def test_directions_select(problems, wanted, kept):
    assert [problem.direction for problem in problems(MIXED, directions=frozenset([wanted]))] == kept.split()


def test_problems_that_an_option_makes_equal_are_merged(read):
    assert [item.count for item in read("conv -F 1 -n 1\nconv -F 1 -n 2", batch=4).items] == [2]


@pytest.mark.parametrize(
    "arrange",
    [
        lambda both: "\n".join(map(json.dumps, both)),
        lambda both: json.dumps({"device": "cpu", "problems": [{"problem": one} for one in both]}, indent=2),
        lambda both: json.dumps(
            [
                {"id": "12ab", "group": "conv", "problem": both[0]},
                {"group": "blur", "problem": {"input": 3}},
                {"group": "batch_norm", "problem": both[1]},
            ]
        ),
    ],
)
def test_json_as_the_commands_print_it(problems, arrange):
    assert problems(arrange([CONV.stored_fields(), NORM.stored_fields()])) == [CONV, NORM]


def test_json_sizes_may_end_in_point_zero(problems):
    assert problems('{"input": [2.0, 4.0], "direction": "backward", "weight": false}') == [NORM]


def test_an_empty_problem_is_skipped(read):
    found = read('{"input": [0, 4, 8, 8], "weight": [4, 4, 1, 1]}')
    assert (found.items, found.skipped) == ([], {"problems with an empty tensor": 1})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"input": [2, 4]}\n\n{"input": [2, 4], "colour": 1}', "work:3: .* 'colour'"),
        ('{"input": [2, 4]}\n{"input": [2, ', "work:2: this is not valid JSON"),
        ('[{"input": [2, 4]}, 7]', "work:1: entry 2: a problem is an object"),
        ('{"input": ' + "[" * 100_000, "work:1: this is not valid JSON"),
        ('// my layers\n{"input": [2, 4]}', "work:1: this is not valid JSON .* no comments"),
        ('{"input": [2.5, 4]}', "work:1: input .* 2.5"),
    ],
    ids=["field", "cut", "entry", "deep", "comment", "fraction"],
)
def test_bad_json(read, content, message):
    with pytest.raises(ArgumentError, match=message):
        read(content)


@pytest.mark.parametrize(
    ("module", "limit", "content"),
    [
        (lines, "LONGEST_LINE", "x" * 200),
        (json_reader, "LARGEST_TEXT", '{"input": [2, 4]}\n' * 20),
        (workload, "MOST_PROBLEMS", "".join(f"conv -n {batch}\n" for batch in range(1, 50))),
    ],
    ids=["line", "json", "problems"],
)
def test_input_past_a_limit_is_refused(read, monkeypatch, module, limit, content):
    monkeypatch.setattr(module, limit, 100)
    with pytest.raises(ArgumentError, match="passes the limit"):
        read(content)


def test_a_missing_file_lists_the_models():
    with pytest.raises(ArgumentError, match=r"resnet51: No such file .* resnet50, mobilenet_v2"):
        read_workloads(["resnet51"])
