"""The `shardwise` command. Heavy imports wait until a subcommand needs them."""

import argparse
import os
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

from shardwise import runtime
from shardwise.errors import (
    EXIT_TRUSTED,
    EXIT_UNTRUSTED,
    GO_ON,
    InputError,
    OlderPlanError,
    ShardwiseError,
    exit_refused,
    explain,
)
from shardwise.workflow.drivers import launch


def main(argv: list[str] | None = None) -> int:
    parser = _parser()
    arguments, rest = parser.parse_known_args(argv)
    if rest and arguments.command not in (_run, _calibrate):
        parser.error(f"unrecognised arguments: {' '.join(rest)}")
    arguments.snakemake_flags = rest
    try:
        with exit_refused():
            return int(arguments.command(arguments))
    except (ShardwiseError, OSError, MemoryError) as error:
        status, cause = explain(error)
        print(f"error: {cause}", file=sys.stderr)
        return status
    except KeyboardInterrupt:
        print(f"Interrupted. {GO_ON}", file=sys.stderr)
        return 1


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="shardwise", description="Exact Bayesian posteriors from independent cluster jobs."
    )
    parser.add_argument("--version", action="version", version=version("shardwise"))
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    added = {}
    with_config = _run, _check, _calibrate, _loglike, _predict, _reweight, _report, _status
    for command in (*with_config, _plot, _init, _pack):
        name, text = command.__name__.removeprefix("_"), command.__doc__
        added[name] = commands.add_parser(name, help=text, description=text, allow_abbrev=False)
        added[name].set_defaults(command=command)
        if command in with_config:
            added[name].add_argument("config", type=Path, metavar="CONFIG")
    for name in ("run", "calibrate"):
        added[name].add_argument(
            "--profile", help="local (default), slurm, pbs, htcondor or a folder"
        )
    added["calibrate"].add_argument(
        "--fits", type=int, default=100, metavar="N", help="by default 100"
    )
    added["loglike"].add_argument("points", type=Path, metavar="POINTS.csv")
    added["loglike"].add_argument("out", type=Path, metavar="OUT.csv")
    added["predict"].add_argument("rows", metavar="ROWS", help="a table, which needs no outcome")
    added["predict"].add_argument("out", type=Path, metavar="OUT", help=".csv, or .nc for draws")
    added["predict"].add_argument("--draws", type=int, help="by default all")
    added["predict"].add_argument("--sites", nargs="+", help="by default all with a value per row")
    added["predict"].add_argument("--seed", type=int, default=1)
    added["reweight"].add_argument("out", type=Path, metavar="OUT.h5")
    added["reweight"].add_argument("--samples", type=int, default=5000, help="by default 5,000")
    added["reweight"].add_argument("--events", nargs="+", default=["*"], help="by default all")
    added["reweight"].add_argument("--seed", type=int, default=1)
    added["plot"].add_argument("out", type=Path, metavar="OUT.pdf")
    added["plot"].add_argument("results", nargs="+", metavar="[LABEL=]RESULT")
    added["init"].add_argument("folder", type=Path, nargs="?", default=Path(), metavar="FOLDER")
    added["pack"].add_argument("archive", type=Path, metavar="ARCHIVE.tar.gz")
    return parser


def _run(arguments: argparse.Namespace) -> int:
    """Run or resume an analysis. Other flags go to Snakemake."""
    config, profile, flags = arguments.config, arguments.profile, arguments.snakemake_flags
    if not profile and not flags:
        if (code := launch.run_unless_large(config)) is not None:
            return code
    elif not profile:
        from shardwise.io.config.loading import load_config

        if load_config(config).cluster.dask_scheduler:
            raise InputError("Snakemake's flags do not apply with `cluster.dask_scheduler`.")
    launch.become_snakemake(config, profile or "local", flags)


