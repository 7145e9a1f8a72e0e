"""Whose keys to use, and at which server: the settings first, then the environment."""

import os
import re
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import botocore.session
from botocore import UNSIGNED
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from tensormill.core.errors import UserError
from tensormill.sources.remote.address import checked_endpoint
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
        virtual = is_obs and not _NO_SUBDOMAINS.fullmatch(host)
        addressing = service.addressing or ("virtual" if virtual else "path" if host else "auto")
        named_region = _OBS_REGION.match(host)
        client = session.create_client(
            "s3",
            region_name=service.region or (named_region and named_region[1]),
            endpoint_url=endpoint,
            verify=network.certificates,
            config=_config(storage, addressing, has_keys),
        )
    except (BotoCoreError, ClientError, ValueError) as error:
        raise unusable_settings(scheme, error) from None
    if is_obs:  # its parallel file systems repeat a page for ever if keys are escaped
        client.meta.events.register_last(
            "before-parameter-build.s3.ListObjects", lambda params, **_: params.pop("EncodingType")
        )
    network.server = client.meta.endpoint_url
    variables = _OBS_KEYS if own_keys or (scheme == "obs" and not has_keys) else _AWS_KEYS
    profile = service.profile and f"the profile {service.profile}"
    return Account(client, network, has_keys, profile or " and ".join(variables))


def unusable_settings(scheme: str, error: Exception) -> UserError:
    return UserError(
        f"{scheme}:// cannot be used: {str(error).strip().rstrip('.')}. "
        f"Check storage.{scheme}, the AWS_* variables and ~/.aws."
    )


def _endpoint(scheme: str, service: Service) -> str | None:
    if service.endpoint:
        return service.endpoint
    for name in _ENDPOINT_VARIABLES[scheme]:
        if value := os.environ.get(name):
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
        if missing := [name for name in _OBS_KEYS if not os.environ.get(name)]:
            raise UserError(f"{missing[0]} is not set, though its partner is. Set both.")
        token = os.environ.get("OBS_SECURITY_TOKEN") or None
        session.set_credentials(*(os.environ[name].strip() for name in _OBS_KEYS), token)
    elif endpoint and ".amazonaws.com" not in endpoint:
        # An EC2 instance's role means nothing to another server, and asking for it takes seconds.
        session.get_component("credential_provider").remove("iam-role")
    if credentials := session.get_credentials():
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
