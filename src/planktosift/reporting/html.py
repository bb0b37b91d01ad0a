"""Rendering self-contained HTML pages, which load no other file and run no script."""

import base64
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined


def render_template(template_name: str, **context: Any) -> str:
    environment = Environment(loader=PackageLoader("planktosift.reporting"), autoescape=True, undefined=StrictUndefined)
    return environment.get_template(template_name).render(context)


def encode_data_uri(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
