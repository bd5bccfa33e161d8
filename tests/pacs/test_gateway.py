"""The gateway between DCMTK, Orthanc and a served model."""

import random
import subprocess
import threading
import time

import pydicom
import pytest

from oncoflow.errors import OncoflowError
from oncoflow.pacs.settings import AllowedCaller, Destination, GatewaySettings, Selection
from tests.exams.support import loop, scan, ultrasound
from tests.pacs.support import Gateway, Orthanc, storescu
from tests.server import serving
from tests.support import free_port, program, wait_for, write_files

NORMAL, CANCER = scan(0, "normal"), scan(1, "malignant")


def saved(folder, *files):
    return sorted(write_files(folder, {f"{number}.dcm": file for number, file in enumerate(files)}).iterdir())


def impression(report):
    texts = (element.value for element in report.iterall() if element.keyword == "TextValue")
    return next(text for text in texts if text.startswith("Exam:"))


@pytest.mark.parametrize("protocol", ["c-store", "dicomweb"])
def test_an_exam_gets_three_results_and_a_late_image_updates_them(run, server, orthanc, tmp_path, protocol):
    exam = saved(
        tmp_path / "exam",
        ultrasound(NORMAL),
        ultrasound(loop((NORMAL, 45)), side="R"),
        ultrasound(CANCER, Modality="MG", SeriesInstanceUID="1.2.3"),
        ultrasound(CANCER, "2", BodyPartExamined="THYROID"),
    )
    options = ["--dicomweb", f"{orthanc.url}/dicom-web", "--poll-seconds", 0.5]
    if protocol == "c-store":
        options = ["--caller", "SCANNER@127.0.0.1", "--send-to", f"PACS@127.0.0.1:{orthanc.port}"]
    with Gateway(tmp_path, "small", "--server", server.url, *options) as gateway:

        def send(paths):
            assert storescu(orthanc.port, paths, called="PACS")
            assert protocol == "dicomweb" or storescu(gateway.port, paths)

        send(exam)
        wait_for(lambda: orthanc.count() == 4 + 3 and gateway.is_idle(), 40)
        ((patient, first),) = orthanc.results().items()
        assert (patient, sorted(first)) == ("MRN1", ["OT", "SEG", "SR"])
        assert {one.StudyInstanceUID for (one,) in first.values()} == {pydicom.dcmread(exam[0]).StudyInstanceUID}
        assert "unlikely" in impression(first["SR"][0])

        first["OT"][0].save_as(tmp_path / "own.dcm")
        send([*exam, tmp_path / "own.dcm", *saved(tmp_path / "late", ultrasound(CANCER, side="R"))])
        wait_for(lambda: orthanc.count() == 5 + 6 and gateway.is_idle(), 40)
        assert gateway.metric("results_total") == 2
    old, new = sorted(orthanc.results()["MRN1"]["SR"], key=lambda report: report.InstanceNumber)
    assert "Suspicious" in impression(new)
    assert old.SOPInstanceUID in str(new.PredecessorDocumentsSequence[0])
    assert len(new.CurrentRequestedProcedureEvidenceSequence[0].ReferencedSeriesSequence) == 2
    kept = b"".join(path.read_bytes() for path in [*gateway.state.rglob("*"), gateway.log] if path.is_file())
    assert not any(secret in kept for secret in (b"Roe", b"MRN1", b"DICM", CANCER[70].tobytes()))


