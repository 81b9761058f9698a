"""Notes on settings that were given, and that the run at hand has no use for."""

from collections.abc import Iterator

from shardwise.io.config import Config, Section

type Rules = list[tuple[bool, str, str]]
"""A condition, the keys that then do nothing, and the reason."""

_CHAINS = (
    "refinement.chains refinement.warmup refinement.local refinement.target_acceptance "
    "refinement.initial_values"
)
_QUEUE = "cluster.account cluster.partition cluster.minutes"


def by_analysis(
    config: Config, is_large: bool = False, refiner: str = "importance", sampler: str = "hmc"
) -> list[str]:
    """`refiner` and `sampler` are what `auto` means for this model."""
    each, restarted = config.mode == "each", bool(config.start_from)
    rules = [
        (
            each and not config.population,
            "target_ess max_rounds draws_per_round shard_prior combiner refinement "
            "cluster.tasks cluster.rounds",
            "independent fits are neither merged nor refined. `sampling` sets their length",
        ),
        (
            restarted,
            "shard_prior combiner" + ("" if each else " sampler sampling"),
            "`start_from` takes the place of sampling and merging the shards",
        ),
        (
            config.sampler == "auto" and sampler == "smc",
            "sampling",
            "the shards are sampled by SMC, which has no chains. Set `sampler` to use chains",
        ),
        (config.sampler != "flow", "sampling.local", "it is for `sampler: flow`"),
        (
            config.sampler == "flow" and config.sampling.local == "mala",
            "sampling.max_tree_depth",
            "`sampling.local: mala` takes single steps",
        ),
        (
            config.refinement.method == "importance"
            or (
                config.refinement.method == "auto"
                and bool(config.gw or config.population)
                and refiner == "importance"
            ),
            _CHAINS,
            "refinement is by importance sampling, not `refinement.method: hmc` or `flow`",
        ),
        (
            config.refinement.method == "auto" and not is_large and refiner != "chains",
            _CHAINS,
            "refinement is by importance sampling, unless that stalls and chains take over",
        ),
        (bool(config.gw), "loo", "events are always cross-validated"),
        (each or bool(config.gw), "effects subsample", "it is for a joint fit of a NumPyro model"),
        (
            config.sampler == "auto" and sampler == "laplace",
            "sampling.warmup sampling.max_tree_depth sampling.target_acceptance",
            "each shard only climbs to its modes. Set `sampler` to use chains",
        ),
        (each, "loo", "only a joint fit is cross-validated"),
        (is_large, "combiner", "so many parameters are merged one by one"),
        (config.cluster.rounds == "queued", "cluster.tasks", "each shard has its own jobs"),
        (config.shards == 1, "stratify_by shard_prior", "there is one shard"),
    ]
    return _notes(list(_given(config)), rules)


def by_driver(config: Config, driver: str) -> list[str]:
    """`driver` is `python`, `dask`, or the name of Snakemake's executor."""
    # Without `shards`, the memory still sets their number.
    queue = f"{_QUEUE} cluster.memory_mb" if config.shards else _QUEUE
    job = f"{queue} cluster.cores cluster.gpus cluster.tasks"
    rules = [
        (driver == "python", job, "every stage runs in this Python process"),
        (
            driver == "dask",
            f"{job} cluster.rounds",
            "Dask's workers run the jobs, with what they were started with",
        ),
        (
            driver == "local",
            queue,
            "the jobs run on this machine. `--profile` sends them to a queue",
        ),
        (
            driver == "htcondor",
            "cluster.partition cluster.minutes",
            "the HTCondor profile asks for no queue and no time",
        ),
        (
            driver not in ("python", "dask"),
            "cluster.dask_scheduler",
            "Snakemake runs the jobs. `shardwise run` without `--profile` uses Dask",
        ),
        (
            driver != "htcondor",
            "cluster.accounting_user cluster.environment cluster.container cluster.files",
            "the jobs do not go to HTCondor",
        ),
        (not config.cluster.account, "cluster.accounting_user", "there is no `cluster.account`"),
        (
            not config.cluster.sends_files,
            "cluster.files",
            "files are sent only with `cluster.environment` or `container`",
        ),
        (driver != "dask", "cluster.wait_minutes", "it is for Dask's workers"),
    ]
    given = config.cluster.model_dump(exclude_defaults=True)
    notes = _notes([f"cluster.{key}" for key in given], rules)
    if given.get("tasks", 1) > 1 and driver not in ("python", "dask", "local", "slurm"):
        notes.append(
            "`cluster.tasks` share one node here, and its cores. Only Slurm gives several."
        )
    return notes


def _notes(left: list[str], rules: Rules) -> list[str]:
    """A key is named once, with the first reason that holds."""
    notes = []
    for holds, keys, reason in rules:
        idle = [key for key in left if holds and {key, key.partition(".")[0]} & set(keys.split())]
        left = [key for key in left if key not in idle]
        if idle:
            listed = ", ".join(f"`{key}`" for key in idle)
            notes.append(f"{listed} {'have' if idle[1:] else 'has'} no effect here: {reason}.")
    return notes


def _given(section: Section, prefix: str = "") -> Iterator[str]:
    for key, value in section:
        if isinstance(value, Section):
            yield from _given(value, f"{prefix}{key}.")
        elif key in section.model_fields_set:
            yield prefix + key
