"""The interfaces that the local and Kubeflow back ends implement, so that steps need not know where they run.

A study is the configuration of a run. A bundle is an exported model, and a version is a registered bundle. A decision
records whether a version becomes the champion, which is the one that is served.
"""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from oncoflow.artifacts.job import TrainingJob
from oncoflow.artifacts.mode import Mode
from oncoflow.artifacts.search import Search
from oncoflow.registry import Decision, Registry
from oncoflow.store import Store
from oncoflow.study.schema import Study

if TYPE_CHECKING:
    from oncoflow.backends.endpoint import Endpoint


class Tuner(ABC):
    """Runs a hyperparameter search."""

    @abstractmethod
    def search(self, job: TrainingJob) -> Search:
        """Tune the hyperparameters of a job's model. Fails if no trial finishes."""


class Workers(ABC):
    """Processes other than the step's own, which train one model with distributed data parallel."""

    @abstractmethod
    def train(self, job: TrainingJob, search_key: str) -> None:
        """Have a job's model trained and stored, with the best hyperparameters of its search."""


class Deployer(ABC):
    """Serves the versions of one study."""

    requires_approval = False
    """Whether a version that passes the gate needs a person's approval before it goes live."""

    def __init__(self, study: Study, store: Store) -> None:
        self.study, self.store, self.registry = study, store, Registry(store, study.name)

    @abstractmethod
    def deployment(self, digest: str, champion: Decision | None) -> dict[str, Any] | None:
        """The settings with which a bundle would be served, which its decision records."""

    @abstractmethod
    def is_up_to_date(self, champion: Decision) -> bool:
        """Whether the champion is already served with the study's current settings."""

    @abstractmethod
    def blocking_reason(self, decisions: list[Decision]) -> str:
        """Why this deployer must not change the champion of a study with these decisions, or an empty string."""

    @abstractmethod
    def staged(self, decision: Decision) -> AbstractContextManager["Endpoint"]:
        """Serve a decision's version on a private staging endpoint, until the `with` block ends."""

    @abstractmethod
    def deploy(self, decision: Decision) -> Decision:
        """Record a decision and serve the champion. Returns the decision as it was recorded."""

    @abstractmethod
    def sync_model_registry(self) -> dict[str, str]:
        """Copy the study's versions to any external model registry, and return metadata for the step's artifact."""


class Backend(ABC):
    """The environment in which a pipeline runs. It provides the tuner, any workers and the deployer."""

    def __init__(self, study: Study, store: Store) -> None:
        self.study, self.store = study, store

    @abstractmethod
    def prepare(self, mode: Mode) -> None:
        """Called by a run's first step. Fails if the study cannot run here."""

    @abstractmethod
    def check_job_count(self, count: int) -> None:
        """Fail if a run cannot hold this many training jobs."""

    @abstractmethod
    def tuner(self) -> Tuner:
        """The tuner for this back end."""

    @abstractmethod
    def workers(self, job: TrainingJob) -> Workers | None:
        """The workers for a job, or None if the step trains it in its own process."""

    @abstractmethod
    def deployer(self) -> Deployer:
        """The deployer for this back end."""
