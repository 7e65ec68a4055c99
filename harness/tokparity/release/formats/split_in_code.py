"""The split pattern that a release's Python code gives tiktoken. The code is parsed, and never run."""

import ast
import warnings


def patterns_in(source: bytes) -> set[str | None]:
    """One for each call with `pat_str=`. None stands for one that only running the code would tell."""
    try:
        with warnings.catch_warnings(action="ignore"):  # of escapes that Python does not know
            tree = ast.parse(source)
        calls = (node for node in ast.walk(tree) if isinstance(node, ast.keyword) and node.arg == "pat_str")
        return {_text(call.value, tree) for call in calls}
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return {None}


def _text(node: ast.expr, tree: ast.Module, followed: frozenset[str] = frozenset()) -> str | None:
    match node:
        case ast.Constant(str(text)):
            return text
        case ast.Call(ast.Attribute(ast.Constant(str(glue)), "join"), [ast.List(items) | ast.Tuple(items)], []):
            parts = [item.value for item in items if isinstance(item, ast.Constant) and isinstance(item.value, str)]
            return glue.join(parts) if len(parts) == len(items) else None
        case ast.Name() | ast.Attribute(ast.Name("self" | "cls")) if (name := ast.unparse(node)) not in followed:
            value = _only_value(name, tree)
            return _text(value, tree, followed | {name}) if value else None
    return None


def _only_value(name: str, tree: ast.Module) -> ast.expr | None:
    """None if the name is also a parameter, or is set in more than one place."""
    nodes = list(ast.walk(tree))
    stores = [node for node in nodes if isinstance(getattr(node, "ctx", None), ast.Store)]
    bare = name.rpartition(".")[2]
    own = [node for node in stores if isinstance(node, ast.Name | ast.Attribute) and ast.unparse(node) == name]
    own = own or [node for node in stores if isinstance(node, ast.Name) and node.id == bare]  # set on the class
    if len(own) != 1 or any(isinstance(node, ast.arg) and node.arg == name for node in nodes):
        return None
    for node in nodes:
        match node:
            case ast.Assign([target], value) | ast.AnnAssign(target, value=value) if target is own[0]:
                return value
    return None
