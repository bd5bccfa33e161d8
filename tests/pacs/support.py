"""A real Orthanc, and the gateway as a process."""

import io
import json
import os
import subprocess
from pathlib import Path

import httpx
import pydicom

from tests.support import command_line, free_port, is_listening, program, wait_for


class Orthanc:
    """Orthanc with its DICOMweb plug-in, which can be stopped and started again."""

    def __init__(self, folder, **settings):
        self.port, self._http_port = free_port(), free_port()
        self.url = f"http://127.0.0.1:{self._http_port}"
        self.client = httpx.Client(base_url=self.url, trust_env=False, timeout=60)
        configuration = {
            "DicomAet": "PACS",
            "DicomPort": self.port,
            "HttpPort": self._http_port,
            "StorageDirectory": str(folder),
            "IndexDirectory": str(folder),
            "SyncStorageArea": False,
            "Plugins": [str(path) for path in Path("/usr/share/orthanc/plugins").glob("libOrthancDicomWeb.so")],
        }
        (folder / "orthanc.json").write_text(json.dumps(configuration | settings))
        self._command = [program("Orthanc"), folder / "orthanc.json"]

    def start(self):
        self._process = subprocess.Popen(self._command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        wait_for(lambda: is_listening(self._http_port) and is_listening(self.port))
        return self

    def stop(self, *_):
        self._process.kill()
        self._process.wait()

    __enter__, __exit__ = start, stop

    def results(self):
        """Every object that oncoflow has stored, as lists by patient id and modality."""
        query = {"Level": "Instance", "Query": {"Manufacturer": "oncoflow"}}
        results = {}
        for instance in self.client.post("/tools/find", json=query).json():
            dataset = pydicom.dcmread(io.BytesIO(self.client.get(f"/instances/{instance}/file").content))
            results.setdefault(dataset.PatientID, {}).setdefault(dataset.Modality, []).append(dataset)
        return results

    def count(self):
        return self.client.get("/statistics").json()["CountInstances"]


class Gateway:
    """`oncoflow pacs`, which can be killed and started again on the same state."""

    def __init__(self, folder, *arguments, **environment):
        self.port, self._metrics_port = free_port(), free_port()
        self.state, self.log, self._environment = folder / "state", folder / "gateway.log", os.environ | environment
        options = ["--state", self.state, "--port", self.port, "--metrics-port", self._metrics_port]
        self._command = command_line("pacs", *options, "--quiet-seconds", 1, *arguments)

    def start(self):
        with self.log.open("a") as log:
            started = log.tell()
            self._process = subprocess.Popen(self._command, stderr=log, env=self._environment)

        def is_ready():
            text = self.log.read_text()[started:]
            assert self._process.poll() is None, text
            return "Listening" in text or "Searching" in text

        wait_for(is_ready)
        return self

    def stop(self, *_):
        self._process.kill()
        self._process.wait()

    __enter__, __exit__ = start, stop

    def metric(self, name):
        lines = httpx.get(f"http://127.0.0.1:{self._metrics_port}/metrics", trust_env=False).text.splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(f"oncoflow_pacs_{name}"))

    def is_idle(self):
        return not self.metric("waiting_studies") + self.metric("undelivered_objects")


def storescu(port, paths, *options, caller="SCANNER", called="ONCOFLOW"):
    """Send files with DCMTK, and return whether all were accepted."""
    command = [program("storescu"), "-aet", caller, "-aec", called, *options, "127.0.0.1", str(port), *paths]
    return subprocess.run(command, capture_output=True, env=os.environ | {"TCP_NODELAY": "1"}).returncode == 0
