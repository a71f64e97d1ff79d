"""How to run the inference."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from numbers import Integral, Real

from suffice.errors import ModelError, listing

_CHAINED = "auto", "nuts", "hmc", "integrated", "blocked"
_CHOICES = {"method": (*_CHAINED, "svi", "laplace"), "guide": ("full-rank", "mean-field")}
_WHOLE = {
    "chains": 1,
    "draws": 1,
    "warmup": 1,
    "seed": 0,
    "max_tree_depth": 1,
    "steps": 1,
    "particles": 1,
}
_ONLY_FOR = {
    **dict.fromkeys(("target_accept", "max_tree_depth"), ("nuts", "auto", "integrated", "blocked")),
    **dict.fromkeys(("guide", "steps", "learning_rate", "particles"), ("svi",)),
}


def _cluster_names(cluster: object) -> tuple[str, ...]:
    names = [cluster] if isinstance(cluster, str) else cluster
    if not (isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)):
        raise ModelError(
            "cluster must be the name of a column, or a list of two names, "
            f"not this {type(cluster).__name__}."
        )
    if len(distinct := tuple(dict.fromkeys(names))) > 2:
        raise ModelError(
            f"cluster takes one column or two, not {len(distinct)}. Where one lies inside another, "
            "as users do in households, name only the outer one."
        )
    return distinct


@dataclass(frozen=True, slots=True)
class Settings:
    """None leaves the choice to suffice."""

    method: str
    chains: int
    draws: int
    warmup: int | None
    seed: int
    target_accept: float | None = None
    max_tree_depth: int | None = None
    guide: str | None = None
    steps: int | None = None
    learning_rate: float | None = None
    particles: int | None = None
    robust: bool | None = None
    cluster: Sequence[str] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "cluster", _cluster_names(self.cluster))
        if not (self.robust is None or isinstance(self.robust, bool)):
            raise ModelError(f"robust must be True or False, not {self.robust!r}.")
        if self.cluster and self.robust is False:
            raise ModelError("cluster= makes the intervals robust. Leave robust=False out.")
        for field in fields(self):
            name, value = field.name, getattr(self, field.name)
            if value is None and name in ("warmup", *_ONLY_FOR):
                continue
            if name in _CHOICES and value not in _CHOICES[name]:
                choices = listing((f'"{choice}"' for choice in _CHOICES[name]), last="or")
                raise ModelError(f'there is no {name} "{value}". Choose {choices}.')
            if name in _WHOLE:
                if not (isinstance(value, Integral) and _WHOLE[name] <= int(value)):
                    raise ModelError(
                        f"{name} must be a whole number from {_WHOLE[name]}, not {value!r}."
                    )
                object.__setattr__(self, name, int(value))
            if name in ("target_accept", "learning_rate") and not (
                isinstance(value, Real) and 0 < float(value) < 1
            ):
                raise ModelError(f"{name} must lie between 0 and 1, not {value!r}.")
            if self.method not in _ONLY_FOR.get(name, [self.method]):
                raise ModelError(f'{name} applies only to method="{_ONLY_FOR[name][0]}".')

    @property
    def has_chains(self) -> bool:
        return self.method in _CHAINED


def checked_seed(seed: object) -> int | None:
    if not (seed is None or (isinstance(seed, Integral) and int(seed) >= 0)):
        raise ModelError(f"seed must be a whole number from 0, not {seed!r}.")
    return None if seed is None else int(seed)
