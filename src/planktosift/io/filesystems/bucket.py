"""The filesystem of a prefix in an S3 bucket."""

import io
from collections.abc import Iterable, Iterator
from http import HTTPStatus
from typing import IO, Any

from planktosift.errors import InputError, UnreadableError
from planktosift.io import s3
from planktosift.io.filesystems.base import CHUNK_BYTES, FileEntry, FileSystem, normalize_unicode

RANGE_REQUEST_BYTES = 2**21


class S3FileSystem(FileSystem):
    """The `stamp` of a file is its ETag, and the `address` is its key."""

    is_remote = True
    is_picklable = True

    def __init__(self, url: str, build_index: bool = True) -> None:
        """Open the prefix or object `url`. Without `build_index`, `url` is a prefix and no request is made."""
        super().__init__(url)
        named_object = None
        if build_index:
            self._bucket, self._prefix, named_object = self.resolve_url(url)
        else:
            self._bucket, self._prefix = _split_prefix_url(url)
        self.root = f"s3://{self._bucket}/{self._prefix}"
        self._use_fast_download = True
        if named_object:
            self.named_file = self._create_file_entry(named_object)
            self._add_files([self.named_file])
        elif build_index:
            self._add_files(self.list_objects())

    def __reduce__(self) -> tuple[Any, ...]:
        return _WorkerS3FileSystem, (self.root, False)

    @staticmethod
    def resolve_url(url: str) -> tuple[str, str, dict[str, Any] | None]:
        """Return the bucket, the directory prefix and, if `url` names one object, its ListObjectsV2 entry."""
        bucket, key = s3.split_url(url)
        prefix = _split_prefix_url(url)[1]
        if s3.get_first_object(f"s3://{bucket}/{prefix}"):
            return bucket, prefix, None
        if (entry := s3.get_first_object(f"s3://{bucket}/{key}")) and entry["Key"] == key:
            return bucket, key[: key.rfind("/") + 1], entry
        raise InputError(f"{url}: no such object, and none under that prefix. Check the address.")

    def list_objects(self, start_after: str = "") -> Iterator[FileEntry]:
        """Yield the objects under the prefix whose keys sort after `start_after`."""
        with s3.translate_errors(self.name):
            paginator = s3.get_client().get_paginator("list_objects_v2")
            for page in paginator.paginate(Bucket=self._bucket, Prefix=self._prefix, StartAfter=start_after):
                for entry in page.get("Contents", []):
                    if not entry["Key"].endswith("/"):
                        yield self._create_file_entry(entry)

    def fetch_bytes(self, file: FileEntry) -> bytes:
        """Try the fast download, and fall back on boto3, which retries, follows region redirects and reports errors."""
        content = None
        if self._use_fast_download:
            with s3.translate_errors(self.root + file.path):
                content = s3.download_small_object(self._bucket, file.address.decode(), file.stamp)
        if content is None:
            content = self.read_bytes(file)
            self._use_fast_download = False
        return content

    def _create_file_entry(self, entry: dict[str, Any]) -> FileEntry:
        key = entry["Key"]
        return FileEntry(normalize_unicode(key.removeprefix(self._prefix)), entry["Size"], entry["ETag"], key.encode())

    def _list_all_paths(self) -> Iterable[str]:
        return (file.path for file in self.list_objects()) if self.named_file else super()._list_all_paths()

    def _find_unlisted_file(self, path: str) -> FileEntry | None:
        entry = s3.get_first_object(self.root + path) if self.named_file else None
        return self._create_file_entry(entry) if entry and entry["Key"] == self._prefix + path else None

    def _read_chunks(self, file: FileEntry, start: int = 0, end: int | None = None) -> Iterator[bytes]:
        """Yield bytes [`start`, `end`) of `file`. An interrupted body is resumed, since boto3 retries only requests."""
        from botocore.exceptions import BotoCoreError

        offset = start
        with s3.translate_errors(self.root + file.path):
            for remaining_attempts in reversed(range(s3.MAX_ATTEMPTS)):
                body = self._request_range(file, offset, end)
                try:
                    for chunk in body.iter_chunks(CHUNK_BYTES):
                        offset += len(chunk)
                        yield chunk
                    return
                except BotoCoreError:
                    if not remaining_attempts or offset == (end or file.size) > 0:
                        raise
                finally:
                    body.close()

    def _request_range(self, file: FileEntry, start: int, end: int | None) -> Any:
        """Return the response body for bytes [`start`, `end`) of `file`, provided that its ETag is unchanged."""
        from botocore.exceptions import ClientError

        request = {"Bucket": self._bucket, "Key": file.address.decode(), "IfMatch": file.stamp}
        if start or end:
            request["Range"] = f"bytes={start}-{end - 1 if end else ''}"
        try:
            return s3.get_client().get_object(**request)["Body"]
        except ClientError as error:
            status = error.response["ResponseMetadata"]["HTTPStatusCode"]
            if status in (HTTPStatus.NOT_FOUND, HTTPStatus.PRECONDITION_FAILED):
                raise UnreadableError("deleted or replaced since it was listed") from error
            if error.response.get("Error", {}).get("Code") == "InvalidObjectState":
                raise UnreadableError("archived in S3: restore it to have it read") from error
            raise


class _WorkerS3FileSystem(S3FileSystem):
    """The unpickled copy in a worker process, which needs only part of each bin and so uses range requests."""

    def open(self, file: FileEntry) -> IO[bytes]:
        return io.BufferedReader(_RangeReader(self, file), RANGE_REQUEST_BYTES)


class _RangeReader(io.RawIOBase):
    def __init__(self, filesystem: S3FileSystem, file: FileEntry) -> None:
        self._filesystem = filesystem
        self._file = file
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._file.size}[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        end = min(self._position + len(buffer), self._file.size)
        if end <= self._position:
            return 0
        content = b"".join(self._filesystem._read_chunks(self._file, self._position, end))
        buffer[: len(content)] = content
        self._position += len(content)
        return len(content)


def _split_prefix_url(url: str) -> tuple[str, str]:
    """Return the bucket and the prefix, which ends in a slash so that june/ does not match june-2/."""
    bucket, key = s3.split_url(url)
    return bucket, f"{key.rstrip('/')}/" if key else ""
