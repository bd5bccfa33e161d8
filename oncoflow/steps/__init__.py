"""The work of each pipeline step. A step reads and writes the store, and returns a small `StepResult`."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class StepResult:
    """Where a step's output lies in the store, and facts about it that anyone may see."""

    key: str
    facts: dict[str, str | float] = field(default_factory=dict)
