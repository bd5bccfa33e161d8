"""The local back end."""

from oncoflow.artifacts.job import TrainingJob
from oncoflow.artifacts.mode import Mode
from oncoflow.backends.base import Backend, Deployer, Tuner


class LocalBackend(Backend):
    """The tuner and the deployer are imported on first use, since most steps need neither."""

    def prepare(self, mode: Mode) -> None:
        """Any valid study can run locally."""

    def check_job_count(self, count: int) -> None:
        """Jobs run one after another, so there is no limit."""

    def tuner(self) -> Tuner:
        from oncoflow.backends.local.tuner import OptunaTuner

        return OptunaTuner(self.study.tuning, self.store)

    def workers(self, job: TrainingJob) -> None:
        """A local run uses one device."""

    def deployer(self) -> Deployer:
        from oncoflow.backends.local.deployer import LocalDeployer

        return LocalDeployer(self.study, self.store)
