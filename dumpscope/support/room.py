"""Under `ulimit`, some things fail in ways that cannot be caught. So their room is looked for beforehand."""

import mmap


def has_room(size: int) -> bool:
    """Whether so much more memory of our own could be had. Asking uses none."""
    try:
        mmap.mmap(-1, size, access=mmap.ACCESS_COPY).close()
    except (OSError, MemoryError):
        return False
    return True
