"""Keeping the C library's allocator from working against a job."""

_LARGE_BLOCK = 30 << 20  # glibc's bar rises no higher than 32 MiB


def keep_freed_memory() -> None:
    """glibc gives large blocks back to the system as they are freed, and faults them in again for
    the next image or tensor. Freeing one larger block, which is never touched, raises its bar."""
    bytes(_LARGE_BLOCK)
