import pytest

from autotuned.workloads.read import read_workloads
from autotuned.workloads.workload import Options


@pytest.fixture
def read(tmp_path):
    """Read text or bytes as the file "work"."""

    def read(content, **options):
        path = tmp_path / "work"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_workloads([str(path)], Options(**options))

    return read


@pytest.fixture
def problems(read):
    return lambda content, **options: [item.problem for item in read(content, **options).items]
