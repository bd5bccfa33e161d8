"""The commands for whole exams: `exam` and `pacs`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from oncoflow.api.arguments import DEFAULT_STORE
from oncoflow.cli.options import MmPerPixel, ModelName, Out, StoreAddress
from oncoflow.errors import OncoflowError


def exam(
    model: ModelName,
    paths: Annotated[list[Path], Argument(metavar="PATH...", help="An exam's stills and cine loops, or its folder.")],
    out: Out,
    mm_per_pixel: MmPerPixel = None,
    store: StoreAddress = DEFAULT_STORE,
) -> None:
    """Assess a whole exam, and write exam.json, report.html and, for DICOM input, the results as DICOM."""
    from oncoflow import NOTICE
    from oncoflow.api.display import show_progress
    from oncoflow.api.exams import EXAM_RESULTS
    from oncoflow.artifacts.names import REPORT
    from oncoflow.artifacts.outputs import OutputFolder
    from oncoflow.cli.predictions import open_model, print_exam

    OutputFolder(out, "exam", EXAM_RESULTS, paths)  # An unusable folder is refused before the model is loaded.
    with open_model(model, store) as loaded, show_progress():
        results = loaded.exams(paths, out=out, mm_per_pixel=mm_per_pixel)
    if results[1:]:
        print(f"The files belong to {len(results)} patients or studies, which were assessed separately.")
    for number, result in enumerate(results, 1):
        print_exam(result)
        print(f"Report: {(out / f'exam-{number}' if results[1:] else out) / REPORT}\n")
    print(f"{loaded.version}. {NOTICE}")


def pacs(
    model: ModelName,
    caller: Annotated[
        list[str] | None, Option(metavar="TITLE[@ADDRESS]", help="An AE title that may send images. Repeatable.")
    ] = None,
    send_to: Annotated[
        str | None, Option(metavar="[tls://]TITLE@HOST:PORT", help="Where the results go by C-STORE.")
    ] = None,
    dicomweb: Annotated[
        str | None, Option(metavar="URL", help="A server to search. Without --send-to, it also takes the results.")
    ] = None,
    server: Annotated[
        str | None, Option(metavar="URL", help="The server of the model. [default: load it in this process]")
    ] = None,
    state: Annotated[Path, Option(metavar="DIR", help="Where waiting images and results are kept.")] = Path(
        "~/.local/state/oncoflow/pacs"
    ),
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="The port for C-STORE.")] = 11112,
    title: Annotated[str, Option(help="The gateway's own AE title.")] = "ONCOFLOW",
    select: Annotated[
        list[str] | None, Option(metavar="KEYWORD=PATTERN", help="A tag that a series must match. Repeatable.")
    ] = None,
    omit: Annotated[
        list[str] | None, Option(metavar="KIND", help="Send no report, segmentation or overlay. Repeatable.")
    ] = None,
    quiet_seconds: Annotated[float, Option(min=0, help="A study is complete after this long with no new image.")] = 60,
    poll_seconds: Annotated[float, Option(min=0.1, help="The wait between DICOMweb searches.")] = 15,
    search_days: Annotated[int, Option(min=0, max=36500, help="How far back DICOMweb is searched.")] = 7,
    max_gigabytes: Annotated[float, Option(min=0, help="The limit on waiting images.")] = 20,
    tls_certificate: Annotated[Path | None, Option(metavar="PEM", help="Listen with TLS, as this identity.")] = None,
    tls_key: Annotated[Path | None, Option(metavar="PEM", help="The key of that certificate.")] = None,
    tls_authority: Annotated[Path | None, Option(metavar="PEM", help="The authority for callers and peers.")] = None,
    metrics_port: Annotated[int | None, Option(min=1, max=65535, help="Serve Prometheus metrics here.")] = None,
    store: StoreAddress = DEFAULT_STORE,
) -> None:
    """Run the PACS gateway: receive or find studies, assess them, and send the results back."""
    import logging
    import os
    import signal
    import threading

    from prometheus_client import start_http_server

    from oncoflow.api.gateway_model import LocalModel
    from oncoflow.pacs.client import ExamModel, ServedModel
    from oncoflow.pacs.gateway import log, run_gateway
    from oncoflow.pacs.settings import AllowedCaller, Destination, GatewaySettings, Selection, Tls
    from oncoflow.registry import is_study_name

    settings = GatewaySettings(
        state.expanduser(),
        title,
        host,
        port,
        callers=[AllowedCaller.parse(text) for text in caller or ()],
        destination=Destination.parse(send_to) if send_to else None,
        dicomweb=dicomweb,
        selection=Selection.parse(select or ()),
        tls=Tls(tls_certificate, tls_key, tls_authority),
        omitted=omit or (),
        quiet_seconds=quiet_seconds,
        poll_seconds=poll_seconds,
        search_days=search_days,
        max_gigabytes=max_gigabytes,
    )
    log.addHandler(handler := logging.StreamHandler())
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    log.setLevel(logging.INFO)
    tls = settings.tls.client_context()
    if server and not is_study_name(model):
        raise OncoflowError("With --server, give the model by its study's name alone. The server decides the version.")
    if server:
        assessor: ExamModel = ServedModel(server, model, os.environ.get("ONCOFLOW_TOKEN"), tls)
    else:
        assessor = local = LocalModel(model, store)
        if local.model.rejection:
            log.warning("%s", local.model.rejection)
    if metrics_port:
        try:
            start_http_server(metrics_port, host)
        except OSError:
            raise OncoflowError(f"Cannot serve metrics on port {metrics_port}. Choose another.") from None
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    run_gateway(settings, assessor, stop)
