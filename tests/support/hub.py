"""The part of Hugging Face's API that lists and serves one repository's files."""

import hashlib
import json
import os
import re
from urllib.parse import quote

from support.web import Answer, file_answer

TOKEN = "hf_dummy"
_LFS_BYTES = 1000


def hub_environment(endpoint):
    """Keeps the client from the real hub, and from the user's own token."""
    return {
        "HF_ENDPOINT": endpoint,
        "HF_TOKEN": TOKEN,
        "HF_HOME": os.path.abspath("hf-home"),
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_HUB_OFFLINE": "0",
    }


class Hub:
    """An `answer` for support.web.serving. `store` is one for the server of the large files."""

    def __init__(self, name, files):
        self._name, self._commits, self.revisions = name, {}, {}
        self.store_url = ""
        self.commit(files)

    def commit(self, files, revision="main"):
        commit = hashlib.sha1(repr(files).encode()).hexdigest()
        self._commits[commit] = files
        self.revisions |= {revision: commit, commit: commit}

    def forget(self, commit):
        """As when a repository's history is rewritten."""
        del self.revisions[commit]

    def store(self, request):
        _, _, commit, path = request.path.split("/", 3)
        return file_answer(request, self._commits[commit][path])

    def __call__(self, request):
        if request.path.startswith("/store/"):
            return self.store(request)
        api = self._name if self._name.count("/") == 2 else f"models/{self._name}"
        route = rf"/(?:api/{api}/(revision|tree)|{self._name}/resolve)/(refs/pr/\d+|[^/]+)/?(.*)"
        path = request.path
        if path == f"/api/{api}":
            path += "/revision/main"
        asked = re.fullmatch(route, path)
        if not asked or request.headers["Authorization"] != f"Bearer {TOKEN}":
            return Answer(401, headers={"x-error-code": "RepoNotFound"})
        question, revision, path = asked.groups()
        if not (commit := self.revisions.get(revision)):
            return Answer(404, headers={"x-error-code": "RevisionNotFound"})
        files = self._commits[commit]
        if question == "revision":
            return Answer(200, json.dumps({"id": self._name, "sha": commit}).encode())
        if question == "tree":
            entries = _tree(files, path, "recursive=true" in request.target.lower())
            return Answer(200, json.dumps(entries).encode())
        if path not in files:
            return Answer(404, headers={"x-error-code": "EntryNotFound", "x-repo-commit": commit})
        if len(files[path]) < _LFS_BYTES:
            answer = file_answer(request, files[path])
        else:
            answer = Answer(302)
            answer.headers["location"] = f"{self.store_url}/store/{commit}/{quote(path)}"
            answer.headers["x-linked-etag"] = f'"{hashlib.sha256(files[path]).hexdigest()}"'
            answer.headers["x-linked-size"] = len(files[path])
        answer.headers["x-repo-commit"] = commit
        if request.method == "HEAD":
            answer.headers["content-length"] = len(answer.body)
            answer.body = b""
        return answer


def _tree(files, folder, recursive):
    entries = {}
    for path, data in files.items():
        blob = hashlib.sha1(b"blob %d\0%b" % (len(data), data)).hexdigest()
        entries[path] = {"type": "file", "path": path, "size": len(data), "oid": blob}
        if len(data) >= _LFS_BYTES:
            lfs = {"oid": hashlib.sha256(data).hexdigest(), "size": len(data), "pointerSize": 130}
            entries[path] |= {"oid": "0" * 40, "lfs": lfs}
        while path := os.path.dirname(path):
            entries[path] = {"type": "directory", "path": path, "oid": "0" * 40}
    below = [one for path, one in entries.items() if not folder or path.startswith(f"{folder}/")]
    return [one for one in below if recursive or os.path.dirname(one["path"]) == folder]
