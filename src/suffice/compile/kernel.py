"""A compiled log density, bound to its data."""

import ctypes
from collections.abc import Sequence
from ctypes import c_int64, c_void_p
from dataclasses import replace
from functools import cache
from itertools import accumulate
from typing import Any, Literal

import numpy as np

from suffice.compile import jit, runs
from suffice.compile.addressing import Form, Slot
from suffice.compile.emission import emit
from suffice.compile.products import PANEL, Panels, is_exact
from suffice.compile.series import series_address
from suffice.compile.support import ROUTINES
from suffice.expr.arrays import Array, Bindings
from suffice.expr.nodes import ZERO, Call, Dot, Expr, Gather, Param, Scatter
from suffice.expr.operations import OPERATIONS

# A kernel that is called "often" repays the packing of its data. One for "many points" has a depth.
type Use = Literal["once", "often", "many points"]

_EACH_ROW = ctypes.CFUNCTYPE(c_int64, c_void_p, *[c_int64] * 3, *[c_void_p] * 3, c_int64, c_void_p)

_SMALL_PLATE = 24  # Up to this size a plain loop runs as fast, and compiles faster.
_LANE_COPIES_UP_TO = 512  # Levels for which each lane gets its own sums, to break their chain.
_AT_ONCE = 2**26  # Values read, between chances to be interrupted.
_LONG = 16_384  # From here a plate leaves the cache, and a loop waits for its bytes.
_NARROW_TYPES = {"uint16": "i16", "int8": "i8", "float32": "float"}
_VECTOR = 8  # Buffers are padded to the widest vector, with room for the position past the end.


