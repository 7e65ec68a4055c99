"""Adding one night to a site with a long history, against a tenth of that history."""

import json
import statistics
from datetime import datetime, timedelta
from pathlib import Path

from measuring import TOKPARITY, Figure, cost
from samples import SMOLLM2, snapshot

MODELS, FEW, MANY = 50, 30, 300


def history(folder: Path) -> list[Figure]:
    """Each night is a real report of one model under 50 names. One of them changes every night."""
    cost(TOKPARITY, "check", snapshot(SMOLLM2), "--profile", "quick", "--out", folder / "real", exit_codes=(0, 1))
    real = json.loads((folder / "real/report.json").read_text())
    seconds = {}
    for nights in (FEW, MANY):
        site = folder / f"site{nights}"
        cost(TOKPARITY, "publish", *(_night(real, day, folder) for day in range(nights)), "--site", site)
        later = (_night(real, day, folder) for day in range(nights, nights + 3))
        seconds[nights] = statistics.median(
            cost(TOKPARITY, "publish", path, "--site", site, "--keep-history").seconds for path in later
        )
    what = f"Publishing one night of {MODELS} models after {MANY}, against after {FEW}"
    return [Figure(what, seconds[MANY], seconds[FEW], at_most=1.5)]


def _night(real: dict, day: int, folder: Path) -> Path:
    (info,) = real["models"].values()
    results = []
    for number in range(MODELS):
        change = {"status": "pass", "findings": [], "reason": None} if number == day % MODELS else {}
        results += [cell | change | {"model": f"m{number}"} for cell in real["results"]]
    run = real["run"] | {"started": f"{datetime(2026, 1, 1) + timedelta(days=day):%Y-%m-%dT%H:%M:%SZ}"}
    models = {f"m{number}": info for number in range(MODELS)}
    path = folder / f"night{day}.json"
    path.write_text(json.dumps(real | {"run": run, "models": models, "results": results}))
    return path
