"""Credentials, region and endpoint for S3, found as AWS's own tools find them.

obstore reads the environment, and asks a container's or an instance's server. Profiles are left
to botocore: `~/.aws`, SSO, assumed roles and credential processes.
"""

import os
from datetime import UTC, datetime, timedelta
from typing import Any

from dist_prep.errors import DistPrepError, require
from dist_prep.storage.requests import no_credentials

_FROM_A_SERVER = (
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
)
_ENDPOINTS = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")
# obstore asks again shortly before this time is over. botocore renews what has run out by then.
_VALID_FOR = timedelta(minutes=10)


def is_on(variable: str) -> bool:
    return os.environ.get(variable, "").lower() in ("1", "true")


def _any_set(*variables: str) -> bool:
    return any(map(os.environ.get, variables))


def _provider(root: str, credentials: Any) -> Any:
    from botocore import exceptions

    def provide() -> dict[str, Any]:
        now = credentials.get_frozen_credentials()
        return {
            "access_key_id": now.access_key,
            "secret_access_key": now.secret_key,
            "token": now.token,
            "expires_at": datetime.now(UTC) + _VALID_FOR,
        }

    try:
        provide()
    except (exceptions.SSOError, exceptions.TokenRetrievalError) as error:
        raise DistPrepError(f"{root}: {str(error).rstrip('.')}. Run `aws sso login`.") from None
    return provide


def _endpoint(session: Any) -> str | None:
    """In boto3's order. AWS_ENDPOINT is obstore's own variable."""
    if session.get_config_variable("ignore_configured_endpoint_urls"):
        return None
    profile = session.get_scoped_config()
    services = session.full_config.get("services", {}).get(profile.get("services"), {})
    if "services" in profile and not services:
        raise DistPrepError(f"~/.aws/config has no [services {profile['services']}]. Mend it.")
    found = *map(os.environ.get, _ENDPOINTS), services.get("s3", {}).get("endpoint_url")
    return next(filter(None, (*found, profile.get("endpoint_url"))), None)


def _from_the_profile(root: str, needs_credentials: bool) -> dict[str, Any]:
    session = require("botocore.session", "cloud", f"{root}: using S3", "boto3").Session()
    from botocore import exceptions

    try:
        profile, credentials = session.get_scoped_config(), None
        found = {
            "endpoint": _endpoint(session),
            "ca_bundle": session.get_config_variable("ca_bundle"),
        }
        if needs_credentials:
            chain = session.get_component("credential_provider")
            chain.remove("container-role")
            chain.remove("iam-role")
            credentials = session.get_credentials()
    except exceptions.BotoCoreError as error:
        raise DistPrepError(f"{root}: {str(error).rstrip('.')}. Check ~/.aws/config.") from None
    if not _any_set("AWS_REGION", "AWS_DEFAULT_REGION"):
        found["region"] = profile.get("region")
    if credentials:
        found["credential_provider"] = _provider(root, credentials)
    return {name: value for name, value in found.items() if value}


def _may_have_a_profile() -> bool:
    config = os.path.expanduser(os.environ.get("AWS_CONFIG_FILE", "~/.aws/config"))
    return _any_set("AWS_PROFILE", "AWS_CA_BUNDLE") or os.path.exists(config)


def s3_settings(root: str) -> dict[str, Any]:
    """Keywords for obstore, for all that it would not find by itself; and any `ca_bundle`."""
    needs_credentials = not _any_set("AWS_ACCESS_KEY_ID") and not is_on("AWS_SKIP_SIGNATURE")
    found: dict[str, Any] = {}
    if needs_credentials or _may_have_a_profile():
        found = _from_the_profile(root, needs_credentials)
    elif endpoint := next(filter(None, map(os.environ.get, _ENDPOINTS)), None):
        found["endpoint"] = endpoint
    if needs_credentials and "credential_provider" not in found:
        if is_on("AWS_EC2_METADATA_DISABLED") and not _any_set(*_FROM_A_SERVER):
            raise no_credentials(root)
        if server := os.environ.get("AWS_EC2_METADATA_SERVICE_ENDPOINT"):
            found["metadata_endpoint"] = server.rstrip("/")
    is_from_a_variable = found.get("endpoint") in map(os.environ.get, _ENDPOINTS)
    is_plain = found.get("endpoint", "").startswith("http:")
    if is_plain and is_from_a_variable and not is_on("AWS_ALLOW_HTTP"):
        raise DistPrepError(
            f"{root}: its endpoint starts with http://, so the data would travel unencrypted. Set "
            "AWS_ALLOW_HTTP=true to allow that, or give an https:// endpoint."
        )
    return found
