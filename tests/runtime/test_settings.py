import json
import subprocess
import sys

import pytest

import autotuned as at
from tests.support.calls import convolve, searches


def flag(name):
    return at.get_flags([name])[name]


def test_importing_loads_and_starts_nothing(cache_dir):
    program = "import sys, autotuned; print([name for name in sys.modules if name in ('numpy', 'lmdb', 'ctypes')])"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "[]\n"
    assert not list(cache_dir.iterdir())


@pytest.mark.parametrize(("text", "meaning"), [("1", True), ("ON", True), (" Yes ", True), ("off", False), ("", False)])
def test_booleans_in_the_environment(monkeypatch, text, meaning):
    monkeypatch.setenv("FLAGS_use_autotune", text)
    assert flag("FLAGS_use_autotune") is meaning


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("FLAGS_use_autotune", "2"),
        ("FLAGS_conv_workspace_size_limit", "1.5"),
        ("FLAGS_search_cache_max_number", "0"),
        ("AUTOTUNED_TUNING_RANGE", "5,1"),
        ("AUTOTUNED_BUDGET_S", "nan"),
        ("AUTOTUNED_POLICY", "6"),
        ("AUTOTUNED_LOG", "loud"),
    ],
)
def test_a_bad_value_is_an_error_that_names_the_variable(monkeypatch, name, value):
    with pytest.raises(ValueError, match=name):
        at.set_flags({"FLAGS_cudnn_deterministic": True, name: value})
    assert flag("FLAGS_cudnn_deterministic") is False
    monkeypatch.setenv(name, value)
    with pytest.raises(at.Error, match=name):
        convolve()


def test_paddles_other_flags_warn_and_other_names_raise():
    with pytest.warns(UserWarning, match="FLAGS_check_nan_inf"):
        at.set_flags({"FLAGS_check_nan_inf": 1, "FLAGS_use_autotune": 1})
    assert flag("FLAGS_use_autotune") is True
    with pytest.raises(at.ArgumentError, match="AUTOTUNED_BUDGET"):
        at.set_flags({"AUTOTUNED_BUDGET": 1})


def test_set_config_takes_a_dict_a_file_or_none(tmp_path):
    at.set_config()
    assert flag("FLAGS_use_autotune") is True
    with pytest.warns(UserWarning, match="dataloader"):
        at.set_config({"kernel": {"enable": False, "tuning_range": [1, 10]}, "dataloader": {"enable": True}})
    assert (flag("FLAGS_use_autotune"), flag("AUTOTUNED_TUNING_RANGE")) == (False, (1, 10))
    path = tmp_path / "config.json"
    path.write_text(json.dumps({"kernel": {"enable": True, "tuning_range": [2, 3]}}), encoding="utf-8-sig")
    at.set_config(path)
    assert (flag("FLAGS_use_autotune"), flag("AUTOTUNED_TUNING_RANGE")) == (True, (2, 3))


def test_set_config_warns_of_wrong_types_as_paddle_does():
    with pytest.warns(UserWarning) as caught:
        at.set_config({"kernel": {"enable": 1, "tuning_range": 1}})
    assert len(caught) == 2
    assert flag("FLAGS_use_autotune") is False


def test_set_config_names_a_file_that_it_cannot_read(tmp_path):
    (tmp_path / "broken.json").write_text("{kernel")
    for name in ("broken.json", "absent.json"):
        with pytest.raises(at.ArgumentError, match=name):
            at.set_config(tmp_path / name)


def test_a_change_takes_effect_on_the_next_call_and_keeps_the_store():
    convolve()
    at.set_flags({"FLAGS_use_autotune": True})
    convolve()
    assert searches() == 1
    at.set_flags({"FLAGS_cudnn_deterministic": True})
    convolve()
    assert searches() == 2
    at.set_flags({"FLAGS_cudnn_deterministic": False})
    convolve()
    assert searches() == 2


def test_changing_the_directory_changes_the_store(cache_dir):
    at.set_flags({"FLAGS_use_autotune": True})
    convolve()
    at.set_flags({"AUTOTUNED_FROZEN": True, "AUTOTUNED_DIR": cache_dir / "other"})
    with pytest.raises(at.CacheMiss):
        convolve()
    at.set_flags({"AUTOTUNED_DIR": cache_dir})
    convolve()
