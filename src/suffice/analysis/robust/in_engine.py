"""Sums of scores, made by the engine, so that no rows leave it."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import batched, combinations_with_replacement

import numpy as np
import pyarrow as pa
from scipy import sparse

from suffice.analysis.robust.in_numpy import pooled_by_cluster
from suffice.analysis.robust.jacobians import Sparse
from suffice.analysis.robust.scores import ClusterSums, Coefficients, RowScores, Sums
from suffice.collapsing.codes import canonical, combine, encode
from suffice.collapsing.keys import follows_from, is_given, is_op, keys_in, spellable
from suffice.collapsing.query import Lookup, Query, numbers
from suffice.engines.engine import BATCH, Engine, changed
from suffice.engines.stream import stream
from suffice.expr import functions as f
from suffice.expr.arrays import Array, Bindings
from suffice.expr.nodes import ROWS, ZERO, Call, Data, Expr, const, params_of, walk
from suffice.expr.operations import OPERATIONS, kind_of
from suffice.expr.rewrites import transform

_ARITHMETIC = ("add", "sub", "neg", "mul", "div", "exp", "log", "lookup")
_MOST_STRATA = 100_000
_MOST_SUMS = 200  # In one query. Postgres allows 1,664 columns, and the stages need room too.


def _sum(number: int) -> Expr:
    """In the result of the query before."""
    return Data(f"sum_{number}", ROWS, "real")


class Strata:
    """The combinations of the keys that choose a row's coefficients, as the fit's cells have them.

    Whatever those keys decide is worked out here, and the engine looks it up.
    """

    def __init__(self, scores: RowScores) -> None:
        self.scores, layout = scores, scores.layout
        calls = (node for node in walk(scores.exprs) if isinstance(node, Call))
        beyond_sql = [call for call in calls if not OPERATIONS[call.op].in_sql]
        self.keys = tuple(keys_in(*(leaf.index for leaf in scores.leaves), *beyond_sql))
        plain, self.size = layout.plan.plain_keys, 0
        if all(is_given(plain, key) for key in self.keys):
            values = list(map(layout.values.exact, self.keys))
            first, _ = combine(map(encode, values), len(layout.cells))
            self.size, self.values = len(first), [own.take(first) for own in values]
            self.known = {node: own[first] for node, own in layout.values.known.items()}
            self.known |= {k: layout.values(k)[first] for k in self.keys if follows_from(plain, k)}
            self.indices = [layout.values(leaf.index)[first] for leaf in scores.leaves]

    @property
    def usable(self) -> bool:
        return 0 < self.size <= _MOST_STRATA


class InEngine:
    def __init__(self, strata: Strata, coefficients: Coefficients, engine: Engine) -> None:
        self.strata, self.scores, self.engine = strata, strata.scores, engine
        self._known = strata.known | self.scores.known(coefficients, strata.indices)
        self._columns = self.scores.columns(strata.indices)

    def _query(self, keys: Sequence[Expr], sums: Sequence[Expr], where: Expr) -> Query:
        """Its keys are those of the strata, the stratum's number, and then these."""
        strata, lookup = self.strata, Lookup(self.strata.values)
        bindings = Bindings({None: 1, ROWS: strata.size})

        def looked_up(node: Expr) -> Expr | None:
            worth = node.varies or is_op(node, "position") or not spellable(node)
            if not (worth and follows_from(strata.keys, node)):
                return None
            values = np.broadcast_to(bindings.evaluate(node, self._known), strata.size)
            return const(float(values[0])) if (values == values[0]).all() else lookup(values)

        spelt = transform(sums, looked_up)
        assert not params_of(*spelt)
        number = lookup(np.arange(strata.size)) if strata.keys else ZERO
        # A choice makes NULL of an undefined value, and a sum would skip that row.
        chooses = any(isinstance(n, Call) and n.op not in _ARITHMETIC for n in walk(spelt))
        defined = tuple(f.call("coalesce", x, -np.inf) if chooses else x for x in spelt)
        return lookup.given_to(Query((*strata.keys, number, *keys), defined, where, staged=True))

    def _strata_of(self, result: pa.Table) -> Array:
        if (column := result.column(len(self.strata.keys))).null_count:
            raise changed()
        return numbers(column).astype(np.intp)

    def row_sums(self, where: Expr, squared: bool) -> Sums:
        scores, size = self.scores, self.strata.size
        summands = scores.summands(squared)
        totals = {ZERO: np.zeros(size)}
        for some in batched(dict.fromkeys(x for x in summands if x is not ZERO), _MOST_SUMS):
            weighted = [scores.copies, *(scores.weight * x for x in some)]
            result = self.engine.run(self._query((), weighted, where))
            strata, columns = self._strata_of(result), result.columns[-len(some) - 2 :]
            rows, copies, *sums = (np.bincount(strata, numbers(x), size) for x in columns)
            totals |= zip(some, sums, strict=True)
        return scores.assembled(rows.sum(), self._columns, copies, [totals[x] for x in summands])

    def _weighted_scores(self) -> list[Expr]:
        return [self.scores.weight * score for score in self.scores.scores]

    def cluster_scores(self, cluster: Sequence[Data], where: Expr) -> ClusterSums:
        """A sum for each leaf comes back for each cluster in each stratum."""
        leaves, width, start = len(self.scores.leaves), self.scores.width, len(self.strata.keys) + 1

        def scored(table: pa.Table) -> tuple[float, tuple[Sequence[pa.Array], Sparse]]:
            strata = self._strata_of(table)
            values = np.column_stack(list(map(numbers, table.columns[-leaves:]))).ravel()
            columns = np.column_stack([own[strata] for own in self._columns]).ravel()
            entries = values, columns, np.arange(len(table) + 1) * leaves
            ids = list(map(canonical, table.columns[start : start + len(cluster)]))
            return numbers(table["n"]).sum(), (ids, sparse.csr_array(entries, (len(table), width)))

        query = self._query(cluster, self._weighted_scores(), where)
        return pooled_by_cluster(width, map(scored, stream(self.engine, query, BATCH)))

    def _by_column(self) -> tuple[list[Expr], dict[int, Expr]]:
        """What to sum and, by those sums, the score of each column that some row reads.

        An intercept needs no sum of its own beside a factor, whose levels' scores add up to its.
        """
        summands, by_column, whole = list[Expr](), dict[int, Expr](), dict[Expr, Expr]()
        leaves = zip(self.scores.leaves, self._weighted_scores(), self._columns, strict=True)
        for leaf, score, columns in sorted(leaves, key=lambda own: own[0].index is ZERO):
            if leaf.index is ZERO and score in whole:
                by_column[leaf.columns.start] = whole[score]
                continue
            for column in (read := np.unique(columns).tolist()):
                by_column[column] = _sum(len(summands))
                summands.append(score * f.equal(leaf.index, column - leaf.columns.start))
            whole[score] = f.add_all(by_column[column] for column in read)
        return summands, by_column

    def cluster_squares(self, cluster: Sequence[Data], where: Expr) -> ClusterSums:
        """Only one line comes back: the engine sums by cluster, and then the products of those."""
        scores, (summands, by_column) = self.scores, self._by_column()
        used, totals = np.array(list(by_column)), list(by_column.values())
        rows = replace(self._query(cluster, summands, where), grouped=False)
        first = len(rows.keys) - len(cluster)
        ids = tuple(Data(f"key_{k}", ROWS, kind_of(x)) for k, x in enumerate(cluster, first))
        by_cluster = Query(ids, tuple(map(_sum, range(len(summands)))), compensated=False)
        pairs = list(combinations_with_replacement(range(len(used)), 2))
        overall = [
            Data("n", ROWS, "integer"),
            *(~f.equal(total, 0) for total in totals),
            *(totals[a] * totals[b] for a, b in pairs),
        ]
        query = replace(rows, then=(by_cluster, Query((), tuple(overall))))
        clusters, count, *sums = (numbers(x)[0] for x in self.engine.run(query).columns)
        counts, squares = np.zeros(scores.width), np.zeros((scores.width, scores.width))
        if not clusters:
            return ClusterSums(0, 0, counts)
        counts[used], (a, b) = sums[: len(used)], used[np.array(pairs).T]
        squares[a, b] = squares[b, a] = sums[len(used) :]
        return ClusterSums(count, int(clusters), counts, squares=sparse.csr_array(squares))
