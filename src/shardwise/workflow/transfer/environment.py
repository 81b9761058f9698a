"""This Python and its packages as an archive, which runs wherever it is unpacked."""

import io
import json
import os
import shlex
import site
import sys
import sysconfig
import tarfile
from collections.abc import Iterator
from importlib.metadata import distributions, version
from pathlib import Path

from shardwise.errors import InputError
from shardwise.io import storage
from shardwise.io.config import Cluster

_RECORD = "shardwise-environment.json"
_PACKAGES = "shardwise", "jax", "jaxlib", "numpyro", "flowjax", "numpy", "scipy"
_SUFFIXES = ".tar.gz", ".tar"
_SITE = Path(f"lib/python{sys.version_info.major}.{sys.version_info.minor}/site-packages")
_UNPACKED_PER_BYTE, _USUAL_BYTES = 4, 2**30
_UNPACK = """\
env=$PWD/environment
[ -d "$env" ] || {{ mkdir -p unpacked && tar -xf {} -C unpacked && mv unpacked "$env"; }} ||
  fail 'the archive that `cluster.environment` names could not be unpacked.'
python=$env/bin/python
export PATH=$env/bin:$PATH LD_LIBRARY_PATH=$env/lib${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}
export PYTHONPATH=$(echo "$env"/lib/python3.??/site-packages)"""


def pack(archive: Path) -> list[str]:
    """Returns the packages that were left out, because their code is not in the environment."""
    if not archive.name.endswith(_SUFFIXES):
        raise InputError(f"{archive}: name a .tar.gz file, or a .tar file for no compression.")
    if os.path.lexists(archive) and not _recorded(archive):
        raise InputError(f"{archive} exists, and this command did not write it. Name a new file.")
    storage.require_writable(archive.absolute().parent, "Name a file in another folder.")
    files = dict(_files())
    record = json.dumps({"format_version": storage.FORMAT_VERSION} | versions()).encode()
    first = tarfile.TarInfo(_RECORD)
    first.size = len(record)
    with (
        storage.atomic(archive, shared=True) as scratch,
        tarfile.open(scratch, "w:gz", compresslevel=1)
        if archive.suffix == ".gz"
        else tarfile.open(scratch, "w") as packed,
    ):
        packed.addfile(first, io.BytesIO(record))
        for name, path in files.items():
            is_alias = path.is_symlink() and files.get(name.parent / path.readlink())
            packed.add(path if is_alias else path.resolve(), str(name))
    origins = {
        one.name: json.loads(one.read_text("direct_url.json") or "{}") for one in distributions()
    }
    editable = {name for name, one in origins.items() if one.get("dir_info", {}).get("editable")}
    return sorted(editable - {"shardwise"})


def require_usable(cluster: Cluster) -> None:
    """Before any job is submitted. What is named by a URL is known only to the nodes."""
    for key in ("environment", "container"):
        if (name := getattr(cluster, key)) and "://" not in name and not Path(name).exists():
            advice = f"Make it with `shardwise pack {Path(name).name}`."
            raise InputError(
                f"`cluster.{key}`: {name} does not exist. "
                + (advice if name.endswith(_SUFFIXES) else "Check the path.")
            )
    if not cluster.environment or "://" in cluster.environment:
        return
    path = Path(cluster.environment)
    if not ((path / "bin/python").exists() if path.is_dir() else tarfile.is_tarfile(path)):
        raise InputError(
            f"`cluster.environment`: {path} is neither an archive from `shardwise pack`, nor a "
            "folder with bin/python. Name an image as `cluster.container`."
        )
    if (found := _recorded(path)) and (problem := difference(versions(), found)):
        raise InputError(f"`cluster.environment`: {path} {problem}")


def for_job(name: str | None, folder: Path) -> tuple[str, list[str]]:
    """Shell code that sets `python`, and what has to be sent from `folder` for that."""
    if not name:
        return "python=python3", []
    if "://" in name:
        return _UNPACK.format(shlex.quote(name.rpartition("/")[2])), [name]
    if Path(name).is_dir():
        return f"python={shlex.quote(name)}/bin/python", []
    (folder / "archive").symlink_to(name)
    return _UNPACK.format("archive"), ["archive"]


def bytes_on_node(name: str | None) -> int:
    if not name or Path(name).is_dir():
        return 0
    packed = _USUAL_BYTES if "://" in name else Path(name).stat().st_size
    return packed * (1 + (2 if name.endswith(".tar") else _UNPACKED_PER_BYTE))


def versions() -> dict[str, str]:
    """Of the packages that decide the draws."""
    return {name: version(name) for name in _PACKAGES}


def difference(checked: dict[str, str], found: dict[str, str]) -> str:
    for name in (name for name in _PACKAGES if checked[name] != found.get(name)):
        return (
            f"has {name} {found.get(name)}, and the run was started with {checked[name]}. "
            "Start it from the same environment, or run `shardwise pack` again."
        )
    return ""


def _recorded(archive: Path) -> dict[str, str]:
    """The versions in an archive that `pack` wrote, and else nothing."""
    if not (archive.is_file() and tarfile.is_tarfile(archive)):
        return {}
    with tarfile.open(archive) as packed:
        first = packed.next()
        file = packed.extractfile(first) if first and first.name == _RECORD else None
        return json.load(file) if file else {}


def _files() -> Iterator[tuple[Path, Path]]:
    """Each name in the archive, with its file. Of two with one name, the later counts."""
    base, library = Path(sys.base_prefix), Path(sysconfig.get_path("stdlib"))
    yield Path("bin/python"), Path(sys.executable).resolve()
    # A Python of the system shares its folder with all the system's libraries.
    shared = "libpython3*.so*" if base in (Path("/usr"), Path("/usr/local")) else "*.so*"
    for path in Path(sysconfig.get_config_var("LIBDIR")).glob(shared):
        if path.is_file():
            yield Path("lib", path.name), path
    unused = {"site-packages", "dist-packages", "test", "idlelib"}
    for path in library.iterdir():
        if path.name not in unused and not path.name.startswith("config-"):
            yield from _tree(path.relative_to(base), path)
    places = {*site.getsitepackages(), site.getusersitepackages()}
    for place in reversed([Path(one) for one in sys.path if one in places]):
        yield from _tree(_SITE, place)
    yield from _tree(_SITE / "shardwise", Path(__file__).parents[2])  # as in a checkout


def _tree(name: Path, path: Path) -> Iterator[tuple[Path, Path]]:
    if path.is_file():
        yield name, path
    elif path.is_dir():
        for inner in sorted(path.iterdir()):
            yield from _tree(name / inner.name, inner)
