"""Tools as people define them, by hand or through Pydantic, an MCP server or OpenAI's strict mode."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

from hypothesis import strategies as st

Schema = dict[str, Any]
Style = Literal["by hand", "pydantic", "strict", "mcp"]
Layer = Literal["array", "object", "union", "reference"]

USUAL_NAME = "town"
# Templates mistake these legal names for the keywords of a schema, or for the methods of a mapping.
_AWKWARD_NAMES = ("type", "description", "properties", "required", "items", "enum", "default", "title", "keys", "a-b")
_LAYER_IN_WORDS: dict[Layer, str] = {
    "array": "an array",
    "object": "an object",
    "union": "a union (anyOf)",
    "reference": "a reference ($ref)",
}
# The innermost schema of a parameter, by the words that a finding has for it.
_PLAIN = "a string"
_CORES: dict[str, Schema] = {
    _PLAIN: {"type": "string"},
    "a nullable value with a list of types": {"type": ["string", "null"]},
    "an enum": {"type": "string", "enum": ["left", "right"]},
    "an enum of numbers": {"type": "integer", "enum": [11, 12]},
    "a value with a default": {"type": "integer", "default": 7},
    "a value whose default is null": {"type": "string", "default": None},
    "a number with limits": {"type": "number", "minimum": 1, "maximum": 9},
    "a value of any type": {},
    "an array of anything": {"type": "array", "items": {}},
    "an object with any keys": {"type": "object", "additionalProperties": True},
}


@dataclass(frozen=True)
class Parameter:
    """One parameter of a tool. An array of objects that hold a string has the layers ("array", "object")."""

    name: str = USUAL_NAME
    layers: Sequence[Layer] = ()
    core: str = _PLAIN
    is_described: bool = True

    def oddities(self) -> list[str]:
        """Say what sets it apart from a string with a usual name and a description."""
        oddities = []
        shape = [_LAYER_IN_WORDS[layer] for layer in self.layers]
        if self.core != _PLAIN:
            shape.append(self.core)
        if shape:
            oddities.append(f"a parameter that is {' around '.join(shape)}")
        if self.name != USUAL_NAME:
            oddities.append(f"a parameter named {self.name}")
        if not self.is_described:
            oddities.append("a parameter with no description")
        return oddities


@dataclass(frozen=True)
class ToolOutline:
    """A tool with no words yet, which makes it cheap to draw and to shrink."""

    parameters: Sequence[Parameter] = (Parameter(),)
    style: Style = "by hand"
    is_described: bool = True

    def __str__(self) -> str:
        oddities = [oddity for parameter in self.parameters for oddity in parameter.oddities()]
        if not self.parameters:
            oddities.append("no parameters")
        if not self.is_described:
            oddities.append("no description")
        if self.style == "mcp":
            oddities.append("no list of required parameters")
        return f"a tool that has {' and '.join(oddities)}" if oddities else "a tool"

    def definition(self) -> Schema:
        """Write the tool as it stands in a request."""
        definitions: Schema = {}
        properties = {}
        for parameter in self.parameters:
            schema = self._schema(parameter.layers, parameter.core, definitions)
            if parameter.is_described:
                schema["description"] = "Where."
            if self.style == "pydantic" and "$ref" not in schema:
                schema["title"] = parameter.name.title()
            properties[parameter.name] = schema
        parameters = self._object(properties)
        if definitions:
            parameters["$defs"] = definitions
        if self.style == "mcp":
            parameters["$schema"] = "http://json-schema.org/draft-07/schema#"
        function: Schema = {"name": "gauge", "description": "Reads a river.", "parameters": parameters}
        if not self.is_described:
            del function["description"]
        if self.style == "strict":
            function["strict"] = True
        return {"type": "function", "function": function}

    def _schema(self, layers: Sequence[Layer], core: str, definitions: Schema) -> Schema:
        if not layers:
            return dict(_CORES[core])
        inner = self._schema(layers[1:], core, definitions)
        match layers[0]:
            case "array":
                return {"type": "array", "items": inner}
            case "object":
                return self._object({"bank": inner | {"description": "Which."}})
            case "union":
                return {"anyOf": [inner, {"type": "null"}]}
            case "reference":
                name = f"Place{len(definitions)}"
                definitions[name] = self._object({"bank": inner})
                return {"$ref": f"#/$defs/{name}"}

    def _object(self, properties: Schema) -> Schema:
        schema: Schema = {"type": "object", "properties": properties}
        if self.style != "mcp":
            schema["required"] = list(properties)
        if self.style == "strict":
            schema["additionalProperties"] = False
        return schema


def tools() -> st.SearchStrategy[ToolOutline]:
    parameters = st.builds(
        Parameter,
        name=st.sampled_from([USUAL_NAME, *_AWKWARD_NAMES]),
        layers=st.lists(st.sampled_from(get_args(Layer)), max_size=3),
        core=st.sampled_from(list(_CORES)),
        is_described=st.sampled_from([True, False]),
    )
    return st.builds(
        ToolOutline,
        parameters=st.lists(parameters, min_size=1, max_size=3, unique_by=lambda parameter: parameter.name),
        style=st.sampled_from(get_args(Style)),
        is_described=st.sampled_from([True, False]),
    )


def fixed_tools() -> list[ToolOutline]:
    """List the tools that every profile tries, the plainest first, so that what they show depends on no seed."""
    layers = get_args(Layer)
    parameters = [
        *(Parameter(core=core) for core in _CORES),
        *(Parameter(layers=[layer]) for layer in layers),
        Parameter(is_described=False),
        *(Parameter(name=name) for name in _AWKWARD_NAMES),
        *(Parameter(layers=[layer], core="an enum") for layer in layers),
        *(Parameter(layers=pair) for pair in itertools.product(layers, repeat=2)),
    ]
    return [
        *(ToolOutline([parameter]) for parameter in parameters),
        *(ToolOutline(style=style) for style in get_args(Style)),
        ToolOutline(is_described=False),
        ToolOutline(parameters=()),
    ]
