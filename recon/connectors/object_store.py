"""Lists and fetches the objects under a URL of S3, Google Cloud Storage or Azure. Polars cannot list them."""

import glob
import importlib.util
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from recon.errors import ReconError, first_line
from recon.paths import covers, hide_secrets, redact_url

_S3 = ("s3://", "s3a://")
_SCHEMES = (*_S3, "gs://", "az://", "azure://", "adl://", "abfs://", "abfss://")
_DOWNLOAD_TIMEOUT = "1h"
# Polars takes all options in one table. obstore takes those of the HTTP client apart, and has no use for some.
_FOR_CLIENT = (
    *("allow_", "connect_timeout", "default_content_type", "http1_", "http2_", "pool_", "proxy_"),
    *("randomize_addresses", "read_timeout", "timeout", "user_agent"),
)
_ONLY_FOR_POLARS = ("max_retries", "retry_", "file_cache_ttl", "aws_profile", "profile")


def is_in_object_store(location: str) -> bool:
    return location.startswith(_SCHEMES)


@dataclass(frozen=True)
class StoredObject:
    url: str
    size: int
    modified_ns: int
    tag: str | None  # The store's ETag.
    prefix: "Prefix"

    def download(self, folder: Path) -> str:
        """Copy the object into a folder under its own name, whose ending may say what format it has."""
        path = folder / PurePosixPath(self.url).name
        folder.mkdir(parents=True)
        with self.prefix.translate_errors(), open(path, "wb") as file:
            key = self.url.removeprefix(self.prefix.root)
            file.writelines(self.prefix.client.get(key, options={"if_match": self.tag} if self.tag else None).stream())
        return str(path)


class Prefix:
    """A URL that names one object, a folder of them, or those that fit a glob."""

    def __init__(self, url: str, storage_options: Mapping[str, str] | None) -> None:
        import obstore.store  # Most jobs read local files, and should not wait for this.

        scheme, _, rest = url.partition("://")
        bucket, _, self._key = rest.partition("/")
        self.url, self.root = url, f"{scheme}://{bucket}/"
        self._options = {name.lower(): value for name, value in (storage_options or {}).items()}
        config: Any = {}
        client_options: Any = {"timeout": _DOWNLOAD_TIMEOUT}
        for name, value in self._options.items():
            plain_name = re.sub("^(aws|google|azure)_", "", name)
            if plain_name.startswith(_FOR_CLIENT):
                client_options[plain_name] = value
            elif not name.startswith(_ONLY_FOR_POLARS):
                config[name] = value
        with self.translate_errors():
            self.client = obstore.store.from_url(
                self.root, config=config, client_options=client_options, credential_provider=self._find_credentials()
            )

    def list_objects(self) -> list[StoredObject]:
        """Return the objects in order of name, with those that fit a glob but for their case.

        As on a disk, a name without a wildcard must exist.
        """
        parts = self._key.split("/")
        plain = next((number for number, part in enumerate(parts) if glob.escape(part) != part), None)
        with self.translate_errors():
            if plain is None and parts[-1]:
                try:
                    return [self._describe(self.client.head(self._key))]
                except FileNotFoundError:
                    pass
            listed = [self._describe(it) for batch in self.client.list("/".join(parts[:plain])) for it in batch]
        if plain is not None:
            listed = [it for it in listed if self.takes_in(it.url, ignore_case=True)]
        elif not listed and parts[-1]:
            raise ReconError(f"{redact_url(self.url)} does not exist. Check the path.")
        # A console marks a folder with an empty object of its name.
        folders = {it.url.rpartition("/")[0] for it in listed} | {self.url.rstrip("/")}
        return sorted((it for it in listed if it.size or it.url not in folders), key=lambda it: it.url)

    def takes_in(self, url: str, ignore_case: bool = False) -> bool:
        """Say whether an object that has been listed fits the glob, if there is one."""
        fold = str.lower if ignore_case else str
        patterns = {self.url, self.url.replace("**/", "")}  # As on a disk, ** may stand for no folder at all.
        return glob.escape(self.url) == self.url or any(covers(fold(it), fold(url)) for it in patterns)

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        try:
            yield
        except ReconError:
            raise
        except Exception as error:  # A provider of credentials may raise anything.
            reason = hide_secrets(first_line(error), self.url, self._options)
            raise ReconError(f"Cannot read {redact_url(self.url)}: {reason}") from None

    def _describe(self, listed: Mapping[str, Any]) -> StoredObject:
        modified_ns = int(listed["last_modified"].timestamp()) * 10**9
        return StoredObject(self.root + listed["path"], listed["size"], modified_ns, listed["e_tag"], self)

    def _find_credentials(self) -> Any:
        """Where no key is given, use boto3 if it is there, as Polars does. It knows profiles and single sign-on."""
        names = " ".join([*self._options, *os.environ]).lower()
        is_settled = "access_key_id" in names or "skip_signature" in names
        if is_settled or not self.url.startswith(_S3) or importlib.util.find_spec("boto3") is None:
            return None
        from obstore.auth.boto3 import Boto3CredentialProvider

        profile = self._options.get("aws_profile", self._options.get("profile"))
        return Boto3CredentialProvider(importlib.import_module("boto3").Session(profile_name=profile))
