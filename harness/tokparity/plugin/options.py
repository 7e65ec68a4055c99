"""pytest's command line, turned into a plan."""

from pathlib import Path
from typing import Any, get_args

import pytest

from tokparity.backends.memory import collect_rarely
from tokparity.backends.registry import kinds
from tokparity.config.manifest import load_manifest
from tokparity.config.plan import Plan, checking_options, choose_seed, parse_shard
from tokparity.core.errors import TokparityError
from tokparity.core.results import Profile
from tokparity.plugin.declaring import MARK
from tokparity.reporting.folder import retire_reports

PLAN = pytest.StashKey[Plan]()
_HANDOVER = "tokparity_plan"
_OPTIONS: dict[str, dict[str, Any]] = {
    "models": {"type": Path, "metavar": "FILE", "help": "default: models.yaml in pytest's root folder"},
    "only": {"action": "append", "default": [], "metavar": "NAME", "help": "check only this model"},
    "backend": {"action": "append", "default": [], "metavar": "NAME", "help": "run only this backend"},
    "require": {"action": "append", "default": [], "metavar": "NAME", "help": "fail if this backend is skipped"},
    # These two are checked with the plan, since argparse would stop before the last run's reports are retired.
    "profile": {"default": "standard", "metavar": "|".join(get_args(Profile))},
    "seed": {"metavar": "N"},
    "corpus": {"type": Path, "metavar": "FILE", "help": "your own text, plain or JSON Lines"},
    "chats": {"type": Path, "metavar": "FILE", "help": "your own conversations, as JSON Lines"},
    "shard": {"metavar": "I/N", "help": "check only this part of the models"},
    "no-cache": {"action": "store_true", "help": "neither use nor store cached results"},
    "offline": {"action": "store_true", "help": "use only what is already downloaded"},
    "strict-warnings": {"action": "store_true", "help": "fail a check that warns"},
    "out": {"type": Path, "metavar": "DIR", "help": "default: reports in pytest's root folder"},
}
_PASSED_ON = ("only", "require", "profile", "corpus", "chats", "no_cache", "offline")
_STORED_AS = "tokparity_"


def add_options(parser: pytest.Parser, prefix: str) -> None:
    for name, settings in _OPTIONS.items():
        parser.getgroup("tokparity").addoption(prefix + name, dest=_STORED_AS + name.replace("-", "_"), **settings)


def pytest_addoption(parser: pytest.Parser) -> None:
    add_options(parser, "--tokparity-")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", f"{MARK}: set by tokparity.plugin.check")
    if handed := getattr(config, "workerinput", {}).get(_HANDOVER):
        collect_rarely()
        config.stash[PLAN] = Plan.model_validate_json(handed)


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    # Above all, xdist's workers must share the seed.
    node.workerinput[_HANDOVER] = plan_of(node.config).model_dump_json(exclude_unset=True)


def models_path(config: pytest.Config) -> Path:
    return Path(config.option.tokparity_models or config.rootpath / "models.yaml")


def clear_report_folder(out: Path) -> None:
    try:
        retire_reports(out)
    except TokparityError as error:
        raise pytest.UsageError(str(error)) from None


def plan_of(config: pytest.Config) -> Plan:
    if PLAN not in config.stash:
        given = {key: vars(config.option)[_STORED_AS + key] for key in (name.replace("-", "_") for name in _OPTIONS)}
        out = given["out"] or config.rootpath / "reports"
        try:
            with checking_options():
                config.stash[PLAN] = Plan(
                    manifest=load_manifest(models_path(config), kinds=kinds()),
                    backends=given["backend"],
                    seed=choose_seed(given["profile"], given["seed"]),
                    shard=parse_shard(given["shard"]),
                    strict=given["strict_warnings"],
                    out=out,
                    **{key: given[key] for key in _PASSED_ON},
                ).checked()
        except TokparityError as error:
            clear_report_folder(out)
            raise pytest.UsageError(str(error)) from None
    return config.stash[PLAN]
