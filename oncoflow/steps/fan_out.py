"""Decides between how many tasks a large run divides its work.

Each task, or part, only fills the store's cache. The step that follows finds that work done and does whatever is left,
so the results do not depend on the number of parts. A study is the configuration of a run.
"""

from oncoflow.data.ingest_parts import s3_file_count
from oncoflow.parallel import Part
from oncoflow.steps.data import load_plan
from oncoflow.store import Store
from oncoflow.study.cluster import FanOut
from oncoflow.study.schema import Study


def parts_of_sources(study: Study, store: Store, settings: FanOut) -> list[Part]:
    """The parts of ingestion."""
    return _parts(s3_file_count(study, store), settings)


def parts_of_images(store: Store, plan_key: str, settings: FanOut) -> list[Part]:
    """The parts of each stage that follows the split."""
    return _parts(sum(row.usable for row in load_plan(store, plan_key).table.rows), settings)


def _parts(images: int, settings: FanOut) -> list[Part]:
    total = min(images // settings.images_per_task, settings.max_tasks)
    return [Part(number, total) for number in range(total)] if total > 1 else []
