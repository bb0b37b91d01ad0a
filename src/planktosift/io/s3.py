"""Clients for S3 and S3-compatible servers."""

import os
import threading
from collections.abc import Generator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path
from typing import Any

from planktosift.errors import StorageError

MAX_CONNECTIONS = 32
MAX_ATTEMPTS = 6
CONNECT_TIMEOUT_SECONDS = 10
# boto3 refreshes temporary credentials at least this long before they expire.
MIN_CREDENTIALS_LIFETIME = timedelta(minutes=10)

# A boto3 session is not thread-safe.
_session_lock = threading.Lock()


def is_s3_url(location: str) -> bool:
    return location.lower().startswith("s3://")


def split_url(url: str) -> tuple[str, str]:
    """Return the bucket and key of `url`. A key may contain ? and #, so a general URL parser would truncate it."""
    bucket, _, key = url[len("s3://") :].partition("/")
    return bucket, key


@cache
def _get_session() -> Any:
    # Without credentials, boto3 would otherwise request them from the cloud metadata address.
    os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
    import boto3
    import botocore.session

    # Timestamps are unused, and parsing them would take half of the time of a listing.
    session = botocore.session.get_session()
    session.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=str)
    return boto3.Session(botocore_session=session)


@cache
def get_client() -> Any:
    """Return the boto3 S3 client of this process."""
    from botocore.config import Config

    max_attempts = int(os.environ.get("AWS_MAX_ATTEMPTS", MAX_ATTEMPTS))
    config = Config(
        retries={"mode": "standard", "total_max_attempts": max_attempts},
        max_pool_connections=MAX_CONNECTIONS,
        connect_timeout=CONNECT_TIMEOUT_SECONDS,
        signature_version="s3v4",
    )
    return _get_session().client("s3", config=config)


def get_first_object(prefix_url: str) -> dict[str, Any] | None:
    """Return the ListObjectsV2 entry of the first object whose URL starts with `prefix_url`, or None."""
    bucket, prefix = split_url(prefix_url)
    with translate_errors(prefix_url):
        entries = get_client().list_objects_v2(Bucket=bucket, Prefix=prefix, MaxKeys=1).get("Contents")
    return entries[0] if entries else None


def upload_file(path: Path, url: str) -> None:
    with translate_errors(url):
        get_client().upload_file(str(path), *split_url(url))


def download_small_object(bucket: str, key: str, etag: str) -> bytes | None:
    """Download an object with one obstore request, which takes a fraction of the CPU time of boto3's `get_object`.

    Return None if the request fails, or if the object's ETag is not `etag`.
    """
    from obstore.exceptions import BaseError

    # obstore raises ValueError for a key that it cannot encode, and OSError for a missing key.
    with suppress(BaseError, ValueError, OSError):
        with _session_lock:
            store = _get_object_store(get_client(), bucket)
        if store and (response := store.get(key)).meta["e_tag"] == etag:
            return bytes(response.bytes())
    return None


@cache
def _get_object_store(client: Any, bucket: str) -> Any:
    """Return an obstore store for `bucket`, with the endpoint and credentials that boto3 resolves.

    Return None if there are no credentials, or if a proxy is configured.
    """
    from botocore import UNSIGNED
    from botocore.config import Config
    from botocore.utils import get_environ_proxies
    from obstore.store import S3Store

    unsigned_client = _get_session().client("s3", config=Config(signature_version=UNSIGNED))
    object_url = unsigned_client.generate_presigned_url("get_object", {"Bucket": bucket, "Key": "_"})
    bucket_url = object_url.removesuffix("/_")
    credentials = _get_session().get_credentials()
    if not credentials or get_environ_proxies(bucket_url).keys() & {"http", "https"}:
        return None

    def get_credentials() -> Any:
        frozen = credentials.get_frozen_credentials()
        return {
            "access_key_id": frozen.access_key,
            "secret_access_key": frozen.secret_key,
            "token": frozen.token,
            "expires_at": datetime.now(UTC) + MIN_CREDENTIALS_LIFETIME,
        }

    client_options: Any = {"allow_http": True, "connect_timeout": timedelta(seconds=CONNECT_TIMEOUT_SECONDS)}
    if ca_bundle_path := os.environ.get("AWS_CA_BUNDLE"):
        client_options["root_certificate"] = Path(ca_bundle_path).read_bytes()
    return S3Store(
        bucket,
        endpoint=bucket_url.removesuffix(f"/{bucket}"),
        virtual_hosted_style_request=not bucket_url.endswith(f"/{bucket}"),
        region=client.meta.region_name,
        credential_provider=get_credentials,
        client_options=client_options,
        retry_config={"max_retries": 0},
    )


@contextmanager
def translate_errors(url: str) -> Generator[None]:
    """Convert a boto3 error that outlasts its retries to a `StorageError` that names `url`."""
    from boto3.exceptions import Boto3Error
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        yield
    except (Boto3Error, BotoCoreError, ClientError) as error:
        raise StorageError(
            f"{url}: {str(error).rstrip('.')}. Check the address, the AWS credentials and AWS_ENDPOINT_URL."
        ) from error
