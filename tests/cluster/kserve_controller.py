"""Stands in for KServe's controller and its Service: one pod for each revision, behind one address."""

import itertools
import socket
import socketserver
import threading
from contextlib import suppress

from oncoflow.cluster.kube import INFERENCE_SERVICES, PODS, true_conditions
from oncoflow.digests import digest

_POD_FIELDS = ("containers", "volumes", "serviceAccountName", "automountServiceAccountToken", "imagePullSecrets")
_LABEL = "serving.kserve.io/inferenceservice"


def pod_of(service):
    predictor, name = service["spec"]["predictor"], service["metadata"]["name"]
    spec = {field: predictor[field] for field in _POD_FIELDS if field in predictor}
    metadata = {
        "name": f"{name}-predictor-{digest(spec, service['metadata'].get('uid'))[:8]}",
        "labels": {_LABEL: name},
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


class Service(socketserver.ThreadingTCPServer):
    """Passes each connection to the stable pod or, for its share of them, to the canary."""

    daemon_threads = True

    def __init__(self, ports):
        super().__init__(("127.0.0.1", 0), None)
        self._ports, self._turns = ports, itertools.count()
        self.stable, self.canary, self.percent = None, None, 0
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def finish_request(self, caller, _):
        def pump(source, target):
            with suppress(OSError):
                while chunk := source.recv(65536):
                    target.sendall(chunk)
                target.shutdown(socket.SHUT_WR)

        pod = self.canary if self.canary and next(self._turns) * self.percent % 100 < self.percent else self.stable
        with suppress(OSError), socket.create_connection(("127.0.0.1", self._ports[pod])) as server:
            threading.Thread(target=pump, args=(caller, server), daemon=True).start()
            pump(server, caller)


class KServe:
    def __init__(self, plane, kubelet):
        self._plane, self._kubelet, self.services = plane, kubelet, {}

    def tick(self):
        admin, wanted = self._plane.admin, set()
        for found in admin.find(INFERENCE_SERVICES, "oncoflow"):
            pod, name = pod_of(found), found["metadata"]["name"]
            service = self.services.get(name) or self.services.setdefault(name, Service(self._kubelet.ports))
            latest = pod["metadata"]["name"]
            if "Ready" in true_conditions(admin.get(PODS, "oncoflow", latest) or admin.create(PODS, "oncoflow", pod)):
                service.percent = found["spec"]["predictor"].get("canaryTrafficPercent", 100)
                service.stable, service.canary = (latest, None) if service.percent == 100 else (service.stable, latest)
            wanted |= {latest, service.stable, service.canary}
            # As in a rolling update, an old pod keeps the service ready.
            ready = {"type": "Ready", "status": str(bool(service.stable))}
            status = {"conditions": [ready], "address": {"url": service.url}}
            if found.get("status") != status:
                self._plane.set_status(INFERENCE_SERVICES, "oncoflow", name, status)
        for pod in admin.find(PODS, "oncoflow", _LABEL):
            if pod["metadata"]["name"] not in wanted:
                admin.delete(PODS, "oncoflow", pod["metadata"]["name"])
