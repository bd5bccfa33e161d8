import base64
import os
import threading
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import httpx
import pytest

from oncoflow.cluster.kube import Kind
from oncoflow.data.phantoms import write_phantoms
from tests.cluster.katib import Katib
from tests.cluster.kserve_controller import KServe
from tests.cluster.kubelet import Kubelet
from tests.cluster.launcher import BUCKET, Launcher
from tests.platform.control_plane import ControlPlane, control_plane
from tests.platform.kfp_api import Api, kfp_api
from tests.support import MinioServer, encoded, oncoflow, phantom

STORE = "s3://hospital/oncoflow"
STUDY = """
name: small
modality: phantoms
classes: [benign, malignant, normal]
cancer: [malignant]
data: {source: "s3://hospital/scans"}
split: {folds: 3, validation: 0.25}
preprocess: {size: 128, grey: true}
candidates:
  head: &head
    family: frozen-head
    backbone: resnet18.a1_in1k
    blocks: [2, 3]
    width: 24
    epochs: 30
    batch_size: 16
    search:
      learning_rate: {min: 1e-7, max: 1e-2, scale: log}
      dropout: {min: 0, max: 0.3}
  plain: {<<: *head, epochs: 3, search: {}}
tuning: {trials: 4, random_trials: 1}
explanations: {sample: 0}
gate: {floors: {accuracy: 0.6}}
cluster:
  steps: {tune: {retries: 1}, train: {cpu: 1}, release: {retries: 0}}
  serving: {ready_seconds: 60}
"""


@dataclass
class Bed:
    folder: Path
    minio: MinioServer
    plane: ControlPlane
    kubelet: Kubelet
    launcher: Launcher
    katib: Katib
    kserve: KServe
    api: Api

    def oncoflow(self, *arguments, check=True):
        environment = self.minio.variables | self.plane.environment | {"ONCOFLOW_STORE": STORE}
        return oncoflow(*arguments, env=environment, check=check, cwd=self.folder)

    def run(self, *changes, check=True):
        options = [f"--set={change}" for change in changes]
        return self.oncoflow("run", "small.yaml", "--host", self.api.host, *options, check=check)

    def call(self, verb="predict", keep_id=False):
        secret = self.plane.admin.get(Kind("", "v1", "secrets"), "oncoflow", "oncoflow")
        headers = {"Authorization": f"Bearer {base64.b64decode(secret['data']['ONCOFLOW_TOKEN']).decode()}"}
        url = f"{self.kserve.services['small'].url}/v1/models/small:{verb}"
        reply = httpx.post(url, content=encoded(phantom(1, "malignant")), headers=headers, timeout=90, trust_env=False)
        (answers,) = reply.raise_for_status().json().values()
        return answers[0] | ({} if keep_id else {"id": ""})


@pytest.fixture(scope="session")
def bed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bed")
    with ExitStack() as stack:
        minio = stack.enter_context(MinioServer(tmp_path_factory.mktemp("minio")))
        plane = stack.enter_context(control_plane(tmp_path_factory.mktemp("plane")))
        plane.deploy(minio.variables)
        client = minio.client
        for bucket in ("hospital", BUCKET):
            client.make_bucket(bucket)
        write_phantoms(folder / "scans", 140)
        for path in (folder / "scans").rglob("*.png"):
            client.fput_object("hospital", os.path.relpath(path, folder), str(path))
        (folder / "small.yaml").write_text(STUDY)

        kubelet = Kubelet(plane, tmp_path_factory.mktemp("pods"))
        launcher, katib, kserve = Launcher(plane, kubelet, client), Katib(plane, kubelet), KServe(plane, kubelet)
        stopping = threading.Event()

        def reconcile():
            while not stopping.wait(0.3):
                for controller in (kubelet, katib, kserve):
                    controller.tick()

        (loop := threading.Thread(target=reconcile)).start()
        for callback in (kubelet.stop, loop.join, stopping.set):
            stack.callback(callback)
        found = Bed(folder, minio, plane, kubelet, launcher, katib, kserve, stack.enter_context(kfp_api(launcher)))
        found.oncoflow("weights", "small.yaml")  # The containers cannot download them.
        yield found


@pytest.fixture(autouse=True)
def _no_faults(bed):
    yield
    bed.kubelet.unschedulable = bed.kubelet.out_of_memory = lambda pod: False
    bed.launcher.before_task = lambda name: None
