"""Running a check in a process of its own, so that the caller's pytest, event loop and CUDA state are left alone.

A tokenizer or model in memory is first saved to a scratch folder, for that process to read.
"""

import copy
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, PositiveInt

from tokparity.api.report import Report
from tokparity.config.manifest import Entry
from tokparity.config.plan import Plan, checking_options
from tokparity.config.selection import plan_for, with_keys
from tokparity.core import results
from tokparity.core.errors import TokparityError
from tokparity.core.text import one_line
from tokparity.release.hf.folder import CONFIG, GENERATION_CONFIG
from tokparity.reporting.folder import REPORT, retire_reports
from tokparity.reporting.outputs import write_reports
from tokparity.reporting.reading import read_report
from tokparity.reporting.verdict import RunVerdict

PROBLEM = "problem.txt"
T = TypeVar("T")
_OneOrMore = Annotated[tuple[T, ...], BeforeValidator(lambda value: [value] if _is_path_or_none(value) else value)]


class _Arguments(BaseModel):
    """The keywords of `tokparity.check` that are converted before the plan checks the rest."""

    model_config = ConfigDict(defer_build=True)

    use: _OneOrMore[str]
    gguf: _OneOrMore[str | Path]
    only: _OneOrMore[str]
    backend: _OneOrMore[str]
    require: _OneOrMore[str]
    fail_on: _OneOrMore[str]
    checks: _OneOrMore[Path]
    models: Path | None
    revision: str | None
    name: str | None
    shard: str | None
    weights: bool
    k: str
    jobs: PositiveInt


@dataclass(frozen=True)
class CheckRequest:
    """One call of `tokparity.check`, with whatever it was given in memory saved in `scratch`."""

    plan: Plan
    keyword: str
    jobs: int
    scratch: Path
    out: Path | None

    def run(self) -> results.Report:
        return _without_scratch(_in_a_process(self.plan, self.keyword, self.jobs, self.scratch), str(self.scratch))

    def finish(self, report: results.Report) -> Report:
        """Write the reports, if they were asked for, and give the verdict."""
        if self.out is not None:
            write_reports(report, self.out)
        plan = self.plan
        return Report.judged(RunVerdict(report, plan.strict, plan.require, plan.fail_on), self.out)


def run(**options: Any) -> Report:
    """Do the work of `tokparity.check`, which passes every keyword on."""
    with requested(**options) as request:
        return request.finish(request.run())


@contextmanager
def requested(*, source: Any, model: Any, out: Any, **options: Any) -> Iterator[CheckRequest]:
    """Validate the keywords of `tokparity.check`, and make the plan. Its scratch folder lasts as long as the block."""
    if not _is_path_or_none(out):
        raise TokparityError(f"out= is a {type(out).__name__}, and must be the path of a folder.")
    if out is not None:
        retire_reports(Path(out))
    with checking_options():
        options |= dict(_Arguments(**options))
    options["profile"] = options["profile"] or "standard"
    keyword = options.pop("k")
    jobs = options.pop("jobs")
    options["backends"] = options.pop("backend")
    options["gguf"] = tuple(map(str, options["gguf"]))
    with tempfile.TemporaryDirectory(prefix="tokparity-", ignore_cleanup_errors=True) as scratch_name:
        scratch = Path(scratch_name)
        plan = _plan(source, model, scratch, options)
        yield CheckRequest(plan, keyword, jobs, scratch, None if out is None else Path(out))


def _plan(source: Any, model: Any, scratch: Path, options: dict[str, Any]) -> Plan:
    if model is not None and _is_path_or_none(source):
        raise TokparityError("model= goes with a tokenizer in memory. A folder or a hub id has its own config.")
    if options["weights"] and not _is_path_or_none(source):
        raise TokparityError("weights= runs saved weights. Save the model and its tokenizer, and check that folder.")
    options["is_in_memory"] = not _is_path_or_none(source)
    source = _as_source(source, model, scratch, "the source")
    options["against"] = _as_source(options["against"], None, scratch, "against=")
    entry_options = {name: options.pop(name) for name in ("known", "expect", "trust_remote_code")}
    keys = {name: value for name, value in entry_options.items() if value}
    if keys and source is None:
        raise TokparityError(f"{next(iter(keys))}= goes with a source. In models.yaml it is a key of an entry.")
    with checking_options():
        entry = Entry(name="given", **_ids_as_text(keys))
        plan = plan_for(source, out=scratch / "reports", **options)
    manifest = with_keys(plan.manifest, **{key: getattr(entry, key) for key in keys})
    # model_copy would keep the rows that were made from the entry without these keys.
    return Plan.model_validate({name: getattr(plan, name) for name in plan.model_fields_set} | {"manifest": manifest})