def _check(arguments: argparse.Namespace) -> int:
    """Read and validate the config, data and model. Run nothing."""
    from shardwise.io.config.loading import load_config
    from shardwise.workflow import status
    from shardwise.workflow.batch import Batch
    from shardwise.workflow.check import make_plans_apart

    config = load_config(arguments.config)
    batch = Batch(Path(config.output), make_plans_apart(config, keep=False))
    print(status.preview(batch))
    if config.cluster.dask_scheduler:  # otherwise the way of running is not known yet
        print(batch.notes("dask"), end="")
    return 0


def _calibrate(arguments: argparse.Namespace) -> int:
    """Fit data that the prior made, and test the truths' ranks. Other flags go to Snakemake."""
    environment = dict(os.environ)
    runtime.claim(cores=1, gpus=0)
    runtime.cache_compilation()
    from shardwise.io.config.loading import load_config
    from shardwise.workflow.calibration.study import Study

    study = Study.begin(load_config(arguments.config), arguments.fits)
    os.environ.clear()  # each job claims its own share of its machine
    os.environ.update(environment)
    given = arguments.profile or "local", arguments.snakemake_flags, "workflow/calibrate.smk"
    launch.become_snakemake(study.plan.output, *given)


def _loglike(arguments: argparse.Namespace) -> int:
    """Add the full log-likelihood to a table of parameter values."""
    runtime.claim(cores=1)
    from shardwise.io.config.loading import load_config
    from shardwise.models import storable
    from shardwise.workflow import ownership
    from shardwise.workflow.check import make_plan
    from shardwise.workflow.loglike import write_log_likelihood
    from shardwise.workflow.plan import store_folder

    config = load_config(arguments.config)
    if config.analyses:
        raise InputError(f"{arguments.config}: `loglike` takes one model. Remove `analyses`.")
    if not config.gw:  # the points give the effects too
        as_written = config.effects.model_copy(update={"method": "global"})
        config = config.model_copy(update={"effects": as_written, "loo": False})
    with tempfile.TemporaryDirectory() as scratch:
        plan = make_plan(config, stores=[Path(scratch), store_folder(Path(config.output))])
        storable.require_distinct_columns(plan.description)
        inputs = [arguments.config, arguments.points, *plan.description.files]
        header = b"log_likelihood(,variance,selection)?"
        ownership.require_replaceable(arguments.out, header, list(map(str, inputs)))
        write_log_likelihood(plan, arguments.points, arguments.out)
    for word, lines in (("Warning", plan.description.warnings), ("Note", plan.description.notes)):
        for line in lines:
            print(f"{word}: {line}", file=sys.stderr)
    return 0


def _predict(arguments: argparse.Namespace) -> int:
    """Predict for new rows from a finished fit. CONFIG may be the output folder."""
    runtime.claim(cores=1)
    from shardwise.api import predict
    from shardwise.api.result import load
    from shardwise.io import storage
    from shardwise.io.config.loading import resolve_files
    from shardwise.workflow import ownership, stale

    result, out = load(_output_of(arguments.config)), arguments.out
    if not arguments.config.is_dir():
        stale.require_same_fit(arguments.config, result.summary)
    files = resolve_files("ROWS", [arguments.rows], "shardwise predict")
    if out.suffix not in (".csv", ".nc"):
        raise InputError(f"{out}: name a .csv file for summaries, or a .nc file for all draws.")
    ownership.require_replaceable(out, predict.HEADER_END, files)
    given = {key: getattr(arguments, key) for key in ("draws", "sites", "seed")}
    found = predict.pieces(result, None, files, **given)
    with storage.atomic(out, shared=True) as scratch:
        (predict.write_draws if out.suffix == ".nc" else predict.write_summaries)(found, scratch)
    return _like_the_fit(result.reasons)


def _reweight(arguments: argparse.Namespace) -> int:
    """Write each event's samples under a fitted GW population. CONFIG may be the output folder."""
    runtime.claim(cores=1)
    runtime.cache_compilation()
    from shardwise.workflow import reweight

    given = arguments.out, arguments.events, arguments.samples, arguments.seed
    summary, text = reweight.write(_output_of(arguments.config), *given)
    print(text)
    return _like_the_fit(summary["reasons"])


