"""Parses YAML within size limits, without silently dropping or reinterpreting any value."""

import re
from typing import Any

import yaml

from oncoflow.errors import OncoflowError

MAX_BYTES = 256 * 1024
MAX_DEPTH = 20
MAX_VALUES = 20_000

_NULLS = ("", "~", "null", "Null", "NULL")


def parse_yaml(text: bytes | str, origin: str) -> Any:
    """Parse YAML into mappings, lists, None and strings.

    Scalars stay strings for the schema to convert: YAML's implicit typing would turn a class named
    `no` into False and leave `1e-4` as text.
    """
    if len(text) > MAX_BYTES:
        raise OncoflowError(f"{origin} is above {MAX_BYTES // 1024} KiB. Check that it is a study.")
    try:
        depth = 0
        for event in yaml.parse(text, Loader=yaml.BaseLoader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH:
                raise _too_large(origin)
        root = yaml.compose(text, Loader=yaml.BaseLoader)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}" if mark else ""
        problem = getattr(error, "problem", None) or "it is not UTF-8 text"
        raise OncoflowError(f"{origin} is not valid YAML{where}: {problem}. Correct it and run again.") from None
    return None if root is None else _Reader(origin).value(root, 0)


def _too_large(origin: str) -> OncoflowError:
    return OncoflowError(f"{origin} nests deeper than {MAX_DEPTH} or holds over {MAX_VALUES:,} values. Simplify it.")


class _Reader:
    def __init__(self, origin: str) -> None:
        self._origin = origin
        self._values = 0

    def value(self, node: yaml.Node, depth: int) -> Any:
        self._values += 1  # Counted as aliases expand, so that a small file cannot become a huge one.
        if depth > MAX_DEPTH or self._values > MAX_VALUES:
            raise _too_large(self._origin)
        if isinstance(node, yaml.ScalarNode):
            return None if not node.style and node.value in _NULLS else self._text(node)
        if isinstance(node, yaml.SequenceNode):
            return [self.value(item, depth + 1) for item in node.value]
        mapping = {}
        for key, item in node.value:
            if not isinstance(key, yaml.ScalarNode) or key.value in mapping:
                line = key.start_mark.line + 1
                raise OncoflowError(f"{self._origin}, line {line}: each key must be a name, given once.")
            mapping[self._text(key)] = self.value(item, depth + 1)
        merged = mapping.pop("<<", [])
        for defaults in merged if isinstance(merged, list) else [merged]:
            if not isinstance(defaults, dict):
                raise OncoflowError(f"{self._origin}, line {node.start_mark.line + 1}: << takes only mappings.")
            mapping = defaults | mapping
        return mapping

    def _text(self, node: yaml.ScalarNode) -> str:
        if re.search("[\0\ud800-\udfff]", node.value):
            raise OncoflowError(f"{self._origin}, line {node.start_mark.line + 1}: an escape gives no character.")
        return node.value
