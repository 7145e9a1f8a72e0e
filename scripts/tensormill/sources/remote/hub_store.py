"""What an hf:// address stands for: a file or a folder of a repository on Hugging Face.

huggingface_hub finds the server, the token and the files. Their bytes come as from any web server,
so they resume, keep to the limits, and leave no second copy in that library's cache.
"""

import hashlib
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from posixpath import basename, join
from typing import Any
from urllib.parse import unquote

from huggingface_hub import HfApi, hf_hub_url
from huggingface_hub.errors import HfHubHTTPError, OfflineModeIsEnabled, RevisionNotFoundError
from huggingface_hub.hf_api import RepoFile
from huggingface_hub.utils import build_hf_headers

from tensormill.core.errors import UserError
from tensormill.core.phrases import did_you_mean
from tensormill.sources.remote.address import HUB_ADDRESS
from tensormill.sources.remote.checksums import Checksum
from tensormill.sources.remote.errors import MissingError, UnreachableError
from tensormill.sources.remote.network import Response
from tensormill.sources.remote.objects import Contents, RemoteObject, as_file, as_folder
from tensormill.sources.remote.settings import Storage
from tensormill.sources.remote.web_client import WebClient


class HubStore(WebClient):
    """Its keys are paths in the repository, and its tags are their digests."""

    def __init__(self, url: str, storage: Storage) -> None:
        parts = HUB_ADDRESS.fullmatch(url)
        assert parts is not None
        self._url = url
        self._api = HfApi()
        self._path = (parts["path"] or "").strip("/")
        self._top = url.removesuffix(parts["path"] or "").rstrip("/")
        self._repository = {"repo_id": parts["repository"], "repo_type": parts["kind"]}
        self._repository["revision"] = unquote(parts["revision"] or "main")
        super().__init__(self._api.endpoint, storage, build_hf_headers())

    def address_of(self, key: str) -> str:
        return f"{self._top}/{key}"

    def url_of(self, key: str) -> str:
        return str(hf_hub_url(filename=key, **self._repository))

    def require_same(self, remote: RemoteObject, response: Response) -> None:
        """Every file is asked for at the commit that was listed, which cannot change."""

    def checksum(self, remote: RemoteObject, headers: Mapping[str, str]) -> Checksum:
        if len(remote.tag) == 64:
            return Checksum("SHA-256", remote.tag, hashlib.sha256())
        blob = hashlib.sha1(f"blob {remote.size}\0".encode(), usedforsecurity=False)
        return Checksum("Git hash", remote.tag, blob)

    def contents(self, max_entries: int) -> Contents:
        return self.retry_policy.retrying(lambda: self._listed(max_entries), self._url)

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except UserError:
            raise
        except RevisionNotFoundError:
            raise MissingError(f"{self._top} has no such revision. Check the address.") from None
        except HfHubHTTPError as error:
            status = error.response.status_code
            general = self.network.general_refusal(status, error.response.headers)
            raise general or self.refusal(self._url, status) from None
        except OfflineModeIsEnabled:
            raise UnreachableError(f"{self._url}: HF_HUB_OFFLINE is set. Unset it.") from None
        except (ValueError, LookupError, TypeError):
            raise UserError(
                f"{self._url}: {self.network.server} does not answer as Hugging Face does. "
                "Check the address and HF_ENDPOINT."
            ) from None
        except Exception as error:  # its HTTP library differs between its versions
            raise self.network.explained(error) from None

    def _listed(self, max_entries: int) -> Contents:
        with self._explaining():
            commit = self._api.repo_info(**self._repository, timeout=self._timeout).sha
            self._repository["revision"] = commit
            tree = partial(self._api.list_repo_tree, **self._repository)
            folder = ""
            # A level at a time, since a file cannot be listed, and a mistake gets a suggestion.
            for name in filter(None, self._path.split("/")):
                beside = {
                    basename(entry.path): entry for entry in tree(path_in_repo=folder or None)
                }
                folder = join(folder, name)
                is_file = isinstance(beside.get(name), RepoFile)
                if is_file and folder == self._path:
                    return as_file(name, _described(beside[name]))
                if is_file or name not in beside:
                    raise self._missing(name, beside.keys() - {name})
            below = tree(path_in_repo=folder or None, recursive=True)
            files = (_described(entry) for entry in below if isinstance(entry, RepoFile))
            listed = ((file.key[len(folder) :], file) for file in files)
            return as_folder(self._url, listed, max_entries)

    def _missing(self, name: str, neighbours: set[str]) -> MissingError:
        if match := re.match(r"(tree|blob|resolve)/[^/]+", self._path):
            remedy = f" Leave out {match[0]}, which is only in web addresses."
        else:
            remedy = did_you_mean(name, neighbours) or " Check the address."
        return MissingError(f"{self._url} does not exist.{remedy}")

    def refusal(self, address: str, status: int) -> Exception:
        return UserError(
            f"{address} does not exist, or is private or gated (HTTP {status}). Check the name, "
            "which for a dataset starts with hf://datasets/. For a private or gated one, set "
            "HF_TOKEN and accept any terms on its page."
        )


def _described(file: Any) -> RemoteObject:
    return RemoteObject(file.path, file.size, file.lfs.sha256 if file.lfs else file.blob_id)
