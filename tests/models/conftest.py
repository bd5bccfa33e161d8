import pytest

from oncoflow.data.dataset.preprocessing import Prepared
from oncoflow.data.sources.phantoms import write_phantoms
from oncoflow.steps import data
from oncoflow.store import open_store
from tests.support import study_for


class Bench:
    """Split and preprocessed phantoms, on which steps can run in this process."""

    def __init__(self, root):
        self.source, self.store = root / "data", open_store(str(root / "store"))
        write_phantoms(self.source, 70)
        study = self.study()
        self.plan_key = data.audit_and_split(
            study, self.store, "run", data.ingest(study, self.store, "run", "", "")
        ).key
        self.plan = data.load_plan(self.store, self.plan_key)
        self.prepared = Prepared(self.store, data.preprocess(study, self.store, self.plan_key).key)

    def study(self, *changes):
        return study_for(self.source, "preprocess.size=64", *changes)

    def job(self, study, name):
        return data.oversample(study, self.store, self.plan_key, self.prepared.key, f"final/{name}").key


@pytest.fixture(scope="session")
def bench(tmp_path_factory):
    return Bench(tmp_path_factory.mktemp("bench"))
