"""Stands in for KFP's API server. It hands each run to `execute`."""

import json
import threading
import uuid
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit


class Api:
    def __init__(self, execute, profile=None, token=None):
        self.execute, self.profile, self.token = execute, profile, token
        self.experiments, self.runs, self.schedules = [], {}, {}
        self.host = ""

    def start(self, body):
        """Start a run, as a request or a schedule's tick would."""
        run = {"run_id": str(uuid.uuid4()), "state": "RUNNING", "run_details": {"task_details": []}}
        self.runs[run["run_id"]] = run
        threading.Thread(target=self.execute, args=(run, body, self.profile or "kubeflow"), daemon=True).start()
        return run

    def answer(self, method, path, query, body, authorization):
        route = path.removeprefix("/pipeline/apis/v2beta1/")
        if route == "healthz":
            return 200, {"multi_user": bool(self.profile)}
        if self.token and authorization != f"Bearer {self.token}":
            return 401, {"message": "Request header error: there is no user identity header."}
        namespaced = route == "experiments" or (method, route) == ("GET", "recurringruns")
        if namespaced and (body or query).get("namespace") != self.profile:
            return 403 if self.profile else 400, {"message": "The namespace is not allowed."}
        match method, route.replace(":", "/").split("/"):
            case "GET", ["experiments"]:
                return 200, {"experiments": self.experiments}
            case "POST", ["experiments"]:
                self.experiments.append(body | {"experiment_id": str(uuid.uuid4())})
                return 200, self.experiments[-1]
            case "POST", ["runs"]:
                return 200, self.start(body)
            case "GET", ["runs", run]:
                return 200, self.runs[run]
            case "POST", ["recurringruns"]:
                made = body | {"recurring_run_id": str(uuid.uuid4()), "status": "ENABLED"}
                self.schedules[made["recurring_run_id"]] = made
                return 200, made
            case "GET", ["recurringruns"]:  # One a page, so that paging is needed.
                at, found = int(query.get("page_token") or 0), list(self.schedules.values())
                return 200, {
                    "recurringRuns": found[at : at + 1],
                    "next_page_token": str(at + 1) * (at + 1 < len(found)),
                }
            case "POST", ["recurringruns", schedule, "disable"]:
                self.schedules[schedule]["status"] = "DISABLED"
                return 200, {}
        return 404, "<html>Not found</html>"


@contextmanager
def kfp_api(execute, **options):
    api = Api(execute, **options)

    class Handler(BaseHTTPRequestHandler):
        def reply(self):
            url, body = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
            request = dict(parse_qsl(url.query)), json.loads(body or "null"), self.headers.get("Authorization")
            status, answer = api.answer(self.command, url.path, *request)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

        do_GET = do_POST = reply

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        api.host = f"http://127.0.0.1:{server.server_port}/pipeline"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield api
        finally:
            server.shutdown()
