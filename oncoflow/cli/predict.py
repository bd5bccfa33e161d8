"""The commands that put a model to work on images."""

import glob
from collections import Counter
from typing import Annotated

from typer import Option

from oncoflow.cli.options import DEFAULT_STORE, Files, ModelName, Out, StoreAddress
from oncoflow.errors import OncoflowError

_BATCH_FOR_THROUGHPUT = 8


def predict(
    model: ModelName,
    files: Files,
    as_json: Annotated[bool, Option("--json", help="Print one JSON prediction a line.")] = False,
    store: StoreAddress = DEFAULT_STORE,
) -> None:
    """Predict from image files. An unreadable file is refused, and makes the exit status 1."""
    import json

    from oncoflow.bundle.model import Model
    from oncoflow.cli.answers import open_log, predictions, print_table
    from oncoflow.registry import find_bundle

    loaded = Model(find_bundle(model, store), throughput=len(files) >= _BATCH_FOR_THROUGHPUT)
    unreadable: list[str] = []
    with open_log(store, loaded) as log:
        answers = zip(files, predictions(loaded, log, files, unreadable), strict=True)
        if as_json:
            for path, prediction in answers:
                print(json.dumps({"file": str(path)} | prediction.model_dump()))
        else:
            print_table(files, answers, loaded)
    _fail_for(unreadable)


def explain(
    model: ModelName,
    files: Files,
    out: Out,
    method: Annotated[
        str | None, Option(help="gradcam, shap, lime or attention. [default: the first that applies]")
    ] = None,
    target: Annotated[str | None, Option("--class", help="The class to explain. [default: the predicted one]")] = None,
    store: StoreAddress = DEFAULT_STORE,
) -> None:
    """Write each file's overlay (<stem>.png) and map (<stem>.npy), at the image's own size."""
    from oncoflow.bundle.model import Model
    from oncoflow.cli.answers import open_log, write_explanations
    from oncoflow.explain.methods import chosen_method
    from oncoflow.outputs import Output
    from oncoflow.registry import find_bundle

    files = list(dict.fromkeys(files))
    if clashes := [stem for stem, count in Counter(path.stem.casefold() for path in files).items() if count > 1]:
        raise OncoflowError(f"Several files would be written to {clashes[0]}.png. Explain them into separate folders.")
    names = [f"{glob.escape(path.stem)}.{kind}" for path in files for kind in ("png", "npy")]
    output = Output(out, "explain", names, files)
    loaded = Model(find_bundle(model, store))
    method = chosen_method(loaded.manifest, method, target)
    with open_log(store, loaded) as log:
        _fail_for(write_explanations(loaded, log, files, method, target, output))


def serve(
    model: ModelName,
    port: Annotated[int, Option(min=0, max=65535, help="The port to listen on; 0 takes a free one.")] = 8080,
    host: Annotated[str, Option(help="The address to listen on. Beyond loopback, set ONCOFLOW_TOKEN.")] = "127.0.0.1",
    store: StoreAddress = DEFAULT_STORE,
) -> None:
    """Serve a model: the predictor, its explainer and the clinician's page."""
    from oncoflow.serving.local import serve_locally

    serve_locally(model, store, host, port)


def _fail_for(unreadable: list[str]) -> None:
    if unreadable:
        raise OncoflowError(f"{len(unreadable)} file(s) could not be read.", private=unreadable[0])
