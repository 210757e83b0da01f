from pathlib import Path

import pytest

from autotuned import ArgumentError, ConvProblem
from autotuned.workloads.read import read_workloads

DIRECTIONS = ["forward", "backward_data", "backward_weight"]
CLEAN = "name,n,c,h,w,k,r,s,stride,pad,dtype\nfirst,2,1024,9,7,6,3,1,2,1,bfloat16\n"
MEANT = [
    ConvProblem(input=(2, 1024, 9, 7), weight=(6, 1024, 3, 1), stride=2, padding=1, dtype="bfloat16", direction=way)
    for way in DIRECTIONS
]


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "sep=;\n" + CLEAN.replace(",", ";").replace(";2;1;", ";2,0;1,00;"),
        CLEAN.replace(",", "\t").replace("1024", "1\u00a0024"),
        CLEAN.replace(",", " , ").upper().rstrip(),
        CLEAN.replace("1024", '"1,024"').replace(",9,", ",9.0,").replace("bfloat16", "BF16"),
        "Layers of my model,,\n\n" + CLEAN.replace("\n", ",\n") + ",,,,\n# a remark\nTotal,2,1024,9,7,6,3,1,2,1,,\n",
        CLEAN + CLEAN,
        "# sizes: n, c, h, w, k\n" + CLEAN,
        CLEAN.replace(",2,1,bf", ',"(2, 2)",1x1,torch.bf'),
        CLEAN.replace("first", "caf\xe9").encode("latin-1"),
        "s,r,k,w,h,c,batch,dtype,Padding,stride,d,groups\n1,3,6,7,9,1024,2,bfloat16,1,2,,\n",
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(problems, saved):
    assert problems(saved) == MEANT


def test_every_column(problems):
    header = "n,c,d,h,w,k,t,r,s,stride,stride_w,pad_h,dilation,output_padding_d,groups,layout,transposed,bias,direction"
    assert problems(f"{header}\n1,4,5,6,7,6,1,2,3,2,3,1,2,1,2,NDHWC,yes,TRUE,forward") == [
        ConvProblem(
            input=(1, 4, 5, 6, 7),
            weight=(4, 3, 1, 2, 3),
            stride=(2, 2, 3),
            padding=(0, 1, 0),
            dilation=2,
            output_padding=(1, 0, 0),
            groups=2,
            layout="NDHWC",
            transposed=True,
            bias=True,
        )
    ]


def test_one_dimension_and_same_padding(problems):
    assert problems("n,c,w,k,s,pad,direction\n1,2,9,4,3,same,backward") == [
        ConvProblem(input=(1, 2, 9), weight=(4, 2, 3), padding=1, direction=way) for way in DIRECTIONS[1:]
    ]


def test_a_value_for_each_axis_in_one_cell(problems):
    found = problems(
        'n,c,h,w,k,r,s,stride,pad,direction\n1,2,9,9,4,3,3,"[2, 1]",0x1,forward\n1,2,,9,4,,3,"(3,)",,forward'
    )
    assert [(problem.stride, problem.padding) for problem in found] == [((2, 1), (0, 1)), ((3,), (0,))]


def test_duplicates_are_counted_under_the_first_name(read):
    workload = read("name,n,c,w,k,s,time_us\na,1,2,9,4,3,1.5\nb,1,2,9,4,3,2.5\n")
    assert [(item.name, item.count) for item in workload.items] == [("a", 2)] * 3
    assert workload.ignored_columns == ["time_us"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "\nb,2,x,9,7,6,3,1,2,1,", "work:4: c is 'x'"),
        (CLEAN.replace("1024", "1.000"), "work:2: c is '1.000'"),
        (CLEAN.replace("1024", "2.5"), "work:2: c is '2.5'"),
        (CLEAN.replace("1024", "0"), "work:2: c is '0'.* at least 1"),
        (CLEAN.replace(",2,1,", ",0,1,"), "work:2: stride is '0'"),
        (CLEAN.replace(",9,", ",,"), "work:2: h is empty"),
        (CLEAN.replace(",3,1,", ",30,1,"), "work:2: .* leaves no output"),
        (CLEAN.replace("bfloat16", "int8"), "work:2: dtype is 'int8'"),
        (CLEAN.replace(",bfloat16", ""), "work:2: the row has 10 cells and the header 11"),
        (CLEAN.replace("first", '"first'), "work:2: .* quotes"),
        (CLEAN.replace("stride", "strides"), "work:1: the column 'strides' is unknown; call it stride"),
        (CLEAN.replace("stride", "Vertical Stride"), "work:1: the column 'vertical_stride' .*stride_h"),
        (CLEAN.replace("stride", "u"), "work:1: the column 'u' is unknown; call it stride"),
        (CLEAN.replace("dtype", "data type"), "work:1: the column 'data_type' is unknown; call it dtype"),
        (CLEAN.replace(",2,1,", ",2x2x2,1,"), "work:2: stride is '2x2x2'; give one number, or one for each of h, w"),
        ("n,c,w,k,s,pad,pad_w\n1,4,9,6,3,same,0", "work:2: pad is same and pad_w is '0'"),
        (CLEAN.replace("stride", "n"), "work:1: the header has the column n twice"),
        (CLEAN.replace(",k,", ",filters,"), "work:1: the header has no column k"),
        ("n,c,w,k,s\n#REF!,4,9,6,3", "work:2: n is '#REF!'"),
        ("n,c,w,k,s,groups\n1,4,9,6,3,4", "work:2: groups is 4; it must divide"),
        (CLEAN.encode("utf-16"), "work is not UTF-8 text"),
        (CLEAN.splitlines()[0], "work holds no problems"),
        ("Give it MIOpenDriver commands or a table.", "work holds no problems"),
        ("", "work holds no problems"),
    ],
)
def test_bad_input_is_named_with_its_line(read, content, message):
    with pytest.raises(ArgumentError, match=message):
        read(content)


def test_the_benchmarks_workload():
    items = read_workloads([str(Path(__file__).parents[2] / "tools/mixed.csv")]).items
    assert len(items) == 72
    assert next(str(item.problem) for item in items if item.name == "unet3d") == (
        "conv forward x=2x32x64x64x64 w=32x32x3x3x3 padding=1 bfloat16 NCDHW"
    )
