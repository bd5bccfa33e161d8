"""A training job: one candidate model in one outer fold. The candidate's settings are its recipe."""

from oncoflow.artifacts.record import Record
from oncoflow.digests import digest
from oncoflow.errors import OncoflowError
from oncoflow.store import Store
from oncoflow.study.inputs import Oversample
from oncoflow.study.recipe import AnyRecipe


class TrainingJob(Record):
    """Everything that tuning and training a candidate depend on.

    `dataset` is the store key of the preprocessed images, and `inner_folds` holds their ids. `code` is a digest of the
    training code and the pretrained weights. With `refit`, the exported model is one more fit on all inner folds,
    which suits data with too few patients to leave any out.
    """

    name: str
    recipe: AnyRecipe
    dataset: str
    inner_folds: list[list[int]]
    oversample: Oversample
    seed: int
    code: str
    refit: bool = False

    @property
    def key(self) -> str:
        """The job's key in the store."""
        return f"work/jobs/{digest(self)[:32]}"

    @property
    def checkpoint_folder(self) -> str:
        """The folder of the job's checkpoints, under the store's `work/`."""
        return f"checkpoints/{digest(self)[:32]}"

    def training_ids(self, validation_fold: int) -> list[int]:
        """The ids in every inner fold but one."""
        return [row for index, fold in enumerate(self.inner_folds) if index != validation_fold for row in fold]

    def put(self, store: Store) -> str:
        """Store the job, so that a trial on another machine can read it, and return its key."""
        store.keep_from_gc(self.key)
        store.create(self.key, self.model_dump_json().encode())
        return self.key

    @classmethod
    def get(cls, store: Store, key: str) -> "TrainingJob":
        """Read a stored job."""
        stored = store.read(key)
        if stored is None:
            raise OncoflowError(f"The store {store.address} has no job {key}. Check ONCOFLOW_STORE.")
        return cls.model_validate_json(stored)
