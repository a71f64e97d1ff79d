"""An A/B test in which users come back, and most visits bring no revenue.

The visits are simulated. B makes a purchase 1.2 times as likely, and leaves its size alone.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import suffice as sf

USERS = 20_000


def write_visits(path: Path) -> None:
    rng = np.random.default_rng(1)
    arm = rng.choice(["A", "B"], USERS)
    keenness = rng.beta(0.5, 6, USERS) * np.where(arm == "B", 1.2, 1)
    user = np.repeat(np.arange(USERS), rng.geometric(1 / 10, USERS))
    visits = pd.DataFrame({"user": user, "arm": arm[user]})
    visits["device"] = rng.choice(["desktop", "phone"], len(visits))
    basket = rng.lognormal(np.where(visits["device"] == "phone", 3.0, 3.3), 0.8)
    visits["revenue"] = basket * (rng.random(len(visits)) < keenness[user])
    visits.to_parquet(path)


def analyse(visits: Path) -> None:
    # One formula for whether a visit buys nothing, and one for what a buyer spends.
    model = sf.formula("revenue ~ arm + device", family="hurdle_lognormal", hu="~ arm + device")
    naive = sf.fit(model, visits, seed=1)
    print("Revenue a visit, B over A, if visits were independent:")
    print(naive.contrast("arm", scale="ratio"))

    # They are not: users were randomised, and a keen user buys again and again.
    print("\n", naive.check(cluster="user"), sep="")
    fit = sf.fit(model, visits, cluster="user", seed=1)
    print("\n", fit, "\n\nRevenue a visit, B over A:", sep="")
    print(fit.contrast("arm", scale="ratio"))

    print("\nDoes B bring more buyers? Do its buyers spend within 5% of A's?")
    print(fit.hypothesis(["`hu_arm[B]` < 0", "abs(exp(`arm[B]`) - 1) < 0.05"]))

    choice = fit.best("arm")
    print("\nRevenue a visit, and what each choice is expected to lose:", choice, sep="\n")
    print(f"\nShip {choice['expected_loss'].idxmin()}.")


with TemporaryDirectory() as folder:
    write_visits(path := Path(folder, "visits.parquet"))
    analyse(path)
