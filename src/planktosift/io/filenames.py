"""Reversible encoding of any text as a file name that is valid on every operating system."""

import hashlib
import re
from urllib.parse import unquote

from planktosift.io.temporary_database import create_temporary_database

MAX_FILENAME_BYTES = 200
_HASH_LENGTH = 12
_UNSAFE_CHARACTER = re.compile(
    r'[\x00-\x1f/\\:*?"<>|]|%(?=[0-9A-Fa-f]{2})|^[. ]|[. ]$|^(?=(?i:con|prn|aux|nul|com\d|lpt\d)(\.|$)).'
)


def encode_filename(text: str) -> str:
    """Percent-encode only what a filesystem would reject or misread: Ceratium/Tripos becomes Ceratium%2FTripos."""
    return _UNSAFE_CHARACTER.sub(lambda match: f"%{ord(match[0]):02X}", text)


def decode_filename(name: str) -> str:
    """Invert `encode_filename`. A `name` that it cannot have produced is returned unchanged."""
    text = unquote(name) if "%" in name else name
    return text if text == name or encode_filename(text) == name else name


def truncate_filename(text: str, max_bytes: int = MAX_FILENAME_BYTES) -> str:
    """Limit `text` to `max_bytes` of UTF-8. A truncated result ends in a hash of `text`, which keeps it unique."""
    encoded = text.encode()
    if len(encoded) <= max_bytes:
        return text
    suffix = f"~{hashlib.sha256(encoded).hexdigest()[:_HASH_LENGTH]}"
    return encoded[: max_bytes - len(suffix)].decode(errors="ignore") + suffix


class UniqueNames:
    """Allocates names that are unique even on a case-insensitive filesystem. `count` is the number allocated."""

    def __init__(self) -> None:
        self.count = 0
        self._database = create_temporary_database("CREATE TABLE names (name TEXT PRIMARY KEY, uses) WITHOUT ROWID")

    def allocate_name(self, requested: str) -> str:
        """Return `requested` the first time, and then `requested` with the suffix ~2, ~3 and so on."""
        query = "INSERT INTO names (name, uses) VALUES (?, 1) ON CONFLICT DO UPDATE SET uses = uses + 1 RETURNING uses"
        [row] = self._database.execute(query, [requested.casefold()]).fetchall()
        if row["uses"] > 1:
            return self.allocate_name(f"{requested}~{row['uses']}")
        self.count += 1
        return requested
