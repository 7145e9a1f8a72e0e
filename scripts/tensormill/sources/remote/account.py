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
from tensormill.sources.remote.connections import certificates, connect_timeout
from tensormill.sources.remote.settings import Service, Storage

_OBS_KEYS = ("OBS_ACCESS_KEY_ID", "OBS_SECRET_ACCESS_KEY")
_AWS_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
_ENDPOINT_VARIABLES = {
    "s3": ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "S3_ENDPOINT"),
    "obs": ("OBS_ENDPOINT", "S3_ENDPOINT"),
}
_OBS_REGION = re.compile(r"//obs\.([a-z0-9-]+)\.")
_NO_SUBDOMAINS = re.compile(r"[\d.]+|[^.]+")  # an IP address, or a name such as localhost


@dataclass(frozen=True)
class Account:
    client: Any  # botocore's, which is made at run time
    credentials: Any  # None if there are none, which public buckets allow
    key_variables: str  # for messages


def open_account(scheme: str, storage: Storage, region: str | None = None) -> Account:
    service: Service = getattr(storage, scheme)
    endpoint = _endpoint(scheme, service)
    own_keys = scheme == "obs" and not service.profile and any(map(os.environ.get, _OBS_KEYS))
    named_region = _OBS_REGION.search(endpoint or "")
    try:
        session = botocore.session.Session(profile=service.profile)
        credentials = _obs_credentials(session) if own_keys else _credentials(session, endpoint)
        client = session.create_client(
            "s3",
            region_name=region or service.region or (named_region and named_region[1]),
            endpoint_url=endpoint,
            verify=certificates(),
            config=_config(scheme, storage, endpoint, signed=credentials is not None),
        )
    except (BotoCoreError, ClientError, ValueError) as error:
        raise unusable_settings(scheme, error) from None
    uses_obs_keys = own_keys or (scheme == "obs" and credentials is None)
    variables = " and ".join(_OBS_KEYS if uses_obs_keys else _AWS_KEYS)
    profile = service.profile and f"the profile {service.profile}"
    return Account(client, credentials, profile or variables)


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


def _obs_credentials(session: Any) -> Any:
    if missing := [name for name in _OBS_KEYS if not os.environ.get(name)]:
        raise UserError(f"{missing[0]} is not set, though its partner is. Set both.")
    token = os.environ.get("OBS_SECURITY_TOKEN") or None
    session.set_credentials(*(os.environ[name].strip() for name in _OBS_KEYS), token)
    return session.get_credentials()


def _credentials(session: Any, endpoint: str | None) -> Any:
    if endpoint and ".amazonaws.com" not in endpoint:
        # An EC2 instance's role means nothing to another server, and asking for it takes seconds.
        session.get_component("credential_provider").remove("iam-role")
    credentials = session.get_credentials()
    if credentials is not None:
        keys = credentials.get_frozen_credentials()
        # Left to the HTTP library, such a key would be quoted in its error.
        if not re.fullmatch(r"[!-~]+", keys.access_key + keys.secret_key + (keys.token or "")):
            raise ValueError("a key has a space, a line end or a character that is not ASCII")
    return credentials


def _config(scheme: str, storage: Storage, endpoint: str | None, signed: bool) -> Any:
    host = urlsplit(endpoint or "").hostname or ""
    virtual = scheme == "obs" and not _NO_SUBDOMAINS.fullmatch(host)
    usual = "virtual" if virtual else "path" if endpoint else "auto"
    return Config(
        signature_version="s3v4" if signed else UNSIGNED,
        s3={"addressing_style": getattr(storage, scheme).addressing or usual},
        connect_timeout=connect_timeout(storage),
        read_timeout=storage.timeout,
        max_pool_connections=storage.connections + 1,
        retries={"total_max_attempts": 1},  # RetryPolicy retries, for every kind of request alike
        # Only AWS is sure to know its newer checksums.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
    )
