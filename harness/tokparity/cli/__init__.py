"""The command line. Each command imports what it needs when it runs, so that --help is quick."""

import gc
import importlib
import io
import os
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import click

from tokparity import __version__
from tokparity.backends.memory import collect_rarely
from tokparity.cli import interrupts
from tokparity.core.errors import TokparityError, explain
from tokparity.core.text import visible
from tokparity.reporting.folder import retire_reports

F = TypeVar("F", bound=Callable[..., Any])
_FORMAT_HELP = "exllama-ini, llm-foundry, eole, generation-config, json, or a backend such as vllm."
_GGUF_HELP = "GGUFs of MODEL: a file, a folder, a glob or a hub repository; or `convert` to make one."
_PATH = click.Path(path_type=Path)
_reports_argument = click.argument("reports", type=_PATH, nargs=-1, required=True, metavar="REPORT...")
_fail_on_option = click.option(
    "--fail-on", multiple=True, metavar="WHOSE", help="Fail only on the faults of: model, conversion, engine."
)
_out_option = click.option("--out", type=_PATH, required=True, metavar="DIR", help="A new or empty folder.")
_dry_run_option = click.option("--dry-run", is_flag=True, help="Show and check the changes, and write nothing.")
_backend_option = click.option(
    "--backend", "backends", multiple=True, metavar="NAME", help="Show only this backend, or `all`."
)


def _module(name: str) -> Any:
    return importlib.import_module(f"{__name__}.{name}")


def _model_options(command: F) -> F:
    """Add the options that every command has for naming a model's files."""
    for option in (
        click.option("--offline", is_flag=True, help="Use only what is already downloaded."),
        click.option("--models", type=_PATH, metavar="FILE", help="The models.yaml to read."),
        click.option("--revision", metavar="REV", help="A branch, tag or commit of MODEL on the hub."),
        click.option("--use", multiple=True, metavar="USE", help="chat, completion, embedding or training."),
        click.option("--gguf", multiple=True, metavar="SOURCE", help=_GGUF_HELP),
    ):
        command = option(command)
    return command


def _with_model(sources: tuple[str, ...], gguf: tuple[str, ...], **options: Any) -> dict[str, Any]:
    """Sort the positional arguments into MODEL and GGUFs. There are several when a shell has expanded a glob."""
    ordered = sorted(sources, key=_is_gguf)
    model = ordered[0] if ordered else None
    more = ordered[1:]
    if more and not _is_gguf(more[0]):
        raise TokparityError(
            f"{more[0]} is a second MODEL. List several in a models.yaml: `tokparity init` writes one."
        )
    return {"model": model, "gguf": (*gguf, *more), "globbed": bool(more), **options}


def _is_gguf(source: str) -> bool:
    return source.lower().endswith(".gguf")


class _RetiringCommand(click.Command):
    """A command that takes the last run's reports away even when it is mistyped, so that no gate passes on them."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, list(args))
        except click.UsageError:
            lenient = click.Command(None, params=[click.Option(["--out"], type=_PATH, default="reports")])
            context = lenient.make_context(None, args, resilient_parsing=True, ignore_unknown_options=True)
            with suppress(TokparityError):
                retire_reports(context.params["out"] or Path("reports"))
            raise


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="tokparity")
def commands() -> None:
    """Check that every engine reads a model's tokenizer the same way."""


