"""Adds tokparity's options to pytest's command line, and turns them into the plan of a run."""

from pathlib import Path
from typing import Any, get_args

import pytest

from tokparity.backends.memory import collect_rarely
from tokparity.backends.registry import kinds
from tokparity.config.manifest import load_manifest
from tokparity.config.plan import Plan, checking_options, choose_seed, parse_shard
from tokparity.config.selection import with_keys
from tokparity.core.errors import TokparityError
from tokparity.core.results import Profile
from tokparity.plugin.declaring import MARK
from tokparity.reporting.folder import retire_reports

PLAN = pytest.StashKey[Plan]()
_PLAN_FOR_WORKERS = "tokparity_plan"  # the key under which xdist sends the plan
_OPTIONS: dict[str, dict[str, Any]] = {
    "models": {"type": Path, "metavar": "FILE", "help": "default: models.yaml in pytest's root folder"},
    "only": {"action": "append", "default": [], "metavar": "NAME", "help": "check only this model"},
    "backend": {"action": "append", "default": [], "metavar": "NAME", "help": "run only this backend"},
    "require": {"action": "append", "default": [], "metavar": "NAME", "help": "fail if this backend is skipped"},
    # These two are checked with the plan, since argparse would stop before the last run's reports are retired.
    "profile": {"default": "standard", "metavar": "|".join(get_args(Profile))},
    "seed": {"metavar": "N"},
    "weights": {"action": "store_true", "help": "also download and run the real weights"},
    "corpus": {"type": Path, "metavar": "FILE", "help": "your own text, plain or as a data set"},
    "chats": {"type": Path, "metavar": "FILE", "help": "your own conversations, as JSON Lines, JSON or Parquet"},
    "max-length": {"metavar": "N", "help": "count the conversations that N tokens cut short"},
    "fail-on": {"action": "append", "default": [], "metavar": "WHOSE", "help": "model, conversion or engine"},
    "shard": {"metavar": "I/N", "help": "check only this part of the models"},
    "no-cache": {"action": "store_true", "help": "neither use nor store cached results"},
    "offline": {"action": "store_true", "help": "use only what is already downloaded"},
    "strict-warnings": {"action": "store_true", "help": "fail a check that warns"},
    "out": {"type": Path, "metavar": "DIR", "help": "default: reports in pytest's root folder"},
}


def add_options(parser: pytest.Parser, prefix: str) -> None:
    """Add every option under this prefix. Whatever the prefix, each is stored as `tokparity_NAME`."""
    for name, settings in _OPTIONS.items():
        parser.getgroup("tokparity").addoption(prefix + name, dest="tokparity_" + name.replace("-", "_"), **settings)


def pytest_addoption(parser: pytest.Parser) -> None:
    add_options(parser, "--tokparity-")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", f"{MARK}: set by tokparity.plugin.check")
    sent_plan = getattr(config, "workerinput", {}).get(_PLAN_FOR_WORKERS)
    if sent_plan:  # this is one of xdist's workers
        collect_rarely()
        config.stash[PLAN] = Plan.model_validate_json(sent_plan)


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    """Send the plan to one of xdist's workers, since they must all have the same one, and above all the same seed."""
    node.workerinput[_PLAN_FOR_WORKERS] = plan_of(node.config).model_dump_json(exclude_unset=True)


def models_path(config: pytest.Config) -> Path:
    return Path(config.option.tokparity_models or config.rootpath / "models.yaml")


def clear_report_folder(out: Path) -> None:
    """Retire the last run's reports, so that nobody takes them for this run's."""
    try:
        retire_reports(out)
    except TokparityError as error:
        raise pytest.UsageError(str(error)) from None


def plan_of(config: pytest.Config) -> Plan:
    """Return the run's plan. Unless a command or xdist has supplied one, it is made from the options on first use."""
    if PLAN in config.stash:
        return config.stash[PLAN]
    option = config.option
    out = option.tokparity_out or config.rootpath / "reports"
    try:
        with checking_options():
            manifest = load_manifest(models_path(config), kinds=kinds())
            config.stash[PLAN] = Plan(
                manifest=with_keys(manifest, weights=True) if option.tokparity_weights else manifest,
                only=option.tokparity_only,
                backends=option.tokparity_backend,
                require=option.tokparity_require,
                profile=option.tokparity_profile,
                seed=choose_seed(option.tokparity_profile, option.tokparity_seed),
                corpus=option.tokparity_corpus,
                chats=option.tokparity_chats,
                max_length=option.tokparity_max_length,
                fail_on=option.tokparity_fail_on,
                shard=parse_shard(option.tokparity_shard),
                no_cache=option.tokparity_no_cache,
                offline=option.tokparity_offline,
                strict=option.tokparity_strict_warnings,
                out=out,
            ).checked()
    except TokparityError as error:
        clear_report_folder(out)
        raise pytest.UsageError(str(error)) from None
    return config.stash[PLAN]
