"""The variants of a study that a comparison runs."""

from dataclasses import dataclass, field
from typing import Any, Literal

from oncoflow.errors import OncoflowError
from oncoflow.study.load import load_study
from oncoflow.study.schema import Study

_WHOLE = "study"
_SHARED = {"name", "classes", "cancer", "data", "split"}


@dataclass(frozen=True)
class Variant:
    """One variant, as a study for each seed."""

    name: str
    kind: Literal["study", "candidate", "ablation"]
    studies: list[Study]
    changes: list[str] = field(default_factory=list)


def variants_of(study: Study) -> list[Variant]:
    """The study as it is, each candidate alone, and each ablation. All are validated before any runs."""
    settings = study.compare
    names = [_WHOLE, *study.candidates, *settings.candidates, *settings.ablations]
    if twice := [name for name in names if names.count(name) > 1]:
        raise OncoflowError(f"The comparison would have two arms named {twice[0]}. Rename one.")
    whole = study.model_dump(mode="json", exclude={"compare", "evaluation"})
    whole["explanations"]["methods"] = []

    def arm(name: str, kind: Any, fields: dict[str, Any], changes: list[str]) -> Variant:
        try:
            first = load_study(whole | fields, overrides=changes)
        except OncoflowError as error:
            raise OncoflowError(f"In the comparison's arm {name}: {error}") from None
        if first.model_dump(include=_SHARED) != study.model_dump(include=_SHARED):
            raise OncoflowError(
                f"compare.ablations.{name} changes the name, classes, data or split. Arms must share them."
            )
        return Variant(
            name, kind, [first.model_copy(update={"seed": first.seed + k}) for k in range(settings.seeds)], changes
        )

    def alone(name: str) -> Variant:
        pool = study.candidates | settings.candidates
        needed = [*getattr(pool[name], "ensemble", ()), name]
        return arm(name, "candidate", {"candidates": {n: pool[n].model_dump() for n in needed}, "winner": name}, [])

    own = (
        list(study.candidates)
        if settings.each_candidate and len(study.candidates) + len(settings.candidates) > 1
        else []
    )
    arms = [arm(_WHOLE, "study", {}, []), *map(alone, [*own, *settings.candidates])]
    arms += [arm(name, "ablation", {}, changes) for name, changes in settings.ablations.items()]
    if len(arms) == 1 and settings.seeds == 1:
        raise OncoflowError("There is nothing to compare. Add a candidate, or set compare.ablations or compare.seeds.")
    return arms
