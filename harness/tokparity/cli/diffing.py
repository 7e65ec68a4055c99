"""`tokparity diff`: one text through every backend."""

import json
from typing import Any

from rich.console import Console
from rich.text import Text

from tokparity.backends.kind import LACKS, Capability
from tokparity.backends.process import EngineError
from tokparity.backends.protocol import Ids
from tokparity.cli.selection import backends_or_reasons, one_model
from tokparity.core.errors import TokparityError
from tokparity.core.text import quote, visible
from tokparity.facts.tolerance import tolerance
from tokparity.reporting.alignment import aligned


def run_diff(*, text: str, is_json: bool, **which: Any) -> int:
    text = _checked_text(text, is_json)
    console = Console()
    encodings: dict[str, Ids] = {}
    tokens: dict[str, list[str]] = {}
    remarks: list[str] = []
    died = False
    with one_model(**which) as model:
        has_added_tokens = bool(model.vocabulary.added_tokens_in(text))
        reference = model.special_reference if has_added_tokens else model.reference
        for column, backend in ({reference.name: reference} | dict(backends_or_reasons(model))).items():
            is_tokenizer, name = model.plan.columns[column].kind.tokenizes, model.plan.title(column)
            if not is_tokenizer:
                remarks.append(f"{name}: {LACKS[Capability.TEXT].format('it')}")
                continue
            if isinstance(backend, str) or (has_added_tokens and not backend.can(Capability.MARKERS)):
                remarks.append(f"{name}: {backend if isinstance(backend, str) else 'it has no special tokens'}")
                continue
            try:
                ids = encodings[name] = backend.encode([text])[0]
                tokens[name] = list(map("{} {}".format, ids, map(quote, backend.readable_pieces(ids))))
                if not tolerance(model).alike(text, back := backend.decode([ids])[0]):
                    remarks.append(f"{name}: decodes to {quote(back)}")
            except EngineError as error:
                remarks.append(f"{name}: {error}")
                died = True
    console.print(Text(f"text  {quote(text)}\n"), soft_wrap=True)
    _print_aligned(console, encodings, tokens)
    own = model.plan.title(reference.name)
    differing = [name for name, ids in encodings.items() if ids != encodings.get(own)]
    remarks.append(f"not as the model's own tokenizer ({own}): {', '.join(differing)}" if differing else "all agree")
    console.print(Text("\n".join(map(visible, remarks))), soft_wrap=True)
    return int(bool(differing) or died)


def _checked_text(text: str, is_json: bool) -> str:
    try:
        value = json.loads(text) if is_json else text
        value.encode()
    except (ValueError, AttributeError) as error:
        meant = "a JSON string of valid Unicode" if is_json else "valid Unicode"
        raise TokparityError(f"TEXT is not {meant}: {quote(text)}") from error
    return str(value)


def _print_aligned(console: Console, encodings: dict[str, Ids], tokens: dict[str, list[str]]) -> None:
    label_width = max((len(visible(name)) for name in encodings), default=0)

    def fresh() -> list[Text]:
        return [Text(f"{visible(name):<{label_width}}") for name in encodings]

    lines = fresh()
    for spans in aligned(list(encodings.values())):
        cells = [Text("  ".join(row[span])) for row, span in zip(tokens.values(), spans, strict=True)]
        width = max(cell.cell_len for cell in cells)
        if lines[0].cell_len > label_width and lines[0].cell_len + width + 3 > console.width:
            console.print(Text("\n").join([*lines, Text()]), soft_wrap=True)
            lines = fresh()
        for line, cell in zip(lines, cells, strict=True):
            style = "bold red" if cell.plain != cells[0].plain else ""
            line.append(" | ", "dim").append(cell.plain + " " * (width - cell.cell_len), style)
    console.print(Text("\n").join([*lines, Text()]), soft_wrap=True)
