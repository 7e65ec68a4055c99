"""What the sandbox tells of a template."""

from typing import TypedDict

WITHOUT_PYTHON = "minijinja"  # the other Jinja that the sandbox has
UNDEFINED = ...  # as the value of a variable that a template is not given at all


class Reading(TypedDict):
    variables: dict[str, list[str]]  # those that its caller gives, each with the texts that it is compared with
    literals: list[str]
    lines: dict[str, int]  # where each name, key and literal first stands
    has_mask: bool


class Rendering(TypedDict):
    text: str  # as far as the template came
    error: str | None
    lines: list[tuple[int, int]]  # where each piece of the text starts, and the template's line; last, that of an error
    mask: list[tuple[int, int]]  # what {% generation %} wrote


class Operation(TypedDict):
    line: int
    construct: str  # such as "the method lstrip"
    expression: str  # with the values that it had
    shown: str  # the same, made to print its result
    text: str  # what that prints
