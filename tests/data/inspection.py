"""Runs the steps that ingest, audit and split a study's data."""

from oncoflow.artifacts.mode import Mode
from oncoflow.backends.local.backend import LocalBackend
from oncoflow.steps import data


def inspected(study, store, mode=Mode.INSPECT):
    """The plan that `mode` makes, and the folder with its reports."""
    inputs = data.ingest(study, store, LocalBackend(study, store), Mode.INSPECT, "", "")
    key = data.audit_and_split(study, store, mode, inputs).key
    return data.load_plan(store, key), store.folder(key)
