"""Keeping the environment's keys out of logs, even when a command prints them."""

import os
import re
from collections.abc import Collection, Iterator, Mapping

MASK = b"***"
_SECRET_NAME = re.compile(
    r"""(?ix)
    ( PASSWORD | PASSWD | PASSPHRASE | SECRET | TOKEN | CREDENTIALS? | _PASS
    | (^|_) (AK | SK | JWT | (API|ACCESS|SECRET|PRIVATE|AUTH|APP)?KEY)
    ) \d* (_|$)
    | ( (?<!ASK)(?<!BY)PASS | (^|_) (PW | AUTH | PAT | DSN | COOKIE | CONNECTION_STRING) ) \d* $
    """
)
_POINTS_ELSEWHERE = re.compile(r"(?i)_(FILE|PATH|DIR)$")
_WORD_START = re.compile(r"(?<=[a-z])(?=[A-Z])")
_PASSWORD_IN_URL = re.compile(r"://[^/:@\s]*:([^/\s]+)@")
_SHORTEST = 8  # a shorter value would turn up in ordinary output


def secret_values(environment: Mapping[str, str], listed: Collection[str] = ()) -> set[str]:
    """Those of the `listed` variables, and those that a variable's name or form gives away."""
    found = {value for value in _likely_secrets(environment) if len(value) >= _SHORTEST}
    return found | {environment[name] for name in listed if environment.get(name)}


def is_masked_form(shown: str, text: str, secrets: Collection[str]) -> bool:
    """Whether `shown` is `text` with any of the secrets masked, or none."""
    hidden = "|".join(map(re.escape, [MASK.decode(), *secrets]))
    pattern = f"(?:{hidden})".join(map(re.escape, shown.split(MASK.decode())))
    return shown == text or re.fullmatch(pattern, text) is not None


def _likely_secrets(environment: Mapping[str, str]) -> Iterator[str]:
    for name, value in environment.items():
        words = _WORD_START.sub("_", name)
        if _SECRET_NAME.search(name) or _SECRET_NAME.search(words):
            is_secret = not _POINTS_ELSEWHERE.search(words)
        else:  # PWD is short for "password" as well as for "working directory"
            is_folder = name in ("PWD", "OLDPWD") or (os.path.isabs(value) and os.path.isdir(value))
            is_secret = name.upper().endswith("PWD") and not is_folder
        if is_secret:
            yield value
        yield from _PASSWORD_IN_URL.findall(value)


class Masker:
    """Masks one stream, whose pieces may end in the middle of a secret."""

    def __init__(self, secrets: Collection[str]) -> None:
        self._secrets = sorted(map(os.fsencode, secrets), key=len, reverse=True)
        self._pattern = re.compile(b"|".join(map(re.escape, self._secrets)) or b"(?!)")
        self._held = b""

    def feed(self, piece: bytes) -> bytes:
        """What is safe to show so far. An empty piece ends the stream."""
        data = self._held + piece
        cut = self._unfinished_from(data) if piece else len(data)
        for found in self._pattern.finditer(data):
            if found.start() < cut < found.end():
                cut = found.start()
        self._held = data[cut:]
        return self._pattern.sub(MASK, data[:cut])

    def text(self, text: str) -> str:
        return os.fsdecode(self._pattern.sub(MASK, os.fsencode(text)))

    def _unfinished_from(self, data: bytes) -> int:
        """Where an ending starts that the next piece could make a secret."""
        cut = len(data)
        for secret in self._secrets:
            start = data.find(secret[0], max(len(data) - len(secret) + 1, 0))
            while 0 <= start < cut and not secret.startswith(data[start:]):
                start = data.find(secret[0], start + 1)
            cut = start if 0 <= start < cut else cut
        return cut
