"""What a run left out for a model, each with the way to check it. Skipped cells give their own reasons."""

from collections.abc import Iterator

from tokparity.backends.kind import Capability
from tokparity.fetching.folder_ggufs import ggufs_in
from tokparity.fetching.sources import first_part
from tokparity.plan import Plan, Row
from tokparity.storage import local_path
from tokparity.text import listing


def unchecked(plan: Plan, row: Row, selection: str) -> Iterator[str]:
    """`selection` is the option that chose among the cells, if one did."""
    in_file = plan.manifest.path is not None
    if not row.gguf:
        how = "add `gguf: convert`, or a file, to the entry" if in_file else "add --gguf convert, or --gguf FILE"
        how += f"; first {install}" if (install := plan.columns["gguf"].install) else ""
        yield f"llama.cpp and every other reader of GGUF, since none was given: {how}"
    elif not row.entry.hf:
        how = "add `hf:` to the entry" if in_file else "run tokparity check SOURCE --gguf FILE"
        yield f"whether the GGUF is true to the model that it was made from: {how}"
    if row.gguf and any(column.is_stood_in for column in row.columns):
        yield "llama.cpp's pad and infill tokens and llama_detokenize, since the gguf column ran in llama-server"
    if row.entry.hf and row.entry.gguf:
        named = [local_path(first_part(source), plan.manifest.folder) for source in row.entry.gguf]
        if beside := ggufs_in(row.entry.hf, plan.manifest.folder, but=named):
            yield f"{listing(beside)}: name {'them under `gguf:`' if in_file else 'each with --gguf'} too"
    if selection:
        yield f"the checks that {selection} left out: run without it"
    choices = plan.choices(row.entry)
    usual = (name for name, column in plan.columns.items() if column.kind.by_default)
    if others := [name for name in usual if any(name not in chosen for chosen in choices)]:
        yield f"{listing(others, limit=9)}: run without {'--backend' if plan.backends else '`backends:` in the entry'}"
    if not choices and not any(Capability.ANSWER in column.kind.can for column in row.columns):
        servers = [name for name, column in plan.columns.items() if Capability.ANSWER in column.kind.can]
        yield f"the servers that people deploy ({listing(servers, limit=9)}): install them, and add --backend all"
    if plan.endpoint:
        yield "the endpoint's weights, parsers and streaming: run its engine here with --backend for the last two"
    if plan.profile != "deep":
        yield f"{'most of the vocabulary, and ' * (plan.profile == 'quick')}all of Unicode: add --profile deep"
