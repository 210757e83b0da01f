import subprocess
import sys

from tests.support.commands import LAYERS
from tests.support.programs import ROOT


def test_the_demo_searches_each_problem_once_in_a_store_of_its_own(tmp_path, cache_dir, monkeypatch):
    monkeypatch.setenv("AUTOTUNED_THRESHOLD", "2")  # leaves every record unconfirmed, as a busy machine would
    (path := tmp_path / "layers.csv").write_text(LAYERS)
    text = subprocess.check_output([sys.executable, "-m", "tools.demo", path, "--processes=2"], cwd=ROOT, text=True)
    assert [line.split()[0] for line in text.splitlines() if "searches in all" in line] == ["6", "0"]
    assert "All 4 processes hold the same 6 winners" in text
    assert not list(cache_dir.iterdir())
