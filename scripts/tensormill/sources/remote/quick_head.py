"""Reading the head of an ordinary HTTP answer at once.

http.client takes headers through the email parser, which is a third of what a small object costs.
"""

import re
from http.client import HTTPResponse

_ORDINARY = re.compile(rb"HTTP/1\.1 (20[06]) ([ -~]*)((?:\r\n[-\w]+:[\t -~]*)+)\r\n\r\n")


class QuickResponse(HTTPResponse):
    """A success with a stated length, on a connection that stays open. The rest is inherited."""

    fields: dict[str, str]  # the headers, with names in lower case

    def begin(self) -> None:
        if not self._began_quickly():
            super().begin()
            self.fields = {name.lower(): value.strip() for name, value in self.headers.raw_items()}

    def _began_quickly(self) -> bool:
        if not (head := _ORDINARY.match(self.fp.peek())):
            return False
        pairs = [line.partition(":") for line in head[3].decode().split("\r\n")[1:]]
        fields = {name.lower(): value.strip() for name, _, value in pairs}
        length = fields.get("content-length", "")
        if (
            len(fields) < len(pairs)
            or not (length.isdecimal() and len(length) < 20)
            or "transfer-encoding" in fields
            or "close" in fields.get("connection", "").lower()
        ):
            return False
        self.fp.read(head.end())
        self.version, self.status, self.reason = 11, int(head[1]), head[2].decode()
        self.fields, self.length, self.chunked, self.will_close = fields, int(length), False, False
        return True
