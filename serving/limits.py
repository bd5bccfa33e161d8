"""A server's request limits. A request over a size or queue limit gets a 413 or 429 at once."""

import os
from dataclasses import dataclass, fields

from oncoflow.errors import OncoflowError


@dataclass(frozen=True)
class Limits:
    """The limits. Each can be changed with an environment variable, such as ONCOFLOW_MAX_BATCH for `batch`."""

    body_bytes: int = 64 * 2**20
    batch: int = 32
    queue: int = 32
    explain_batch: int = 4
    explain_queue: int = 4
    explain_pixels: int = 16_000_000
    exam_bytes: int = 4 * 2**30
    exam_queue: int = 4
    upload_seconds: int = 60
    explainer_start_seconds: int = 60
    explain_seconds: int = 600

    @classmethod
    def from_environment(cls) -> "Limits":
        """The defaults, overridden by any environment variables that are set."""
        values = {}
        for field in fields(cls):
            variable = f"ONCOFLOW_MAX_{field.name.upper()}"
            if text := os.environ.get(variable):
                if not text.isdecimal() or int(text) < 1:
                    raise OncoflowError(f"{variable} must be a whole number above 0.")
                values[field.name] = int(text)
        return cls(**values)
