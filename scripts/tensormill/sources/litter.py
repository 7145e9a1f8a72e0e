"""Files that operating systems and editors leave among users' data."""

_FOLDERS = frozenset({"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information"})
_FILES = frozenset({".ds_store", "thumbs.db", "desktop.ini", ".gitkeep", ".snakemake_timestamp"})


def is_litter(path: str) -> bool:
    """Whether this path inside a dataset is, or lies in, such a leftover."""
    *folders, name = path.split("/")
    return (
        name.startswith("._")
        or name.lower() in _FILES
        or name in _FOLDERS
        or not _FOLDERS.isdisjoint(folders)
    )
