"""The JSON Schema of a matrix file."""

from typing import Any

from imagesmith.config.matrix import CONTENT_KEYS, Matrix
from imagesmith.frameworks.registry import aliases, recipes


def json_schema() -> dict[str, Any]:
    """Returns the JSON Schema of a matrix file, with all the short forms that are accepted."""
    schema: dict[str, Any] = _allow_single_values(Matrix.model_json_schema())
    frameworks = schema["properties"]["frameworks"]
    names = frameworks["propertyNames"] = {"enum": [*recipes(), *aliases()]}
    releases = frameworks["additionalProperties"]
    releases["anyOf"].append({"type": "null"})
    schema["properties"]["frameworks"] = {
        "description": frameworks.pop("description"),
        "anyOf": [{**frameworks, "minProperties": 1}, names, {"type": "array", "items": names}],
    }
    for name in ("ExtensionEntry", "ModelEntry", "ProjectEntry"):
        schema["$defs"][name] = {"anyOf": [{"type": "string"}, schema["$defs"][name]]}
    for name in ("WorkloadEntry", "HealthcheckEntry"):
        schema["$defs"][name] = {"anyOf": [{"type": ["string", "array"]}, schema["$defs"][name]]}
    for key in ("entrypoint", "cmd"):
        schema["properties"][key]["anyOf"].append({"type": "string"})
    schema["anyOf"] = [{"required": [key]} for key in CONTENT_KEYS]
    schema["patternProperties"] = {"^x-": {"description": "Ignored; a place for YAML anchors."}}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


def _allow_single_values(node: Any) -> Any:
    """Returns a schema in which a single item is valid wherever a list is.

    Titles and defaults are removed.
    """
    if not isinstance(node, dict):
        return node
    schema = {}
    for key, value in node.items():
        if key not in ("title", "default"):
            schema[key] = _allow_single_values(value)
    if schema.get("type") == "array":
        items = schema.pop("items")
        schema["anyOf"] = [{"type": schema.pop("type"), "items": items}, items]
    return schema
