"""Time a call in R."""

import subprocess
import tempfile

import pandas as pd
from page import WORK

_SCRIPT = """
suppressMessages({{library(lme4); library(mgcv); library(survival)}})
d <- read.csv(commandArgs(TRUE), stringsAsFactors = TRUE)
{before}
cat(system.time(m <- {call})[["elapsed"]], {answer})
"""


def in_r(rows: pd.DataFrame, call: str, before: str = "", answer: str = "NULL") -> list[float]:
    """The seconds of `call` on the table `d`, and then the `answer` about its result `m`."""
    script = _SCRIPT.format(before=before, call=call, answer=answer)
    with tempfile.NamedTemporaryFile(suffix=".csv") as file:
        rows.to_csv(file.name, index=False)
        command = [WORK / "r" / "bin" / "Rscript", "-e", script, file.name]
        return list(map(float, subprocess.check_output(command, stderr=subprocess.DEVNULL).split()))
