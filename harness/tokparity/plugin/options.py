"""pytest's command line, turned into a plan."""

from pathlib import Path
from typing import Any, get_args

import pytest

from tokparity.backends.registry import kinds
from tokparity.errors import TokparityError
from tokparity.manifest import load_manifest
from tokparity.plan import Plan, choose_seed, parse_shard
from tokparity.plugin.declaring import MARK
from tokparity.reporting.folder import retire_reports
from tokparity.results import Profile

PLAN = pytest.StashKey[Plan]()
_HANDOVER = "tokparity_plan"


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("tokparity")
    group.addoption("--models", type=Path, metavar="FILE", help="default: models.yaml in pytest's root folder")
    group.addoption("--only", action="append", default=[], metavar="NAME", help="check only this model")
    group.addoption("--backend", action="append", default=[], metavar="NAME", help="run only this backend")
    group.addoption("--require", action="append", default=[], metavar="NAME", help="fail if this backend is skipped")
    group.addoption("--profile", choices=get_args(Profile), default="standard")
    group.addoption("--seed", type=int)
    group.addoption("--corpus", type=Path, metavar="FILE", help="your own text, plain or JSON Lines")
    group.addoption("--chats", type=Path, metavar="FILE", help="your own conversations, as JSON Lines")
    group.addoption("--shard", metavar="I/N", help="check only this part of the models")
    group.addoption("--no-cache", action="store_true", help="neither use nor store cached cells")
    group.addoption("--offline", action="store_true", help="use only what is already downloaded")
    group.addoption("--strict-warnings", action="store_true", help="fail a cell that warns")
    group.addoption("--out", type=Path, metavar="DIR", help="default: reports in pytest's root folder")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", f"{MARK}: set by tokparity.plugin.check")
    if handed := getattr(config, "workerinput", {}).get(_HANDOVER):
        config.stash[PLAN] = Plan.model_validate_json(handed)


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    # Above all, xdist's workers must share the seed.
    node.workerinput[_HANDOVER] = plan_of(node.config).model_dump_json(exclude_unset=True)


def models_path(config: pytest.Config) -> Path:
    return Path(config.option.models or config.rootpath / "models.yaml")


def plan_of(config: pytest.Config) -> Plan:
    if PLAN not in config.stash:
        option, out = config.option, config.option.out or config.rootpath / "reports"
        try:
            config.stash[PLAN] = Plan(
                manifest=load_manifest(models_path(config), kinds=kinds()),
                backends=option.backend,
                seed=choose_seed(option.profile, option.seed),
                shard=parse_shard(option.shard),
                strict=option.strict_warnings,
                out=out,
                **{
                    key: vars(option)[key]
                    for key in ("only", "require", "profile", "corpus", "chats", "no_cache", "offline")
                },
            ).checked()
        except TokparityError as error:
            retire_reports(out)
            raise pytest.UsageError(str(error)) from None
    return config.stash[PLAN]
