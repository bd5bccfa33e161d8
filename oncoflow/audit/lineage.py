"""The inputs and outputs of each step of a run.

A record is addressed by its digest and cites the digests of its inputs, so the last record verifies the whole run. The
address is passed in the metadata of the step's artifacts, so a step that KFP caches stays in the lineage graph.
"""

import hashlib
from datetime import datetime
from typing import Any

from pydantic import BaseModel

from oncoflow.store import Store
from oncoflow.store.chain import StoreDamaged


class StepInput(BaseModel):
    """An input of a step: the output of another."""

    name: str
    step: str
    output: str


class StepOutput(BaseModel):
    """An output of a step: its artifact type in the Kubeflow UI, and its metadata (`facts`)."""

    type: str
    facts: dict[str, Any]


class StepRecord(BaseModel):
    """One execution of one step. `run` is the run that executed it, which later runs may have reused."""

    format: int = 1
    title: str
    run: str
    started: datetime
    seconds: float
    seed: int
    code_version: str
    image: str
    inputs: list[StepInput]
    outputs: dict[str, StepOutput]

    def put(self, store: Store) -> str:
        """Store this record, and return its address."""
        data = self.model_dump_json().encode()
        address = hashlib.sha256(data).hexdigest()
        store.create(f"lineage/{address}", data)
        return address


def read_step(store: Store, address: str) -> StepRecord:
    """The record at an address."""
    data = store.read(key := f"lineage/{address}")
    if data is None or hashlib.sha256(data).hexdigest() != address:
        raise StoreDamaged(key, "is missing" if data is None else "has changed")
    return StepRecord.model_validate_json(data)


def upstream_steps(store: Store, last: str) -> dict[str, StepRecord]:
    """A step and all of its upstream steps, by address. Each comes after its inputs."""
    steps: dict[str, StepRecord] = {}

    def visit(address: str) -> None:
        if address not in steps:
            step = read_step(store, address)
            for source in step.inputs:
                visit(source.step)
            steps[address] = step

    visit(last)
    return steps
