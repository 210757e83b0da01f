import pytest
from click.testing import CliRunner

from tools.check_abi import main

HEADER = """
#include <stddef.h>
typedef enum { demoOk = 0, demoBusy = 7 } demoStatus_t;
#define DEMO_LIMIT 12
typedef struct demoHandle* demoHandle_t;
typedef struct { float time; size_t bytes; demoStatus_t status; int spare[4]; } demoResult_t;
demoStatus_t demoRun(demoHandle_t handle, const size_t* bytes, double eps, demoResult_t* result);
demoStatus_t demoFree_v2(void* address);
#define demoFree demoFree_v2
"""
PXD = """
cdef enum:
    demoBusy = 7

ctypedef struct demoResult_t:
    float time
    size_t bytes
    int status
    char _rest[16]

ctypedef int (*demoRun_t)(void* handle, size_t* bytes, double eps, demoResult_t* result) noexcept nogil
ctypedef int (*demoFree_v2_t)(void* address) noexcept nogil
"""
CONSTANTS = "DEMO_LIMIT = 12\n"


@pytest.fixture
def check(tmp_path):
    def run(right="", wrong="", *options, header=HEADER):
        files = {"pyx/nvrtc_abi.pxd": PXD, "autotuned/devices/nvrtc/abi.py": CONSTANTS}
        files = {name: text.replace(right, wrong) for name, text in files.items()}
        for name, text in (files | {"include/nvrtc.h": header}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        return CliRunner().invoke(main, ["nvrtc", f"{tmp_path}/include", f"--project={tmp_path}", *options])

    return run


def test_equivalent_declarations_agree(check):
    result = check()
    assert (result.exit_code, result.output) == (0, "nvrtc: 8 of 8 declarations agree with the header\n")


@pytest.mark.parametrize(
    ("right", "wrong", "complaint"),
    [
        ("double eps", "float eps", "demoRun: the signature differs"),
        ("double eps", "size_t eps", "demoRun: the signature differs"),
        ("double eps, ", "", "demoRun: the signature differs"),
        ("size_t* bytes", "int* bytes", "demoRun: the signature differs"),
        ("void* handle", "int handle", "demoRun: the signature differs"),
        ("int (*demoRun_t)", "void (*demoRun_t)", "demoRun: the signature differs"),
        ("demoFree_v2_t", "demoFree_t", "demoFree: #error the header makes it a macro"),
        ("float time", "int time", "demoResult_t.time: the offset or the type differs"),
        ("float time\n    size_t bytes", "size_t bytes\n    float time", "demoResult_t.bytes: the offset"),
        ("_rest[16]", "_rest[24]", "demoResult_t: the size"),
        ("demoBusy = 7", "demoBusy = 6", "demoBusy: the value is not 6"),
        ("DEMO_LIMIT = 12", "DEMO_LIMIT = 13", "DEMO_LIMIT: the value is not 13"),
    ],
)
def test_a_planted_mistake_is_caught_even_in_an_older_header(check, right, wrong, complaint):
    result = check(right, wrong, "--older")
    assert result.exit_code == 1
    assert complaint in result.output


def test_an_unknown_name_fails_unless_the_header_is_an_older_one(check):
    results = [check("demoRun_t", "demoLaunch_t", *options) for options in ([], ["--older"])]
    assert [result.exit_code for result in results] == [1, 0]
    assert all("demoLaunch: the header lacks it" in result.output for result in results)


def test_a_header_that_does_not_compile_proves_nothing(check):
    result = check("", "", "--older", header='#include "absent.h"\n')
    assert result.exit_code == 1
    assert "does not compile" in result.output and "absent.h" in result.output
