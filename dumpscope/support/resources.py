from contextlib import suppress
from pathlib import Path

PACKAGE_PARENT = Path(__file__).resolve().parents[2]


def resource_folder(name: str) -> Path:
    """`templates`, `static` or `samples`: inside the installed package, or at the top of a checkout."""
    package = Path(__file__).resolve().parents[1]
    return package / name if (package / name).is_dir() else package.parent / name


def cache_folder(name: str) -> Path:
    """In the user's own cache. A user with no home, as in some containers, has none: that raises OSError."""
    import platformdirs

    with suppress(RuntimeError):
        # Older releases of platformdirs give a relative path then, which would lead among the user's dumps.
        if (folder := platformdirs.user_cache_path("dumpscope", appauthor=False)).is_absolute():
            return folder / name
    raise FileNotFoundError("there is no cache folder")
