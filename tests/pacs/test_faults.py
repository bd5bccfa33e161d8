"""Studies of which a part is lost, on the way from the PACS or between two results."""

import io
import threading

import pydicom
import pytest

from oncoflow.api.gateway_model import LocalModel
from oncoflow.data.sources.dicomweb import DicomWeb
from oncoflow.pacs import gateway as gateway_module
from oncoflow.pacs.intake import take
from oncoflow.pacs.settings import GatewaySettings, Selection
from oncoflow.pacs.spool import Spool
from tests.exams.support import ultrasound
from tests.pacs.test_gateway import CANCER, NORMAL, impression
from tests.support import wait_for


def test_an_image_that_the_pacs_cannot_deliver_counts_as_missing(run, orthanc, tmp_path, monkeypatch):
    cancer, download = ultrasound(CANCER), DicomWeb.download
    for file in (cancer, ultrasound(NORMAL)):
        orthanc.client.post("/instances", content=file).raise_for_status()

    def misdirected(server, study_uid, instance, target):
        is_lost = instance.SOPInstanceUID.encode() in cancer
        download(server, "1.2.3" if is_lost else study_uid, instance, target)

    monkeypatch.setattr(DicomWeb, "download", misdirected)
    settings = GatewaySettings(tmp_path / "state", dicomweb=f"{orthanc.url}/dicom-web", quiet_seconds=1, poll_seconds=0)
    stop, model = threading.Event(), LocalModel(str(run.model), str(tmp_path / "store"))
    (thread := threading.Thread(target=gateway_module.run_gateway, args=(settings, model, stop))).start()
    try:
        wait_for(lambda: orthanc.count() == 2 + 3, 30)
    finally:
        stop.set()
        thread.join()
    assert "Not assessed" in impression(orthanc.results()["MRN1"]["SR"][0])


@pytest.mark.parametrize("batch", [1, 1000])
def test_a_cancer_whose_result_is_lost_is_not_overruled_and_can_be_sent_again(run, tmp_path, monkeypatch, batch):
    monkeypatch.setattr(gateway_module, "MAX_FILES", batch)
    settings = GatewaySettings(tmp_path / "state", dicomweb="http://127.0.0.1:1")
    spool, cancer = Spool(settings.state), ultrasound(CANCER)

    def answer(store, *files):
        for number, file in enumerate(files):
            (path := spool.incoming / str(number)).write_bytes(file)
            assert take(path, spool, settings) == "kept"
            path.unlink()
        model = LocalModel(str(run.model), str(tmp_path / store))
        gateway_module.Gateway(settings, model, spool)._assess(spool.next_study(float("inf")))
        while waiting := spool.next_object():
            spool.delivered(waiting[0])
            report = pydicom.dcmread(io.BytesIO(waiting[1]))
        return impression(report)

    assert "Suspicious" in answer("first", cancer)
    assert "cannot be ruled out" in answer("second", ultrasound(NORMAL), ultrasound(NORMAL))
    assert "Suspicious" in answer("second", cancer)
    spool.close()


@pytest.mark.parametrize("is_damaged", [False, True])
def test_a_selected_study_that_the_model_cannot_use_is_reported(is_damaged, run, tmp_path, caplog):
    selection = Selection.parse(["BodyPartExamined=THYROID"])
    settings = GatewaySettings(tmp_path / "state", dicomweb="http://127.0.0.1:1", selection=selection)
    (path := (spool := Spool(settings.state)).incoming / "0").write_bytes(
        ultrasound(CANCER, BodyPartExamined="THYROID")
    )
    assert take(path, spool, settings) == "kept"
    for stored in (settings.state / "images").iterdir() if is_damaged else ():
        stored.write_bytes(stored.read_bytes()[:140])
    model = LocalModel(str(run.model), str(tmp_path / "store"))
    gateway_module.Gateway(settings, model, spool)._assess(spool.next_study(float("inf")))
    assert (spool.next_object(), "A selected study gets no result" in caplog.text) == (None, True)
    spool.close()
