"""Who cancels a subscription, and when? The subscribers are simulated.

Tenure is in whole months, most are still active, and those from before the records began are seen
only from the month in which the records did. A discount keeps people for its first three months.
"""

import numpy as np
import pandas as pd

import suffice as sf

rng = np.random.default_rng(4)
size, months = 300_000, np.arange(1, 61)
users = pd.DataFrame(
    {
        "plan": rng.choice(["basic", "family", "premium"], size),
        "discount": rng.integers(2, size=size),
        "country": rng.integers(25, size=size),
    }
)
risk = users["plan"].map({"basic": 0, "family": -0.5, "premium": -0.2}).to_numpy()
risk = risk + rng.normal(0, 0.25, 25)[users["country"]]
kept = users[["discount"]].to_numpy() * np.where(months <= 3, -0.8, 0.15)
hazards = 0.09 * months**-0.4 * np.exp(risk[:, None] + kept)
left = 1 + (hazards.cumsum(axis=1) < rng.exponential(size=(size, 1))).sum(axis=1)
age = rng.integers(1, 61, size)  # Months since joining. The records cover the last 36.
users = users.assign(entry=(age - 36).clip(min=0), tenure=np.minimum(left, age), active=left > age)
users = users[users["tenure"] > users["entry"]]

fit = sf.fit(
    "tenure | cens(active) + trunc(lb = entry) ~ plan + tve(discount, knots = 3) + (1 | country)",
    users,
    family="cox",
    seed=1,
)
print(fit, fit.check(), sep="\n\n")
print("\nHazard ratios of the discount:", fit.effects(exp=True, dpar="tve"), sep="\n")
offers = pd.DataFrame(
    {"plan": "basic", "discount": [0, 1], "country": 0}, ["full price", "discount"]
)
print("\nThe share that stays:", fit.survival(offers, times=[3, 12, 36]), sep="\n")