def _ids_as_text(value: Any) -> Any:
    """Turn every integer in a value into a string, as it is when it is read from models.yaml."""
    if isinstance(value, dict):
        return {key: _ids_as_text(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return [_ids_as_text(member) for member in value]
    return str(value) if type(value) is int else value


def _is_path_or_none(source: Any) -> bool:
    return source is None or isinstance(source, str | os.PathLike)


def _as_source(source: Any, model: Any, scratch: Path, argument: str) -> str | None:
    """Return a path or hub id as a string. A tokenizer in memory is saved, and its folder is returned."""
    if _is_path_or_none(source):
        return None if source is None else str(source)
    loaded_from = getattr(tokenizer_in(source), "name_or_path", "")
    folder = Path(tempfile.mkdtemp(dir=scratch), Path(loaded_from).name.strip(".") or "tokenizer")
    save_for_check(source, model, folder, argument)
    return str(folder)


def _in_a_process(plan: Plan, keyword: str, jobs: int, scratch: Path) -> results.Report:
    """Run the plan in a child process. With -P, no file in the working folder can stand in for a module."""
    done = subprocess.run(
        [sys.executable, "-P", "-m", "tokparity.api.child", keyword, str(jobs)],
        input=plan.model_dump_json(exclude_unset=True).encode(),
        stderr=None if sys.stderr and sys.stderr.isatty() else subprocess.PIPE,  # for the progress bar
        env=os.environ | {"TMPDIR": str(scratch)},  # so that nothing is left, however it ends
        check=False,
    )
    if (plan.out / PROBLEM).exists():
        raise TokparityError(json.loads((plan.out / PROBLEM).read_bytes()))
    if done.returncode:
        last_words = (done.stderr or b"").decode(errors="replace").strip().rpartition("\n")[2]
        raise TokparityError(f"the check's process ended with code {done.returncode}. {one_line(last_words)}")
    return read_report(plan.out / REPORT)


def _without_scratch(report: results.Report, scratch: str) -> results.Report:
    """Remove the sources and commands that name the scratch folder, which is gone by the time the report is read."""

    def cleaned(finding: results.Finding) -> results.Finding:
        return finding.but(reproduce=None) if scratch in (finding.reproduce or "") else finding

    cells = tuple(cell.model_copy(update={"findings": tuple(map(cleaned, cell.findings))}) for cell in report.results)
    models = {
        name: info.model_copy(update={"source": results.IN_MEMORY}) if scratch in info.source else info
        for name, info in report.models.items()
    }
    report = report.model_copy(update={"models": models, "results": cells})
    return report.naming_folders(report.folders or ())


def tokenizer_in(tokenizer_or_processor: Any) -> Any:
    return getattr(tokenizer_or_processor, "tokenizer", tokenizer_or_processor)


def save_for_check(tokenizer: Any, model: Any, folder: Path, argument: str) -> None:
    """Save a tokenizer and its model as they would be published, but with no weights except the embeddings.

    `argument` is what an error calls the tokenizer.
    """
    if not hasattr(tokenizer_in(tokenizer), "convert_tokens_to_ids"):
        way_out = "A model goes in model=, and a tokenizers.Tokenizer in PreTrainedTokenizerFast(tokenizer_object=...)."
        wanted = "a transformers tokenizer, processor or trainer, a folder, a hub id or a GGUF"
        raise TokparityError(f"{argument} is a {type(tokenizer).__name__}, and must be {wanted}. {way_out}")
    folder.mkdir(parents=True)
    tokenizer.save_pretrained(folder)
    if model is not None:
        _save_model(unwrapped(model), folder)


def unwrapped(model: Any) -> Any:
    """Take a model out of the wrappers of PEFT and of training on several devices."""
    model = getattr(model, "module", model)
    return model.get_base_model() if hasattr(model, "get_base_model") else model


def _save_model(model: Any, folder: Path) -> None:
    """Save the configs and embeddings. `save_pretrained` would write every weight, and refuses some configs."""
    config = copy.copy(getattr(model, "config", model))
    if not hasattr(config, "model_type"):
        way_out = "To check a folder or a hub id, give that in the tokenizer's place."
        raise TokparityError(f"model= is a {type(model).__name__}, not a transformers model or config. {way_out}")
    if hasattr(model, "config"):
        config.architectures = config.architectures or [type(model).__name__]
        if getattr(model, "generation_config", None):
            model.generation_config.to_json_file(folder / GENERATION_CONFIG)
    if hasattr(model, "get_input_embeddings"):
        _save_embeddings(model, folder)
    config.to_json_file(folder / CONFIG)


def _save_embeddings(model: Any, folder: Path) -> None:
    from safetensors.torch import save_file

    layers = {"embed_tokens.weight": model.get_input_embeddings(), "lm_head.weight": model.get_output_embeddings()}
    tensors = {}
    addresses = set()
    for name, layer in layers.items():
        weight: Any = getattr(layer, "weight", None)
        if is_whole(weight) and weight.data_ptr() not in addresses:  # tied weights are saved once
            addresses.add(weight.data_ptr())
            tensors[name] = weight.detach().cpu().contiguous()
    if tensors:
        save_file(tensors, folder / "model.safetensors")


def is_whole(weight: Any) -> bool:
    """Tell whether a weight is a plain matrix in this process, and not quantized, offloaded or sharded."""
    if weight is None or weight.is_meta or hasattr(weight, "device_mesh"):
        return False
    return bool(weight.ndim == 2 and weight.numel() and weight.is_floating_point())
