"""Write a benchmark's figures into their place in the docs."""

import re
from collections.abc import Sequence
from pathlib import Path

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
WORK = ROOT / "benchmarks" / ".work"


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [header, ["---"] + ["--:"] * (len(header) - 1), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def figure(x: float) -> str:
    """Two or three significant digits."""
    return f"{float(f'{x:.3g}'):,.0f}" if x >= 10 else f"{x:#.2g}".rstrip(".")


def beside(name: str, ours: float, peer: str, theirs: float) -> list[str]:
    """A line of our seconds, a peer's and their ratio, in the form that the chart reads."""
    return [name, f"{figure(ours)} s", f"{peer} {figure(theirs)} s", f"{figure(ours / theirs)}×"]


def publish(name: str, text: str, page: str = "benchmarks.md") -> None:
    """Replace what stands between <!-- name --> and <!-- /name -->."""
    print(text, flush=True)
    block = re.compile(f"(?<=<!-- {name} -->\n).*?(?=<!-- /{name} -->)", re.DOTALL)
    new, count = block.subn(lambda _: f"\n{text}\n\n", (DOCS / page).read_text())
    if count != 1:
        raise SystemExit(f"{page} needs one <!-- {name} --> block to hold these figures.")
    (DOCS / page).write_text(new)
