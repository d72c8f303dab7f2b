"""Access control: the wizard serves a local browser or a holder of the token, and never another site."""

import hmac
import ipaddress
from urllib.parse import urlsplit

from flask import Flask, abort, redirect, request
from werkzeug.wrappers import Response

_COOKIE_NAME = "dms_wizard"
_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob:; frame-ancestors 'none'; base-uri 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",  # so that the browser caches no frame on disk
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def install_access_control(app: Flask, token: str | None) -> None:
    """Check every request to `app`. If `token` is None, only requests addressed to loopback are served."""

    @app.before_request
    def authorize_request() -> Response | None:
        if token is None:
            # This prevents DNS rebinding: another site can resolve to 127.0.0.1, but cannot change the Host header.
            if not is_loopback(urlsplit(f"//{request.host}").hostname or ""):
                abort(403, "Open the wizard at localhost, as the terminal shows.")
        elif request.path == "/" and _is_valid_token(request.args.get("token"), token):
            response = redirect("/")  # removes the token from the address bar
            response.set_cookie(_COOKIE_NAME, token, httponly=True, samesite="Lax")
            return response
        elif not _is_valid_token(request.cookies.get(_COOKIE_NAME), token):
            abort(403, "Open the link that the terminal shows, with its token.")
        is_cross_origin = request.origin is not None and urlsplit(request.origin).netloc != request.host
        is_cross_site = request.headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin")
        if is_cross_origin or (is_cross_site and request.path != "/"):
            abort(403, "Another site cannot use the wizard.")
        # A form cannot send JSON, and a cross-origin script cannot without a CORS preflight.
        if request.method == "POST" and not request.is_json:
            abort(415, "Send JSON.")
        return None

    @app.after_request
    def add_security_headers(response: Response) -> Response:
        response.headers.update(_SECURITY_HEADERS)
        return response


def _is_valid_token(given_token: str | None, token: str) -> bool:
    return hmac.compare_digest((given_token or "").encode(), token.encode())
