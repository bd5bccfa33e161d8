"""Stands in for KFP's API server, with the responses that version 2.17 gives. It runs nothing."""

import json
import threading
import uuid
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit


class Api:
    def __init__(self, profile=None, token=None, ui=True):
        self.profile, self.token, self.ui = profile, token, ui
        self.experiments, self.pipelines, self.versions, self.runs, self.schedules = [], [], [], [], {}
        self.host = ""
        self.on_submit = lambda run: None

    def answer(self, method, path, query, body, authorization):
        route = path.removeprefix("/pipeline/apis/v2beta1/")
        if route == "healthz":
            return 200, {"multi_user": bool(self.profile)} | ({"apiServerReady": True} if self.ui else {})
        if self.token and authorization != f"Bearer {self.token}":
            return 401, {"message": "Request header error: there is no user identity header."}
        namespaced = route in ("experiments", "pipelines") or (method, route) == ("GET", "recurringruns")
        if namespaced and (body or query).get("namespace") != self.profile:
            return 403 if self.profile else 400, {"message": "The namespace is not allowed."}

        def named(items):
            name = json.loads(query["filter"])["predicates"][0]["stringValue"]
            return [item for item in items if item["display_name"] == name]

        def added(items, item, id_field):
            items.append(item | {id_field: str(uuid.uuid4())})
            return items[-1]

        match method, route.replace(":", "/").split("/"):
            case "GET", [("experiments" | "pipelines") as kind]:
                return 200, {kind: named(getattr(self, kind))}
            case "POST", [("experiments" | "pipelines") as kind]:
                return 200, added(getattr(self, kind), body, f"{kind[:-1]}_id")
            case "GET", ["pipelines", _, "versions"]:
                return 200, {"pipeline_versions": named(self.versions)}
            case "POST", ["pipelines", "upload_version"]:
                version = {"display_name": query["name"], "pipeline_id": query["pipelineid"]}
                return 200, added(self.versions, version, "pipeline_version_id")
            case "POST", ["runs"]:
                self.on_submit(run := added(self.runs, body | {"state": "PENDING"}, "run_id"))
                return 200, run
            case "GET", ["runs", run]:
                return 200, next(stored_run for stored_run in self.runs if stored_run["run_id"] == run)
            case "POST", ["recurringruns"]:
                new_schedule = body | {"recurring_run_id": str(uuid.uuid4()), "status": "ENABLED"}
                self.schedules[new_schedule["recurring_run_id"]] = new_schedule
                return 200, new_schedule
            case "GET", ["recurringruns"]:  # One a page, so that paging is needed.
                offset, schedules = int(query.get("page_token") or 0), list(self.schedules.values())
                return 200, {
                    "recurringRuns": schedules[offset : offset + 1],
                    "next_page_token": str(offset + 1) * (offset + 1 < len(schedules)),
                }
            case "POST", ["recurringruns", schedule, "disable"]:
                self.schedules[schedule]["status"] = "DISABLED"
                return 200, {}
        return 404, "<html>Not found</html>"


@contextmanager
def kfp_api(**options):
    api = Api(**options)

    class Handler(BaseHTTPRequestHandler):
        def reply(self):
            url, body = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
            fields = json.loads(body) if body.startswith(b"{") else None
            request = dict(parse_qsl(url.query)), fields, self.headers.get("Authorization")
            status, response = api.answer(self.command, url.path, *request)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(response).encode())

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
