"""Export and import."""

import random
import re
import subprocess
import zipfile

import pytest

import oncoflow as api
from oncoflow.audit.verify import Verification
from oncoflow.registry import Registry
from oncoflow.registry.keys import signing_key
from oncoflow.registry.signed_file import open_signed, write_signed
from oncoflow.store import open_store
from oncoflow.upkeep.exporting import export_version
from oncoflow.upkeep.importing import import_version
from tests.support import oncoflow, program


def test_an_export_holds_no_patient_and_works_in_an_empty_store(run, tmp_path):
    file, there = tmp_path / "small.oncoflow", {"XDG_CONFIG_HOME": str(tmp_path / "another user")}
    key = oncoflow("export", run.out, file, "--store", run.store).stdout.splitlines()[-1]
    content = file.read_bytes()
    assert not re.search(rb"phantom-0|Jane Roe|data:image/(jpeg|png)|private://|patient-[0-9a-f]", content)
    assert not any(image.name[:16].encode() in content for image in run.store.glob("images/*"))
    assert zipfile.ZipFile(file).testzip() is None
    assert "exists" in oncoflow("export", "small", file, "--store", run.store, check=False).stderr

    def command(*arguments, **options):
        return oncoflow(*arguments, "--store", tmp_path / "store", env=there, **options)

    assert "which you do not trust" in command("import", file, check=False).stderr
    assert not list((tmp_path / "store").iterdir())
    assert "small@1 is the champion" in command("import", file, "--trust", key).stdout
    before, after, unimported = (
        api.load_model(*model).predict(run.image())
        for model in (("small@1", run.store), ("small", tmp_path / "store"), (file, tmp_path / "store"))
    )
    assert before.probabilities == after.probabilities == unimported.probabilities
    assert "small@1 of another store" in command("trace", after.id, "--out", tmp_path / "dossier").stdout
    assert "Train and export" in (tmp_path / "dossier/lineage.html").read_text()
    assert "It was imported" in command("card", run.model).stdout
    assert "All is as it was written" in command("verify").stdout


def test_any_changed_byte_is_refused(tmp_path):
    write_signed(file := tmp_path / "export", {"a/b": b"weights", "c": b"weights"}, signing_key())
    original, rng = file.read_bytes(), random.Random(0)
    assert (open_signed(file)[0] / "a/b").read_bytes() == b"weights"
    flips = [
        original[:n] + bytes([byte ^ 1 << rng.randrange(8)]) + original[n + 1 :] for n, byte in enumerate(original)
    ]
    for changed in (*flips, original[:-1], original + b"0", b"0" + original, original[:-192] + original[-192:].upper()):
        file.write_bytes(changed)
        with pytest.raises(api.OncoflowError, match="has changed since it was signed"):
            open_signed(file)


def test_a_key_from_ssh_keygen_signs_and_is_trusted_by_its_file(tmp_path):
    subprocess.run([program("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / "key"], check=True)
    write_signed(tmp_path / "export", {"a": b""}, signing_key(tmp_path / "key"))
    listed = subprocess.run(["ssh-keygen", "-lf", tmp_path / "key.pub"], capture_output=True, text=True).stdout
    assert open_signed(tmp_path / "export", [str(tmp_path / "key.pub")])[1] == listed.split()[1]


def test_the_gate_decides_on_an_import(ward, tmp_path):
    source, target = ward.copy(tmp_path), open_store(str(tmp_path / "target"))
    registry = Registry(source, "ward")

    def moved(number, store=target):
        export_version(source, registry.find(str(number)), file := tmp_path / str(random.random()), signing_key(), "me")
        return import_version(store, file)[1]

    held = moved(2)
    assert "was not in use in the store that exported it" in held.reason
    assert moved(2) == held
    Registry(target, "ward").decide(held.model_copy(update={"outcome": "promoted", "by": "tester"}))
    assert (moved(1).outcome, Registry(target, "ward").champion().digest) == ("held", held.digest)
    registry.decide(registry.last_decision(held.digest).model_copy(update={"outcome": "rejected"}))
    assert moved(2, open_store(str(tmp_path / "third"))).outcome == "rejected"
    assert Verification(target).findings == []