def test_fifty_studies_survive_kills_and_outages(run, orthanc, tmp_path):
    rng, port = random.Random(0), free_port()
    studies = [
        saved(tmp_path / str(number), ultrasound(scan(number), number), ultrasound(NORMAL, number, side="R"))
        for number in range(50)
    ]
    options = ["--server", f"http://127.0.0.1:{port}", "--send-to", f"PACS@127.0.0.1:{orthanc.port}"]
    with Gateway(tmp_path, "small", "--caller", "SCANNER", *options) as gateway:

        def send_all():
            for paths in studies:
                wait_for(lambda paths=paths: storescu(gateway.port, paths))  # A scanner sends again until it succeeds.

        (sender := threading.Thread(target=send_all)).start()
        wait_for(lambda: gateway.metric('failures_total{stage="assess"}'))  # The model is not served yet.
        with serving(run.model, tmp_path / "server.log", port):
            for kill in range(6):
                time.sleep(rng.uniform(0.2, 2.5))
                gateway.stop()
                (orthanc.stop if kill == 2 else orthanc.start if kill == 3 else lambda: None)()
                gateway.start()
            sender.join()
            wait_for(lambda: orthanc.count() >= 150 and gateway.is_idle(), 240)
    results = orthanc.results()
    assert len(results) == 50
    for objects in results.values():
        replaced = "".join(str(report.get("PredecessorDocumentsSequence", [""])[0]) for report in objects["SR"])
        (current,) = (report for report in objects["SR"] if report.SOPInstanceUID not in replaced)
        assert len(current.CurrentRequestedProcedureEvidenceSequence[0].ReferencedSeriesSequence) == 2
        # Only a kill between a study's two images can make it need a second result.
        assert len(objects["SR"]) == len(objects["SEG"]) == len(objects["OT"]) == current.InstanceNumber <= 2
    assert not list((gateway.state / "images").iterdir())


def test_only_named_callers_with_a_certificate_are_admitted(run, tmp_path):
    for name in ("ours", "stranger"):
        subject = ["-subj", f"/CN={name}", "-addext", "subjectAltName=IP:127.0.0.1", "-days", "1"]
        files = ["-keyout", tmp_path / f"{name}.key", "-out", tmp_path / f"{name}.pem"]
        subprocess.run(
            [program("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes", *subject, *files],
            check=True,
            capture_output=True,
        )
    key, certificate, exam = tmp_path / "ours.key", tmp_path / "ours.pem", saved(tmp_path / "exam", ultrasound(CANCER))

    def tls(name):
        return "+tls", tmp_path / f"{name}.key", tmp_path / f"{name}.pem", "+cf", certificate

    (tmp_path / "pacs").mkdir()
    settings = {"Certificate": certificate, "PrivateKey": key, "TrustedCertificates": certificate}
    with Orthanc(
        tmp_path / "pacs", DicomTlsEnabled=True, **{f"DicomTls{name}": str(path) for name, path in settings.items()}
    ) as pacs:
        options = ["--tls-certificate", certificate, "--tls-key", key, "--tls-authority", certificate]
        options += ["--caller", "SCANNER", "--caller", "REMOTE@192.0.2.0/24", "--omit", "segmentation"]
        with Gateway(tmp_path, run.model, *options, "--send-to", f"tls://PACS@127.0.0.1:{pacs.port}") as gateway:
            assert not storescu(gateway.port, exam)
            assert not storescu(gateway.port, exam, *tls("stranger"))
            assert not any(storescu(gateway.port, exam, *tls("ours"), caller=name) for name in ("OTHER", "REMOTE"))
            assert gateway.metric("instances_total") == 0
            assert storescu(gateway.port, exam, *tls("ours"))
            wait_for(lambda: pacs.count() == 2 and gateway.is_idle())
        assert sorted(pacs.results()["MRN1"]) == ["OT", "SR"]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: GatewaySettings(None), "--caller"),
        (lambda: GatewaySettings(None, callers=[AllowedCaller("A")]), "--send-to"),
        (lambda: AllowedCaller.parse(""), "not an AE title"),
        (lambda: AllowedCaller.parse("PACS@pacs.example.org"), "IP address"),
        (lambda: Destination.parse("PACS@host"), "TITLE@HOST:PORT"),
        (lambda: Selection.parse(["Modalty=US"]), "DICOM keyword"),
        (lambda: Selection.parse(["Modality=("]), "regular expression"),
    ],
)
def test_a_bad_setting_names_its_remedy(make, message):
    with pytest.raises(OncoflowError, match=message):
        make()
