"""Loads a study (a run's configuration) by name or from a file, applies command-line overrides, and validates it."""

import copy
import difflib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from oncoflow.errors import OncoflowError
from oncoflow.study.data_option import DataLocations, check_source_names, data_fields
from oncoflow.study.merge import merged, named_sources, overridden
from oncoflow.study.schema import Gate, Study
from oncoflow.study.text import MAX_BYTES, parse_yaml

_MAX_EXTENDS = 8
_METHOD_SECTIONS = ("preprocess", "oversample", "candidates", "winner", "tuning")


def shipped_studies() -> dict[str, Path]:
    """The files of the studies that come with oncoflow, by name."""
    folder = Path(__file__).parent / "shipped"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def load_study(
    study: str | dict[str, Any], *, data: DataLocations | None = None, overrides: Sequence[str] = ()
) -> Study:
    """Read a study, apply `--data` and each `--set key.path=value`, and validate the result."""
    if isinstance(study, str):
        fields = _read(study, Path.cwd(), _MAX_EXTENDS)
    else:
        fields = _expanded(copy.deepcopy(study), Path.cwd(), _MAX_EXTENDS)
    overlay: dict[str, Any] = {}
    for override in overrides:
        path, equals, text = override.partition("=")
        if not equals or not path.strip():
            raise OncoflowError(f"--set {override} gives no value. Write it as --set key.path=value.")
        value = parse_yaml(text, f"--set {path}")
        for key in reversed(path.strip().split(".")):
            value = {key: value}
        overlay = merged(overlay, value, expand_wildcard=False)
    located = {} if data is None else {"data": data_fields(data)}
    given = list(named_sources(located))
    check_source_names(given, named_sources(fields), named_sources(overlay))
    overlay = _with_absolute_paths(merged(located, overlay, expand_wildcard=False), Path.cwd())
    overlay = _with_source_studies(overlay, Path.cwd(), _MAX_EXTENDS)
    fields = overridden(_with_method(fields, overlay, Path.cwd(), _MAX_EXTENDS), overlay)
    if given and (sources := named_sources(fields)):
        fields["data"]["sources"] = {name: source for name, source in sources.items() if name in given}
    # A study that sets one minimum metric keeps the default ones.
    fields = merged({"gate": {"floors": Gate().floors}}, fields)
    try:
        return Study.model_validate(fields)
    except ValidationError as error:
        problems = "\n".join(f"  {_explain(problem)}" for problem in error.errors()[:10])
        raise OncoflowError(f"The study needs correcting:\n{problems}") from None


def _read(study: str, base: Path, depth_left: int, *, data_only: bool = False) -> dict[str, Any]:
    shipped = shipped_studies()
    path = shipped.get(study) or _absolute(study, base)
    if not path.is_file():
        raise OncoflowError(f"There is no study {study}. Give a YAML file or one of: {', '.join(shipped)}.")
    with path.open("rb") as file:
        fields = parse_yaml(file.read(MAX_BYTES + 1), study)
    if not isinstance(fields, dict):
        raise OncoflowError(f"{study} is not a study. It should hold keys such as name, classes and candidates.")
    if data_only:  # Its `method` may be the very study that asks for its data.
        fields.pop("method", None)
    return _expanded(fields, path.parent, depth_left)


def _expanded(fields: dict[str, Any], base: Path, depth_left: int) -> dict[str, Any]:
    """A study's fields with absolute paths, merged into those of the studies that it extends."""
    fields = _with_source_studies(_with_absolute_paths(fields, base), base, depth_left)
    inherited = _with_method(_pop_referenced_study(fields, "extends", base, depth_left) or {}, fields, base, depth_left)
    candidates = fields.get("candidates")
    if isinstance(candidates, dict) and candidates.keys() != {"*"}:  # They replace the parent's candidates.
        inherited = {key: value for key, value in inherited.items() if key not in ("candidates", "winner")}
    return overridden(inherited, fields)


