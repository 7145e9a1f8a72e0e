"""The exceptions that users are meant to see."""

import errno
from collections.abc import Sequence

_REMEDIES = {
    errno.ENOSPC: "Free some space, or work on a larger disk.",
    errno.EDQUOT: "Free some of your quota, or work on another disk.",
    errno.EACCES: "Check its permissions.",
    errno.EROFS: "Work in a folder that can be written.",
}


class UserError(Exception):
    """A problem that the user can mend. It is printed with no traceback.

    The message names the file, the cause and the remedy. `items` lists the culprits, a line each,
    where there are several.
    """

    def __init__(self, message: str, items: Sequence[str] = ()) -> None:
        super().__init__(message, tuple(items))  # both in args, so that it survives pickling
        self.message = message
        self.items = tuple(items)

    def __str__(self) -> str:
        return "\n  ".join((self.message, *self.items))

    @classmethod
    def from_os_error(cls, error: OSError) -> "UserError":
        where = f"{error.filename}: " if error.filename else ""
        remedy = _REMEDIES.get(error.errno or 0, "Check the path and the disk, then run again.")
        return cls(f"{where}{error.strerror or error}. {remedy}")


class UnusableSampleError(Exception):
    """Why one sample cannot be exported. It is recorded, and the others go on."""
