"""The top-level keys, and those of the samplers and the cluster."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from shardwise import limits
from shardwise.io.config.base import AUTO, Count, Names, Section
from shardwise.io.config.gw import GravitationalWaves, Prior
from shardwise.io.config.tables import Argument, Effects


def _as_prior(value: Any) -> Any:
    return value if isinstance(value, dict) else {"fixed": value}


def _as_argument(value: Any) -> Any:
    return {"column": value} if isinstance(value, str) else value


class _Chains(Section):
    target_acceptance: float | None = Field(None, ge=0.1, le=0.999)
    """What the step size is tuned to. By default 0.8, 0.57 for MALA, and 0.6 in GW refinement."""
    initial_values: dict[str, Any] = {}
    """Where the chains start, for some or all of a NumPyro model's parameters, by name."""


class Sampling(_Chains):
    chains: Count | None = Field(None, ge=1, le=256)
    """Chains per shard or dataset. By default 16; for NUTS 4 to 8, and 2 on a GW model."""
    warmup: Count | None = Field(None, ge=10, le=1_000_000)
    """Warm-up iterations per chain. By default from the cost; 500 for the flow and in `each` mode."""  # noqa: E501
    draws: Count | None = Field(None, ge=10, le=1_000_000)
    """Kept draws per chain. By default from the cost; 1,000 in `each` mode."""
    max_tree_depth: Count | None = Field(None, ge=1, le=15)
    """The base-2 logarithm of the most steps in a trajectory. By default 3 to 7; 10 in `each` mode."""  # noqa: E501
    local: Literal["hmc", "mala"] | None = None
    """The local step of `sampler: flow`. By default `hmc`."""


class Refinement(_Chains):
    method: Literal["auto", "importance", "hmc", "flow"] = "auto"
    """Importance sampling; chains on all the data; or chains with jumps from a flow. `auto` begins with the first, and turns to chains where it stalls."""  # noqa: E501
    chains: Count | None = Field(None, ge=2, le=4096)
    """By default 16 to 64, from the cost; 32 for `flow`."""
    warmup: Count | None = Field(None, ge=100, le=1_000_000)
    """Warm-up steps per chain. By default 200, or 120 on a large table; 1,000 with jumps."""
    local: Literal["hmc", "mala"] = "hmc"
    """The chains' local step."""


class Cluster(Section):
    account: str | None = Field(None, pattern=r"^[\w.@:+-]+$")
    """The account to charge. On HTCondor, the accounting group."""
    accounting_user: str | None = Field(None, pattern=r"^[\w.@+-]+$")
    """On HTCondor, whom `account` is charged for, such as `albert.einstein`. By default your login name."""  # noqa: E501
    partition: str | None = Field(None, pattern=r"^[\w.@:,+-]+$")
    """The partition or queue."""
    cores: Count | None = Field(None, ge=1, le=256)
    """Cores per job or task. By default 2 to sample, and from the measured cost to refine."""
    gpus: Count = Field(0, ge=0, le=16)
    """GPUs per job or task."""
    tasks: Count | None = Field(None, ge=1, le=1024)
    """Processes of the refinement job, which split the shards. By default as many as the data need."""  # noqa: E501
    rounds: Literal["one_job", "queued"] = "one_job"
    """`queued` makes each round of importance sampling a wave of short jobs."""
    memory_mb: Count | None = Field(None, ge=100)
    """Memory per job or task. By default estimated from the data's size, and doubled at a retry."""
    minutes: Count | None = Field(None, ge=1)
    """Time per job. By default estimated from the measured cost, and doubled at a retry."""
    environment: str | None = None
    """For HTCondor without a shared disk: the path or URL of an archive from `shardwise pack`, or an environment's folder that the nodes see."""  # noqa: E501
    container: str | None = Field(None, pattern=r"^[^\n$]+$")
    """For HTCondor without a shared disk: an image to run in. Without `environment`, its `python3` must have shardwise."""  # noqa: E501
    files: Names | None = None
    """Other files or folders that the model reads, to send with each job when there is no shared disk."""  # noqa: E501
    dask_scheduler: str | None = None
    """Address of a Dask scheduler. `shardwise run` then uses its workers, not Snakemake."""
    wait_minutes: float | None = Field(None, gt=0)
    """How long Dask may have no worker. By default a day at first, and 10 minutes once all have left."""  # noqa: E501

    @property
    def sends_files(self) -> bool:
        return bool(self.environment or self.container)


