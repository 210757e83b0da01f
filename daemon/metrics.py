"""Prometheus metrics, served on request."""

import asyncio
from typing import Any

from autotuned.base.errors import Error

from .server import Server

try:
    from prometheus_client import CollectorRegistry, start_http_server
    from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
    from prometheus_client.registry import Collector
except ImportError:
    raise Error("--metrics-port needs prometheus_client: pip install 'autotuned[metrics]'") from None

_SCRAPE_S = 5
_GAUGES = {
    "records": "Records in the store.",
    "max_records": "The store's bound.",
    "store_bytes": "The size of the store's file.",
    "clients": "Connected processes.",
    "leases": "Search and timing leases held.",
    "remote_backlog": "Entries that the remote has yet to get.",
}
_BY_RESULT = {
    "lookups": ("Look-ups that reached the daemon.", {"hit": "hits", "miss": "misses"}),
    "claims": ("Requests for a search lease.", {"granted": "granted", "denied": "denied"}),
}
_COUNTERS = {
    "merged": "Entries from clients that changed the store.",
    "suspensions": "Candidates suspended after two processes died trying them.",
    "write_failures": "Commits that the disk refused.",
}
_USAGE = {  # in the order of GroupUsage's fields
    "hits": "Calls for which there was a choice already.",
    "misses": "Calls for which there was none.",
    "tuned_calls": "Calls that ran a measured winner.",
    "searches": "Searches.",
    "search_seconds": "Time spent searching.",
    "saved_seconds": "Recorded kernel times, summed over calls: the default's less the winner's. Not a job's saving.",
}


class _Collector(Collector):
    def __init__(self, server: Server) -> None:
        self._server = server
        self._loop = asyncio.get_running_loop()

    def collect(self) -> list[Metric]:
        return asyncio.run_coroutine_threadsafe(self._on_the_loop(), self._loop).result(_SCRAPE_S)

    async def _on_the_loop(self) -> list[Metric]:
        server, status = self._server, self._server.status()
        metrics: list[Any] = [
            GaugeMetricFamily(f"autotuned_{name}", doc, status[name]) for name, doc in _GAUGES.items()
        ]
        if server.sync:
            metrics.append(GaugeMetricFamily("autotuned_remote_up", "Whether the remote works.", not server.sync.error))
        for name, doc in _COUNTERS.items():
            metrics.append(CounterMetricFamily(f"autotuned_{name}", doc, server.counters[name]))
        for name, (doc, results) in _BY_RESULT.items():
            metrics.append(family := CounterMetricFamily(f"autotuned_{name}", doc, labels=["result"]))
            for result, counter in results.items():
                family.add_metric([result], server.counters[counter])
        for index, (name, doc) in enumerate(_USAGE.items()):
            # Prometheus keeps the label `job` for the scrape's own.
            metrics.append(family := CounterMetricFamily(f"autotuned_{name}", doc, labels=["job_name", "group"]))
            for labels, counts in server.usage.series.items():
                family.add_metric(labels, counts[index])
        return metrics


def serve_metrics(server: Server, host: str, port: int) -> None:
    registry = CollectorRegistry(auto_describe=False)
    registry.register(_Collector(server))
    try:
        http_server, _ = start_http_server(port, host, registry)
    except OSError as error:
        raise Error(f"can't serve metrics on {host}:{port}: {error.strerror}; choose another --metrics-port") from None
    server.metrics_port = http_server.server_port