def _padded(size: int, unit: int = _VECTOR) -> int:
    return (size // unit + 1) * unit


def _callback(op: str, arity: int, errors: list[BaseException]) -> Any:
    """A C function (size, out, *arguments). It cannot raise, so it keeps its errors for later."""
    evaluate = OPERATIONS[op].evaluate
    assert evaluate is not None

    def run(size: int, *addresses: int) -> None:
        out, *args = (np.frombuffer((ctypes.c_double * size).from_address(a)) for a in addresses)
        try:
            out[:] = evaluate(*args)
        except BaseException as error:
            out[:], errors[:] = np.nan, [error]

    return ctypes.CFUNCTYPE(None, ctypes.c_int64, *[ctypes.c_void_p] * (arity + 1))(run)


def _narrowest(values: Array) -> Array:
    """The same numbers in fewer bytes, if they allow it."""
    for kind in (np.uint16,) if values.dtype == np.int32 else (np.int8, np.float32):
        if is_exact(values[:64], kind) and is_exact(values, kind):
            return values.astype(kind)
    return values


class Kernel:
    """A log density and its gradient at x.

    The `dense` parameters are centre + matrix @ x[:n], and the `others` are the rest of x.
    `address` is a C function (dim, x, gradient, &logp, table) that any thread may call.
    """

    def __init__(
        self,
        density: Expr,
        dense: Sequence[Param],
        others: Sequence[Param],
        bindings: Bindings,
        processor: jit.Processor | None = None,
        results: tuple[tuple[Param, Expr], ...] | None = None,
        use: Use = "often",
    ) -> None:
        self._processor = processor = processor or jit.host()
        self._bindings, sizes = bindings, bindings.sizes
        self._depth = processor.depth if use == "many points" else 1
        small = -1 if results else _SMALL_PLATE  # A function is bound to parts of every size.
        wide = processor.width if self._depth == 1 else 1
        self._widths = {p: wide if p and n > small else 1 for p, n in sizes.items()}
        long = tuple(p for p, n in sizes.items() if n > _LONG and use == "often")
        form = Form(tuple(self._widths.items()), self._depth, long=long)
        with jit.compiling:
            module = emit(density, tuple(dense), tuple(others), form, results)
        self._held = self._arrays(module.slots, narrow=use == "often")
        kinds = {slot: _NARROW_TYPES.get(x.dtype.name) for slot, x in self._held.items()}
        form = replace(form, narrow=tuple((slot, kind) for slot, kind in kinds.items() if kind))
        with jit.compiling:
            module = emit(density, tuple(dense), tuple(others), form, results)
            self._engine = jit.load(module.text, processor)
        self.address: int = self._engine.get_function_address("density")
        self.copy_address: int = jit.lasting(ROUTINES, "copy_draw", processor)
        self._each_row = _EACH_ROW(jit.lasting(ROUTINES, "each_row", processor))
        self._slots = module.slots
        self._lay_out(dense, others, [place for place, _ in results or ()])
        self._matrices: dict[Slot, Panels] = {}
        self._callbacks: list[Any] = []
        self._errors: list[BaseException] = []
        self.table = np.array([self._word(slot) for slot in module.slots], dtype=np.int64)
        self.table[module.slots.index(("bytes", None))] = 8 * self._depth * (self._used + 2 * PANEL)
        self.whiten(np.zeros(self.dense), np.eye(self.dense))
        self._table_address = self.table.ctypes.data
        # How many values one call reads, as a measure of its cost. Scratch is read many times.
        self.reads = 3 * self._used + sum(values.size for values in self._held.values())
        self.reads += sum(panels.size for panels in self._matrices.values())

    def _arrays(self, slots: Sequence[Slot], narrow: bool) -> dict[Slot, Array]:
        """The data and the indices."""

        def stored(values: Array) -> Array:
            return _narrowest(values) if narrow and len(values) > _LONG else values

        held: dict[Slot, Array] = {}
        data = [node for kind, node in slots if kind == "data" and isinstance(node, Expr)]
        for node, values in zip(data, self._bindings.evaluate_all(data), strict=True):
            if len(values) % self._widths[node.plate]:  # The last vector reads past the end.
                values = np.concatenate([values, np.zeros(_VECTOR)])
            held["data", node] = stored(np.ascontiguousarray(values, dtype=float))
        indices = cache(lambda *key: stored(self._indices(*key)))
        for slot in slots:
            match slot:
                case "index", Gather(index=runs.Runs() as index) | Scatter(
                    index=runs.Runs() as index
                ):
                    held[slot] = self._bindings.arrays[index]
                case "index", Gather(value, index):
                    held[slot] = indices(index, value.plate, 1)
                case "index", Scatter(_, index, into) as scatter:
                    held[slot] = indices(index, into, self._copies(scatter))
        return held

    def _lay_out(
        self, dense: Sequence[Param], others: Sequence[Param], results: Sequence[Param]
    ) -> None:
        """Scratch has the parameters, their gradient in the same layout, and any results."""
        sizes = self._bindings.sizes

        def extent(param: Param) -> int:
            size = sizes[param.plate]
            return size if param.plate is None else _padded(size, self._widths[param.plate])

        *starts, end = accumulate(map(extent, dense), initial=0)
        self._rows = np.array(
            [
                start + i
                for param, start in zip(dense, starts, strict=True)
                for i in range(sizes[param.plate])
            ],
            dtype=np.intp,
        )
        self.dense, self._extent = len(self._rows), end
        *later, half = accumulate(
            (_padded(sizes[p.plate]) for p in others), initial=_padded(end, PANEL)
        )
        *places, self.dim = accumulate((sizes[p.plate] for p in others), initial=self.dense)
        self._words: dict[Slot, int] = {("dense", None): self.dense, ("dense extent", None): end}
        self._words |= {("dense gradient", None): half}
        for param, start in zip((*dense, *others), (*starts, *later), strict=True):
            self._words |= {("parameter", param): start, ("gradient", param): half + start}
        self._words |= {("start", param): at for param, at in zip(others, places, strict=True)}
        self._used, self.written = 2 * half, 0 if results else self.dim
        for place in results:
            self._words["gradient", place] = self._reserve(_padded(sizes[place.plate]))
            self._words["start", place] = self.written
            self.written += sizes[place.plate]

    def _reserve(self, doubles: int) -> int:
        self._used += doubles
        return self._used - doubles

    def _copies(self, scatter: Scatter) -> int:
        sizes = self._bindings.sizes
        worth = sizes[scatter.into] <= min(_LANE_COPIES_UP_TO, sizes[scatter.index.plate] // 4)
        plain = not isinstance(scatter.index, runs.Runs)
        return self._widths[scatter.index.plate] if worth and plain else 1

    def _indices(self, index: Expr, plate: str | None, copies: int) -> Array:
        values, size = self._bindings.evaluate(index), self._bindings.sizes[plate]
        if not 0 <= values.min() <= values.max() <= size:
            raise IndexError("an index lies outside its plate")
        indices = np.full(_padded(len(values)), size, dtype=np.int32)
        indices[: len(values)] = values
        if copies > 1:
            indices.reshape(-1, copies)[:] += np.arange(copies, dtype=np.int32) * _padded(size)
        return indices

    def _panels(self, slot: Slot, matrix: Array, added: Array | None = None) -> int:
        self._matrices[slot] = Panels(matrix, self._processor, self._depth, added)
        return self._matrices[slot].words.ctypes.data

    def _word(self, slot: Slot) -> int:
        sizes = self._bindings.sizes
        match slot:
            case "size", str() | None as plate:
                return sizes[plate]
            case "matrix", Dot(matrix, transposed=transposed):
                weights = self._bindings.arrays[matrix]
                return self._panels(slot, weights.T if transposed else weights)
            case "stride", Scatter(into=into):
                return _padded(sizes[into])
            case "length" | "buffer" as kind, Scatter(into=into) as scatter:
                length = _padded(sizes[into]) * self._copies(scatter)
                return length if kind == "length" else self._reserve(length)
            case "buffer", Expr(plate=plate):
                return self._reserve(_padded(sizes[plate], PANEL))
            case kind, Dot(over=plate) | Call(plate=plate) if kind.startswith("input"):
                return self._reserve(_padded(sizes[plate]))
            case "callback", Call(op, args):
                self._callbacks.append(_callback(op, len(args), self._errors))
                return int(ctypes.cast(self._callbacks[-1], ctypes.c_void_p).value or 0)
            case "series", tuple(ops) if series := OPERATIONS[ops[0]].series:
                orders = tuple(OPERATIONS[op].order for op in ops)
                return series_address(series, orders, self._processor)
            case "support", str(name):
                return jit.lasting(ROUTINES, name, self._processor)
            case "whitened gradient", _:
                return self._reserve(_padded(self.dense, PANEL))
        return self._held[slot].ctypes.data if slot in self._held else self._words.get(slot, 0)

    def whiten(self, centre: Array, matrix: Array) -> None:
        self.centre, self.matrix = centre, matrix
        spread, shift = np.zeros((self._extent, self.dense)), np.zeros(self._extent)
        spread[self._rows], shift[self._rows] = matrix, centre
        for name, *own in ("whitening", spread, shift), ("transpose", spread.T):
            self.table[self._slots.index((name, None))] = self._panels((name, None), *own)

    def run(self, points: Array) -> tuple[Array, Array]:
        """The value and the gradient at each row of `points`, finite or not."""
        points, depth = np.reshape(points, (-1, self.dim)), self._depth
        if spare := -(count := len(points)) % depth:
            points = np.pad(points, [(0, spare), (0, 0)], "edge")
        points = np.ascontiguousarray(points.reshape(-1, depth, self.dim).mT, dtype=float)
        values, found = np.empty((len(points), depth)), np.empty((len(points), self.written, depth))
        step = _AT_ONCE // (self.reads * depth) + 1
        for start in range(0, len(points), step):
            sizes = min(step, len(points) - start), self.dim * depth, self.written * depth
            places = (x[start:].ctypes.data for x in (points, found, values))
            if self._each_row(self.address, *sizes, *places, depth, self._table_address) < 0:
                raise MemoryError("there is no room for the kernel's scratch space")
        self.raise_errors()
        return values.ravel()[:count], found.mT.reshape(values.size, self.written)[:count]

    def raise_errors(self) -> None:
        """Whoever calls the C function must ask, since it reports a callback's failure as NaN."""
        if self._errors:
            raise self._errors.pop()

    def __call__(self, points: Array) -> tuple[Array, Array]:
        """The log density, or minus infinity, and its gradient, at each row of `points`."""
        values, gradients = self.run(points)
        values[~(np.isfinite(values) & np.isfinite(gradients).all(axis=1))] = -np.inf
        return values, gradients


class Function:
    """Compiled expressions. A result that is a scalar is repeated over any plate given with it."""

    def __init__(
        self,
        inputs: Sequence[Param],
        results: Sequence[tuple[Expr, str | None]],
        bindings: Bindings,
        use: Use = "once",
    ) -> None:
        placed = tuple(
            (Param(f"result #{k}", result.plate or plate), result)
            for k, (result, plate) in enumerate(results)
        )
        if use != "many points" and (laid := runs.laid_out(bindings)):
            places, values = zip(*placed, strict=True)
            placed = tuple(zip(places, runs.through_runs(values, laid), strict=True))
        self._kernel = Kernel(ZERO, [], inputs, bindings, results=placed, use=use)

    def __call__(self, *parts: Array) -> Array:
        """The results side by side, for each row of the inputs side by side.

        The parts are laid end to end, and one without rows serves for every row.
        """
        if len(parts) == 1 and parts[0].ndim > 1:
            return self._kernel.run(parts[0])[1]
        rows = max((len(part) for part in parts if part.ndim > 1), default=0)
        points, end = np.empty((rows or 1, self._kernel.dim)), 0
        for part in parts:
            points[:, end : (end := end + part.shape[-1])] = part
        assert end == self._kernel.dim
        results = self._kernel.run(points)[1]
        return results if rows else np.asarray(results[0])
