"""A race between candidates, in interleaved rounds that drop clear losers early."""

import random
import statistics
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

from autotuned.core.device import Device

# Each stage: how many times the leader's time a candidate may take and stay in, and the rounds that follow.
_STAGES = ((2.0, 2), (1.2, 3), (1.06, 5))
_HOPELESS = 3.0
_HOPELESS_US = 1000.0
_SAMPLE_US = 300.0  # a sample is several calls long where that hides the clock's own cost
_MOST_CALLS = 8
_CLOCK_US = 3.0  # what reading the device's clock may add to a single call
_ROUNDS_ELSEWHERE = 3
_PATIENCE_S = 0.25  # after the first stage; long kernels time steadily anyway
_MOST_DISTURBANCE = 0.1  # of the race's time spent waiting for the device, or of a finalist's time in its spread
_ATTEMPTS = 2


@dataclass
class Lane:
    run: Callable[[], object]
    device_us: list[float] = field(default_factory=list)
    host_us: list[float] = field(default_factory=list)
    least_spread: float = 0.0  # as a share of its time

    @property
    def time_us(self) -> float:
        return statistics.median(self.device_us)

    @property
    def spread_us(self) -> float:
        middle = self.time_us
        return max(statistics.median(abs(sample - middle) for sample in self.device_us), self.least_spread * middle)


class Race:
    def __init__(self, device: Device, restore: Callable[[], None] | None = None) -> None:
        """`restore` undoes, before every call and off the clock, what a candidate does to its inputs."""
        self.lanes: dict[str, Lane] = {}
        self.disturbed = False  # whether the machine was too busy for the times to be trusted
        self._device, self._restore = device, restore

    def enter(self, name: str, run: Callable[[], object], first_run: tuple[float, float] = (0.0, 0.0)) -> None:
        """Take a first sample, unless the candidate's very first run shows that it has no chance."""
        device_us, host_us = first_run
        least_us = device_us - host_us  # the host's share may have been the loading of code
        if self.lanes and least_us > max(_HOPELESS * self._best_us(), _HOPELESS_US):
            self.lanes[name] = Lane(run, [least_us], [0.0])
        else:
            ((device_us, host_us),) = self._time([run], 1)
            self.lanes[name] = Lane(run, [device_us], [host_us])

    def finish(self, baselines: Collection[str], between_rounds: Callable[[], None]) -> None:
        """`baselines` stay in the race even if they lose, since the winner is judged against them.

        A race that was disturbed is run again. If that one is too, every spread is raised to show it.
        """
        for attempt in range(_ATTEMPTS):
            began, waited_s = time.monotonic(), self._device.waiting_s()
            self._run_stages(baselines, between_rounds)
            waiting = (self._device.waiting_s() - waited_s) / (time.monotonic() - began)
            deciding = [self.lanes[name] for name in self.lanes.keys() & {*baselines, self._finalists()[0]}]
            disturbance = max(waiting, *(lane.spread_us / (lane.time_us + _CLOCK_US) for lane in deciding))
            self.disturbed = disturbance > _MOST_DISTURBANCE
            if not self.disturbed:
                return
            for lane in self.lanes.values():
                if attempt + 1 < _ATTEMPTS:
                    lane.device_us = [min(lane.device_us)]
                else:
                    lane.least_spread = _MOST_DISTURBANCE / 2

    def _run_stages(self, baselines: Collection[str], between_rounds: Callable[[], None]) -> None:
        shuffle, deadline = random.Random(0).shuffle, time.monotonic() + _PATIENCE_S
        for stage, (margin, rounds) in enumerate(_STAGES):
            best_us = self._best_us()
            limit = margin * best_us + (_CLOCK_US if stage == 0 else 0.0)
            lanes = [
                lane
                for name, lane in self.lanes.items()
                if lane.time_us <= limit or (name in baselines and (stage == 0 or lane.time_us <= _HOPELESS * best_us))
            ]
            calls = self._calls()
            if stage == 0 and calls > 1:
                rounds += 1
            for round_number in range(rounds):
                if stage > 0 and (len(lanes) == 1 or time.monotonic() > deadline):
                    return
                between_rounds()
                shuffle(lanes)
                times = self._time([lane.run for lane in lanes], calls)
                for lane, (device_us, host_us) in zip(lanes, times, strict=True):
                    if stage == round_number == 0 and calls > 1:
                        lane.device_us.clear()
                    lane.device_us.append(device_us)
                    lane.host_us.append(host_us)

    def is_close(self) -> bool:
        return len(self._finalists()) > 1

    def repeat_elsewhere(self, placements: Sequence[Callable[[str], Callable[[], object]]]) -> None:
        """A placement gives a candidate's run on other memory. Any that comes to be a finalist is timed on them all."""
        varied: set[str] = set()
        while not varied.issuperset(finalists := self._finalists()):
            for runner in placements:
                self._charge_losses({name: runner(name) for name in finalists})
            varied.update(finalists)

    def _finalists(self) -> list[str]:
        limit = _STAGES[-1][0] * self._best_us()
        close = [name for name, lane in self.lanes.items() if lane.time_us <= limit]
        return sorted(close, key=lambda name: self.lanes[name].time_us)

    def _charge_losses(self, runs: Mapping[str, Callable[[], object]]) -> None:
        """Raise each one's time by what it loses on this placement. What all of them lose is the clock's drift."""
        rounds = [self._time(list(runs.values()), self._calls()) for _ in range(_ROUNDS_ELSEWHERE)]
        losses = {
            name: statistics.median(device_us for device_us, _ in times) / self.lanes[name].time_us
            for name, times in zip(runs, zip(*rounds, strict=True), strict=True)
        }
        drift = max(1.0, min(losses.values()))
        for name, loss in losses.items():
            self.lanes[name].device_us = [sample * max(1.0, loss / drift) for sample in self.lanes[name].device_us]

    def _calls(self) -> int:
        return 1 if self._restore else max(1, min(_MOST_CALLS, int(_SAMPLE_US / max(self._best_us(), 1.0))))

    def _time(self, runs: list[Callable[[], object]], calls: int) -> list[tuple[float, float]]:
        if self._restore is None:
            return self._device.time(runs, calls)
        times = []
        for run in runs:
            self._restore()
            times += self._device.time([run], calls)
        return times

    def _best_us(self) -> float:
        return min(lane.time_us for lane in self.lanes.values())
