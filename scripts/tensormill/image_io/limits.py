"""How large one image may be."""

from tensormill.core.errors import UnusableSampleError

# Near Pillow's own limit. It holds after resizing too, where a thin image can grow enormously.
DEFAULT_MAX_PIXELS = 180_000_000


class UnusableImageError(UnusableSampleError):
    """Why one image cannot be used."""


def require_within(width: int, height: int, max_pixels: int, when: str = "") -> None:
    if width * height > max_pixels:
        raise UnusableImageError(
            f"{width}x{height}{when} is over limits.image_pixels ({max_pixels:,})"
        )
