"""Change one value of a tool's definition at a time. If the prompt stays the same, the model never sees that value."""

import copy
import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tokparity.checks.conversations.prompt import RenderedChat
from tokparity.checks.requests.subject import RequestFault, Requests
from tokparity.core.faults import FAIL, NOTE, WARN, Fix
from tokparity.inputs.tool_schemas import USUAL_NAME, Schema

Path = tuple[str | int, ...]

# What can be lost, with its words and its grade. Findings store the keys, so they cannot change.
_LOSSES = {
    "parameter": ("a tool's parameters", FAIL),
    "named parameter": ("the parameter", WARN),
    "type": ("the type of a parameter", WARN),
    "enum": ("the values that it may choose from", WARN),
    "description": ("the description of a tool or a parameter", WARN),
    "properties": ("the object's fields", WARN),
    "items": ("the type of the array's items", WARN),
    "anyOf": ("the types to choose from", WARN),
    "$defs": ("the definition in $defs", WARN),
    "nested": ("the innermost part of the schema", NOTE),
    "detail": ("a detail of the schema", NOTE),
}
_DETAILS = ("default", "minimum", "maximum", "description")


class SchemaDropped(RequestFault, code="tool-schema-dropped", grade=WARN):
    """Part of a tool's definition is not in the prompt."""

    hurts = "Users of tools get calls with missing or wrong arguments, since the model has to guess."
    advice = (
        "Have the template write that part of the schema, in the form that the model was trained on. "
        "If the model never saw it in training, say the same in the description that the template does write."
    )

    lost: str  # a key of _LOSSES
    path: Path

    def summary(self) -> str:
        return f"the model does not see {_LOSSES[self.lost][0]}, in {self.request}"

    def whom_it_affects(self) -> str:
        return "most calls come out right without it"

    def cause(self) -> str:
        path = ".".join(map(str, self.path))
        return f"{self.where} gives the same prompt whatever {path} is"

    def proposed_fix(self) -> Fix:
        return Fix("have the template write it if the model was trained so; if not, put it in the tool's description")

    def own_values(self) -> dict[str, object]:
        return {"lost": self.lost}


@dataclass(frozen=True)
class _SchemaChange:
    """One change to a tool's function. With `is_rename`, `value` is a new name for the key at `path`."""

    lost: str
    path: Path
    value: object
    is_rename: bool = False
    covers: Path = ()  # if the change makes no difference, nothing under this path needs a finding of its own

    def applied_to(self, tool: Schema) -> Schema:
        changed = copy.deepcopy(tool)
        parent: Any = changed["function"]
        for key in self.path[:-1]:
            parent = parent[key]
        if self.is_rename:
            renamed = {self.value if key == self.path[-1] else key: member for key, member in parent.items()}
            parent.clear()
            parent.update(renamed)
        else:
            parent[self.path[-1]] = self.value
        return changed


def ignored_values(requests: Requests, prompt: RenderedChat, request: str) -> Iterator[RequestFault]:
    """Find the values of the chat's one tool that can be changed with no change to the prompt."""
    (tool,) = prompt.chat["tools"]
    function = tool["function"]
    changes = []
    if "description" in function:
        changes.append(_SchemaChange("description", ("description",), "Other words."))
    if json.dumps(function["parameters"], ensure_ascii=False) not in prompt.text:
        changes += _changes_to_parameters(function["parameters"])
    is_same = requests.same_prompts(prompt, ({**prompt.chat, "tools": [change.applied_to(tool)]} for change in changes))
    covered: list[Path] = []
    for change, is_ignored in zip(changes, is_same, strict=True):
        if is_ignored and not any(change.path[: len(path)] == path for path in covered):
            covered.append(change.covers or change.path)
            fault = SchemaDropped(lost=change.lost, grade=_LOSSES[change.lost][1], path=change.path, request=request)
            yield fault.shown_in(prompt, _offset_of_definition(prompt, function))


def _offset_of_definition(prompt: RenderedChat, function: Schema) -> int:
    return prompt.text.find(USUAL_NAME if USUAL_NAME in prompt.text else function["name"])


def _changes_to_parameters(parameters: Schema) -> Iterator[_SchemaChange]:
    """Yield the changes from the outside in. Titles are left alone, since they only repeat the names."""
    for name, schema in parameters["properties"].items():
        path: Path = ("parameters", "properties", name)
        if name == USUAL_NAME:
            yield _SchemaChange("parameter", path, "other", is_rename=True)
        else:  # under another name it would be written, so its whole schema is changed instead
            yield _SchemaChange("named parameter", path, {"type": "boolean", "description": "Other words."})
        yield from _changes_within(schema, path, layers=())
    if parameters.get("required"):
        yield _SchemaChange("detail", ("parameters", "required"), [])
    if parameters.get("$defs"):
        # The last definition is the outermost, which a parameter itself leads to.
        path = ("parameters", "$defs", list(parameters["$defs"])[-1], "properties", "bank")
        yield _SchemaChange("$defs", path, "other", is_rename=True)


def _changes_within(schema: Schema, path: Path, layers: tuple[str, ...]) -> Iterator[_SchemaChange]:
    """`layers` has the keywords by which this schema is nested in its parameter, such as ("items", "properties")."""

    def loss(at_the_top: str, *more_layers: str) -> str:
        nesting = layers + more_layers
        if not nesting:
            return at_the_top
        return nesting[0] if len(nesting) == 1 else "nested"

    whole = path if layers else ()
    if isinstance(schema.get("type"), list):
        yield _SchemaChange(loss("", "anyOf"), (*path, "type", 0), "boolean", covers=whole)
    elif "enum" in schema:  # the values show the type
        values = schema["enum"]
        yield _SchemaChange("enum" if len(layers) < 2 else "nested", (*path, "enum"), [values[0] * 2, *values[1:]])
    elif schema.get("type") in ("string", "integer", "number"):
        yield _SchemaChange(loss("type"), (*path, "type"), "boolean", covers=whole)
    for key in _DETAILS:
        if schema.get(key) is not None:
            is_main_description = key == "description" and not layers
            yield _SchemaChange("description" if is_main_description else "detail", (*path, key), schema[key] * 2)
    for name, inner in schema.get("properties", {}).items():
        yield _SchemaChange(loss("", "properties"), (*path, "properties", name), "other", is_rename=True)
        yield from _changes_within(inner, (*path, "properties", name), (*layers, "properties"))
    if "items" in schema:
        yield from _changes_within(schema["items"], (*path, "items"), (*layers, "items"))
    if "anyOf" in schema:
        yield from _changes_within(schema["anyOf"][0], (*path, "anyOf", 0), (*layers, "anyOf"))
