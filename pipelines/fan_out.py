"""Adds the loops by which a large run divides its stages between tasks. A study is the configuration of a run."""

from collections.abc import Callable, Sequence
from typing import Any

from kfp import dsl

from oncoflow.pipelines.placement import TaskConfigurer
from oncoflow.study.cluster import FanOut


class PartLoops:
    """Builds the loops over parts. If `max_tasks` is 1, it adds nothing to the pipeline."""

    def __init__(self, configure: TaskConfigurer, store: Any, settings: FanOut, parallelism: int | None) -> None:
        self._configure, self._store, self._settings, self._parallelism = configure, store, settings, parallelism

    def divide(
        self,
        component: Callable[..., Any],
        limit: int | None = None,
        after: Sequence[dsl.PipelineTask] = (),
        **arguments: Any,
    ) -> Any:
        """Add the task that lists the parts of a stage, and return its output. None if there is no such task."""
        if (max_tasks := min(limit or self._settings.max_tasks, self._settings.max_tasks)) == 1:
            return None
        arguments |= {"max_tasks": max_tasks, "images_per_task": self._settings.images_per_task}
        return self._configure(component(store=self._store, **arguments)).after(*after).output

    def each(self, parts: Any, component: Callable[..., Any], **arguments: Any) -> list[dsl.PipelineTask]:
        """Run a component for each part, and return what the step that follows must wait for.

        Of earlier tasks' outputs, it may take only artifacts: KFP's local runner replaces the others with the part.
        """
        if parts is None:
            return []
        with dsl.ParallelFor(parts, parallelism=self._parallelism) as part:
            return [self._configure(component(store=self._store, part=part, **arguments))]
