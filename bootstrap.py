"""Set shardwise up in .venv from the lock file, with nothing but Python and pip.

python3 bootstrap.py example   # then fit the built-in simulated catalogue
python3 bootstrap.py test      # then run the tests; further arguments go to pytest
python3 bootstrap.py           # only set up
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).absolute().parent
TOOLS, ENVIRONMENT = ROOT / ".bootstrap", ROOT / ".venv"


def suitable_python():
    """Python 3.12 or later: this one, one of pyenv's, or whichever uv can find or download."""
    if sys.version_info >= (3, 12):  # noqa: UP036
        return sys.executable
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    return str(min(pyenv.glob("versions/3.1[2-9]*/bin/python"), default=">=3.12"))


def main(task="install", *arguments):
    tasks = {
        "install": None,
        "example": ["shardwise", "run", "config/example.yaml", "--cores", "all"],
        "test": ["pytest", "--numprocesses=3", "--dist=loadfile", "--no-loadscope-reorder"],
    }
    if task not in tasks:
        return __doc__
    if not (TOOLS / "bin/uv").exists():
        venv.create(TOOLS, with_pip=True)
        subprocess.run([TOOLS / "bin/python", "-m", "pip", "install", "-q", "uv"], check=True)
    print("Installing into .venv ...", flush=True)
    wanted = ["--all-extras", "--no-extra=cuda"] if task == "test" else ["--no-dev"]
    sync = [TOOLS / "bin/uv", "sync", "--quiet", "--frozen", "--inexact", *wanted]
    python = [] if ENVIRONMENT.exists() else ["--python", suitable_python()]
    environment = dict(os.environ, PATH=f"{ENVIRONMENT / 'bin'}{os.pathsep}{os.environ['PATH']}")
    environment.pop("VIRTUAL_ENV", None)
    subprocess.run([*sync, *python], cwd=ROOT, env=environment, check=True)
    if tasks[task] is None:
        print("Done. Activate it with: source .venv/bin/activate")
        return 0
    return subprocess.run([*tasks[task], *arguments], cwd=ROOT, env=environment).returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
