"""fsspec's URLs, which may be chains such as zip://scene.tif::filecache::https://host/scenes.zip."""

from urllib.parse import unquote

import fsspec

from sparsenb.errors import require
from sparsenb.io.remote.snapshot import Snapshot
from sparsenb.support.secrets import USER, without_secrets

_CACHES = ("filecache", "simplecache", "blockcache", "cached")


def links(url: str) -> list[str]:
    """Those of a chain that say where the data is: any archives, and last the place of the outermost."""
    return [link for link in url.split("::") if link.removesuffix("://") not in _CACHES]


def is_chain(text: str) -> bool:
    first, separator, _ = text.partition("::")
    return bool(separator) and first.partition("://")[0] in fsspec.available_protocols()


def shown(url: str, path: str) -> str:
    """The URL of another path on the same file system, without secrets."""
    first, *outer = links(without_secrets(url))
    own = path if "://" in path else f"{first.partition('://')[0]}://{path}"
    return without_secrets("::".join([own, *outer]))


def file_system(url: str) -> tuple[fsspec.AbstractFileSystem, str]:
    """The file system of a URL, and the path in it. The first keeps the secrets, and the second has none."""
    inner, _, last = url.rpartition("::")
    if not inner:
        return _unchained(url)
    if last.startswith("file://") or "://" not in last:
        return fsspec.url_to_fs(url, skip_instance_cache=True)
    fs, path = _unchained(last)
    snapshot, protocol = Snapshot(fs), Snapshot.protocol
    fsspec.register_implementation(protocol, _LastLink)
    with snapshot.watching():
        options = {protocol: {"snapshot": snapshot}, "skip_instance_cache": True}
        return fsspec.url_to_fs(f"{inner}::{protocol}://{path}", **options)


class _LastLink:
    """Stands for a ready file system in a chain, whose links fsspec makes from their classes."""

    _strip_protocol = Snapshot._strip_protocol
    _get_kwargs_from_urls = staticmethod(Snapshot._get_kwargs_from_urls)

    def __new__(cls, snapshot: Snapshot, **_: object) -> Snapshot:  # type: ignore[misc]
        return snapshot


def _unchained(url: str) -> tuple[fsspec.AbstractFileSystem, str]:
    protocol = url.partition("://")[0].lower()
    found = USER.search(url)
    user = found[0].removesuffix("@") if found else ""
    if protocol in ("http", "https"):
        require("aiohttp_retry", extra="remote", purpose="HTTP")
        from sparsenb.io.remote.web import WebFileSystem

        path, _, query = USER.sub("", url, count=1).partition("#")[0].partition("?")
        return WebFileSystem(user=user, query=query), path
    if protocol in ("s3", "s3a") and user:
        key, _, secret = map(unquote, user.partition(":"))
        return fsspec.url_to_fs(USER.sub("", url, count=1), key=key, secret=secret, use_listings_cache=False)
    return fsspec.url_to_fs(url, use_listings_cache=False)
