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


def _from_the_profile(root: str, needs_credentials: bool) -> dict[str, Any]:
    session = require("botocore.session", "cloud", f"{root}: using S3", "boto3").Session()
    from botocore import exceptions

    try:
        profile, credentials = session.get_scoped_config(), None
        if needs_credentials:
            chain = session.get_component("credential_provider")
            chain.remove("container-role")
            chain.remove("iam-role")
            credentials = session.get_credentials()
    except exceptions.BotoCoreError as error:
        raise DistPrepError(f"{root}: {str(error).rstrip('.')}. Check ~/.aws/config.") from None
    found = {}
    if "region" in profile and not _any_set("AWS_REGION", "AWS_DEFAULT_REGION"):
        found["region"] = profile["region"]
    if "endpoint_url" in profile and not _any_set("AWS_ENDPOINT", "AWS_ENDPOINT_URL"):
        found["endpoint"] = profile["endpoint_url"]
    if credentials:
        found["credential_provider"] = _provider(root, credentials)
    return found


def s3_settings(root: str) -> dict[str, Any]:
    """Keywords for obstore, for all that it would not find by itself."""
    needs_credentials = not _any_set("AWS_ACCESS_KEY_ID") and not is_on("AWS_SKIP_SIGNATURE")
    found = {}
    if needs_credentials or _any_set("AWS_PROFILE") or not _any_set("AWS_REGION"):
        found = _from_the_profile(root, needs_credentials)
    if needs_credentials and "credential_provider" not in found:
        if is_on("AWS_EC2_METADATA_DISABLED") and not _any_set(*_FROM_A_SERVER):
            raise no_credentials(root)
        if server := os.environ.get("AWS_EC2_METADATA_SERVICE_ENDPOINT"):
            found["metadata_endpoint"] = server.rstrip("/")
    return found
