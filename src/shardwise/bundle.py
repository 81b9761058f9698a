"""Where the workflow and profiles are: inside an installed package, or in the checkout."""

from pathlib import Path


def root() -> Path:
    package = Path(__file__).parent
    return package / "bundled" if (package / "bundled").is_dir() else package.parent.parent


def snakefile() -> str:
    """The path of the Snakefile, for use in another workflow's `module` directive."""
    return str(root() / "Snakefile")
