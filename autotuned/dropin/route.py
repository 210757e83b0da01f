"""How the calls of one signature run: a translation, with a route to a plan for each of its problems."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from autotuned._native.table import Running
from autotuned.core.operator import Operator
from autotuned.devices.registry import get_device
from autotuned.dropin import optimizer_steps
from autotuned.dropin.platform import C
from autotuned.dropin.signatures import Settings
from autotuned.dropin.stock import stock_family
from autotuned.dropin.translation import (
    AtenKernel,
    Choice,
    Declined,
    Derived,
    Empty,
    Given,
    Output,
    Part,
    Stages,
    Translation,
)
from autotuned.runtime.payoff import Recurrence, prospect
from autotuned.runtime.process import TABLE, process
from autotuned.runtime.routing import ProblemRoute, Tensors, is_empty
from autotuned.runtime.subject import Arithmetic
from autotuned.runtime.tensors.view import view_of


def spliced(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """A call's arguments at the positions that `Given` counts. A list of tensors always comes first."""
    return (*arguments[0], *arguments[1:]) if isinstance(arguments[0], list) else arguments


def evaluate(source: Any, arguments: tuple[Any, ...]) -> Any:
    if isinstance(source, Given):
        return arguments[source.position]
    if isinstance(source, Derived):
        with C._DisableAutocast():
            return source.overload(*(evaluate(argument, arguments) for argument in source.arguments))
    return source


class PartRoute(ProblemRoute):
    def __init__(
        self, operator: Operator, aten: AtenKernel, part: Part, arguments: tuple[Any, ...], settings: Settings
    ) -> None:
        problem = part.problem
        stock_is_wrong = bool(aten.is_wrong_for and aten.is_wrong_for(problem))
        if is_empty(problem):
            raise Declined("it is empty")
        used = {operand.name for operand in problem.operands if operand}
        self.inputs = {name: source for name, source in part.inputs.items() if name in used}
        self.scalars, self.stock_is_wrong = part.scalars, stock_is_wrong
        self.written = [operand.name for operand in problem.operands if operand and operand.access == "write"]
        self.recurrence = Recurrence(0, 0.0, 0.0)
        self.is_settled = self.repays = False
        tensors = self.tensors(arguments) or arguments[:1]
        device = get_device(view_of("x", tensors[0]).device)
        if device.limits_threads:
            raise Declined("our kernels would leave a forked process only one thread; start it with spawn")
        if not operator.families_for(problem, device):
            raise Declined(f"{device.name} has no kernel of ours for it")
        super().__init__(
            operator,
            problem,
            list(self.inputs),
            tensors,
            stock=None if stock_is_wrong else stock_family(operator, problem, device, settings.deterministic),
            result_strides=part.strides,
            arithmetic=Arithmetic(settings.deterministic, settings.repeatable),
        )
        self.subject.may_miss = aten.light is not None

    def tensors(self, arguments: tuple[Any, ...]) -> Tensors:
        return tuple([evaluate(source, arguments) for source in self.inputs.values()])

    def resolve(self, tensors: Tensors) -> tuple[Running, bool]:
        """Even while the problem is untuned, its calls skip this until the sightings say that it is time again."""
        state, epoch = self.state, TABLE.epoch
        outlook = prospect(self.problem, self.device, self.recurrence, process().scheduler.job_s)
        running, hit = self.attend(_is_differentiated(tensors), outlook)
        self.is_settled, self.repays = self.version != -1, self.repays or outlook.repays
        with state.lock:
            if state.is_chosen and state.running is running:
                self.version, self.epoch = state.version, epoch
        return running, hit or self.recurrence.calls > 1


class CallRoute:
    """With no parts, the call is declined."""

    def __init__(
        self,
        operator: Operator,
        aten: AtenKernel,
        translation: Translation,
        arguments: tuple[Any, ...],
        settings: Settings,
    ) -> None:
        self.parts = [PartRoute(operator, aten, part, spliced(arguments), settings) for part in translation.parts]
        self.results = translation.results

    @property
    def is_settled(self) -> bool:
        return all(part.is_settled for part in self.parts)

    def wake(self, recurrence: Recurrence) -> None:
        """Have the next run attend to the problems that are still untuned."""
        for part in self.parts:
            if not part.recurrence.calls:
                part.state.calls += recurrence.calls - 1  # those that came before the route
            part.recurrence = recurrence._replace(host_s=recurrence.host_s / len(self.parts))
            if not part.is_settled:
                part.version = -1

    def chosen(self, running: Running) -> int | None:
        """The call's result, if that is a Choice."""
        if not isinstance(choice := self.results[0], Choice):
            return None
        if running.run:
            return choice.by_detail[running.name.partition("/")[2]]
        return choice.stock if running.tuned or self.parts[0].repays else choice.unplanned

    def run(self, arguments: tuple[Any, ...], stock: Callable[..., Any]) -> Any:
        values, made, launched = spliced(arguments), dict[Output, torch.Tensor](), 0
        for number, part in enumerate(self.parts):
            if isinstance(self.results[0], Choice | Stages):
                running, hit = part.resolve(part.tensors(values))
                if isinstance(self.results[0], Choice) or not running.run:  # the hook counts the chains that it runs
                    part.state.count(running, hit)
                return self.chosen(running) or 0
            scalars = [evaluate(scalar, values) for scalar in part.scalars]
            if (written := TABLE.run(part, part.tensors(values), scalars)) is not None:
                tensors, launched = written if isinstance(written, tuple) else (written,), launched + 1
                made |= {Output(name, number): tensor for name, tensor in zip(part.written, tensors, strict=True)}
        if not launched:
            return stock(*arguments)
        results = [made.get(result) if isinstance(result, Output) else None for result in self.results]
        if launched < len(self.parts):
            return _with_the_rest(results, arguments, stock)
        for index, result in enumerate(self.results):
            if isinstance(result, Empty):
                results[index] = values[0].new_empty(0, dtype=result.dtype)
            elif isinstance(result, Given | Derived):
                results[index] = evaluate(result, values)
        return results[0] if len(results) == 1 else tuple(results)


class StandIn(NamedTuple):
    """Other operators of PyTorch's that give a call's results. PyTorch's own kernel gives those that are None."""

    results: Sequence[Derived | None]

    def run(self, arguments: tuple[Any, ...], stock: Callable[..., Any]) -> Any:
        results = [evaluate(result, arguments) for result in self.results]
        return results[0] if len(results) == 1 else _with_the_rest(results, arguments, stock)


def _with_the_rest(results: list[Any], arguments: tuple[Any, ...], stock: Callable[..., Any]) -> tuple[Any, ...]:
    mask = [wanted and ours is None for wanted, ours in zip(arguments[-1], results, strict=True)]
    others = stock(*arguments[:-1], mask)
    return tuple(other if ours is None else ours for ours, other in zip(results, others, strict=True))


def _is_differentiated(tensors: Tensors) -> bool:
    """Whether the call belongs to a training step, whose end is a better time to search."""
    # A Function's forward, as in torch.compile and checkpointing, runs with both gradient modes off.
    in_function = not C._is_fwd_grad_enabled() and not torch.is_inference_mode_enabled()
    # A chain's tensors are not at hand.
    recorded = torch.is_grad_enabled() and any([one is not None and one.requires_grad for one in tensors] or [True])
    return in_function or recorded or optimizer_steps.in_backward()
