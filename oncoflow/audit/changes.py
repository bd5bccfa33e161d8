"""Which images and labels differ between the data of two evaluations."""

import csv
import io
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from oncoflow.artifacts.csv_files import path_cell
from oncoflow.artifacts.names import IMAGES
from oncoflow.artifacts.table import EXCLUDED
from oncoflow.audit.catalogue import stored_metrics
from oncoflow.data.tables import read_table
from oncoflow.registry import Registry, Version
from oncoflow.store import Store


class UsedImage(NamedTuple):
    """A line of `images.csv`. `pixel_digest` is empty for an evaluation of 0.2.0 or earlier."""

    path: str
    label: str
    split: str
    pixel_digest: str


class Change(NamedTuple):
    """An image that was added, removed or relabelled, or whose file was `replaced` by other pixels."""

    change: Literal["added", "removed", "relabelled", "replaced"]
    path: str
    old_label: str
    label: str
    split: str


@dataclass(frozen=True)
class DataChanges:
    """The changes since an earlier evaluation, which `since` names."""

    since: str
    changes: list[Change]

    @property
    def relabelled_tests(self) -> list[Change]:
        """The test images whose label has changed."""
        return [one for one in self.changes if one.split == "test" and "" != one.old_label != one.label != ""]

    @property
    def summary(self) -> str:
        """The counts, in a sentence or two that name no file."""
        counts = Counter(change.change for change in self.changes)
        if not counts:
            return f"No image or label has changed since {self.since}."
        text = (
            f"Since {self.since}: {', '.join(f'{count:,} image(s) {kind}' for kind, count in sorted(counts.items()))}."
        )
        if tests := len(self.relabelled_tests):
            text += (
                f" The label of {tests:,} TEST image(s) has changed, so the two were not tested against the same truth."
            )
        if tests := sum(change.change == "removed" and change.split == "test" for change in self.changes):
            text += f" {tests:,} of those removed were TEST images."
        return text


def used_images(store: Store, evaluation: str) -> list[UsedImage]:
    """The images that an evaluation's run trained or tested on. An imported or a lost evaluation has none."""
    metrics = stored_metrics(store, evaluation)
    table = read_table(store, metrics.data.table) if metrics else None
    digests = {path_cell(row.path): row.pixel_digest for row in table.rows} if table else {}
    lines = csv.DictReader(io.StringIO(store.read_from(evaluation, IMAGES).decode(), newline=""))
    return [
        UsedImage(line["path"], line["label"], line["split"], digests.get(line["path"], ""))
        for line in lines
        if line["split"] != EXCLUDED
    ]


def match_images(old: list[UsedImage], new: list[UsedImage]) -> list[tuple[UsedImage | None, UsedImage | None]]:
    """Pair each image with itself in the other list: by path and pixels, then by pixels, then by path."""
    keys: list[Callable[[UsedImage], object]] = [
        lambda image: (image.path, image.pixel_digest),
        lambda image: image.pixel_digest or object(),
        lambda image: image.path,
    ]
    pairs: list[tuple[UsedImage | None, UsedImage | None]] = []
    for key in keys:
        waiting, unmatched = defaultdict(list), []
        for image in old:
            waiting[key(image)].append(image)
        for image in new:
            if candidates := waiting.get(key(image)):
                pairs.append((candidates.pop(), image))
            else:
                unmatched.append(image)
        old, new = [image for images in waiting.values() for image in images], unmatched
    return [*pairs, *((image, None) for image in old), *((None, image) for image in new)]


def is_replaced(old: UsedImage, new: UsedImage) -> bool:
    """Whether two images are known to have other pixels."""
    return bool(old.pixel_digest and new.pixel_digest) and old.pixel_digest != new.pixel_digest


def data_changes(store: Store, earlier: str, evaluation: str, since: str) -> DataChanges:
    """The changes from one evaluation's data to another's. A file that was only renamed has not changed."""
    changes = []
    for old, new in match_images(used_images(store, earlier), used_images(store, evaluation)):
        if old and not new:
            changes.append(Change("removed", old.path, old.label, "", old.split))
        elif new and not old:
            changes.append(Change("added", new.path, "", new.label, new.split))
        elif old and new and (is_replaced(old, new) or old.label != new.label):
            kind: Literal["replaced", "relabelled"] = "replaced" if is_replaced(old, new) else "relabelled"
            changes.append(Change(kind, new.path, old.label, new.label, new.split))
    return DataChanges(since, sorted(changes))


def changes_of_version(store: Store, version: Version) -> DataChanges | None:
    """The data changes since the previous trained model version, skipping recalibrated and imported ones."""
    trained = [one for one in Registry(store, version.name).versions() if not (one.parent or one.origin)]
    if version not in trained[1:]:
        return None
    if stored_metrics(store, (earlier := trained[trained.index(version) - 1]).evaluation) is None:
        return None
    return data_changes(store, earlier.evaluation, version.evaluation, earlier.reference)


def outdated_labels(store: Store, version: Version, evaluation: str) -> int:
    """How many of the images that a version learnt from have another label in an evaluation's data."""
    now, paths = used_images(store, evaluation), set()
    for ancestor in Registry(store, version.name).ancestry(version.digest):
        learnt = [
            image for image in used_images(store, ancestor.evaluation) if ancestor.parent or image.split != "test"
        ]
        pairs = ((old, new) for old, new in match_images(learnt, now) if old and new and not is_replaced(old, new))
        paths |= {new.path for old, new in pairs if old.label != new.label}
    return len(paths)