@commands.command(cls=_RetiringCommand)
@click.argument("sources", nargs=-1, metavar="[MODEL]")
@_model_options
@click.option("--against", metavar="MODEL", help="An earlier release or git revision, whose ids MODEL must keep.")
@click.option("--name", metavar="NAME", help="What reports and baselines call MODEL. Default: its last part.")
@click.option("--endpoint", metavar="URL", help="A running server that should serve MODEL. Key: TOKPARITY_API_KEY.")
@click.option("--endpoint-model", metavar="NAME", help="What that server calls MODEL, if it serves several.")
@click.option("--only", multiple=True, metavar="NAME", help="Check only this entry of models.yaml.")
@click.option("--backend", "backends", multiple=True, metavar="NAME", help="Run only this backend, or `all`.")
@click.option("--require", multiple=True, metavar="NAME", help="Exit 2 if a check of this backend is skipped.")
@click.option("-k", "keyword", metavar="EXPR", help="Choose checks by model, backend or check id, as in pytest.")
@click.option("--profile", type=click.Choice(["quick", "standard", "deep"]), default="standard", show_default=True)
@click.option("--seed", type=int, metavar="N", help="For random inputs. Default: 0, or a fresh one for deep.")
@click.option("--weights", is_flag=True, help="Also download and run the real weights, to see that the model stops.")
@click.option("--corpus", type=_PATH, metavar="FILE", help="Your own text, plain or as a data set.")
@click.option("--chats", type=_PATH, metavar="FILE", help="Your own conversations, as JSON Lines, JSON or Parquet.")
@click.option(
    "--max-length", type=click.IntRange(min=1), metavar="N", help="Count the --chats that N tokens cut short."
)
@click.option("--checks", type=_PATH, multiple=True, metavar="PATH", help="Your own checks: a file or a folder.")
@click.option("--jobs", type=click.IntRange(min=1), default=1, metavar="N", help="Check this many models at once.")
@click.option("--shard", metavar="I/N", help="Check only this part of the models.")
@click.option("--no-cache", is_flag=True, help="Neither use nor store cached results.")
@click.option("--baseline", type=_PATH, metavar="FILE", help="Exit 1 only if something broke since this baseline.")
@click.option("--strict", is_flag=True, help="Exit 1 on a warning too.")
@_fail_on_option
@click.option("-v", "--verbose", is_flag=True, help="Show every finding whole, and every model's answer.")
@click.option("--out", type=_PATH, default="reports", metavar="DIR", show_default=True, help="Where reports go.")
def check(**options: Any) -> Any:
    """Check MODEL (a hub id, a folder or GGUFs), or every model in ./models.yaml."""
    retire_reports(options["out"])
    return _module("checking").run_check(**_with_model(**options))


@commands.command()
@click.argument("folder", type=_PATH, default=".")
def init(**options: Any) -> Any:
    """Write a models.yaml for the model in FOLDER, or for those in its subfolders."""
    return _module("starting").run_init(**options)


@commands.command(name="explain")
@click.argument("code", required=False)
def explain_code(**options: Any) -> Any:
    """Say what the finding CODE means, whom it hurts and what to do. With no CODE, list them all."""
    return _module("findings").run_explain(**options)


@commands.command()
@click.argument("code")
@click.option("--reason", required=True, metavar="TEXT", help="Why it can be lived with. Reports show this.")
@click.option("--only", multiple=True, metavar="NAME", help="Accept it only for this entry.")
@click.option("--models", type=_PATH, default="models.yaml", metavar="FILE", help="The models.yaml to change.")
@click.option("--report", type=_PATH, metavar="FILE", help="The run that showed it. Default: reports/report.json.")
def accept(**options: Any) -> Any:
    """Add the finding CODE to `known:` in models.yaml, for the models and engines in which the last run showed it."""
    return _module("findings").run_accept(**options)


@commands.command()
@click.argument("model")
@click.argument("text")
@click.option("--json", "is_json", is_flag=True, help="TEXT is a JSON string, for text that a shell cannot pass.")
@_model_options
@_backend_option
def diff(**options: Any) -> Any:
    """Show TEXT through every backend, aligned. Exit 1 if their ids differ."""
    return _module("inspecting").run_diff(**options)


@commands.command()
@click.argument("model")
@click.argument("chat")
@_model_options
@_backend_option
def render(**options: Any) -> Any:
    """Show CHAT (a JSON file, or JSON) through every copy of the template and every engine. Exit 1 if they differ."""
    return _module("rendering").run_render(**options)


@commands.command()
@click.argument("model")
@_model_options
@_backend_option
def inspect(**options: Any) -> Any:
    """Show the special tokens and stop tokens, by file and by engine, and the chat template's features."""
    return _module("inspecting").run_inspect(**options)


@commands.command()
@click.argument("report", type=_PATH)
@click.option("--baseline", type=_PATH, required=True, metavar="FILE", help="What an accepted run found.")
@click.option("--update", is_flag=True, help="Accept REPORT: write the baseline from it.")
@click.option("--strict", is_flag=True, help="A new warning is a regression too.")
@_fail_on_option
@click.option("--markdown", type=_PATH, metavar="FILE", help="Also write the result here, for a pull request.")
def gate(**options: Any) -> Any:
    """Compare REPORT with a baseline, check by check and cause by cause. Exit 1 on a regression."""
    return _module("reports").run_gate(**options)


@commands.command()
@_reports_argument
@click.option("--out", type=_PATH, required=True, metavar="DIR", help="Where the joined reports go.")
def merge(**options: Any) -> Any:
    """Join the reports of shards, or of other machines, into one. A folder stands for the reports in it."""
    return _module("reports").run_merge(**options)


