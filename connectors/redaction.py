"""Removes credentials from messages, logs, reports and state."""

import re
from collections.abc import Mapping
from itertools import takewhile
from urllib.parse import quote, quote_plus, unquote

MASK = "***"
_SECRET_WORD = re.compile(
    r".*(secret|passw|passphrase|credential|connection_string).*|.*(pwd|auth|authorization|sig|signature)"
    r"|pass|pw|sas|jwt|bearer|odbc_connect"
)
_DATA_WORDS = {
    "key": {"split", "sort", "order", "group", "join", "merge", "dedupe", "partition", "foreign", "unique", "row"}
    | {"id", "column", "field", "text", "label"},
    "token": {"eos", "bos", "pad", "unk", "sep", "cls", "mask", "stop", "special", "max", "min", "num", "count"},
}
"""Words that make "key" or "token" refer to data instead of a credential, as in `split_key` and `eos_token`."""
_URL_PASSWORD = re.compile(r"(://[^:/@\s]*:)(\S*)(@)")
_URL_PARAMETER = re.compile(r"([?&;]([\w.-]+)=)([^&;\s\"']+)")
_HTTP_LOGIN = re.compile(r"(?i)(https?://)([^/?\s\"']+)(@)")
_HTTP_QUERY = re.compile(r"(?i)(https?://[^?\s\"']+\?)([^\s\"']*[^\s\"'.,:;)])")
_MIN_SECRET_LENGTH = 4
"""A shorter secret would match ordinary words, so it is masked only inside a URL."""
_MIN_TOKEN_LENGTH = 12
"""A value of at least this length is assumed not to be an ordinary word."""
_TRUNCATION_SUFFIXES = ("...", "…")
_VALUE_TERMINATORS = ("'", '"', "\n", "\\n")

_secrets: set[str] = set()


def register_secrets(value: object, name: str = "") -> None:
    """Register the credentials in `value` for `redact`.

    These are the credentials in its URLs, and every string whose `name` or mapping key satisfies `is_secret_name`.
    """
    if isinstance(value, Mapping):
        for key, item in value.items():
            register_secrets(item, name if is_secret_name(name) else str(key))
    elif isinstance(value, list | tuple):
        for item in value:
            register_secrets(item, name)
    elif isinstance(value, str):
        secrets = [value] if is_secret_name(name) else []
        secrets += [match[2] for match in _URL_PASSWORD.finditer(value)]
        secrets += [match[3] for match in _URL_PARAMETER.finditer(value) if is_secret_name(match[2])]
        for match in _HTTP_LOGIN.finditer(value):
            user, _, password = match[2].partition(":")
            if not password or len(user) >= _MIN_TOKEN_LENGTH:
                secrets.append(user)
        for secret in secrets:
            decoded = unquote(secret)
            variants = (secret, decoded, quote(decoded, safe=""), quote_plus(decoded), repr(decoded)[1:-1])
            _secrets.update(variant for variant in variants if len(variant) >= _MIN_SECRET_LENGTH)


def is_secret_name(name: str) -> bool:
    """Return whether the param, option or variable `name` denotes a credential. `tokenizer` and `author` do not."""
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())
    if any(map(_SECRET_WORD.fullmatch, [*words, "_".join(words)])):
        return True
    other_words = set(words) - {"id"} if words[-2:] == ["key", "id"] else set(words)
    return any(
        any(word.removesuffix("s").endswith(noun) for word in words) and other_words.isdisjoint(data_words)
        for noun, data_words in _DATA_WORDS.items()
    )


def redact(text: str) -> str:
    """Mask every registered secret in `text`, complete or truncated, and the credentials of every URL in it."""
    for secret in sorted(_secrets, key=len, reverse=True):
        if secret[:2] in text:
            text = _mask_secret(text, secret)
    return redact_urls(text)


def _mask_secret(text: str, secret: str) -> str:
    segments, position = [], 0
    for match in re.finditer(f"(?={re.escape(secret[:2])})", text):
        start = match.start()
        prefix_length = sum(takewhile(bool, map(str.__eq__, text[start : start + len(secret)], secret, strict=False)))
        end = start + prefix_length
        is_complete = prefix_length == len(secret)
        is_truncated = text.startswith(_TRUNCATION_SUFFIXES, end)
        if prefix_length >= _MIN_TOKEN_LENGTH:
            is_secret = is_complete or is_truncated or end == len(text) or text.startswith(_VALUE_TERMINATORS, end)
        else:
            starts_word, ends_word = not text[start - 1 : start].isalnum(), not text[end : end + 1].isalnum()
            is_secret = starts_word and ((is_complete and ends_word) or is_truncated)
        if is_secret and start >= position:
            segments += [text[position:start], MASK]
            position = end
    return "".join(segments) + text[position:]


def redact_urls(text: str) -> str:
    """Mask the credentials of the URLs in `text`, including all HTTP user information and HTTP query values."""
    text = _HTTP_LOGIN.sub(rf"\1{MASK}\3", _URL_PASSWORD.sub(rf"\1{MASK}\3", text))
    text = _HTTP_QUERY.sub(lambda match: match[1] + re.sub(r"([^&=]+=)?[^&]+", rf"\1{MASK}", match[2]), text)
    return _URL_PARAMETER.sub(lambda match: match[1] + MASK if is_secret_name(match[2]) else match[0], text)


def redact_for_state_key(text: str) -> str:
    """Redact `text` before it is hashed into a state key of format 1. The result must never change."""
    secret_name = r"(?i)secret|passw|pwd|token|credential|sas\b|sig(nature)?$|key(_id)?$|connection_string|auth"

    def mask_parameter(match: re.Match[str]) -> str:
        return match[1] + MASK if match[2] == "odbc_connect" or re.search(secret_name, match[2]) else match[0]

    return _URL_PARAMETER.sub(mask_parameter, _URL_PASSWORD.sub(rf"\1{MASK}\3", text))
