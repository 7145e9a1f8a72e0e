"""Signing a request of our own making with botocore's Signature Version 4.

Its signer spends most of its time putting any request in canonical form. Ours are nearly in it.
"""

import time
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

from botocore.auth import SIGV4_TIMESTAMP, UNSIGNED_PAYLOAD, SigV4Auth


def signed(
    keys: Any, region: str, method: str, server: str, target: str, headers: Mapping[str, str]
) -> dict[str, str]:
    """`target` is escaped, with its query in order. An upload's Content-MD5 covers its body."""
    now = time.strftime(SIGV4_TIMESTAMP, time.gmtime())
    sent = {"Host": server.partition("://")[2], **headers}
    sent |= {"x-amz-content-sha256": UNSIGNED_PAYLOAD, "x-amz-date": now}
    if keys.token:
        sent["x-amz-security-token"] = keys.token
    ordered = sorted((name.lower(), value) for name, value in sent.items())
    names = ";".join(name for name, _ in ordered)
    path, _, query = target.partition("?")
    lines = "".join(f"{name}:{value}\n" for name, value in ordered)
    canonical = "\n".join((method, path, query, lines, names, UNSIGNED_PAYLOAD))

    signer, request = SigV4Auth(keys, "s3", region), SimpleNamespace(context={"timestamp": now})
    signature = signer.signature(signer.string_to_sign(request, canonical), request)
    proof = f"Credential={signer.scope(request)}, SignedHeaders={names}, Signature={signature}"
    return sent | {"Authorization": f"AWS4-HMAC-SHA256 {proof}"}
