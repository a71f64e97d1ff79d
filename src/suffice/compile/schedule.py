"""Group the work of an expression into as few loops as its sums and gathers allow."""

from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from typing import TypeGuard

from suffice.expr.nodes import Call, Dot, Expr, Gather, Scatter, Stack, Sum, walk
from suffice.expr.operations import OPERATIONS

_LINEAR, _SLOW = ("add", "sub", "neg", "mul"), ("exp", "expm1", "log", "log1p")


@dataclass
class Loop:
    """One pass over a plate. Everything elementwise is computed where it is first needed."""

    plate: str | None
    reductions: list[Sum | Scatter] = field(default_factory=list)
    outputs: list[int] = field(default_factory=list)
    stores: list[Expr] = field(default_factory=list)  # Values that later work reads from memory.
    order: list[Expr] = field(default_factory=list)  # What it computes or loads, scalars too.
    # Products, stacks and batched calls, whose arguments it writes out, and which follow it.
    batches: list[Dot | Call | Stack] = field(default_factory=list)


def elementwise(node: Expr) -> bool:
    return node.varies and (isinstance(node, Gather) or inline(node))


def inline(node: Expr) -> TypeGuard[Call]:
    return node.varies and isinstance(node, Call) and not OPERATIONS[node.op].batched


def leading(loop: Loop, fresh: Container[Expr]) -> list[Expr]:
    """The sums of lookups that a long chain of arithmetic, such as an exponential, waits for.

    A loop computes them one vector ahead, so that the processor always has work that is ready.
    """
    linear, looked_up, waited = set[Expr](), set[Expr](), dict[Expr, None]()
    for node in loop.order:
        is_sum = isinstance(node, Call) and node.op in _LINEAR and linear.issuperset(node.args)
        if node not in fresh or is_sum or isinstance(node, Gather):
            linear.add(node)
            if node in fresh and (isinstance(node, Gather) or not looked_up.isdisjoint(node.args)):
                looked_up.add(node)
        else:
            waited |= dict.fromkeys(arg for arg in node.args if arg in looked_up)
    is_slow = any(isinstance(node, Call) and node.plate and node.op in _SLOW for node in loop.order)
    return list(waited) if is_slow else []


def _looped(node: Sum | Scatter | Dot | Call | Stack) -> str | None:
    if isinstance(node, Call | Stack):
        return node.plate if isinstance(node, Call) else None
    return node.index.plate if isinstance(node, Scatter) else node.over


def _earliest(order: list[Expr]) -> dict[Expr, int]:
    """The first stage in which each value can be read."""
    ready: dict[Expr, int] = defaultdict(int)
    for node in order:
        if inline(node):
            ready[node] = max(ready[arg] for arg in node.args)
        elif isinstance(node, Gather):
            ready[node] = ready[node.value] + elementwise(node.value)
        elif node.args:
            ready[node] = max(ready[arg] for arg in node.args) + 1
    return ready


def schedule(outputs: Sequence[tuple[Expr, str | None]]) -> list[Loop]:
    """The loops, in order, that write each expression out over the plate given with it."""
    order = [n for n in walk([e for e, _ in outputs], lambda n: not n.varies) if n.varies]
    ready = _earliest(order)
    last = max((ready[expr] for expr, _ in outputs), default=0) + 1
    loops: dict[tuple[int, str | None], Loop] = {}
    due: dict[Expr, int] = defaultdict(lambda: last)

    def join(plate: str | None, deadline: int, *values: Expr) -> Loop:
        """The latest loop that is in time, or else a new one as early as can be."""
        first = max(ready[value] for value in values)
        stage = next((s for s in range(deadline, first, -1) if (s, plate) in loops), first)
        due.update({value: min(due[value], stage) for value in values})
        return loops.setdefault((stage, plate), Loop(plate))

    for i, (expr, plate) in enumerate(outputs):
        if plate is not None:
            join(plate, last, expr).outputs.append(i)
    for node in reversed(order):
        if inline(node):
            due.update({arg: min(due[arg], due[node]) for arg in node.args})
        elif isinstance(node, Gather) and elementwise(node.value):
            join(node.value.plate, due[node] - 1, node.value).stores.append(node.value)
        elif isinstance(node, Gather):
            due[node.value] = min(due[node.value], due[node])
        elif isinstance(node, Dot | Call | Stack):
            join(_looped(node), due[node] - 1, *node.args).batches.append(node)
        elif isinstance(node, Sum | Scatter):
            join(_looped(node), due[node] - 1, node.value).reductions.append(node)
    closing = Loop(None, outputs=[i for i, (_, plate) in enumerate(outputs) if plate is None])
    planned = [*(loops[key] for key in sorted(loops, key=lambda key: key[0])), closing]
    _assign(planned, [expr for expr, _ in outputs])
    return planned


def _assign(loops: list[Loop], outputs: list[Expr]) -> None:
    home: dict[Expr, Loop] = {}
    for loop in loops:
        sinks = [
            *(node.value for node in loop.reductions),
            *(arg for node in loop.batches for arg in node.args),
        ]
        sinks += [*loop.stores, *(outputs[i] for i in loop.outputs)]
        loop.stores = [node for node in dict.fromkeys(loop.stores) if node not in home]
        loop.order = walk(sinks, lambda n: n in home or not inline(n))
        for node in loop.order:
            is_handed_on = elementwise(node) and home.setdefault(node, loop) is not loop
            if is_handed_on and node.plate and node not in home[node].stores:
                home[node].stores.append(node)
