from collections.abc import Sequence

from autotuned.devices.library import Library

class Api:
    def __init__(self, library: Library) -> None: ...
    def version(self) -> tuple[int, int, int]: ...

class Tensor:
    """A `layout`, as miopen.h numbers them, is passed in place of the strides, which must be its own."""

    def __init__(
        self, api: Api, dtype: int, shape: Sequence[int], strides: Sequence[int], layout: int | None = None
    ) -> None: ...

class Handle:
    """Of the current device. Only `destroy` frees it: at exit or in a forked child, that would not be safe."""

    def __init__(self, api: Api) -> None: ...
    def destroy(self) -> None: ...
    def set_stream(self, stream: int) -> None: ...
    def switch_policy(self, policy: int) -> int:
        """Returns the policy that was set before."""

    def batch_norm_training(
        self,
        data: Tensor,
        vector: Tensor,
        x: int,
        y: int,
        weight: int,
        bias: int,
        running_mean: int,
        running_var: int,
        mean: int,
        inv_std: int,
        momentum: float,
        eps: float,
    ) -> None: ...
    def batch_norm_inference(
        self, data: Tensor, vector: Tensor, x: int, y: int, weight: int, bias: int, mean: int, variance: int, eps: float
    ) -> None: ...
    def batch_norm_backward(
        self,
        data: Tensor,
        vector: Tensor,
        dy: int,
        x: int,
        weight: int,
        mean: int,
        inv_std: int,
        dx: int,
        dweight: int,
        dbias: int,
        eps: float,
    ) -> None: ...
    def combine(
        self,
        operation: int,
        whole: Tensor,
        a: int,
        broadcast: Tensor,
        b: int,
        out: int,
        a_scale: float = 1,
        out_scale: float = 0,
        b_scale: float = 1,
    ) -> None:
        """out = operation(a_scale * a, b_scale * b) + out_scale * out"""

    def transform(
        self, source: Tensor, x: int, destination: Tensor, out: int, x_scale: float = 1, out_scale: float = 0
    ) -> None:
        """out = x_scale * x + out_scale * out; with the default scales, a copy of the bits."""

    def activate(self, mode: int, parameter: float, tensor: Tensor, x: int, out: int) -> None: ...

class Convolution:
    """`direction` is spelled as in MIOpen's symbols. The tensors are in the order of a plan's pointers."""

    def __init__(
        self,
        api: Api,
        direction: str,
        first: Tensor,
        second: Tensor,
        out: Tensor,
        padding: Sequence[int],
        stride: Sequence[int],
        dilation: Sequence[int],
        groups: int,
    ) -> None: ...
    def set_attribute(self, attribute: int, value: int) -> None: ...
    def set_find_mode(self, mode: int) -> None: ...
    def find_workspace(self, handle: Handle) -> int: ...
    def find(
        self, handle: Handle, first: int, second: int, out: int, workspace: int, nbytes: int, exhaustive: bool
    ) -> None:
        """Find answers with algorithms, which another process can't run; `solutions` lists what it learned."""

    def solutions(self, handle: Handle) -> list[tuple[int, int]]:
        """Id and algorithm of each, the best first: from MIOpen's databases, else its heuristic."""

    def prepare(self, handle: Handle, solution: int) -> int:
        """Compile or load a solution; returns the bytes of workspace that it needs."""

    def run(
        self, handle: Handle, solution: int, first: int, second: int, out: int, workspace: int, nbytes: int
    ) -> None: ...
