"""The double proves something only as long as it refuses what MIOpen refuses."""

from ctypes import byref, c_float, c_int, c_size_t, c_uint64, c_void_p, create_string_buffer
from types import SimpleNamespace

import pytest

GEMM, GEMM_SOLUTION, BAD_PARM = 0, 91, 3
NBYTES = 4096


def made(create, *arguments):
    pointer = c_void_p()
    assert create(byref(pointer), *arguments) == 0
    return pointer


def integers(*values):
    return (c_int * len(values))(*values)


@pytest.fixture
def miopen(double):
    """A 1x1 convolution of one element, set up by hand."""
    library = double.library
    tensor, conv = made(library.miopenCreateTensorDescriptor), made(library.miopenCreateConvolutionDescriptor)
    library.miopenSetTensorDescriptor(tensor, 1, 4, integers(1, 1, 1, 1), integers(1, 1, 1, 1))
    library.miopenInitConvolutionNdDescriptor(conv, 2, integers(0, 0), integers(1, 1), integers(1, 1), 0)
    x, w, y, workspace = (made(library.hipMalloc, c_size_t(NBYTES)) for _ in range(4))
    return SimpleNamespace(
        library=library,
        handle=made(library.miopenCreateWithStream, None),
        inputs=(tensor, x, tensor, w, conv),
        output=(tensor, y),
        workspace=workspace,
    )


def test_an_algorithm_runs_only_on_the_handle_that_found_it(miopen):
    def forward(handle):
        one, zero = byref(c_float(1)), byref(c_float(0))
        scratch = miopen.workspace, c_size_t(NBYTES)
        return miopen.library.miopenConvolutionForward(
            handle, one, *miopen.inputs, GEMM, zero, *miopen.output, *scratch
        )

    assert forward(miopen.handle) != 0
    results = 1, byref(c_int()), create_string_buffer(16)
    find = miopen.library.miopenFindConvolutionForwardAlgorithm
    assert find(miopen.handle, *miopen.inputs, *miopen.output, *results, miopen.workspace, c_size_t(NBYTES), 0) == 0
    assert forward(miopen.handle) == 0
    assert forward(made(miopen.library.miopenCreateWithStream, None)) != 0


def test_a_solution_must_be_known_and_have_its_workspace_on_the_device(miopen):
    def immediate(workspace=miopen.workspace, nbytes=NBYTES, solution=GEMM_SOLUTION):
        return miopen.library.miopenConvolutionForwardImmediate(
            miopen.handle, *miopen.inputs, *miopen.output, workspace, c_size_t(nbytes), c_uint64(solution)
        )

    assert immediate() == 0
    assert immediate(nbytes=4) == immediate(nbytes=NBYTES + 1) == BAD_PARM
    assert immediate(None) == immediate(None, 0) == immediate(create_string_buffer(NBYTES)) == BAD_PARM
    assert immediate(solution=1234) == BAD_PARM


def test_a_policy_lies_between_1_and_5(miopen):
    statuses = [miopen.library.miopenSetTuningPolicy(miopen.handle, policy) for policy in range(7)]
    assert statuses == [BAD_PARM, 0, 0, 0, 0, 0, BAD_PARM]


def test_descriptors_are_counted_and_destroyed_once(double):
    tensor = made(double.library.miopenCreateTensorDescriptor)
    assert double.events()["live descriptors"] == 1
    assert [double.library.miopenDestroyTensorDescriptor(tensor) for _ in range(2)] == [0, BAD_PARM]
    assert double.events()["live descriptors"] == -1
