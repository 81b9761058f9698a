"""Where the workflow and profiles are: inside an installed package, or in the checkout."""

from pathlib import Path

# How `shardwise run` names the config to the Snakefile. Snakemake's own `--configfile` reads only
# UTF-8, and its path would pass through the shell of every scheduler.
CONFIG_VARIABLE = "SHARDWISE_CONFIG"
# The descriptor of a file with the plans, if `shardwise run` has checked the input already.
PLANS_VARIABLE = "SHARDWISE_PLANS"


def root() -> Path:
    package = Path(__file__).parents[1]
    return package / "bundled" if (package / "bundled").is_dir() else package.parent.parent


def snakefile() -> str:
    """The path of the Snakefile, for use in another workflow's `module` directive."""
    return str(root() / "Snakefile")


def survives_shells(path: Path) -> bool:
    """Snakemake puts its working directory in each cluster job's command, and quotes it weakly."""
    return not set(str(path)) & set("'\"`$\\\n")
