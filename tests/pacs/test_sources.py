"""Training images from a DICOMweb server, from chosen frames of loops, and from IDC."""

import json
import os

import numpy as np
import pytest

from oncoflow.data.ingest import ingest
from oncoflow.data.sources.idc import idc_client
from oncoflow.data.stored_images import stored_pixels
from oncoflow.errors import OncoflowError
from oncoflow.study.load import load_study
from tests.exams.support import loop, scan, ultrasound
from tests.support import dicom, encoded, study_for, write_files


@pytest.mark.slow
def test_studies_are_fetched_by_accession_number(orthanc, store, tmp_path):
    for number, (accession, side) in enumerate([("007", "L"), ("007", "R"), ("7", "L"), ("8", "L")]):
        orthanc.client.post("/instances", content=ultrasound(scan(number), accession, side, AccessionNumber=accession))
    own = ultrasound(scan(9), "7", AccessionNumber="7", Manufacturer="oncoflow")
    orthanc.client.post("/instances", content=own)
    sheet = "Accession Number;Diagnosis;Side\n007;Malignant;right\n7;benign;\n*;normal;\n9;normal;\n"
    write_files(tmp_path, {"labels.csv": sheet})
    source = f"data.dicomweb={{url: '{orthanc.url}/dicom-web', sheet: {tmp_path}/labels.csv}}"
    table = ingest(load_study("demo", overrides=[source]), store).table
    usable = [row for row in table.rows if row.usable]
    assert [(row.path.partition("/")[0], row.label) for row in usable] == [("007", "malignant"), ("7", "benign")]
    np.testing.assert_array_equal([stored_pixels(store, row.stored) for row in usable], [scan(1), scan(2)])
    assert len({row.patients[0] for row in usable}) == 2
    assert sorted(unused.row for unused in table.unused if unused.row) == [4, 5]


def test_a_sheet_chooses_frames_of_a_loop(store, tmp_path):
    frames = loop((scan(0, "normal"), 20), (scan(1, "malignant"), 20))
    sheet = "path,frame,label\nloop.dcm,1,normal\nloop.dcm,40.0,malignant\nloop.dcm,41,benign\nstill.png,137,benign\n"
    files = {"loop.dcm": dicom(frames), "still.png": encoded(scan(3)), "labels.csv": sheet}
    table = ingest(study_for(write_files(tmp_path, files)), store).table
    assert [(row.path, row.label, row.usable) for row in table.rows] == [
        ("loop.dcm#frame=1", "normal", True), ("loop.dcm#frame=40", "malignant", True), ("still.png", "benign", True)
    ]  # fmt: skip
    np.testing.assert_array_equal([stored_pixels(store, row.stored) for row in table.rows[:2]], frames[[0, 39]])
    assert table.rows[0].original == table.rows[1].original != ""
    assert [(unused.row, "numbered from 1" in unused.reason) for unused in table.unused] == [(4, True)]


def test_a_tcia_collection_is_fetched_whole_through_idc(minio, store, tmp_path, monkeypatch):
    """The index and the downloader are IDC's own. MinIO stands in for its public bucket, with two of CMMD's series."""
    client = idc_client()
    monkeypatch.setattr("idc_index.index.aws_endpoint_url", minio.variables["AWS_ENDPOINT_URL"])
    monkeypatch.setattr(client, "index", client.index[client.index["PatientID"].isin(["D1-0001", "D1-0002"])])
    series = list(client.index.itertuples())
    minio.client.make_bucket(bucket := series[0].aws_bucket)
    public = {"Effect": "Allow", "Principal": "*", "Action": ["s3:GetObject", "s3:ListBucket"]}
    policy = {"Version": "2012-10-17", "Statement": [public | {"Resource": [f"arn:aws:s3:::{bucket}*"]}]}
    minio.client.set_bucket_policy(bucket, json.dumps(policy))
    objects = [(item, number) for item in series for number in range(int(item.instanceCount))]

    def upload(item, number):
        path = write_files(tmp_path, {"one": dicom(scan(number + item.Index), PatientID=item.PatientID)}) / "one"
        minio.client.fput_object(bucket, f"{item.crdc_series_uuid}/{number}.dcm", os.fspath(path))

    write_files(tmp_path, {"labels.csv": "ID1,classification\nD1-0001,Benign\nD1-0002,Malignant\n"})
    study = load_study("demo", overrides=[f"data.tcia={{collection: CMMD, sheet: {tmp_path}/labels.csv}}"])
    for pair in objects[1:]:
        upload(*pair)
    with pytest.raises(OncoflowError, match="1 series could not be downloaded whole"):
        ingest(study, store)
    upload(*objects[0])
    rows = ingest(study, store).table.rows
    assert len(rows) == len(objects)
    assert {(row.path[:7], row.label) for row in rows} == {("D1-0001", "benign"), ("D1-0002", "malignant")}
