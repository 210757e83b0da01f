import tracemalloc
from pathlib import Path

import pytest

from autotuned import ArgumentError, BatchNormProblem, ConvProblem
from autotuned.workloads.read import read_workloads

PREFIX = "MIOpen(HIP): Command [LogCmdConvolution] ./bin/MIOpenDriver "
SHORT = "convfp16 -n 2 -c 4 -H 9 -W 7 -k 6 -y 3 -x 1 -p 1 -q 0 -u 2 -v 1 -l 2 -j 1 -m conv -g 2 -F 1"
LONG = (
    "convfp16 --batchsize 2 --in_channels 4 --in_h 9 --in_w 7 --out_channels 6 --fil_h 3 --fil_w 1 --pad_h 1 "
    "--conv_stride_h 2 --dilation_h 2 --group_count 2 --forw 1 --conv_stride_d 0 --dilation_d 0 --in_d 1"
)
MEANT = {
    "input": (2, 4, 9, 7),
    "weight": (6, 2, 3, 1),
    "padding": (1, 0),
    "stride": (2, 1),
    "dilation": (2, 1),
    "groups": 2,
    "dtype": "float16",
}
PUBLIC = Path(__file__).parents[3] / "shared/workloads/public"


@pytest.mark.parametrize(
    "line",
    [
        SHORT,
        f"MIOpenDriver {LONG}",
        f"[rank3]: {PREFIX}{SHORT} -t 1 -V 0 -S 85 -i 20\r\n",
        f'"C:\\rocm\\MIOpenDriver.exe" {SHORT} > out.txt 2>&1',
        f"MIOpenDriver {SHORT} | tee log  # the slow one",
        f"\x1b[32m{PREFIX}{SHORT}\x1b[0m\n",
        f'{{"log":"{PREFIX}{SHORT}\\n","stream":"stderr"}}\n',
        "MIOpenDriver " + SHORT.replace("-H 9", "'-H' \"9\" -\\! 1 -d 'my data'"),
        f'"$DRIVER" {SHORT}',
        f"MIOpenDriver {SHORT} -J 1 -~ 2 -N 1",
        f"MIOpenDriver {SHORT}  86.4 (-13.7%)",
        f"{SHORT}\t0.35 ms -> 0.31 ms",
        f"{SHORT} -13.7%",
        f"{SHORT},86.4,75.0",
        f"root@node:/opt/rocm/bin# ./MIOpenDriver {SHORT}",
        f"$ {SHORT}",
        f"12. {SHORT}",
        f"- `{SHORT}`",
        f"| command | us |\n|---|---|\n| {SHORT} | 86.4 |",
        f"sizes are n, c, h, w, k\n{PREFIX}{SHORT}\n",
        f"# MIOpenDriver conv; MIOpenDriver conv\nMIOpenDriver {SHORT} # slow; MIOpenDriver conv",
        "#!/bin/sh\n# MIOpenDriver conv -n 5\nMIOpenDriver " + SHORT.replace(" -k", " \\\n  -k"),
    ],
)
def test_a_command_wherever_it_stands(problems, line):
    assert problems(line) == [ConvProblem(**MEANT)]


@pytest.mark.parametrize(
    ("flags", "fields"),
    [
        ("--out_layout NHWC", {"layout": "NHWC"}),
        ("-b 1", {"bias": True}),
        ("-m trans -Y 1", {"transposed": True, "weight": (4, 3, 3, 1), "output_padding": (1, 0)}),
        ("-l 1 -z valid", {"dilation": 1, "padding": 0}),
        ("-l 1 -y 5 -z same", {"dilation": 1, "weight": (6, 2, 5, 1), "padding": (2, 0)}),
        (
            "-_ 3 -! 8 -@ 2 -$ 1 -# 3 -^ 1",
            {
                "input": (2, 4, 8, 9, 7),
                "weight": (6, 2, 2, 3, 1),
                "padding": (1, 1, 0),
                "stride": (3, 2, 1),
                "dilation": (1, 2, 1),
            },
        ),
    ],
)
def test_convolution_flags(problems, flags, fields):
    assert problems(f"MIOpenDriver {SHORT} {flags}") == [ConvProblem(**MEANT | fields)]


def test_several_commands_on_a_line(problems):
    line = "MIOpenDriver conv -F 1 -n 1; MIOpenDriver conv -F 1 -n 2 && ./MIOpenDriver conv -& 1 -F 1 -n 3"
    assert [problem.input[0] for problem in problems(line)] == [1, 2, 3]


def test_pedantic_math_rules_out_tf32(problems):
    assert [problem.allow_tf32 for problem in problems("conv -F 1 -M 0\nconv -F 1 -M 1")] == [True, False]


def test_the_log_gives_one_groups_channels_of_a_transposed_convolution(problems):
    assert problems(f"{PREFIX}{SHORT} -m trans -k 3\n") == problems(f"MIOpenDriver {SHORT} -m trans -k 6\n")


