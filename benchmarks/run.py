"""Install the peers, run the benchmarks one at a time, and rewrite their figures in the docs.

It needs Linux, uv and micromamba. Everything that it installs or writes lies in benchmarks/.work.
"""

import argparse
import platform
import re
import subprocess
import sys
from pathlib import Path

from page import ROOT, WORK, publish
from timing import CORES

HERE, PEERS = ROOT / "benchmarks", WORK / "peers"
FROM_CONDA = {
    "stan": ["cmdstan"],
    "r": ["r-base", "r-lme4", "r-mgcv", "r-survival"],
    "quivers": ["python=3.14", "pip", "pytorch-cpu"],
}
BENCHMARKS = [
    *(
        "two_groups",
        "two_groups_large",
        "gradients",
        "real_tables",
        "zero_inflated",
        "continuous",
        "wide",
        "tweedie",
        "smooths",
        "random_models",
        "scaling",
        "groups",
        "responses",
        "parquet",
        "text_files",
    ),
    *("warehouses", "after_fit", "calibration", "robust", "dist_speed", "dist_accuracy"),
    "chart",
]
SHOWN = "duckdb llvmlite nutpie bambi pymc jax numpyro glum gpboost pyspark"


def install() -> None:
    def run(*command: object) -> None:
        subprocess.run(list(map(str, command)), check=True)

    for name, packages in FROM_CONDA.items():
        if not (WORK / name).exists():
            run("micromamba", "create", "-qy", "-p", WORK / name, "-c", "conda-forge", *packages)
    run(WORK / "quivers" / "bin" / "python", "-m", "pip", "install", "-q", "quivers==0.25.2")
    run("uv", "venv", "-q", "--allow-existing", PEERS)
    own = "-e", f"{ROOT}[plot,postgres,spark]"
    run(
        "uv",
        "pip",
        "install",
        "-q",
        "--compile-bytecode",
        "-p",
        PEERS,
        "-r",
        HERE / "peers.txt",
        *own,
    )


def describe_machine() -> None:
    chip = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    listed = subprocess.check_output(["uv", "pip", "freeze", "-q", "-p", PEERS], text=True)
    versions = dict(re.findall(r"^(\S+)==(\S+)", listed, re.MULTILINE))
    shown = [f"{name} {versions[name]}" for name in SHOWN.split()]
    for home, name in ("stan", "cmdstan"), ("r", "r-lme4"):
        shown += [
            f"{name} {path.name.split('-')[-2]}"
            for path in (WORK / home).glob(f"conda-meta/{name}-[0-9]*")
        ]
    publish(
        "machine",
        f"{CORES} cores of {chip[1] if chip else platform.machine()}, with {', '.join(shown)}.",
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=BENCHMARKS, help="by default, all")
    parser.add_argument("--data", type=Path, help="the folder of public tables, for real_tables")
    args = parser.parse_args()
    names = args.names or BENCHMARKS
    if "real_tables" in names and not args.data:
        parser.error("real_tables needs --data: docs/benchmarks.md says where its tables are from")
    install()
    describe_machine()
    failed = [
        name
        for name in names
        if subprocess.run(
            [PEERS / "bin" / "python", HERE / f"{name}.py", *[args.data] * (name == "real_tables")]
        ).returncode
    ]
    sys.exit(f"These failed: {', '.join(failed)}" if failed else 0)
