import pytest

from autotuned.devices.registry import get_device
from autotuned.operators.conv import OPERATOR
from autotuned.runtime.process import shut_down


@pytest.fixture
def offer(monkeypatch):
    """Starts as a new process would, in which the CPU offers the given families."""

    def use(*families):
        shut_down()
        monkeypatch.setitem(get_device("cpu").families_by_operator, OPERATOR, families)
        return families[-1]

    return use