@commands.command()
@_reports_argument
@click.option("--site", type=_PATH, required=True, metavar="DIR", help="Where the site goes.")
@click.option("--keep-history", is_flag=True, help="Also read the runs that the site already has.")
@click.option("--url", default="", metavar="URL", help="Where the site will be, for the links in model cards.")
@click.option("--project", default="", metavar="URL", help="Where its readers can get tokparity.")
def publish(**options: Any) -> Any:
    """Write a static site: the latest matrix, and its history over the reports given."""
    return _module("reports").run_publish(**options)


@commands.command()
@click.argument("model")
@click.option("--format", "format_name", required=True, metavar="NAME", help=_FORMAT_HELP)
@_model_options
def stops(**options: Any) -> Any:
    """Print the lines that give a server's or a trainer's config the right tokens."""
    return _module("editing").run_stops(**options)


@commands.command()
@click.argument("model")
@click.argument("tokens", nargs=-1)
@click.option("--from-template", is_flag=True, help="Add the chat template's special tokens that are lacking.")
@click.option("--method", type=click.Choice(["auto", "reserved", "resize"]), default="auto", show_default=True)
@click.option("--stop", "stops", multiple=True, metavar="TOKEN", help="Also put this token in every stop list.")
@click.option("--multiple-of", type=click.IntRange(1, 65536), default=1, metavar="N", help="Round the rows up to this.")
@_out_option
@_dry_run_option
@_model_options
def add_tokens(**options: Any) -> Any:
    """Write a copy of MODEL with new special tokens."""
    return _module("editing").run_add_tokens(**options)


@commands.command()
@click.argument("sources", nargs=-1, required=True, metavar="MODEL")
@_out_option
@_dry_run_option
@click.option("--unsafe", is_flag=True, help="Also apply the fixes that the files cannot show to be right.")
@_model_options
def fix(**options: Any) -> Any:
    """Write a copy of MODEL with the safe fixes applied. Exit 1 if a failure is left."""
    return _module("editing").run_fix(**_with_model(**options))


@commands.command()
@click.argument("model")
@click.option("--out", type=_PATH, required=True, metavar="FILE", help="A new file, such as training.jinja.")
@_model_options
def training_template(**options: Any) -> Any:
    """Write MODEL's chat template with {% generation %} around each reply. Exit 1 if its mask would be wrong."""
    return _module("training_template").run_training_template(**options)


@commands.command()
@click.argument("source")
@_out_option
@click.option("--offline", is_flag=True, help="Use only what is already downloaded.")
def export_tokenizer(source: str, out: Path, offline: bool) -> int:
    """Write the tokenizer of a GGUF (a file, hf://OWNER/REPO/FILE or a URL) as a folder that AutoTokenizer loads."""
    from tokparity.editing import export
    from tokparity.fetching.hub import offline_by_environment
    from tokparity.fetching.sources import header_at

    header = header_at(source, Path(), offline=offline or offline_by_environment())
    click.echo(visible(f"wrote {', '.join(export.export_tokenizer(header, out))} to {out}"))
    return 0


@commands.command()
def backends() -> Any:
    """Try each installed backend on a healthy sample, and show how to get the rest."""
    return _module("inspecting").run_backends()


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # tokens must print under any locale
    collect_rarely()
    code = run(sys.argv[1:])
    gc.freeze()  # otherwise the collector walks through every vocabulary at exit
    sys.exit(code)


def run(arguments: list[str], workers: object = None) -> int:
    """Run one command, and return its exit code. `workers` lets a caller keep engines warm between commands."""
    try:
        with interrupts.watched():
            return int(commands(arguments, standalone_mode=False, prog_name="tokparity", obj=workers))
    except click.ClickException as error:
        error.show()
    except TokparityError as error:
        click.echo(visible(str(error)), err=True)
    except click.Abort:
        click.echo("interrupted", err=True)
    except OSError as error:
        click.echo(visible(explain(error)), err=True)
    except Exception as error:
        # Python's own exit code for this is 1, which would read as a failed check.
        if os.environ.get("TOKPARITY_DEBUG"):
            traceback.print_exc()
        problem = visible(f"{type(error).__name__}: {error}")
        click.echo(f"tokparity broke: {problem}. Run it with TOKPARITY_DEBUG=1, and report that output.", err=True)
    return 2
