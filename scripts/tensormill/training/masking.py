"""Keeping the environment's keys out of logs, even when a command prints them."""

import os
import re
from collections.abc import Mapping

MASK = b"***"
_SECRET_NAME = re.compile(
    r"(?i)(^|_)(AK|SK|(API|ACCESS|SECRET)?KEY|SECRET|TOKEN|JWT|PASSWORD|PASSWD|CREDENTIALS?)(_|$)"
)
_POINTS_ELSEWHERE = re.compile(r"(?i)_(FILE|PATH|DIR)$")
_SHORTEST = 8  # a shorter value would turn up in ordinary output


class Masker:
    """Masks one stream, whose pieces may end in the middle of a secret."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        secrets = {
            os.fsencode(value)
            for name, value in environment.items()
            if _SECRET_NAME.search(name) and not _POINTS_ELSEWHERE.search(name)
            if len(value) >= _SHORTEST
        }
        self._secrets = sorted(secrets, key=len, reverse=True)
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
