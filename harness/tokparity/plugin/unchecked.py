"""What a run left out for a model, each with the way to check it. Skipped cells give their own reasons."""

from collections.abc import Iterator

from tokparity.backends.kind import Capability
from tokparity.config.plan import Plan
from tokparity.config.rows import Row
from tokparity.core.text import listing, shell_word
from tokparity.reporting.summary import NARROWED
from tokparity.reporting.titles import title


def unchecked(plan: Plan, row: Row, selection: str) -> Iterator[str]:
    """`selection` is the option that chose among the cells, if one did."""
    in_file = plan.manifest.path is not None
    if row.entry.hf and (others := plan.left_out(row.entry.name)):
        source = row.entry.hf + (f"@{row.entry.revision}" if row.entry.revision else "")
        yield f"{listing(others)}: add {f'{source} to `gguf:`' if in_file else f'--gguf {shell_word(source)}'}"
    elif not any(other.gguf for other in plan.rows if other.entry.name == row.entry.name):
        how = "add `gguf: convert`, or a file, to the entry" if in_file else "add --gguf convert, or --gguf FILE"
        how += f"; first {install}" if (install := plan.columns["gguf"].install) else ""
        yield f"llama.cpp and every other reader of GGUF, since none was given: {how}"
    elif not row.entry.hf:
        given = shell_word(row.member.of) if row.member else "FILE"
        how = "set `hf:` to that model, with this under `gguf:`" if row.member else "add `hf:` to the entry"
        how = how if in_file else f"run tokparity check SOURCE --gguf {given}"
        yield f"whether the GGUF is true to the model that it was made from: {how}"
    if row.gguf and any(column.is_stood_in for column in row.columns):
        yield "llama.cpp's pad and infill tokens and llama_detokenize, which llama-server does not show"
    if selection:
        yield NARROWED.format(selection)
    choices = plan.choices(row.entry)
    usual = (name for name, column in plan.columns.items() if column.kind.by_default)
    if others := [name for name in usual if any(name not in chosen for chosen in choices)]:
        narrowing = "--backend" if plan.backends else "`backends:` in the entry"
        yield f"{listing(map(title, others), limit=9)}: run without {narrowing}"
    if not choices and not any(Capability.ANSWER in column.kind.can for column in row.columns):
        servers = [title(name) for name, column in plan.columns.items() if Capability.ANSWER in column.kind.can]
        yield f"the servers that people deploy ({listing(servers, limit=9)}): install them, and add --backend all"
    if plan.endpoint:
        yield "the endpoint's weights, parsers and streaming: run its engine here with --backend for the last two"
    if plan.profile != "deep":
        yield f"{'most of the vocabulary, and ' * (plan.profile == 'quick')}all of Unicode: add --profile deep"
