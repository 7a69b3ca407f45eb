"""Variables in URLs. A URL keeps the reference, ``${NAME}``, and the value is filled in only as a request is sent.

So whatever writes a URL writes the reference. One is filled in only for an origin that the user's own files, settings
or lock wrote it for: an index's page or a wheel's metadata cannot ask for a variable.

Where a variable holds a whole URL, each token in it has a name of its own: ``NAME_PART_2`` is the second part of that
URL after the host.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from urllib.parse import quote

from wheelfit.findings import WheelfitError, bad_input
from wheelfit.network.secret_shapes import (
    is_build_label,
    is_ordinary,
    is_secret_name,
    is_token,
    parts_of,
    variable_holding,
)

REFERENCE = re.compile(r"\$\{([A-Z0-9_]+)\}")  # as in pip
_PART = re.compile(r"(.+)_PART_([1-9]\d{0,3})")
_URL = re.compile(r"""(?i)(?P<scheme>https?|ssh|git)://(?:[^/\s]*@)?(?P<host>[^/?#\s"']+)(?P<rest>[^#\s"']*)""")
_FILE_NAME = r"""(?<![^/"'>])[^/\s"'<>?&=]+\.(?:whl|tar\.\w+|tgz|zip)\b"""

_allowed: dict[tuple[str, str], str | None] = {}
"""By origin and name, the references that may be filled in; with the value, where no variable of that name has it."""


@dataclass(frozen=True)
class _Value:
    """Where a variable's value lies in a text."""

    name: str
    start: int
    end: int


def expand(line: str) -> str:
    """Fill in ``${NAME}`` as pip does, but leave the references in the path and the query of a server's URL.

    Versions, a file's name and a git revision are filled in there too, as they say what is asked for.
    """
    text = ""
    values = []
    position = 0
    for found in REFERENCE.finditer(line):
        text += line[position : found.start()]
        value = os.environ.get(found[1]) or found[0]
        values.append(_Value(found[1], len(text), len(text) + len(value)))
        text += value
        position = found.end()
    if not values:
        return line
    return _with_references(text + line[position:], values)


def hide_secrets(name: str, value: str) -> str:
    """Return the value of the variable or setting ``name``, with the tokens in its URLs as references."""
    return _with_references(value, [_Value(name, 0, len(value))])


def restore_references(text: str) -> str:
    """Put references back into the URLs of a command's argument, where the shell has filled in a secret."""
    values = []
    for part in _parts_of_urls(text):
        if name := variable_holding(part[0]):
            values.append(_Value(name, *part.span()))
    return _with_references(text, values)


def allow(url: str) -> None:
    """Let the references in a URL that the user wrote be filled in for its origin."""
    for origin, name in _references(url):
        allow_at(origin, name)


def allow_at(origin: str, name: str) -> None:
    _allowed.setdefault((origin, name), None)


def pass_on(source: str, text: str) -> None:
    """Let the URLs that the server at ``source`` sent use the references that it was given. It knows their values."""
    known = _values_at(origin_of(source))
    if not known:
        return
    for origin, name in _references(text):
        if name in known and _value(origin, name) is None:
            _allowed[origin, name] = known[name]


def used_in(texts: Iterable[str]) -> dict[str, list[str]]:
    """Return the variables that would be filled into the URLs of some texts, each with its origins."""
    found: dict[str, set[str]] = {}
    for text in texts:
        for origin, name in _references(text):
            if (origin, name) in _allowed:
                found.setdefault(name, set()).add(origin)
    return {name: sorted(found[name]) for name in sorted(found)}


def fill(url: str, strict: bool = True) -> str:
    """Return the URL to send. A variable that is not set is an error if ``strict``, and else stays a reference."""
    origin = origin_of(url) if "${" in url else ""

    def value_of(reference: re.Match[str]) -> str:
        value = _value(origin, reference[1])
        if value is None and strict and (origin, reference[1]) in _allowed:
            raise not_set(reference[1], url)
        return value or reference[0]

    return REFERENCE.sub(value_of, url)


