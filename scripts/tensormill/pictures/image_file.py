"""Reading an image's bytes, or saying why that cannot be done."""

import os
import stat

from tensormill.core.file_states import exact_state_of
from tensormill.core.small_files import read_whole
from tensormill.pictures.decode import read_header
from tensormill.pictures.limits import UnusableImageError

_READ_UNSEEN_BYTES = 50 * 10**6  # a larger file must first show the header of an allowed image
_NO_FILE = "a broken link, or not a regular file"


def read_image(path: str, max_pixels: int) -> tuple[bytes, str]:
    """Also the file's state. That is taken first, so that an edit during the read shows later."""
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise UnusableImageError(_NO_FILE)
        if status.st_size > _READ_UNSEEN_BYTES:
            with open(path, "rb") as file:
                read_header(file, max_pixels)
        return read_whole(path, status.st_size), exact_state_of(status)
    except OSError as error:
        cause = f"cannot be read ({error.strerror})" if os.path.exists(path) else _NO_FILE
        raise UnusableImageError(cause) from None
