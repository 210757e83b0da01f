"""Bad input gets an error that names the argument and the cure; nothing runs, and nothing is stored."""

import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode

import autotuned as at
from autotuned.devices.registry import present_devices


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


def read_only(array):
    array.flags.writeable = False
    return array


def freed(tensor):
    """As FSDP leaves a parameter between its uses."""
    tensor.untyped_storage().resize_(0)
    return tensor


X, W, Y, VECTOR = ones(2, 4, 6, 6), ones(8, 4, 3, 3), ones(2, 8, 4, 4), ones(4)
PROBLEM = at.ConvProblem(input=X.shape, weight=W.shape)
SQUARE = ones(4, 4, 1, 1)


def conv(x=X, w=W, **options):
    return lambda: at.conv(x, w, **options)


def norm(x=X, mean=VECTOR, variance=VECTOR, **options):
    return lambda: at.batch_norm(x, mean, variance, **options)


def execute(*operands, **options):
    return lambda: at.Handle("cpu").execute(PROBLEM, *operands, **options)


# What each message must say, as a pattern: the argument, then the cure.
BAD_VALUES = {
    r"input \(x\) has 5 channels.*needs 4": conv(x=ones(2, 5, 6, 6)),
    r"input \(x\).*3 to 5 dimensions": conv(x=ones(4, 6)),
    r"weight \(w\).*as many dimensions": conv(w=ones(8, 4, 3)),
    r"weight \(w\).*no output.*change the padding": conv(w=ones(8, 4, 7, 7)),
    r"weight \(w\).*at least one filter": conv(w=ones(0, 4, 3, 3)),
    r"bias has shape \(7,\).*\(8,\)": conv(bias=ones(7)),
    r"side_input has shape.*\(2, 8, 4, 4\)": conv(side_input=X),
    r"stride has the value 0.*at least 1": conv(stride=0),
    r"stride has 3 values.*each of 2": conv(stride=(1, 1, 1)),
    r"stride has the value.*at most": conv(stride=2**70),
    r"dilation has the value 0.*at least 1": conv(dilation=(1, 0)),
    r"padding has the value -1.*at least 0": conv(padding=-1),
    r"padding is 'full'.*'same'": conv(padding="full"),
    r'padding="same" needs stride 1.*integers': conv(padding="same", stride=2),
    r"output.*limit of 2\^48": conv(padding=2**30),
    r"groups is 3.*divide": conv(groups=3),
    r"activation is 'gelu'.*'relu6'": conv(activation="gelu"),
    r"out has shape \(2, 8, 4, 5\).*\(2, 8, 4, 4\)": conv(out=ones(2, 8, 4, 5)),
    r"out is read-only.*writable": conv(out=read_only(Y.copy())),
    r"out has elements that share memory.*copy": conv(out=torch.ones(1).expand(Y.shape)),
    r"out overlaps x.*of its own": conv(w=SQUARE, out=X),
    r"out overlaps side_input.*of its own": conv(side_input=Y, out=Y[::-1]),
    r"output_padding is.*smaller than the stride": lambda: at.conv_transpose(Y, W, output_padding=1),
    r"dy has shape.*\(2, 8, 5, 5\)": lambda: at.conv_backward_data(Y, W, (2, 4, 7, 7)),
    r"input_shape.*5 channels.*needs 4": lambda: at.conv_backward_data(Y, W, (2, 5, 6, 6)),
    r"weight_shape has the value -3.*at least 0": lambda: at.conv_backward_weight(Y, X, (8, 4, -3, 3)),
    r"running_mean and running_var.*training=True": norm(mean=None, variance=None),
    r"weight has shape \(5,\).*\(4,\)": norm(weight=ones(5)),
    r"running_mean is read-only.*writable": norm(mean=read_only(ones(4)), training=True),
    r"running_mean overlaps running_var.*of its own": norm(training=True),
    r"input \(x\).*one value.*at least two": norm(ones(1, 4), None, None, training=True),
    r"eps is -1.*at least 0": norm(eps=-1),
    r"dy has shape.*\(2, 4, 6, 6\)": lambda: at.batch_norm_backward(Y, X, None, VECTOR, VECTOR),
    r"x has shape.*\(2, 4, 6, 6\)": execute(ones(3, 4, 6, 6), W),
    r"bias was given.*leave it out": execute(X, W, ones(8)),
    r"device is 'tpu'.*\"cpu\"": lambda: at.Handle("tpu"),
}
BAD_TYPES = {
    r"x is a list.*": conv(x=X.tolist()),
    r"w is .*None": conv(w=None),
    r"x .*int32.*float32": conv(x=ones(2, 4, 6, 6, dtype=np.int32)),
    r"x .*complex64.*float32": conv(x=torch.ones(2, 4, 6, 6, dtype=torch.complex64)),
    r"x .*no memory of its own.*plain": conv(x=FakeTensorMode().from_tensor(torch.ones(X.shape))),
    r"w .*no memory of its own.*plain": conv(w=freed(torch.ones(W.shape))),
    r"out .*no memory of its own.*plain": conv(out=freed(torch.ones(Y.shape))),
    r"x .*>f4": conv(x=X.astype(">f4")),
    r"w has dtype float64; convert it to float32": conv(w=W.astype(np.float64)),
    r"out has dtype float16; convert it to float32": conv(out=Y.astype(np.float16)),
    r"stride has 1\.5.*integer": conv(stride=1.5),
    r"groups has True.*integer": conv(groups=True),
    r"scale is '2'.*number": conv(scale="2"),
    r"input_shape is 6.*tuple": lambda: at.conv_backward_data(Y, W, 6),
    r"running_var is None.*pass a tensor": norm(variance=None),
    r"momentum is None.*number": norm(momentum=None),
    r"w is None.*pass a tensor": execute(X),
    r"problem is a str.*ConvProblem": lambda: at.Handle("cpu").find("conv"),
}


