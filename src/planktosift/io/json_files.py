"""Read and write UTF-8 JSON files."""

import json
from pathlib import Path
from typing import Any

from planktosift.io.atomic import write_atomically


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def write_json(path: Path, content: Any) -> None:
    """Write `content` atomically, with the same bytes on every platform."""
    with write_atomically(path) as temporary_path:
        text = json.dumps(content, indent=1, ensure_ascii=False) + "\n"
        temporary_path.write_text(text, encoding="utf-8", newline="\n")