class Config(Section):
    output: str
    """The folder for results and intermediate files."""
    seed: Count = Field(1, ge=0, lt=2**53)
    """All sampling derives from this."""
    shards: Annotated[Count | None, AUTO] = Field(None, ge=1, le=limits.MAX_SHARDS)
    """Number of shards (in `each` mode, of jobs). The default, `auto`, is 4 (1 for a model with an ODE solver), or as many more as keep a job within `cluster.memory_mb` (else 2 GB)."""  # noqa: E501
    target_ess: Count = Field(2000, ge=100, le=limits.MAX_TARGET_ESS)
    """Refinement goes on until the effective sample size reaches this, for every parameter."""
    max_rounds: Count = Field(20, ge=1, le=200)
    """Refinement stops after this many rounds, trusted or not."""
    draws_per_round: Count | None = Field(None, ge=200, le=2_000_000)
    """Likelihood evaluations per round. By default sized from the last round's efficiency."""
    model: str | None = None
    """A NumPyro model, as `file.py:function`."""
    data: Names | None = None
    """The table: a file in any format of tables.md, a folder of Parquet files, a glob or a list."""
    arguments: dict[str, Annotated[Argument, BeforeValidator(_as_argument)]] = {}
    """Where the model's arguments come from. By default each is the column of its name."""
    group_by: str | None = None
    """A column whose groups each stay in one shard (in `each` mode, are each one dataset)."""
    stratify_by: str | None = None
    """A column whose values are each spread evenly over the shards."""
    check_totals: bool = True
    """Whether to refuse a row that seems to hold the totals of others. `false` says that every row is an observation."""  # noqa: E501
    mode: Literal["joint", "each"] = "joint"
    """`each` fits every group, or every file, on its own."""
    population: str | None = None
    """With `mode: each`, a NumPyro population model over the fits, as `file.py:function`."""
    gw: GravitationalWaves | None = None
    """A gravitational-wave population model, in place of `model` and `data`."""
    priors: dict[str, Annotated[Prior, BeforeValidator(_as_prior)]] = {}
    """Priors of a GW model's parameters, where they differ from the defaults."""
    constraints: Names = []
    """Inequalities between a GW model's parameters, such as `mpp_1 + 5 < mpp_2`."""
    analyses: dict[str, dict[str, Any] | None] = {}
    """A batch of analyses to compare: each name with the keys that it changes."""
    reweight: bool = True
    """Whether a GW analysis that differs from an earlier one of its batch only in priors, a cut or a few events starts from that one's draws."""  # noqa: E501
    effects: Effects = Effects()
    """How a NumPyro model's group effects are fitted and stored."""
    subsample: bool = True
    """Whether a corrected subsample may stand for a large table, where its error on all rows is measured to be negligible."""  # noqa: E501
    loo: bool | Literal["groups"] | None = None
    """Whether to cross-validate a table's rows, leaving out one at a time. By default up to 100,000 rows. `groups` leaves out a group at a time."""  # noqa: E501
    products: bool = True
    """Whether to write the report, figures and tables after the posterior. `shardwise report` can write them later."""  # noqa: E501
    named_dims: bool = True
    """Name the axes of a NumPyro model's parameters by their plates, and label them by the categories that index them."""  # noqa: E501
    dims: dict[str, Names] = {}
    """For a site, the names of its axes. One that is named as a column of categories gets its labels."""  # noqa: E501
    coords: dict[str, list[str]] = {}
    """For such a name, the labels along it."""
    start_from: str | None = None
    """The output folder of a finished run of the same model, to start from in place of sampling."""
    sampler: Literal["auto", "hmc", "nuts", "flow"] = "auto"
    """The shard sampler. `auto` is `hmc` for a table, NUTS for independent fits and their population, and SMC for a GW model. `flow` crosses between modes."""  # noqa: E501
    sampling: Sampling = Sampling()
    """Settings of the shard sampler."""
    shard_prior: Literal["full", "fractionated"] = "full"
    """Each shard has the whole prior, with the copies divided out later, or its 1/K-th power."""
    combiner: Literal["consensus", "diagonal", "gaussian", "semiparametric"] = "consensus"
    """How shard draws are merged before refinement."""
    refinement: Refinement = Refinement()
    """How the merged draws become the exact posterior."""
    cluster: Cluster = Cluster()
    """Where jobs run and what they ask for."""

    def members(self) -> dict[str, "Config"]:
        """The analyses of a batch whose config has been read by `parse_config`."""
        return {name: Config.model_validate(content) for name, content in self.analyses.items()}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(self.analyses) > limits.MAX_ANALYSES:
            raise ValueError(f"more than {limits.MAX_ANALYSES:,} `analyses`. Split the batch")
        table_keys = ["model", "data", "arguments", "group_by", "stratify_by", "population"]
        table_keys += ["dims", "coords"]
        if self.gw:
            for key in table_keys:
                if getattr(self, key):
                    raise ValueError(f"`{key}` is for NumPyro models. Remove it, or remove `gw`")
            if not self.check_totals:
                raise ValueError("`check_totals` is for NumPyro models. Remove it, or remove `gw`")
            if self.mode == "each":
                raise ValueError("`mode: each` is for NumPyro models. Remove it, or remove `gw`")
        elif not (self.analyses or (self.model and self.data)):
            raise ValueError("give both `model` and `data`, or a `gw` section")
        elif self.analyses and self.mode == "each":
            raise ValueError("`analyses` compares joint fits. Give `mode: each` its own config")
        elif self.priors or self.constraints:
            raise ValueError(
                "`priors` and `constraints` are for GW models. Set a NumPyro model's in its code"
            )
        if (self.gw and self.sampling.initial_values) or (
            (self.gw or self.population) and self.refinement.initial_values
        ):
            raise ValueError("`initial_values` are for the parameters of `model`. Remove the key")
        if self.stratify_by and (self.group_by or self.mode == "each"):
            raise ValueError("`stratify_by` cannot be combined with `group_by` or `mode: each`")
        if self.population and self.mode != "each":
            raise ValueError("`population` needs `mode: each`")
        if self.mode == "each" and self.sampler in ("hmc", "flow"):
            raise ValueError("`mode: each` fits by NUTS. Remove `sampler`")
        refined = self.start_from or self.refinement.method in ("hmc", "flow")
        if self.mode == "each" and not self.population and refined:
            raise ValueError(
                "independent fits are not refined. Remove `start_from` and `refinement`"
            )
        if self.cluster.rounds == "queued" and self.refinement.method in ("hmc", "flow"):
            raise ValueError("chains need all shards in one job. Remove `cluster.rounds`")
        return self