@pytest.fixture(autouse=True)
def searching(monkeypatch):
    monkeypatch.setenv("FLAGS_use_autotune", "1")


@pytest.mark.parametrize("message", [*BAD_VALUES, *BAD_TYPES])
def test_bad_input_is_refused_every_time(cache_dir, message):
    for _ in range(2):
        with pytest.raises(ValueError if message in BAD_VALUES else TypeError, match=message) as raised:
            (BAD_VALUES | BAD_TYPES)[message]()
        assert isinstance(raised.value, at.Error)
    assert (at.choices(), at.autotune_status()["searches"]) == ({}, 0)
    assert not list(cache_dir.rglob("*.mdb"))
    assert all((tensor == 1).all() for tensor in (X, W, Y, VECTOR))


def test_a_call_that_passed_does_not_vouch_for_the_next():
    x, out = ones(2, 4, 6, 6), ones(2, 4, 6, 6)
    at.conv(x, SQUARE, out=out)
    with pytest.raises(at.ArgumentError, match="out overlaps x"):
        at.conv(x, SQUARE, out=x)
    with pytest.raises(at.ArgumentError, match="out is read-only"):
        at.conv(x, SQUARE, out=read_only(out))
    at.conv(torch.ones(x.shape), SQUARE)
    with pytest.raises(at.ArgumentTypeError, match="no memory of its own"):
        at.conv(freed(torch.ones(x.shape)), SQUARE)
    with pytest.raises(at.ArgumentTypeError, match="stride has True"):
        at.conv(x, SQUARE, out=x.copy(), stride=True)


def test_too_small_a_workspace_and_an_unknown_candidate():
    handle, out = at.Handle("cpu"), np.zeros_like(Y)
    result = max(handle.find(PROBLEM), key=lambda result: result.workspace)
    with pytest.raises(at.ArgumentError, match=r"candidate 'fastest'.*find\(\)"):
        handle.execute(PROBLEM, X, W, candidate="fastest", out=out)
    if not result.workspace:
        pytest.skip("no candidate needs a workspace")
    with pytest.raises(at.ArgumentError, match=rf"workspace has.*needs {result.workspace}.*workspace_size"):
        handle.execute(PROBLEM, X, W, candidate=result, workspace=np.empty(result.workspace - 1, np.uint8), out=out)
    assert not out.any()


@pytest.mark.skipif(present_devices(most=1)[0].name != "cuda:0", reason="needs a GPU")
def test_tensors_on_two_devices():
    with pytest.raises(at.ArgumentError, match="w is on cpu and x on cuda:0; move them to one device"):
        at.conv(torch.from_numpy(X).cuda(), W)
    with pytest.raises(at.ArgumentError, match="x is on cpu; move it to the handle's device"):
        at.Handle("cuda:0").execute(PROBLEM, X, W)
