"""Registers an exported model version in this store, and puts it through the gate, which decides on its promotion.

A bundle is the model's own folder. A version that is `held` waits for a person's judgement.
"""

import hashlib
import io
import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from oncoflow.artifacts.cohort import COHORT, Cohort
from oncoflow.artifacts.csv_files import write_training_images
from oncoflow.artifacts.evaluation import read_evaluation
from oncoflow.artifacts.names import BUNDLE_MANIFEST, REPORT, SHARED_REPORT
from oncoflow.backends.kubeflow.settings import recorded_study
from oncoflow.backends.local.deployer import LocalDeployer
from oncoflow.bundle.manifest import Manifest, read_bundle
from oncoflow.bundle.model import BundleModel
from oncoflow.data.sources.phantoms import draw_phantom
from oncoflow.digests import digest, file_digest, folder_digests
from oncoflow.errors import OncoflowError
from oncoflow.evaluation.minimums import shortfalls
from oncoflow.evaluation.scoring import write_probes
from oncoflow.files import copy_folder
from oncoflow.registry import PIPELINE, Decision, Registry, Version
from oncoflow.registry.signed_file import BUNDLE_FOLDER, open_signed
from oncoflow.steps import gate, release
from oncoflow.store import Store
from oncoflow.upkeep.exporting import EXPORT_FILE, FORMAT, Export

_UNKNOWN_COHORT = "It was imported, and its training images are known only to the store that trained it."


def import_version(store: Store, file: Path, trust: Sequence[str] = ()) -> tuple[Version, Decision]:
    """The registered version, and the decision on it. One that the store already has keeps its last decision."""
    folder, signer = open_signed(file, trust)
    if (fields := json.loads((folder / EXPORT_FILE).read_bytes()))["format"] > FORMAT:
        raise OncoflowError(f"{file} has format {fields['format']}. Upgrade oncoflow to import it.")
    exported, (manifest, _) = Export.model_validate(fields).versions, read_bundle(folder / BUNDLE_FOLDER)
    registry = Registry(store, manifest.name)
    for record in map(Path.read_bytes, folder.glob("lineage/*")):
        store.create(f"lineage/{hashlib.sha256(record).hexdigest()}", record)
    for number in reversed(range(len(exported))):
        version = _register(registry, exported[number], folder / str(number), signer)
        if (decision := registry.last_decision(version.digest)) is None:
            decision = _decide(registry, version, manifest, is_ancestor=number > 0)
    assert decision
    return version, decision


def _register(registry: Registry, exported: Version, folder: Path, signer: str) -> Version:
    if known := registry.ancestry(file_digest(folder / "bundle" / BUNDLE_MANIFEST)):
        return known[0]
    assert exported.origin
    store, model = registry.store, BundleModel(folder / "bundle")

    def copy_evaluation(source: Path, target: Path) -> None:
        copy_folder(source, target)
        (target / SHARED_REPORT).write_bytes((source / REPORT).read_bytes())

    def build(target: Path) -> None:
        copy_evaluation(folder / "evaluation", target)
        write_training_images(target, [])
        Cohort(warning=_UNKNOWN_COHORT).save(target / COHORT)
        write_probes(target, model, _synthetic_images(store), store)

    for validation in folder.glob("validations/*"):
        store.build(f"evaluations/{digest(folder_digests(validation))[:32]}", partial(copy_evaluation, validation))
    store.build(key := f"evaluations/{digest(model.digest, folder_digests(folder / 'evaluation'))[:32]}", build)
    origin = exported.origin.model_copy(update={"signer": signer})
    kept = exported.model_dump(include={"code_version", "run", "lineage", "parent"})
    return registry.register(model.folder, key, exported.settings, origin=origin, **kept)


def _synthetic_images(store: Store) -> list[str]:
    """Synthetic scans (probes) on which a staged server is checked, since no patient's image comes with an export."""
    names = []
    for label in ("benign", "malignant", "normal"):
        Image.fromarray(draw_phantom(label, np.random.default_rng(0))[0]).save(buffer := io.BytesIO(), "PNG")
        names.append(hashlib.sha256(buffer.getvalue()).hexdigest())
        store.create(f"images/{names[-1]}", buffer.getvalue())
    return names


def _decide(registry: Registry, version: Version, manifest: Manifest, *, is_ancestor: bool) -> Decision:
    study, champion = recorded_study(manifest, [], []), registry.champion()
    deployer = LocalDeployer(study, registry.store)
    verdict = _verdict(registry, version, deployer.blocking_reason(registry.decisions()), is_ancestor)
    replaces = champion.number if champion else None
    decision = Decision(
        **verdict._asdict(), version=version.number, digest=version.digest, by=PIPELINE, replaces=replaces
    )
    if decision.outcome == "promoted":
        release.stage(study, registry.store, deployer, decision)
    return deployer.deploy(decision)


def _verdict(registry: Registry, version: Version, blocking_reason: str, is_ancestor: bool) -> gate.Verdict:
    assert version.origin
    champion, metrics = registry.champion(), read_evaluation(registry.store.folder(version.evaluation))
    if version.origin.outcome == "rejected":
        return gate.Verdict("rejected", "The store that exported it had rejected it.")
    if reason := gate.disqualification(registry, version):
        return gate.Verdict("rejected", reason)
    if champion and (missed := shortfalls(metrics, gate.rules_of(registry, champion))):
        return gate.Verdict("rejected", f"By the minimum metrics of {champion.reference}, its {'; its '.join(missed)}.")
    meets = "It meets the minimum metrics in the evaluation that came with it"
    if is_ancestor:
        return gate.Verdict("held", "It was imported only because another version is a recalibration of it.")
    if champion:
        return gate.Verdict(
            "held",
            f"{meets}, but has not been compared with {champion.reference} on the same images. `oncoflow shadow` can "
            "compare them.",
        )
    if blocking_reason:
        return gate.Verdict("held", f"{meets}. {blocking_reason}")
    if version.origin.outcome != "in use":
        return gate.Verdict("held", f"{meets}, but was not in use in the store that exported it.")
    return gate.Verdict("promoted", f"{meets}, and is the study's first model in this store.")