def quoted(url: str, safe: str) -> str:
    """Percent-encode a URL, but for the references that may be filled in. No other tool can then fill in the rest."""
    text = quote(url, safe=safe)
    for name in used_in([url]):
        text = text.replace(quote(f"${{{name}}}"), f"${{{name}}}")
    return text


def conceal(text: str, source: str | None = None) -> str:
    """Turn values back into references: those that the server at ``source`` was given, or else all."""
    references = _references_by_value(source)
    for value in sorted(references, key=len, reverse=True):
        reference = references[value]
        is_distinct = len(value) > 5 and (source is None or is_secret_name(reference[2:-1]))
        text = _replaced(text, value, reference, anywhere=is_distinct or not is_ordinary(value))
    return text


def _references_by_value(source: str | None) -> dict[str, str]:
    """Return what to write in place of each value that the server at ``source`` was given, or else any server."""
    origins = {origin for origin, _ in list(_allowed)}
    if source is not None:
        origins &= {origin_of(source)}
    references = {}
    for origin in sorted(origins):
        for name, value in sorted(_values_at(origin).items()):
            references[value] = f"${{{name}}}"
    if source and references:
        references |= _mixed_parts(source)
    return references


def origin_of(url: str) -> str:
    """Return a URL's scheme, host and port; or nothing, if it is not a server's."""
    found = _URL.search(url)
    if not found:
        return ""
    return f"{found['scheme']}://{found['host']}".lower()


def source_of(name: str) -> str:
    """Return the variable that gives a reference its value."""
    part = _PART.fullmatch(name)
    return part[1] if part else name


def describe(name: str) -> str:
    """Return a reference's name, with what it stands for where that is not a variable of the user's."""
    part = _PART.fullmatch(name)
    if not part:
        return name
    return f"{name} (part {part[2]} after the host in {part[1]})"


def not_set(name: str, url: str) -> WheelfitError:
    source = source_of(name)
    if source == name:
        return bad_input(f"{url} needs the variable {name}, which is not set.", f"Set {name}.")
    message = f"{url} needs a token from {source}, which names no such URL on that host."
    return bad_input(message, f"Set {source} to the URL with its token, or {name} to the token alone.")


def _references(text: str) -> Iterator[tuple[str, str]]:
    """Yield the origin and the name of each reference in the URLs of a text."""
    if "${" not in text:
        return
    for url in _URL.finditer(text):
        for name in REFERENCE.findall(url["rest"]):
            yield origin_of(url[0]), name


def _value(origin: str, name: str) -> str | None:
    if (origin, name) not in _allowed:
        return None
    if value := os.environ.get(name) or _allowed[origin, name]:
        return value
    part = _PART.fullmatch(name)
    if not part:
        return None
    return _numbered_parts(part[1], os.environ.get(part[1], ""), origin).get(name)


def _values_at(origin: str) -> dict[str, str]:
    values = {}
    for other, name in list(_allowed):
        if other != origin:
            continue
        if value := _value(origin, name):
            values[name] = value
    return values


def _numbered_parts(name: str, value: str, origin: str) -> dict[str, str]:
    """Return the parts of a variable's value by their names. Of the URLs in it, only those on ``origin`` count."""
    parts = parts_of(value, 0, len(value))
    if _URL.search(value):
        parts = _parts_of_urls(value, origin)
    return {f"{name}_PART_{number}": part[0] for number, part in enumerate(parts, 1)}


def _parts_of_urls(text: str, origin: str | None = None) -> Iterator[re.Match[str]]:
    """Yield the parts of every URL in a text, or of those on one ``origin``."""
    for url in _URL.finditer(text):
        if origin in (None, origin_of(url[0])):
            yield from _parts(url)


def _parts(url: re.Match[str]) -> Iterator[re.Match[str]]:
    return parts_of(url.string, *url.span("rest"))


