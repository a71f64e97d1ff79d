"""Choose each parameter's prior from the user's, by label, term or class."""

from collections.abc import Collection, Iterable, Mapping

from suffice.errors import ModelError, suggestion
from suffice.formulas.priors.spelling import DIRICHLET, LKJ, Prior
from suffice.language.vocabulary import renamed_key
from suffice.model.values import plain

_JOINT = {LKJ: "correlations take lkj(eta)", DIRICHLET: "a simplex takes dirichlet(...)"}


def is_known(key: str, known: Iterable[str]) -> bool:
    """Whether it is one of these, or an element of one."""
    return any(plain(key) == n or plain(key).startswith(f"{n}[") for n in map(plain, known))


def unknown_key(key: str, known: Iterable[str]) -> ModelError:
    known = dict.fromkeys(known)
    hint = renamed_key(key, known) or suggestion(key, known, "keys")
    return ModelError(
        f'no parameter, term or class is called "{key}", so it cannot take a prior. {hint}'
    )


class Stated:
    """The user's priors, each of which must turn out to name something."""

    def __init__(self, priors: Mapping[str, Prior], terms: Collection[str]) -> None:
        self._terms = terms
        self._priors = {plain(key): (key, prior) for key, prior in priors.items()}
        self._asked: dict[str, None] = {}

    def classes(self, *names: str) -> list[str]:
        """The most specific key wins, so a term called b takes that key from the class."""
        return [name for name in names if name not in self._terms]

    def given(self, key: str) -> Prior | None:
        return self._priors[key][1] if key in self._priors else None

    def starting(self, *starts: str) -> list[Prior]:
        """Those whose keys start so, in the order of the `starts`."""
        return [p for s in starts for k, (_, p) in self._priors.items() if k.startswith(plain(s))]

    def find(self, *keys: str, joint: str | None = None) -> Prior | None:
        """The first of these keys that has a prior. Some parameters take only one `joint` prior."""
        self._asked.update(dict.fromkeys(keys))
        for key, prior in (self._priors[k] for k in map(plain, keys) if k in self._priors):
            if prior.name != joint and (rule := _JOINT.get(joint or prior.name)):
                raise ModelError(
                    f'"{key}" cannot take the prior {prior}: {rule}, and nothing else does.'
                )
            return prior
        return None

    def require_all_used(self) -> None:
        """One that stands under several keys, to serve each response, need be used only once."""
        asked = set(map(plain, self._asked))
        used = {id(prior) for key, (_, prior) in self._priors.items() if key in asked}
        for original, prior in self._priors.values():
            if id(prior) not in used:
                raise unknown_key(original, self._asked)
