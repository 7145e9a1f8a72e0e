"""Files that operating systems and tools leave among users' data."""

PRIVATE = ".tensormill"  # our records and unfinished work, in every folder that we write to
_FOLDERS = frozenset({"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", PRIVATE})
_FILES = frozenset({".ds_store", "thumbs.db", "desktop.ini", ".gitkeep", ".snakemake_timestamp"})


def is_junk(path: str) -> bool:
    """Whether this path inside a dataset is, or lies in, such a leftover."""
    *folders, name = path.split("/")
    return (
        name.startswith("._")
        or name.lower() in _FILES
        or name in _FOLDERS
        or not _FOLDERS.isdisjoint(folders)
    )


def why_hidden(path: str) -> str | None:
    """Why a file, or a folder with a slash at its end, is no part of a dataset."""
    if is_junk(path):
        return "system file"
    # .ipynb_checkpoints holds copies of images, and would become a class.
    if "/." in f"/{path.rpartition('/')[0]}":
        return "in a hidden folder"
    return None
