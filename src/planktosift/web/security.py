"""Middleware that authenticates by token, and rejects cross-site requests and DNS rebinding."""

import hashlib
import ipaddress
import secrets
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from urllib.parse import unquote

from fastapi import Request, Response
from fastapi.responses import HTMLResponse, PlainTextResponse, RedirectResponse

COOKIE_NAME = "planktosift_token"
SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'none'",
    "Cache-Control": "no-cache",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
MAX_BODY_BYTES = 2**22
LOGIN_SCRIPT_PATH = "/login.js"
LOGIN_PAGE = f"""<!doctype html><html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<title>Planktosift</title><script type="module" src="{LOGIN_SCRIPT_PATH}"></script>
<form><label>Enter the token: <input type="password" required autofocus></label> <button>Open</button></form>"""


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class SecurityMiddleware:
    """With a `token`, every request must present it. Without one, the Host header must be a loopback address."""

    def __init__(self, token: str | None) -> None:
        # The cookie holds the hash, since a cookie cannot hold every character that a token can.
        self._token_hash = _hash_token(token) if token else None

    async def __call__(self, request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
        response = self._authenticate(request) or _validate_write(request) or await call_next(request)
        for name, value in SECURITY_HEADERS.items():
            response.headers.setdefault(name, value)
        return response

    def _authenticate(self, request: Request) -> Response | None:
        """Return None if `request` may proceed, and otherwise the rejection or the login redirect."""
        if self._token_hash is None:
            # DNS rebinding: a site that points its name at 127.0.0.1 would otherwise share the app's origin.
            if is_loopback(request.url.hostname or ""):
                return None
            return PlainTextResponse("Open this page at 127.0.0.1.", HTTPStatus.FORBIDDEN)
        if _has_token_in_query(request, self._token_hash):
            redirect = RedirectResponse("/", HTTPStatus.SEE_OTHER)
            redirect.set_cookie(COOKIE_NAME, self._token_hash, httponly=True, samesite="lax")
            return redirect
        has_cookie = secrets.compare_digest(request.cookies.get(COOKIE_NAME, "").encode(), self._token_hash.encode())
        if has_cookie or request.scope["path"] == LOGIN_SCRIPT_PATH:
            return None
        return HTMLResponse(LOGIN_PAGE, HTTPStatus.UNAUTHORIZED)


def _hash_token(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def _has_token_in_query(request: Request, token_hash: str) -> bool:
    """Return whether the token follows `?token=`, either percent-encoded or verbatim (including + and &)."""
    raw_value = request.scope["query_string"].decode(errors="replace").partition("token=")[2]
    candidates = raw_value, unquote(raw_value), request.query_params.get("token", "")
    return any(secrets.compare_digest(_hash_token(candidate), token_hash) for candidate in candidates)


def _validate_write(request: Request) -> Response | None:
    """Return a rejection unless `request` is a GET, a HEAD, or same-origin JSON of at most `MAX_BODY_BYTES`."""
    if request.method in ("GET", "HEAD"):
        return None
    origin = request.headers.get("origin", "://")
    is_same_origin = origin != "null" and origin.partition("://")[2] in ("", request.headers.get("host"))
    # A browser sends cross-origin JSON only after a CORS preflight, which this server never approves.
    if not is_same_origin or request.headers.get("content-type") != "application/json":
        return PlainTextResponse("Only the review page may send answers.", HTTPStatus.FORBIDDEN)
    if int(request.headers.get("content-length", MAX_BODY_BYTES + 1)) > MAX_BODY_BYTES:
        message = f"A request needs a Content-Length of at most {MAX_BODY_BYTES:,} bytes."
        return PlainTextResponse(message, HTTPStatus.CONTENT_TOO_LARGE)
    return None
