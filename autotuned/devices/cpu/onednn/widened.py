"""16-bit tensors through a float32 plan, since many CPUs have no 16-bit kernels, or slow ones."""

from autotuned._native.onednn_convert import Conversion
from autotuned.base.dtypes import ITEMSIZE
from autotuned.core.plan import Plan
from autotuned.core.problem import Computation
from autotuned.core.sequence import Place, PlanSequence
from autotuned.devices.cpu.onednn import library


def widened(computation: Computation, float32_plan: Plan) -> Plan:
    onednn, sequence = library.load(), PlanSequence()
    narrow = {
        slot: operand for slot, operand in enumerate(computation.operands) if operand and operand.dtype != "float32"
    }
    wide = {slot: sequence.temporary(operand.size * ITEMSIZE["float32"]) for slot, operand in narrow.items()}

    def convert(widening: bool) -> None:
        for slot, operand in narrow.items():
            if operand.access != ("write" if widening else "read"):
                conversion = Conversion(operand.dtype, widening, operand.size, onednn.threads(), onednn.team)
                sequence.add(conversion, Place(slot), wide[slot])

    convert(widening=True)
    sequence.add(float32_plan, *(wide.get(slot, Place(slot)) for slot in range(len(computation.operands))))
    convert(widening=False)
    return sequence
