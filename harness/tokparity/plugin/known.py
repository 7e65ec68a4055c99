"""Which findings of a cell `known:` in models.yaml accepts."""

from collections.abc import Iterable, Sequence

from tokparity.manifest import Known
from tokparity.results import Finding, Status
from tokparity.wording import released_cause


def with_known(findings: Sequence[Finding], entries: Iterable[Known]) -> list[Finding]:
    """An entry accepts one finding, the mildest that fits, so a graver fault with the same code still counts."""
    judged = list(findings)
    for known in sorted(entries, key=lambda known: (known.cause is None, Status(known.grade).rank)):
        if fitting := [at for at, finding in enumerate(judged) if _accepts(known, finding)]:
            at = min(fitting, key=lambda at: judged[at].status.rank)
            judged[at] = judged[at].but(status=Status.KNOWN, grade=judged[at].status, accepted=known.reason)
    return judged


def _accepts(known: Known, finding: Finding) -> bool:
    """Its words may be those of today, or those of the release that it was written with."""
    words, is_covered = known.cause or "", finding.status in (Status.WARN, Status(known.grade))
    return is_covered and known.code == finding.code and (words in finding.cause or words in released_cause(finding))
