"""Looks a schema over before it is compiled: OpenAPI's `nullable`, and what validating against it could cost."""

from typing import Any
from urllib.parse import unquote

MAX_DEPTH = 150
MAX_EXPANDED_NODES = 1_000_000

_NAMED_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions", "dependentSchemas", "dependencies")
_DATA = ("const", "enum", "default", "examples", "example")
_CAN_REFUSE_NULL = ("$ref", "allOf", "anyOf", "oneOf", "not", "const", "if")
_STAY_ON_TOP = ("$defs", "definitions", "$schema", "$id")
_UNPREDICTABLE = (
    *("pattern", "patternProperties", "unevaluatedProperties", "unevaluatedItems"),
    *("$dynamicRef", "$recursiveRef", "$id", "id"),
)


class BadSchema(Exception):
    pass


def allow_nullable(schema: Any) -> Any:
    if isinstance(schema, list):
        return [allow_nullable(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    result: dict[str, Any] = {}
    for key, value in schema.items():
        if key in _NAMED_SCHEMAS and isinstance(value, dict):
            result[key] = {name: allow_nullable(item) for name, item in value.items()}
        else:
            result[key] = value if key in _DATA else allow_nullable(value)
    if result.get("nullable") is not True:
        return result
    if any(key in result for key in _CAN_REFUSE_NULL):
        top = {key: result.pop(key) for key in _STAY_ON_TOP if key in result}
        return {**top, "anyOf": [result, {"type": "null"}]}
    types = [result["type"]] if isinstance(result.get("type"), str) else result.get("type")
    if isinstance(types, list) and "null" not in types:
        result["type"] = [*types, "null"]
    if isinstance(result.get("enum"), list) and None not in result["enum"]:
        result["enum"] = [*result["enum"], None]
    return result


class Cost:
    """The size of a schema with its references written out."""

    def __init__(self, schema: Any) -> None:
        self._root = schema
        self._sizes: dict[str, int | None] = {}
        # False when the size does not bound the work: patterns and recursion can take any time.
        self.predictable = True
        self.nodes = self._size(schema, 0)
        if self.nodes > MAX_EXPANDED_NODES:
            raise BadSchema(f"its references expand to more than {MAX_EXPANDED_NODES:,} nodes")

    def _size(self, schema: Any, depth: int) -> int:
        if depth > MAX_DEPTH:
            raise BadSchema(f"it nests, or chains references, more than {MAX_DEPTH} deep")
        if isinstance(schema, list):
            return sum(self._size(item, depth + 1) for item in schema)
        if not isinstance(schema, dict):
            return 0
        size = 1
        for key, value in schema.items():
            self.predictable &= key not in _UNPREDICTABLE
            if key == "$ref" and isinstance(value, str):
                size += self._referenced_size(value, depth)
            elif key in _NAMED_SCHEMAS and isinstance(value, dict):
                size += self._size(list(value.values()), depth)
            elif key not in _DATA:
                size += self._size(value, depth + 1)
        return size

    def _referenced_size(self, reference: str, depth: int) -> int:
        if reference not in self._sizes:
            self._sizes[reference] = None
            self._sizes[reference] = self._size(self._resolve(reference), depth + 1)
        size = self._sizes[reference]
        self.predictable &= bool(size)
        return size or 1

    def _resolve(self, reference: str) -> Any:
        if reference != "#" and not reference.startswith("#/"):
            return None
        target = self._root
        for step in unquote(reference).split("/")[1:]:
            try:
                key = int(step) if isinstance(target, list) else step.replace("~1", "/").replace("~0", "~")
                target = target[key]
            except (LookupError, TypeError, ValueError):
                return None
        return target
