"""The commands that run a model on images: `predict`, `explain` and `serve`."""

import glob
from collections import Counter
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from oncoflow.api.arguments import DEFAULT_STORE
from oncoflow.cli.options import Files, MmPerPixel, ModelName, Out, StoreAddress
from oncoflow.errors import OncoflowError

_MIN_FILES_FOR_THROUGHPUT = 8


def predict(
    model: ModelName,
    paths: Annotated[list[Path], Argument(metavar="PATH...", help="PNG, JPEG, TIFF, BMP or DICOM files, or folders.")],
    out: Annotated[Path | None, Option(metavar="FILE.csv", help="Also write the predictions as CSV.")] = None,
    outlines: Annotated[
        Path | None, Option(metavar="DIR", help="Outline and measure each lesion, and write <stem>.png masks here.")
    ] = None,
    mm_per_pixel: MmPerPixel = None,
    as_json: Annotated[bool, Option("--json", help="Print one JSON prediction a line.")] = False,
    store: StoreAddress = DEFAULT_STORE,
) -> None:
    """Predict from image files and folders. An unreadable file is refused, and makes the exit status 1."""
    import json
    from itertools import chain, tee

    from oncoflow.artifacts.outputs import OutputFolder
    from oncoflow.cli.predictions import image_files, open_model, print_table, write_csv, write_masks

    if out and out.suffix.lower() != ".csv":
        raise OncoflowError("--out must name a CSV file, as in --out predictions.csv.")
    files = image_files(paths)
    output = out and OutputFolder(out.parent, "predict", [glob.escape(out.name)], files)
    masks = outlines and OutputFolder(outlines, "predict", _result_names(files, "png"), files)
    unreadable: list[str] = []
    with open_model(model, store, throughput=len(files) >= _MIN_FILES_FOR_THROUGHPUT) as loaded:
        predictions = loaded.predict_many(
            files,
            lambda path, error: unreadable.append(f"{path}: {error}"),
            outlines=bool(outlines),
            mm_per_pixel=mm_per_pixel,
        )
        # The first prediction is made before any output, so that a bad option prints only its error.
        results = zip(files, predictions, strict=True)
        printed, written, outlined = tee(chain([next(results)], results), 3)
        if as_json:
            for path, prediction in printed:
                print(json.dumps({"file": str(path)} | prediction.model_dump()))
        else:
            print_table(files, printed, loaded, outlines=bool(outlines))
    if out and output:
        with output.writing() as staged:
            write_csv(staged / out.name, written, loaded.classes, outlines=bool(outlines))
    if masks:
        write_masks(masks, outlined)
    _raise_if_unreadable(unreadable)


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
    from oncoflow.artifacts.outputs import OutputFolder
    from oncoflow.cli.predictions import open_model, write_explanations
    from oncoflow.explain.methods import chosen_method

    files = list(dict.fromkeys(files))
    output = OutputFolder(out, "explain", _result_names(files, "png", "npy"), files)
    with open_model(model, store) as loaded:
        method = chosen_method(loaded.bundle.manifest, method, target)
        _raise_if_unreadable(write_explanations(loaded, files, method, target, output))


def serve(
    model: ModelName,
    port: Annotated[int, Option(min=0, max=65535, help="The port to listen on; 0 takes a free one.")] = 8080,
    host: Annotated[str, Option(help="The address to listen on. Beyond loopback, set ONCOFLOW_TOKEN.")] = "127.0.0.1",
    store: StoreAddress = DEFAULT_STORE,
) -> None:
    """Serve a model: the predictor, its explainer and the clinician's page."""
    from oncoflow.serving.local import serve_locally

    serve_locally(model, store, host, port)


def _result_names(files: list[Path], *suffixes: str) -> list[str]:
    """The patterns of the results that are named after these files."""
    from oncoflow.cli.predictions import result_stem

    stems = list(map(result_stem, dict.fromkeys(files)))
    if clashes := [stem for stem, count in Counter(stem.casefold() for stem in stems).items() if count > 1]:
        raise OncoflowError(f"Several files would be written to {clashes[0]}.png. Write them into separate folders.")
    return [f"{glob.escape(stem)}.{suffix}" for stem in stems for suffix in suffixes]


def _raise_if_unreadable(unreadable: list[str]) -> None:
    if unreadable:
        raise OncoflowError(f"{len(unreadable)} file(s) could not be read.", private=unreadable[0])