def _with_references(text: str, values: list[_Value]) -> str:
    """Put references in place of the ``values`` that lie in URLs, and allow them."""
    pieces = []
    position = 0
    for url in _URL.finditer(text):
        inside = (value for value in values if value.start < url.end() and value.end > url.start("rest"))
        for value in inside:
            for hidden in _hidden(value, url):
                allow_at(origin_of(url[0]), hidden.name)
                pieces += [text[position : hidden.start], f"${{{hidden.name}}}"]
                position = hidden.end
    return "".join([*pieces, text[position:]])


def _hidden(value: _Value, url: re.Match[str]) -> Iterator[_Value]:
    """Yield the parts of a value in a URL that become references: all of it, its tokens, or nothing."""
    text = url.string[value.start : value.end]
    is_inside = url.start("rest") < value.start and value.end <= url.end()
    spans_segments = "/" in text and value.start < _name_span(url).stop  # relative links count a path's segments
    if spans_segments or not is_inside:
        yield from _tokens(value, url)
        return
    is_unset = text == f"${{{value.name}}}"
    says_what_is_asked = is_build_label(text) or value.start in _name_span(url)
    if is_unset or is_secret_name(value.name) or not says_what_is_asked:
        yield value


def _name_span(url: re.Match[str]) -> range:
    """Return where a URL's file name or git revision lies. With neither, it is the empty end of the path."""
    path = url["rest"].partition("?")[0]
    if url.string.endswith("git+", 0, url.start()) and "@" in path:
        start = path.rindex("@")
    else:
        name = re.search(_FILE_NAME, path)
        start = name.start() if name else len(path)
    return range(url.start("rest") + start, url.start("rest") + len(path))


def _tokens(value: _Value, url: re.Match[str]) -> Iterator[_Value]:
    """Yield the tokens in a value that spans several parts of a URL."""
    origin = origin_of(url[0])
    text = url.string[value.start : value.end]
    names = {part: name for name, part in reversed(_numbered_parts(value.name, text, origin).items())}
    for start, end in _secret_spans(value, url):
        token = url.string[start:end]
        if token in names and not REFERENCE.search(token):
            _allowed[origin, names[token]] = token
            yield _Value(names[token], start, end)


def _secret_spans(value: _Value, url: re.Match[str]) -> Iterator[tuple[int, int]]:
    """Yield where the parts of a value lie that may be secret. A file's name, a revision and a query's keys are not."""
    is_all_secret = is_secret_name(value.name) and "://" not in url.string[value.start : value.end]
    name_span = _name_span(url)
    previous = ""
    for part in _parts(url):
        start = max(part.start(), value.start)
        end = min(part.end(), value.end)
        is_in_query = start > name_span.stop
        is_a_name = end - 1 in name_span or (is_in_query and url.string.startswith("=", end))
        if not is_a_name and (is_all_secret or is_token(url.string[start:end], previous, is_in_query)):
            yield start, end
        previous = part[0]


def _mixed_parts(source: str) -> dict[str, str]:
    """Return the parts of a URL that hold a reference beside other text, each by what it is once filled in."""
    origin = origin_of(source)
    mixed = {}
    for part in _parts_of_urls(source):
        filled = fill(f"{origin}/{part[0]}", strict=False).removeprefix(f"{origin}/")
        if filled != part[0] and not REFERENCE.fullmatch(part[0]):
            mixed[filled] = part[0]
    return mixed


def _replaced(text: str, value: str, reference: str, anywhere: bool) -> str:
    """Replace a value where it is a whole part of a URL, or ``anywhere``; but never in a host or a file's name."""
    spellings = dict.fromkeys([value, quote(value, safe="")])
    if not any(spelling in text for spelling in spellings):
        return text
    either = "|".join(map(re.escape, spellings))
    if anywhere:
        pattern = rf"(?:(?<![A-Za-z0-9])|(?<=%[0-9A-F]{{2}}))({either})(?![A-Za-z0-9])"
    else:
        pattern = rf"""(?<=[/=?])({either})(?![^/?&#"'\s\\])"""
    hosts_and_files = rf"""://[^/\s"'<>?]*|{_FILE_NAME}"""

    def replacement(found: re.Match[str]) -> str:
        return reference if found[1] else found[0]

    return re.sub(f"{hosts_and_files}|{pattern}", replacement, text)
