"""The commands that keep a store healthy, and that move models between stores.

The store is the folder or bucket that holds all data, models and logs. A pack is a compressed archive of log entries.
"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from oncoflow.api.arguments import DEFAULT_STORE, person, this_user
from oncoflow.cli.options import ModelName, Person, Reason, StoreAddress
from oncoflow.errors import OncoflowError

if TYPE_CHECKING:
    from oncoflow.data.erasures import Erasure
    from oncoflow.store import Store

DryRun = Annotated[bool, Option("--dry-run", help="Only show what would be done.")]


def export(
    model: ModelName,
    file: Annotated[Path, Argument(metavar="FILE", help="The file to write.")],
    key: Annotated[
        Path | None, Option(metavar="FILE", help="An OpenSSH Ed25519 key to sign with. [default: your own]")
    ] = None,
    store: StoreAddress = DEFAULT_STORE,
) -> None:
    """Write a version, its card, evidence and lineage into one signed file, with nothing of a patient."""
    from oncoflow.registry import find_version
    from oncoflow.registry.keys import key_fingerprint, public_line, signing_key
    from oncoflow.registry.signed_file import check_absent
    from oncoflow.store import open_store
    from oncoflow.upkeep.exporting import export_version

    check_absent(file)
    version, signer = find_version(model, opened_store := open_store(store)), signing_key(key)
    export_version(opened_store, version, file, signer, this_user().name)
    print(f"{version.reference} is in {file} ({_size(file.stat().st_size)}).")
    print(f"Whoever imports it must trust the key {key_fingerprint(signer.public_key())}. Send them this separately:")
    print(public_line(signer.public_key()))


def import_model(
    file: Annotated[Path, Argument(metavar="FILE", help="A file that `oncoflow export` wrote.")],
    trust: Annotated[
        list[str] | None, Option(metavar="KEY|FILE", help="A public key to trust this once. Repeatable.")
    ] = None,
    store: StoreAddress = DEFAULT_STORE,
) -> None:
    """Check an export's signature, register its version in this store, and put it through the gate."""
    from oncoflow.cli.results import print_decision
    from oncoflow.store import open_store
    from oncoflow.upkeep.importing import import_version

    if not file.is_file():
        raise OncoflowError(f"There is no file {file}. Check the path.")
    version, decision = import_version(open_store(store), file, trust or ())
    if origin := version.origin:
        print(f"It is {origin.reference} of another store, signed by the key {origin.signer}.")
    else:
        print("This store has that version already.")
    print_decision(version.name, decision)


def gc(
    dry_run: DryRun = False,
    keep_days: Annotated[float, Option(min=0, metavar="N", help="Also keep the cache of runs this recent.")] = 0,
    retention_days: Annotated[
        int | None, Option(min=1, max=36500, metavar="N", help="Delete older predictions. [default: keep all]")
    ] = None,
    store: StoreAddress = DEFAULT_STORE,
) -> None:
    """Free the cache that no run needs, and compact the prediction log. It is safe beside runs and servers."""
    from oncoflow.api.display import show_progress
    from oncoflow.store import open_store
    from oncoflow.upkeep import cache, compaction, erasing, patients

    opened_store = open_store(store)
    if erasing.is_erasing_due(opened_store):
        print(f"An erasure is unfinished, and {'would be' if dry_run else 'is'} finished first.")
        if not dry_run:
            with show_progress():
                erasing.finish_erasures(opened_store)
    garbage = cache.find_garbage(opened_store, keep_days)
    for area, sizes in garbage.by_area.items():
        print(f"{_size(sum(sizes)):>10}  {area} ({len(sizes):,})")
    running = f", and for {len(garbage.running)} run(s) in progress" if garbage.running else ""
    kept = f"{_size(garbage.kept_bytes)} of cache stays for each study's last run{running}."
    if dry_run:
        print(f"It would free {_size(sum(map(sum, garbage.by_area.values())))}. {kept}")
        print(f"It would pack {compaction.count_loose_entries(opened_store):,} entries of the prediction log.")
    else:
        patients.keep_cached_tables(opened_store)
        print(f"Freed {_size(cache.free(opened_store, garbage, keep_days))}. {kept}")
        with show_progress():
            packed = compaction.compact(opened_store)
        print(f"Packed {packed.entries:,} entries of the prediction log into {packed.packs:,} pack(s).")
    if retention_days:
        lines = compaction.expire(opened_store, retention_days, this_user().name, dry_run=dry_run)
        print(f"{'It would delete' if dry_run else 'Deleted'} {lines:,} records older than {retention_days:,} days.")
    if not dry_run:
        compaction.remove_expired_packs(opened_store)
        if packed.damage:
            raise OncoflowError(
                f"A damaged part of the log was left as it is: {packed.damage[0]} Run `oncoflow verify`."
            )


def erase(
    reason: Reason,
    patient: Annotated[str | None, Option(metavar="ID", help="The patient's id, as the data gives it.")] = None,
    image: Annotated[
        list[Path] | None, Option(metavar="FILE", help="An image of the patient, for data without ids. Repeatable.")
    ] = None,
    which: Annotated[
        list[str] | None, Option(metavar="CODE", help="Which of several people with this id. Repeatable.")
    ] = None,
    by: Person = None,
    dry_run: DryRun = False,
    store: StoreAddress = DEFAULT_STORE,
) -> None:
    """Remove a patient's images and all that was derived from them, and keep them out of later runs."""
    from oncoflow.api.display import show_progress
    from oncoflow.data.erasures import ErasureLog
    from oncoflow.store import open_store
    from oncoflow.upkeep.erasing import finish_erasures, is_erasing_due
    from oncoflow.upkeep.erasure import Request, plan_erasure

    if patient is None and not image:
        raise OncoflowError("Name the patient with --patient ID, or their files with --image FILE.")
    request = Request(patient, image or (), which or (), *person(reason, by, "An erasure"))
    opened_store = open_store(store)
    with show_progress():
        if not dry_run and is_erasing_due(opened_store):
            finish_erasures(opened_store)
        erasure, is_new = plan_erasure(opened_store, request)
        if is_new and not dry_run:
            ErasureLog(opened_store).append(erasure)
            finish_erasures(opened_store)
    verb = "Would erase" if dry_run and is_new else "Erased" if is_new else f"On {erasure.time:%Y-%m-%d} this erased"
    print(
        f"{verb} {erasure.images:,} image(s) and {erasure.cases:,} case(s) of slides, with rows, pictures and caches."
    )
    _print_affected_versions(opened_store, erasure)
    print("The logs of predictions and splits keep only hashes and pseudonyms. `gc --retention-days` ends the first.")
    print("Delete the patient also from the data's source, from --out folders, from backups and from other machines.")


def _print_affected_versions(store: "Store", erasure: "Erasure") -> None:
    from oncoflow.registry import Registry

    champions = (Registry(store, name).champion() for name in store.names("models"))
    live = {champion.reference for champion in champions if champion}
    if versions := [f"{reference} (in use)" if reference in live else reference for reference in erasure.versions]:
        print(f"These versions learnt from them, and their weights are unchanged: {', '.join(versions)}.")
        print("Run the study again for a model that has not.")
    else:
        print("No version in this store learnt from them.")


def _size(count: float) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.1f} MB"
