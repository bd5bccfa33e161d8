"""Runs the pipeline's steps in the test's own process, without KFP."""

from oncoflow.artifacts.job import TrainingJob
from oncoflow.artifacts.mode import Mode
from oncoflow.backends.local.backend import LocalBackend
from oncoflow.data.dataset.preprocessing import open_dataset
from oncoflow.data.sources.phantoms import write_phantoms
from oncoflow.steps import data, selection, training, tuning
from oncoflow.store import open_store
from oncoflow.training.families.factory import create_family
from tests.support import study_for


class Bench:
    """Split and preprocessed phantoms."""

    def __init__(self, root):
        self.source, self.store = root / "data", open_store(str(root / "store"))
        write_phantoms(self.source, 70)
        study = self.study()
        inputs = data.ingest(study, self.store, LocalBackend(study, self.store), Mode.RUN, "", "")
        self.plan_key = data.audit_and_split(study, self.store, Mode.RUN, inputs).key
        self.plan = data.load_plan(self.store, self.plan_key)
        self.dataset_key = data.preprocess(study, self.store, self.plan_key).key
        self.images = open_dataset(self.store, self.dataset_key)

    def study(self, *overrides):
        return study_for(self.source, "preprocess.size=64", *overrides)

    def job(self, study, name):
        key = data.oversample(study, self.store, self.plan_key, self.dataset_key, f"final/{name}").key
        return TrainingJob.get(self.store, key)

    def family(self, job, images=None):
        return create_family(job.recipe, images or self.images, self.store)

    def tune(self, study, job):
        return tuning.tune(study, self.store, LocalBackend(study, self.store), job.key)

    def members(self, study):
        jobs = [self.job(study, name) for name in study.recipes]
        return {f"final/{job.name}": self.train(job.key, self.tune(study, job).key) for job in jobs}

    def train(self, job_key, search_key):
        return training.train(self.store, LocalBackend(self.study(), self.store), job_key, search_key).key

    def select(self, study):
        return selection.select(study, self.store, self.plan_key, self.members(study)).key

    def bundle(self, study):
        return self.store.folder(self.select(study)) / "final"