def _pop_referenced_study(fields: dict[str, Any], key: str, base: Path, depth_left: int) -> dict[str, Any] | None:
    """Take a key out of `fields`, and read the study that it names."""
    study = fields.pop(key, None)
    if study is not None and (not isinstance(study, str) or depth_left == 0):
        raise OncoflowError(f"{key} must name one other study, and must not lead in a circle.")
    return None if study is None else _read(study, base, depth_left - 1, data_only=key == "study")


def _with_method(fields: dict[str, Any], overlay: dict[str, Any], base: Path, depth_left: int) -> dict[str, Any]:
    """`fields`, with its modelling sections replaced by those of the study that the overlay's `method` names."""
    if (other := _pop_referenced_study(overlay, "method", base, depth_left)) is None:
        return fields
    retained = {key: value for key, value in fields.items() if key not in _METHOD_SECTIONS}
    return retained | {key: other[key] for key in _METHOD_SECTIONS if key in other}


def _with_source_studies(fields: dict[str, Any], base: Path, depth_left: int) -> dict[str, Any]:
    """Replace each named source's `study` by the `data` section of that study."""
    for name, source in named_sources(fields).items():
        if isinstance(source, dict) and (other := _pop_referenced_study(source, "study", base, depth_left)):
            if named_sources(other):
                raise OncoflowError(f"data.sources.{name}.study has several sources itself. List them one by one.")
            source["study"] = other.get("data", {})
    return fields


def _with_absolute_paths(fields: dict[str, Any], base: Path) -> dict[str, Any]:
    """Make local paths absolute. `base` is the study file's folder or, for the command line, the working folder."""
    for section, key in _path_fields(fields):
        value = section.get(key)
        if isinstance(value, str) and value and "://" not in value:
            section[key] = str(_absolute(value, base).resolve())
    return fields


def _absolute(path: str, base: Path) -> Path:
    try:
        (absolute := base / Path(path).expanduser()).exists()
        str(absolute.resolve()).encode()
    except (OSError, RuntimeError, ValueError):
        raise OncoflowError(f"{path[:80]!r} is not a path that can be opened. Check its spelling.") from None
    return absolute


def _path_fields(fields: dict[str, Any]) -> Iterator[tuple[dict[str, Any], str]]:
    for source in (fields.get("data"), *named_sources(fields).values()):
        if isinstance(source, dict):
            yield from ((source, key) for key in ("source", "corrections"))
            yield from ((source[key], "sheet") for key in ("tcia", "dicomweb") if isinstance(source.get(key), dict))
    for section in (fields, fields.get("compare")):
        if isinstance(section, dict) and isinstance(candidates := section.get("candidates"), dict):
            recipes = [recipe for recipe in candidates.values() if isinstance(recipe, dict)]
            networks = (*recipes, *(recipe.get("close_up") for recipe in recipes))
            yield from ((network, "weights") for network in networks if isinstance(network, dict))


def _explain(problem: ErrorDetails) -> str:
    keys = [str(key) for key in problem["loc"] if not re.fullmatch(r"<[\w-]+>|\[key\]", str(key))]
    where = ".".join(keys)
    if problem["type"] == "extra_forbidden":
        schema = Study.model_json_schema()
        known = {"extends", "method", "study"} | {
            key for part in (schema, *schema["$defs"].values()) for key in part.get("properties", ())
        }
        key = str(problem["loc"][-1])
        suggestions = difflib.get_close_matches(key.lower(), known - {key}, n=1)
        remedy = f"Did you mean {suggestions[0]}?" if suggestions and key not in known else "Remove or move it."
        return f"{where}: unknown key. {remedy}"
    if problem["type"] == "missing":
        return f"{where}: missing. Add it."
    message = problem["msg"].removeprefix("Value error, ")
    input_note = f" (found {problem['input']!r})" if isinstance(problem["input"], str) else ""
    return f"{where}: {message}{input_note}." if where else f"{message}."