@pytest.mark.parametrize(
    ("mask", "directions"),
    [
        ("", "forward backward_data backward_weight"),
        ("-F 0", "forward backward_data backward_weight"),
        ("-F 2", "backward_data"),
        ("-F 5", "forward backward_weight"),
    ],
)
def test_the_direction_mask(problems, mask, directions):
    assert [problem.direction for problem in problems(f"MIOpenDriver conv -n 1 {mask}")] == directions.split()


@pytest.mark.parametrize(
    ("flags", "fields"),
    [
        ("-m 1 --forw 1 -b 0 -s 1 -r 1 --layout NHWC", {"training": True, "layout": "NHWC"}),
        ("-M 1 --forw 1 -b 0 -s 1", {"training": True, "running_stats": False}),
        ("-m 1 -I 0 --forw 2 -b 0", {}),
        ("-m 1 -D 3 --forw 0 -b 1 -s 1", {"direction": "backward", "input": (2, 4, 3, 5, 6)}),
        ("-m 0 --forw 2", {"input": (2, 120)}),
    ],
)
def test_batch_norm(problems, flags, fields):
    meant = BatchNormProblem(**{"input": (2, 4, 5, 6), "dtype": "bfloat16"} | fields)
    assert problems(f"{PREFIX}bnormbfp16 -n 2 -c 4 -H 5 -W 6 {flags}\n") == [meant]


def test_float32_has_two_verbs(problems):
    assert problems("convfp32 -F 1") == problems("conv -F 1") != []


@pytest.mark.parametrize("program", ["", "./bin/MIOpenDriver "])
def test_other_verbs_are_skipped_under_their_own_names(read, program):
    workload = read(f"{program}layernormfp16 --input 32x768 -F 1\n{program}gemm -m 64 -n 64 -k 64\n")
    assert (workload.items, workload.skipped) == ([], {"layernormfp16 commands": 1, "gemm commands": 1})


@pytest.mark.parametrize("line", [f"# ./bin/MIOpenDriver {SHORT}", f"# {SHORT}"])
def test_commands_behind_a_root_prompt_are_said_to_be_comments(read, line):
    with pytest.raises(ArgumentError, match="work:2: the commands begin with #, and were taken for comments"):
        read(f"# MIOpenDriver is slow here\n{line}\n{line}\n")
    assert read(f"{line}\n{SHORT}").skipped == {"commands that begin with #, taken for comments": 1}


def test_a_shell_command_of_a_verbs_name_is_not_the_drivers(read):
    with pytest.raises(ArgumentError, match="holds no problems"):
        read("cat -n train.log\n")


def test_repeats_are_merged_and_the_rest_is_counted(read):
    others = ["epoch 1", f"{PREFIX}pool -M 0", f"{PREFIX}convint8 -n 1", "sh: no MIOpenDriver here", "bnorm -f 3", ""]
    workload = read("\n".join([PREFIX + SHORT, *others, PREFIX + SHORT, LONG]))
    assert [item.count for item in workload.items] == [3]
    assert workload.skipped == {
        "other lines": 2,
        "pool commands": 1,
        "convint8 commands": 1,
        "fused, cast or vectorised commands": 1,
    }


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("conv -n two\n", "--batchsize is 'two'"),
        ('conv "$@"\n', "'.@' stands where a flag"),
        ("conv -u 0\n", "--conv_stride_h is '0'"),
        ("conv -n 1 -c\n", "the flag -c has no value"),
        ("conv -n -c 3\n", "the flag -n has no value"),
        ("conv --padh 1\n", "'--padh' stands where a flag"),
        ("conv -H 7 7 -k 3\n", "'7' stands where a flag"),
        ("conv -F 8\n", "--forw is '8'"),
        ("conv -c 3 -g 2\n", "groups is 2"),
        ("conv -I CHWN\n", "layout is 'CHWN'"),
        ("conv -n 1 -c 12", "the log ends in the middle"),
    ],
)
def test_a_bad_command_is_named_with_its_line(read, command, message):
    with pytest.raises(ArgumentError, match=f"work:61: {message}"):
        read("noise\n" * 60 + PREFIX + command)


def test_memory_does_not_grow_with_the_log(tmp_path):
    def peak(repeats):
        path = tmp_path / "log"
        path.write_text("".join(f"step {step}\n{step} {PREFIX}{SHORT}\n" for step in range(repeats)))
        tracemalloc.start()
        try:
            assert read_workloads([str(path)]).items[0].count == repeats
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(20_000) < peak(200) + 50_000


@pytest.mark.skipif(not PUBLIC.is_dir(), reason="the public workloads are not beside the checkout")
@pytest.mark.parametrize(
    ("name", "distinct", "posed"),
    [
        ("deepbench_training.csv", 270, 282),
        ("miopen_resnet50.txt", 131, 150),
        ("miopen_flux.txt", 12, 12),
        ("miopen_wan2_2.txt", 65, 65),
    ],
)
def test_public_workloads(name, distinct, posed):
    items = read_workloads([str(PUBLIC / name)]).items
    assert (len(items), sum(item.count for item in items)) == (distinct, posed)
