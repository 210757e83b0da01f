"""Matrix products, with b as it lies or packed as the kernel likes it."""

from autotuned._native import onednn as native
from autotuned._native.onednn import Attributes, Kernel, Memory
from autotuned.core.epilogue import BIAS, FIRST, OUT, SECOND
from autotuned.core.sequence import Place
from autotuned.devices.cpu.onednn import abi
from autotuned.devices.cpu.onednn.operation import ANY, OWN, Operation
from autotuned.devices.cpu.onednn.program import DATA_TYPES, Program, Tensor
from autotuned.operators.matmul.problem import MatmulProblem


class MatmulOperation(Operation):
    layouts = (OWN, ANY)
    arguments = (abi.DNNL_ARG_WEIGHTS,)

    def __init__(self, problem: MatmulProblem) -> None:
        self._problem = problem

    def kernel(self, layout: str, slope: float) -> Kernel | None:
        a, b = self._memory(FIRST), self._memory(SECOND, packed=layout == ANY)
        return native.matmul(a, b, self._memory(BIAS) if self._problem.bias else None, self._memory(OUT), Attributes())

    def assemble(self, program: Program, kernel: Kernel, slope: float) -> None:
        b = program.read(Tensor(Place(SECOND), self._memory(SECOND)), kernel.memory(abi.DNNL_ARG_WEIGHTS))
        places = {abi.DNNL_ARG_SRC: Place(FIRST), abi.DNNL_ARG_WEIGHTS: b, abi.DNNL_ARG_DST: Place(OUT)}
        program.call(kernel, places | ({abi.DNNL_ARG_BIAS: Place(BIAS)} if self._problem.bias else {}))

    def _memory(self, slot: int, packed: bool = False) -> Memory:
        """oneDNN broadcasts only among tensors with as many axes."""
        operand = self._problem.operands[slot]
        assert operand
        missing = len(self._problem.output) - len(operand.shape)
        strides = (operand.size,) * missing + operand.strides
        return Memory((1,) * missing + operand.shape, DATA_TYPES[operand.dtype], None if packed else strides)
