"""The variants of a study that a comparison runs.

A study is the configuration of a run, and its candidates are the models that it trains.
"""

from dataclasses import dataclass, field
from typing import Any, Literal

from oncoflow.errors import OncoflowError
from oncoflow.study.load import load_study
from oncoflow.study.schema import Study

_BASE_VARIANT = "study"
_SHARED_FIELDS = {"name", "classes", "cancer", "data", "split"}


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
    names = [_BASE_VARIANT, *study.candidates, *settings.candidates, *settings.ablations]
    if duplicates := [name for name in names if names.count(name) > 1]:
        raise OncoflowError(f"The comparison would have two variants named {duplicates[0]}. Rename one.")
    base_fields = study.model_dump(mode="json", exclude={"compare", "evaluation"})
    base_fields["explanations"]["methods"] = []
    base_fields["evaluation"], base_fields["gate"]["max_changed"] = {"robustness": {"perturbations": []}}, {}

    def build_variant(name: str, kind: Any, fields: dict[str, Any], changes: list[str]) -> Variant:
        try:
            loaded = load_study(base_fields | fields, overrides=changes)
        except OncoflowError as error:
            raise OncoflowError(f"In the comparison's variant {name}: {error}") from None
        if loaded.model_dump(include=_SHARED_FIELDS) != study.model_dump(include=_SHARED_FIELDS):
            raise OncoflowError(
                f"compare.ablations.{name} changes the name, classes, data or split. Variants must share them."
            )
        return Variant(
            name,
            kind,
            [loaded.model_copy(update={"seed": loaded.seed + offset}) for offset in range(settings.seeds)],
            changes,
        )

    def candidate_variant(name: str) -> Variant:
        candidates = study.candidates | settings.candidates
        needed = [*getattr(candidates[name], "ensemble", ()), name]
        return build_variant(
            name,
            "candidate",
            {"candidates": {member: candidates[member].model_dump() for member in needed}, "winner": name},
            [],
        )

    study_candidates = (
        list(study.candidates)
        if settings.each_candidate and len(study.candidates) + len(settings.candidates) > 1
        else []
    )
    variants = [
        build_variant(_BASE_VARIANT, "study", {}, []),
        *map(candidate_variant, [*study_candidates, *settings.candidates]),
    ]
    variants += [build_variant(name, "ablation", {}, changes) for name, changes in settings.ablations.items()]
    if len(variants) == 1 and settings.seeds == 1:
        raise OncoflowError("There is nothing to compare. Add a candidate, or set compare.ablations or compare.seeds.")
    return variants
