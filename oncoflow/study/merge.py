"""Merges the fields of a study (a run's configuration) with those that override them, before validation."""

from typing import Any

Fields = dict[str, Any]

_NO_LOCATION = {"source": None, "sha256": None, "phantoms": None}
_NO_SERVER = {"tcia": None, "dicomweb": None}
# These keys of `data` say where one source is, or apply to all together, so named sources do not inherit them.
_UNSHARED_KEYS = {*_NO_LOCATION, *_NO_SERVER, "sources", "corrections"}


def merged(base: Any, overlay: Any, *, expand_wildcard: bool = True) -> Any:
    """Two mappings merged at every level. Any other value of `overlay` replaces that of `base`."""
    if not (isinstance(base, dict) and isinstance(overlay, dict)):
        return overlay
    recipes = [key for key, value in (*base.items(), *overlay.items()) if isinstance(value, dict) and "family" in value]
    # A recipe is one model's settings. Under `candidates`, "*" means every recipe, and so no ensemble.
    if expand_wildcard and recipes and "*" in overlay:
        base = base | {key: merged(base.get(key), overlay["*"]) for key in recipes}
        overlay = {key: value for key, value in overlay.items() if key != "*"}
    return base | {key: merged(base.get(key), value, expand_wildcard=expand_wildcard) for key, value in overlay.items()}


def overridden(fields: Fields, overlay: Fields) -> Fields:
    """A study's fields with an overlay applied. A key of `data` applies to each named source too."""
    result, base, data = merged(fields, overlay), fields.get("data", {}), overlay.get("data")
    if not (isinstance(base, dict) and isinstance(data, dict)):
        return result
    inherited, given = base.get("sources", {}), data.get("sources", {})
    if not (isinstance(inherited, dict) and isinstance(given, dict) and (inherited or given)):
        return result | {"data": _overridden_source(base, data)}
    sources = {}
    for name in inherited | given:
        changes = merged(_shared_keys(data), given.get(name, {}))
        if isinstance(changes, dict) and "study" in changes:  # It holds the other study's `data` section.
            sources[name] = _overridden_source(changes.pop("study"), changes)
        elif inherited.get(name) is not None or name in given:
            sources[name] = _overridden_source(inherited.get(name) or _shared_keys(base), changes)
        else:
            sources[name] = None
    return result | {"data": merged(base | _NO_LOCATION | _NO_SERVER, data) | {"sources": sources}}


def _overridden_source(base: Any, overlay: Any) -> Any:
    """One source's settings with an overlay applied. A new location keeps no checksum, attribution or `public`."""
    if isinstance(base, dict) and isinstance(overlay, dict) and any(map(overlay.get, ("source", *_NO_SERVER))):
        if base.get("source") not in (None, overlay.get("source")):
            base = base | {"licence": "", "citation": ""}
        base = base | _NO_LOCATION | {"public": False} | {key: None for key in _NO_SERVER if not overlay.get(key)}
    return merged(base, overlay)


def named_sources(fields: Fields) -> Fields:
    """The `data.sources` mapping of a study's fields, which is empty if it is absent or malformed."""
    data = fields.get("data")
    return data["sources"] if isinstance(data, dict) and isinstance(data.get("sources"), dict) else {}


def _shared_keys(data: Fields) -> Fields:
    return {key: value for key, value in data.items() if key not in _UNSHARED_KEYS}
