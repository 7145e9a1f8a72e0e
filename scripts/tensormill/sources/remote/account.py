"""Whose keys to use at which S3 server, and what to say when that server refuses.

The settings come first, then the environment.
"""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import botocore.session
from botocore import UNSIGNED
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from tensormill.core.errors import UserError
from tensormill.sources.remote.address import BucketAddress, checked_endpoint
from tensormill.sources.remote.errors import DamagedError, DeniedError, MissingError, TransientError
from tensormill.sources.remote.network import LONGEST_CONNECT, Network
from tensormill.sources.remote.settings import Service, Storage

_OBS_KEYS = ("OBS_ACCESS_KEY_ID", "OBS_SECRET_ACCESS_KEY")
_AWS_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
_ENDPOINT_VARIABLES = {
    "s3": ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "S3_ENDPOINT"),
    "obs": ("OBS_ENDPOINT", "S3_ENDPOINT"),
}
_OBS_REGION = re.compile(r"obs\.([a-z0-9-]+)\.")
_OBS_HOST = re.compile(r"obs\.[a-z]+-[a-z]+-\d+\..+|.+\.myhuaweicloud\.\w+")
_NO_SUBDOMAINS = re.compile(r"[\d.]+|[^.]+")  # an IP address, or a name such as localhost
_TRANSIENT = ("RequestTimeout", "IncompleteBody", "InternalError")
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


@dataclass(frozen=True)
class Account:
    client: Any  # botocore's, which is made at run time
    network: Network
    has_keys: bool  # public buckets need none
    key_variables: str  # for messages


def open_account(scheme: str, storage: Storage) -> Account:
    service: Service = getattr(storage, scheme)
    own_keys = scheme == "obs" and not service.profile and any(map(os.environ.get, _OBS_KEYS))
    network = Network("", ["AWS_CA_BUNDLE", "REQUESTS_CA_BUNDLE"])
    try:
        session = botocore.session.Session(profile=service.profile)
        endpoint = _endpoint(scheme, service) or session.get_scoped_config().get("endpoint_url")
        host = urlsplit(endpoint or "").hostname or ""
        is_obs = scheme == "obs" or _OBS_HOST.fullmatch(host)
        has_keys = _find_keys(session, own_keys, endpoint)
        # Huawei refuses a bucket's name in the path.
        if is_obs and not _NO_SUBDOMAINS.fullmatch(host):
            usual_addressing = "virtual"
        else:
            usual_addressing = "path" if host else "auto"
        named_region = _OBS_REGION.match(host)
        usual_region = named_region[1] if named_region else None
        client = session.create_client(
            "s3",
            region_name=service.region or usual_region,
            endpoint_url=endpoint,
            verify=network.certificates,
            config=_config(storage, service.addressing or usual_addressing, signed=has_keys),
        )
    except (BotoCoreError, ClientError, ValueError) as error:
        raise unusable_settings(scheme, error) from None
    if is_obs:  # its parallel file systems repeat a page for ever if keys are escaped
        client.meta.events.register_last(
            "before-parameter-build.s3.ListObjects", lambda params, **_: params.pop("EncodingType")
        )
    network.server = client.meta.endpoint_url
    variables = _OBS_KEYS if own_keys or (scheme == "obs" and not has_keys) else _AWS_KEYS
    origin_of_keys = (
        f"the profile {service.profile}" if service.profile else " and ".join(variables)
    )
    return Account(client, network, has_keys, origin_of_keys)


def unusable_settings(scheme: str, error: Exception) -> UserError:
    return UserError(
        f"{scheme}:// cannot be used: {str(error).strip().rstrip('.')}. "
        f"Check storage.{scheme}, the AWS_* variables and ~/.aws."
    )


def _endpoint(scheme: str, service: Service) -> str | None:
    if service.endpoint:
        return service.endpoint
    for name in _ENDPOINT_VARIABLES[scheme]:
        value = os.environ.get(name)
        if value:
            try:
                return checked_endpoint(value)
            except ValueError as error:
                raise UserError(f"{name}: {error}.") from None
    if scheme == "obs":
        raise UserError(
            "obs:// needs its region's endpoint, such as obs.cn-north-4.myhuaweicloud.com. "
            "Set storage.obs.endpoint, or the variable OBS_ENDPOINT."
        )
    return None


def _find_keys(session: Any, of_obs: bool, endpoint: str | None) -> bool:
    if of_obs:
        missing = [name for name in _OBS_KEYS if not os.environ.get(name)]
        if missing:
            raise UserError(f"{missing[0]} is not set, though its partner is. Set both.")
        token = os.environ.get("OBS_SECURITY_TOKEN") or None
        access_key, secret_key = (os.environ[name].strip() for name in _OBS_KEYS)
        session.set_credentials(access_key, secret_key, token)
    elif endpoint and ".amazonaws.com" not in endpoint:
        # An EC2 instance's role means nothing to another server, and asking for it takes seconds.
        session.get_component("credential_provider").remove("iam-role")
    credentials = session.get_credentials()
    if credentials:
        keys = credentials.get_frozen_credentials()
        # Left to the HTTP library, such a key would be quoted in its error.
        if not re.fullmatch(r"[!-~]+", keys.access_key + keys.secret_key + (keys.token or "")):
            raise ValueError("a key has a space, a line end or a character that is not ASCII")
    return credentials is not None


def _config(storage: Storage, addressing: str, signed: bool) -> Any:
    return Config(
        signature_version="s3v4" if signed else UNSIGNED,
        # An upload's Content-MD5 is signed, and covers its body.
        s3={"addressing_style": addressing, "payload_signing_enabled": False},
        connect_timeout=min(storage.timeout, LONGEST_CONNECT),
        read_timeout=storage.timeout,
        max_pool_connections=storage.connections + 1,
        retries={"total_max_attempts": 1},  # RetryPolicy retries, for every kind of request alike
        # Only AWS is sure to know its newer checksums.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
    )


def refusal(address: BucketAddress, account: Account, error: Mapping[str, Any]) -> Exception:
    """An S3 server's error code, as a message that names its own remedy."""
    server = account.network.server
    section = f"storage.{address.scheme}"
    head = error["ResponseMetadata"]
    code = error.get("Error", {}).get("Code") or ""
    status = head["HTTPStatusCode"]
    answer = code if code.isalpha() else f"HTTP {status}"
    general = account.network.general_refusal(status, head["HTTPHeaders"])
    if general or code in _TRANSIENT:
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
