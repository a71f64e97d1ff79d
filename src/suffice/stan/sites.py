"""The parameters and their priors."""

from suffice.errors import ModelError
from suffice.expr.nodes import ZERO, Expr, Param, params_of
from suffice.model.fields import Field, correlation_root
from suffice.model.sites import CorrelationMatrix, JointPrior, Ordered, Simplex, Site, is_infinite
from suffice.stan.blocks import Blocks, remark
from suffice.stan.printing import Statements
from suffice.stan.text import braced, number


def _added(blocks: Blocks, density: Expr, plate: str | None) -> list[str]:
    def write(scope: Statements) -> None:
        scope.lines.append(f"target += {scope.text(density)};")

    return [] if density is ZERO else blocks.printer.loop(plate, write)


class _Writer:
    def __init__(self, blocks: Blocks, prior: JointPrior) -> None:
        self.blocks, self.prior, self.printer = blocks, prior, blocks.printer
        self.labels = {variable.node: variable.labels for variable in prior.parameters.variables}
        self.definitions = prior.definitions()
        self.roots: dict[object, str] = {}  # The Cholesky factor of each matrix of correlations.
        self.factors: dict[Expr, str] = {}  # Its entries, which a likelihood may read.

    def name(self, node: Param) -> str:
        self.printer.variables[node] = self.blocks.fresh(self.prior.symbols.get(node, node.name))
        return self.printer.variables[node]

    def remark(self, node: Param) -> str:
        return remark(self.printer.variables[node], self.labels.get(node, []))

    def define(self, *nodes: Expr) -> None:
        """Whichever of these are derived, and not yet written."""
        for node in params_of(*nodes):
            if node in self.definitions and node not in self.printer.variables:
                self.define(value := self.definitions[node])
                first, *others = self.printer.define(self.name(node), value)
                first += self.remark(node)
                self.blocks.transformed += [*self.printer.prelude, first, *others]
                self.printer.prelude.clear()

    def _bound(self, site: Site, end: Expr) -> str:
        if is_infinite(end):
            return ""
        scope = Statements(self.printer, "i")
        text = self.printer.whole(end) if end.plate else scope.codes([end])[0].within(5)
        if scope.lines or self.printer.prelude:
            raise ModelError(
                f"Stan cannot declare {site.node.name} with a bound that takes statements to work "
                "out. Bound it by a number, another parameter or a short expression."
            )
        return text

    def site(self, site: Site) -> None:
        low, high = self._bound(site, site.low), self._bound(site, site.high)
        self.blocks.declare(self.name(site.node), site.node.plate, low, high, site.labels)

    def correlations(self, matrix: CorrelationMatrix) -> None:
        blocks, size = self.blocks, len(matrix.nodes)
        root, whole = blocks.fresh(f"L_{matrix.name}"), blocks.fresh(f"cor_{matrix.name}")
        self.roots[matrix.nodes] = root
        blocks.parameters.append(f"cholesky_factor_corr[{size}] {root};")
        blocks.priors.append(f"{root} ~ lkj_corr_cholesky({number(matrix.eta)});")
        blocks.generated.append(
            f"matrix[{size}, {size}] {whole} = multiply_lower_tri_self_transpose({root});"
        )
        for j, row in enumerate(matrix.nodes, 1):
            self.printer.variables |= {node: f"{whole}[{i},{j}]" for i, node in enumerate(row, 1)}
        for j, entries in enumerate(correlation_root(matrix.nodes), 1):
            self.factors |= {x: f"{root}[{j},{i}]" for i, x in enumerate(entries, 1) if x.varies}

    def field(self, field: Field) -> None:
        """Centred where the data pin the effects down, since Stan then samples them better."""
        self.define(*field.hyperparameters)
        blocks, size, first = self.blocks, self.blocks.data.size(field.plate), field.components[0]
        sds = [self.printer.variables[c.sd] for c in field.components]
        effects = blocks.fresh(f"r_{field.name}")
        if len(sds) == 1 and field.df is None:
            self.printer.variables[first.node] = effects
            scaled = "" if field.well_informed else f"<multiplier={sds[0]}>"
            blocks.parameters.append(f"vector{scaled}[{size}] {effects};{self.remark(first.node)}")
            blocks.priors.append(f"{effects} ~ normal(0, {sds[0]});")
            return
        self._matrix(field, effects, sds)
        for node in dict.fromkeys(c.node for c in field.components):
            own = [k for k, c in enumerate(field.components, 1) if c.node is node]
            kind = f"vector[{blocks.data.size(str(node.plate))}]"
            value = f"to_vector({effects}[:, {own[0]}:{own[-1]}])"
            blocks.transformed.append(f"{kind} {self.name(node)} = {value};{self.remark(node)}")

    def _matrix(self, field: Field, effects: str, sds: list[str]) -> None:
        """With a row for each level, and a column for each component."""
        blocks, size = self.blocks, self.blocks.data.size(field.plate)
        kind, vector = f"matrix[{size}, {len(sds)}]", f"[{', '.join(sds)}]'"
        root = self.roots.get(field.correlations)
        factor = f"diag_pre_multiply({vector}, {root})" if root else f"diag_matrix({vector})"
        if field.well_informed and field.df is None:
            blocks.parameters.append(f"{kind} {effects};")
            law = f"multi_normal_cholesky(zeros_row_vector({len(sds)}), {factor})"
            blocks.priors += (
                braced(f"for (i in 1:{size})", [f"{effects}[i] ~ {law};"])
                if root
                else [f"{effects}[:, {k}] ~ normal(0, {sd});" for k, sd in enumerate(sds, 1)]
            )
            return
        blocks.parameters.append(f"{kind} {(z := blocks.fresh(f'z_{field.name}'))};")
        blocks.transformed.append(f"{kind} {effects} = {z} * {factor}';")
        if field.df is None:
            blocks.priors.append(f"to_vector({z}) ~ std_normal();")
            return
        row = [Param(f"{z}[i, {k + 1}]", None) for k in range(len(sds))]
        self.printer.variables |= {node: node.name for node in row}
        blocks.priors += _added(blocks, field.standard_density(row), field.plate)

    def statement(self, site: Site | Simplex) -> list[str]:
        """Stan takes a whole vector in one."""
        node, law, over = site.node, site.prior, isinstance(site, Simplex) and site.prior.plate
        printer, spelt = self.printer, law.as_stan_prior()
        if spelt.in_stan is None:
            return _added(self.blocks, density := law.log_density(node), density.plate)

        def write(scope: Statements) -> None:
            arguments = spelt.stan_arguments()
            scalars = iter(scope.codes([x for x in arguments if x.plate is None]))
            texts = [printer.whole(x) if x.plate else next(scalars).text for x in arguments]
            if over and not arguments[0].plate:
                texts = [f"rep_vector({texts[0]}, {self.blocks.data.size(over)})"]
            scope.lines.append(f"{printer.variables[node]} ~ {spelt.in_stan}({', '.join(texts)});")

        return printer.loop(None, write)


def write_parameters(blocks: Blocks, prior: JointPrior) -> None:
    writer, stated = _Writer(blocks, prior), list[Site | Simplex]()
    for step in prior.steps:
        match step:
            case Site() | Ordered():
                for site in step.sites if isinstance(step, Ordered) else [step]:
                    writer.site(site)
                    stated.append(site)
            case Simplex(node, _, law):
                blocks.parameters.append(
                    f"simplex[{blocks.data.size(law.plate)}] {writer.name(node)};"
                )
                stated.append(step)
            case CorrelationMatrix():
                writer.correlations(step)
            case Field():
                writer.field(step)
    writer.define(*writer.definitions)
    blocks.priors[:0] = [line for site in stated for line in writer.statement(site)]
    blocks.priors += _added(blocks, blocks.layout.model.score, None)
    for node, labels in writer.labels.items():
        name = blocks.printer.variables[node]
        blocks.labels |= {
            x: f"{name}[{k}]" if node.plate else name for k, x in enumerate(labels, 1)
        }
    blocks.printer.variables |= writer.factors
