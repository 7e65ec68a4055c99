"""Rules about one kind of file, which need no engine. This module picks the rules for each format."""

from collections.abc import Iterable

from tokparity.causes.gguf_refusals import refusal_faults
from tokparity.checks.files.folder import config_faults, shared_id_faults
from tokparity.checks.files.gguf import gguf_faults
from tokparity.core.faults import FAIL, BlockedError, Fault
from tokparity.core.memo import remembered
from tokparity.release.formats import Format, Gguf, HfFolder, TokenizerJson
from tokparity.release.native_formats import Ranked, RankFile
from tokparity.release.release import Release


def format_faults(release: Release, files: Format) -> Iterable[Fault]:
    """Find what is wrong with the files of one format, even though they parse."""
    if isinstance(files, HfFolder):
        return config_faults(release)
    if isinstance(files, TokenizerJson):
        return shared_id_faults(files)
    if isinstance(files, Gguf):
        return gguf_faults(release)
    if isinstance(files, Ranked) and (truncation := files.truncation()):
        return [truncation]
    return []


@remembered
def require_readable(release: Release) -> None:
    """Raise unless the publisher's own files are whole. Without them, checks would blame the wrong things."""
    release.require_parsed()
    source = release.source
    if isinstance(source, Gguf) and (refusal := next(refusal_faults(release), None)):
        raise BlockedError(refusal)
    if isinstance(source, Ranked):
        truncation = source.truncation()
        if truncation and truncation.grade is FAIL:
            raise BlockedError(truncation)
    if isinstance(source, RankFile) and not source.has_trusted_code:
        source.require_complete()
