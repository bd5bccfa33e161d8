"""The commands that bring clinicians' knowledge back to a model: `diagnosis`, `review` and `shadow`.

A study is the configuration that trains a model, and its champion is the version that is served.
"""

from typing import Annotated

from typer import Argument, Option

from oncoflow.api.arguments import DEFAULT_STORE, this_user
from oncoflow.cli.options import DataOption, ModelName, OptionalHost, Out, Overrides, Person, StoreAddress, StudyName
from oncoflow.errors import OncoflowError


def diagnosis(
    identifier: Annotated[str | None, Argument(metavar="[ID]", help="The id of a prediction or of an exam.")] = None,
    label: Annotated[str | None, Argument(metavar="[CLASS]", help="Its final diagnosis.")] = None,
    sheet: Annotated[str | None, Option(metavar="FILE", help="Many at once: columns id and diagnosis.")] = None,
    by: Person = None,
    store: StoreAddress = DEFAULT_STORE,
) -> None:
    """Record final diagnoses against the ids of predictions. The monitor then uses them."""
    from oncoflow.audit.diagnoses import Diagnosis, DiagnosisLog
    from oncoflow.audit.predictions import Caller
    from oncoflow.audit.streams import ID
    from oncoflow.data.sheets.diagnoses import DiagnosisRow, read_diagnoses
    from oncoflow.data.sheets.reader import MAX_BYTES
    from oncoflow.data.sources.fetch import fetch_file
    from oncoflow.store import open_store

    if identifier and label and not sheet:
        rows = [DiagnosisRow(0, identifier, label)]
    elif sheet and not identifier:
        rows = read_diagnoses(fetch_file(sheet, MAX_BYTES))
    else:
        raise OncoflowError("Give an id and a class, or --sheet FILE.")
    opened_store, caller = open_store(store), Caller(name=" ".join(by.split())) if by else this_user()
    logs, lines = dict[str, DiagnosisLog](), dict[str, list[Diagnosis]]()
    for row in rows:  # Nothing is recorded unless every row is sound.
        where = f"Row {row.number} of the sheet: " if sheet else ""
        if not (match := ID.fullmatch(row.id.strip().lower())) or "." in (name := match[1]):
            raise OncoflowError(f"{where}That is not the id of a prediction. Check it.")
        logs[name] = logs.get(name) or DiagnosisLog(opened_store, name)
        try:
            lines.setdefault(name, []).append(logs[name].checked(row.id, row.diagnosis, caller))
        except OncoflowError as error:
            raise OncoflowError(f"{where}{error}") from None
    for name, log in logs.items():
        log.record(lines[name])
    print(f"Recorded {len(rows):,} diagnoses." if sheet else f"Recorded as {lines[name][0].id}.")


def review(
    study: StudyName,
    out: Out,
    data: DataOption = None,
    host: OptionalHost = None,
    overrides: Overrides = None,
    store: StoreAddress = DEFAULT_STORE,
) -> None:
    """Rank the training images whose labels are most likely wrong, on a page for a radiologist."""
    from oncoflow.api import studies

    result = studies.review(study, data=data, out=out, overrides=overrides or (), store=store, host=host)
    print(f"Page for the reviewer: {result.report}")
    print("No label has changed. Apply the sheet that comes back with --set data.corrections=FILE.")


def shadow(
    model: ModelName,
    stop: Annotated[bool, Option("--stop", help="Stop the shadow of this model's study.")] = False,
    by: Person = None,
    store: StoreAddress = DEFAULT_STORE,
) -> None:
    """Run a version beside its study's champion on live requests. It answers none, and the monitor compares the two."""
    from oncoflow.audit.shadow import ShadowChoice, current_shadow
    from oncoflow.bundle.manifest import read_bundle
    from oncoflow.registry import Registry, find_version
    from oncoflow.store import open_store

    version = find_version(model, opened_store := open_store(store))
    name, by, current = version.name, by or this_user().name, current_shadow(opened_store, version.name)
    if stop:
        if current:
            ShadowChoice(by=by).put(opened_store, name)
        return print(f"{current.reference} no longer runs as a shadow." if current else f"{name} has no shadow.")
    champion = Registry(opened_store, name).find(None)
    if version == champion:
        state = f"Its shadow is {current.reference}" if current else "It has no shadow"
        raise OncoflowError(f"{version.reference} is the champion. {state}. Name another version, or add --stop.")
    first, second = (read_bundle(opened_store.folder(f"bundles/{one.digest}"))[0] for one in (champion, version))
    if (set(first.classes), set(first.cancer)) != (set(second.classes), set(second.cancer)):
        raise OncoflowError(
            f"{version.reference} has other classes than {champion.reference}, so it cannot be compared."
        )
    ShadowChoice(by=by, reference=version.reference, digest=version.digest).put(opened_store, name)
    print(f"Within seconds, every server of {name} also passes its images to {version.reference}.")
    print(f"`oncoflow monitor {name}` compares it with {champion.reference}.")
