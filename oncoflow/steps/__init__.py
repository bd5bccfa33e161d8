"""The work of each pipeline step. A step reads and writes the artifact store, and returns a small `StepResult`."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class StepResult:
    """The store key of a step's output, and metadata about it (`facts`) that is safe to show to anyone."""

    key: str
    facts: dict[str, str | float] = field(default_factory=dict)