def _like_the_fit(reasons: list[str]) -> int:
    if reasons:
        print(f"NOT TRUSTED, like the fit: {' '.join(reasons)}", file=sys.stderr)
    return EXIT_UNTRUSTED if reasons else EXIT_TRUSTED


def _plot(arguments: argparse.Namespace) -> int:
    """Overlay the distributions of GW results: output folders, or popsummary files."""
    from shardwise.io import storage
    from shardwise.products.gw.overlay import overlay
    from shardwise.products.style import own_style, save_pdf
    from shardwise.workflow import ownership

    results: dict[str, Path] = {}
    for word in arguments.results:
        label, _, place = ("", "", word) if Path(word).exists() else word.rpartition("=")
        if results.setdefault(label or place, Path(place)) != Path(place):
            raise InputError(f"Two results have the label '{label}'. Change one.")
    if arguments.out.suffix != ".pdf":
        raise InputError(f"{arguments.out}: name the .pdf file to write first, then the results.")
    ownership.require_replaceable(arguments.out, b"", map(str, results.values()))
    with own_style():
        figure, notes = overlay(results)
        with storage.atomic(arguments.out, shared=True) as scratch:
            save_pdf([figure], scratch)
    print(*notes, sep="\n")
    return 0


def _report(arguments: argparse.Namespace) -> int:
    """Write the report, figures and tables of a finished run again. CONFIG may be its folder."""
    runtime.claim(cores=1)
    from shardwise.workflow import folder
    from shardwise.workflow.stages import products

    output = _output_of(arguments.config)
    if folder.is_locked(output):
        raise InputError(f"{output}: a run is using this folder. Wait for it.")
    names = [str(path.relative_to(output)) for path in products.write_again(output)]
    print(f"Products: {output} ({', '.join(names)})")
    return 0


def _output_of(given: Path) -> Path:
    from shardwise.io.config.loading import output_folder
    from shardwise.io.config.yaml_file import read_yaml

    if given.is_dir():
        return given
    return output_folder(read_yaml(given), given.absolute().parent, str(given))


def _status(arguments: argparse.Namespace) -> int:
    """Show how far a run has come, and why any job failed. CONFIG may be the output folder."""
    from shardwise.models.analysis import work_folder
    from shardwise.workflow import stale, status
    from shardwise.workflow.batch import Batch

    output = _output_of(arguments.config)

    def verdict_or(line: str) -> list[str]:
        return status.verdict_lines(output) if (output / "summary.json").exists() else [line]

    if work_folder(output).exists() and not os.access(work_folder(output), os.R_OK | os.X_OK):
        lines = verdict_or("It has not finished.")
        print(f"Only its owner can see the work in {output}.", *lines, sep="\n")
        return 0
    if not Batch.is_stored(output):
        print(f"No run has started in {output}.")
        return 0
    try:
        batch = Batch.load(output)
        given = None if arguments.config.is_dir() else arguments.config
        print(status.overview(batch, stale.change(batch, given)))
    except OlderPlanError as older:
        print(older, *verdict_or("Run it again to start afresh."), sep="\n")
    return 0


def _pack(arguments: argparse.Namespace) -> int:
    """Write this Python and its packages to an archive, for nodes that share no disk."""
    from shardwise.workflow.transfer.environment import pack

    left_out = pack(arguments.archive)
    size = arguments.archive.stat().st_size / 2**20
    print(f"Wrote {arguments.archive} ({size:,.0f} MB). Name it as `cluster.environment`.")
    if left_out:
        print(f"Left out, as they are installed as editable: {', '.join(left_out)}")
    return 0


def _init(arguments: argparse.Namespace) -> int:
    """Write a commented starter config, model and table."""
    from shardwise.workflow.starter import write_starter

    print(f"Wrote a starter analysis. Try: shardwise run {write_starter(arguments.folder)}")
    return 0
