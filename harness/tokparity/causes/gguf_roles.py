"""A GGUF that gives BOS, EOS, UNK or PAD another id than its source does."""

from tokparity.causes import effects
from tokparity.core.faults import FAIL, Fault, Fix
from tokparity.core.results import Token
from tokparity.core.text import as_stored
from tokparity.release.gguf import header as gguf
from tokparity.release.release import Release


class GgufRoleWrong(Fault, code="gguf-role-wrong", grade=FAIL):
    """The GGUF's id for BOS, EOS, UNK or PAD is wrong or absent. A BOS that no prompt gets may be any special token."""

    hurts = "Users of the GGUF: with a wrong BOS every prompt starts wrongly, and with a wrong EOS replies can run on."
    advice = effects.FIX_GGUF

    role: str
    stored: int | None
    expected: Token | None
    token_count: int | None  # given only if no token has the stored id

    def summary(self) -> str:
        expected = self.expected or "that of a token"
        return f"engines get the wrong {self.role.upper()} token from the GGUF: its id is not {expected}"

    def cause(self) -> str:
        cause = f"{self.place} is {as_stored(self.stored)}"
        return cause if self.token_count is None else f"{cause}, and there are {self.token_count:,} tokens"

    def proposed_fix(self) -> Fix:
        if self.expected and self.expected.id != self.stored:
            return Fix.setting(self.place, self.expected.id)
        return Fix(f"set {self.place.field} to the id of the {self.role.upper()} token")

    def values(self) -> dict[str, object]:
        return {"stored": self.stored, "size": self.token_count}


def wrong_role(release: Release, role: str, expected_id: int | None = None) -> Fault:
    """Blame the GGUF's id for a role. Give `expected_id` where a right conversion has another than its source."""
    header = release.require_gguf()
    setting = header.setting(gguf.ROLE_KEYS[role])
    if expected_id is None:
        expected_id = release.role_id(role)
    is_out_of_range = setting.stored is not None and not header.token(setting.stored)
    return GgufRoleWrong(
        place=setting.place,
        role=role,
        stored=setting.stored,
        expected=release.vocabulary.token(expected_id),
        token_count=len(header.tokens) if is_out_of_range else None,
    )
