import psutil

from autotuned.base import settings
from autotuned.cache import admin
from autotuned.cache.usage import GroupUsage, StepUsage
from tests.support.daemons import command, connected, scrape, serve
from tools.synthetic import make_key, make_record


def listening(daemon):
    return [each.laddr.ip for each in psutil.Process(daemon.pid).net_connections("inet") if each.status == "LISTEN"]


def test_metrics_count_and_keep_users_text_as_text():
    assert listening(serve("--metrics-port", 0)) == ["127.0.0.1"]
    job, group = 'a"} 1\nautotuned_records 99\n#\\ \udcff', "[b]é{x}"
    settings.update({"AUTOTUNED_JOB": job})
    client = connected()
    client.submit(make_record(1))
    client.lookup(make_key(1))
    client.report(StepUsage(0, {group: GroupUsage(hits=7, search_seconds=0.5).counts()}))
    samples, labels = scrape(), (("group", group), ("job_name", job.replace("\udcff", "\\udcff")))
    assert (samples["autotuned_records",], samples["autotuned_clients",]) == (1, 1)
    assert samples["autotuned_lookups_total", ("result", "hit")] == 1
    assert (samples["autotuned_hits_total", *labels], samples["autotuned_search_seconds_total", *labels]) == (7, 0.5)


def test_no_port_is_opened_unasked():
    assert listening(serve()) == []


def test_a_port_that_is_taken_is_named(tmp_path):
    serve("--metrics-port", 0)
    port = admin.status()["metrics_port"]
    done = command("start", "--metrics-port", port, AUTOTUNED_DIR=str(tmp_path))
    assert (done.returncode, f"can't serve metrics on 127.0.0.1:{port}" in done.stderr) == (1, True)
