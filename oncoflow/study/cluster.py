"""The `cluster` section of a run's configuration: container images, resources and serving. A local run ignores it."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from oncoflow.study.base import Section

DnsLabel = Annotated[str, Field(pattern=r"^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$")]
MemoryQuantity = Annotated[str, Field(pattern=r"^[1-9]\d*(Mi|Gi|M|G)$")]
ImageName = Annotated[str, Field(pattern=r"^[a-z0-9][\w.:/@-]*$")]


class Resources(Section):
    """The resources of one container. `cpu` is its limit, and also its request unless `cpu_request` is lower."""

    cpu: PositiveFloat = 2
    cpu_request: PositiveFloat | None = None
    memory: MemoryQuantity = "4Gi"

    @property
    def reserved_cpu(self) -> float:
        """The cores that a node must have free."""
        return min(self.cpu, self.cpu_request or self.cpu)


class Toleration(Section):
    """A node taint to accept. With no `value`, any value is accepted."""

    key: str
    value: str | None = None
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] = "NoSchedule"

    def manifest(self) -> dict[str, str]:
        """This toleration in Kubernetes' form."""
        fields = {name: value for name, value in self if value}
        return fields | {"operator": "Exists" if self.value is None else "Equal"}


class StepSettings(Resources):
    """The resources, timeout, retries and node placement of a pipeline step."""

    gpus: NonNegativeInt = 0
    shared_memory: MemoryQuantity = "1Gi"
    timeout_minutes: PositiveInt = 120
    retries: NonNegativeInt = 2
    tolerations: list[Toleration] = []
    node_selector: dict[str, str] = {}


class LightStepSettings(StepSettings):
    """A step that mostly waits."""

    cpu: PositiveFloat = 0.5
    memory: MemoryQuantity = "2Gi"


class TuneStepSettings(LightStepSettings):
    """The step that waits for Katib."""

    timeout_minutes: PositiveInt = 1440


class TrainStepSettings(StepSettings):
    """A step that fits models."""

    cpu: PositiveFloat = 4
    memory: MemoryQuantity = "8Gi"
    timeout_minutes: PositiveInt = 720
    checkpoint_seconds: PositiveInt = 60


class DistributedStepSettings(TrainStepSettings):
    """The step that fits the final models. With several `nodes`, each is a pod of a TrainJob with these resources."""

    nodes: PositiveInt = 1

    @property
    def own_pod(self) -> StepSettings:
        """The settings of the step's own pod, which only waits if there is a TrainJob."""
        return self if self.nodes == 1 else LightStepSettings(**self.model_dump(include={"timeout_minutes", "retries"}))


class Steps(Section):
    """Each step's settings. Katib's trials take those of `train` unless `trial` is given.

    `audit` checks the data, `select` picks the best model, and `release` registers and deploys it. `cases` is the step
    that runs a model over patients' whole-slide images.
    """

    ingest: StepSettings = StepSettings()
    audit: StepSettings = StepSettings()
    preprocess: StepSettings = StepSettings()
    oversample: LightStepSettings = LightStepSettings()
    tune: TuneStepSettings = TuneStepSettings()
    trial: TrainStepSettings | None = None
    train: DistributedStepSettings = DistributedStepSettings()
    select: StepSettings = StepSettings()
    evaluate: StepSettings = StepSettings()
    release: StepSettings = StepSettings()
    monitor: LightStepSettings = LightStepSettings()
    cases: TrainStepSettings = TrainStepSettings()

    @property
    def trial_settings(self) -> TrainStepSettings:
        """The settings that Katib's trials run with. Trials run side by side, and each uses at most one GPU."""
        settings = self.trial or self.train
        return settings.model_copy(update={"gpus": min(settings.gpus, 1)})


class FanOut(Section):
    """Each costly stage is divided between up to `max_tasks` tasks, each with at least `images_per_task` images."""

    max_tasks: Annotated[int, Field(ge=1, le=10)] = 1
    images_per_task: PositiveInt = 4096


class Images(Section):
    """Container images. Each defaults to the image that `make images` builds from this copy of oncoflow."""

    components: ImageName | None = None
    predictor: ImageName | None = None
    explainer: ImageName | None = None


class Serving(Section):
    """The InferenceService."""

    namespace: DnsLabel = "oncoflow"
    mode: Literal["standard", "knative"] = "standard"
    min_replicas: NonNegativeInt = 1
    max_replicas: PositiveInt = 3
    canary_percent: Annotated[int, Field(ge=1, le=100)] = 100
    ready_seconds: PositiveInt = 900
    predictor: Resources = Resources(memory="2Gi")
    explainer: Resources = Resources(cpu=1)

    @model_validator(mode="after")
    def _check_replicas_and_mode(self) -> Self:
        if self.min_replicas > self.max_replicas:
            raise ValueError("min_replicas must not be above max_replicas")
        if self.mode == "standard" and (self.canary_percent < 100 or self.min_replicas == 0):
            raise ValueError("a canary_percent below 100, and min_replicas of 0, need mode: knative")
        return self


class Cluster(Section):
    """How a study runs on Kubeflow."""

    namespace: DnsLabel = "kubeflow"
    service_account: DnsLabel = "oncoflow-pipeline"
    registry: ImageName | None = None
    images: Images = Images()
    pull_secret: DnsLabel | None = None
    gpu_resource: str = "nvidia.com/gpu"
    parallel_trials: PositiveInt = 2
    parallel_cases: PositiveInt = 8
    fan_out: FanOut = FanOut()
    model_registry: Annotated[str, Field(pattern=r"^https?://[^\s@]+$")] | None = None
    steps: Steps = Steps()
    serving: Serving = Serving()

    def tolerations(self, step: StepSettings) -> list[dict[str, str]]:
        """A step's own tolerations and, if it has a GPU, the one for the taint that GPU nodes carry."""
        gpu = [Toleration(key=self.gpu_resource)] if step.gpus else []
        return [toleration.manifest() for toleration in (*step.tolerations, *gpu)]
