"""An S3 server's error codes, as messages that each name their own remedy."""

from collections.abc import Mapping
from typing import Any

from tensormill.core.errors import UserError
from tensormill.sources.remote.account import Account
from tensormill.sources.remote.address import BucketAddress
from tensormill.sources.remote.errors import DamagedError, DeniedError, MissingError, TransientError

_PASSING = ("RequestTimeout", "IncompleteBody", "InternalError")
_WRONG_KEYS = {
    "InvalidAccessKeyId": "does not know the access key",
    "SignatureDoesNotMatch": "says that the secret key is wrong",
    "ExpiredToken": "says that the temporary keys have expired",
    "InvalidToken": "says that the session token is wrong",
}
_WRONG_REGION = ("AuthorizationHeaderMalformed", "IllegalLocationConstraintException")
_REMEDIES = {
    "RequestTimeTooSkewed": "Set this machine's clock.",
    "InvalidObjectState": "The object is archived: restore it first.",
    "VirtualHostDomainRequired": "Set storage.{scheme}.addressing to virtual.",
    "QuotaExceeded": "Free some of the bucket's quota.",
}


def refusal(address: BucketAddress, account: Account, error: Mapping[str, Any]) -> Exception:
    server, section = account.network.server, f"storage.{address.scheme}"
    head, code = error["ResponseMetadata"], error.get("Error", {}).get("Code") or ""
    status = head["HTTPStatusCode"]
    answer = code if code.isalpha() else f"HTTP {status}"
    general = account.network.general_refusal(status, head["HTTPHeaders"])
    if general or code in _PASSING:
        return general or TransientError(f"it answered {answer}")
    if code in ("BadDigest", "InvalidDigest"):
        return DamagedError("the server received other bytes than the file had")
    if code in _WRONG_KEYS:
        return UserError(f"{address}: {server} {_WRONG_KEYS[code]}. Check {account.key_variables}.")
    if code == "NoSuchBucket":
        return UserError(
            f"{address}: {server} has no bucket called {address.bucket}. "
            f"Check its name and {section}.endpoint, or create it."
        )
    if code in _REMEDIES:
        remedy = _REMEDIES[code].format(scheme=address.scheme)
        return UserError(f"{address}: {server} answered {answer}. {remedy}")
    if status in (401, 403):
        if not account.has_keys:
            return DeniedError(
                f"{address} needs keys, and none are set. Set {account.key_variables}."
            )
        return DeniedError(
            f"{address}: {server} denies these keys access. Check {account.key_variables}, "
            "and what the bucket's policy allows them. If the bucket charges those who use it, "
            f"set {section}.requester_pays, or give --requester-pays."
        )
    if status in (404, 416):  # an empty object has no first byte, and a listing will show it
        return MissingError(f"{address} does not exist. Check the address and {section}.endpoint.")
    if 300 <= status < 400 or code in _WRONG_REGION:
        return DeniedError(
            f"{address} is in another region than {server} was asked for. "
            f"Correct {section}.region or {section}.endpoint."
        )
    return UserError(
        f"{address}: {server} answered {answer}. Check that {section}.endpoint is an S3 server, "
        f"and {section}.addressing."
    )
