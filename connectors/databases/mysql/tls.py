"""Translates the TLS options of a MySQL URL, as any common driver names them, for mysql-connector-python."""

import ssl
from collections.abc import Mapping
from typing import Any

from connectors.errors import RunnerError

_BOOLEANS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}
_MODES = ("DISABLED", "PREFERRED", "REQUIRED", "VERIFY_CA", "VERIFY_IDENTITY")
_FILES = ("ssl_ca", "ssl_cert", "ssl_key")
_ALIASES = {"sslmode": "ssl_mode", "ssl_check_hostname": "ssl_verify_identity"}
_OPTIONS = (*_FILES, "ssl", "ssl_mode", "ssl_disabled", "ssl_verify_cert", "ssl_verify_identity")


def is_tls_option(name: str) -> bool:
    return name.lower().startswith("ssl")


def parse_tls_options(query: Mapping[str, Any]) -> tuple[dict[str, Any], bool]:
    """Return the driver's arguments, and whether a connection without TLS must be rejected."""
    names = {name: name.lower().replace("-", "_") for name in query if is_tls_option(name)}
    options = {_ALIASES.get(normalized, normalized): str(query[name]) for name, normalized in names.items()}
    for name in options.keys() - _OPTIONS:
        raise RunnerError(f'the TLS option "{name}" is not supported. Choose from: {", ".join(_OPTIONS)}.')
    mode = _select_mode(options)
    if mode == "DISABLED":
        return {"ssl_disabled": True}, False
    arguments: dict[str, Any] = {name: options[name] for name in _FILES if name in options}
    if mode.startswith("VERIFY"):
        arguments.setdefault("ssl_ca", ssl.get_default_verify_paths().cafile)
        arguments |= {"ssl_verify_cert": True, "ssl_verify_identity": mode == "VERIFY_IDENTITY"}
    else:
        arguments.pop("ssl_ca", None)
    return arguments, mode != "PREFERRED"


def _select_mode(options: Mapping[str, str]) -> str:
    """Return the strictest mode that any of `options` requests."""
    flags = {name: _parse_boolean(name, text) for name, text in options.items() if name not in (*_FILES, "ssl_mode")}
    named_mode = options.get("ssl_mode", "PREFERRED").upper()
    if named_mode not in _MODES:
        raise RunnerError(f'"ssl_mode" cannot be "{options["ssl_mode"]}". Choose from: {", ".join(_MODES)}.')
    requests = {
        "REQUIRED": flags.get("ssl") or flags.get("ssl_disabled") is False or "ssl_cert" in options,
        "VERIFY_CA": flags.get("ssl_verify_cert", "ssl_ca" in options),
        "VERIFY_IDENTITY": flags.get("ssl_verify_identity"),
    }
    mode = max(["PREFERRED", named_mode, *(name for name in requests if requests[name])], key=_MODES.index)
    if named_mode != "DISABLED" and not flags.get("ssl_disabled") and flags.get("ssl", True):
        return mode
    if mode != "PREFERRED":
        raise RunnerError(f"the URL both disables and requires TLS ({', '.join(options)}). Remove one option.")
    return "DISABLED"


def _parse_boolean(name: str, text: str) -> bool:
    if text.lower() not in _BOOLEANS:
        raise RunnerError(f'the TLS option "{name}" must be true or false, not "{text}".')
    return _BOOLEANS[text.lower()]
