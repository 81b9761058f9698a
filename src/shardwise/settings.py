"""Every config key, with its type, default and meaning. docs/config.md is generated from this."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from shardwise import limits
from shardwise.errors import suggest


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _as_count(value: Any) -> Any:
    """YAML reads `2e4` as text and `yes` as a boolean."""
    if isinstance(value, bool):
        raise ValueError("must be a whole number")
    try:
        return float(value) if isinstance(value, str) else value
    except ValueError:
        return value


def _as_prior(value: Any) -> Any:
    return value if isinstance(value, dict) else {"fixed": value}


def _as_argument(value: Any) -> Any:
    return {"column": value} if isinstance(value, str) else value


def _auto_as_none(value: Any) -> Any:
    return None if value == "auto" else value


SamplingPrior = Literal["euclidean", "comoving", "comoving_volume", "column"]
Names = Annotated[list[str], BeforeValidator(_as_list)]
Count = Annotated[int, BeforeValidator(_as_count)]
Finite = Annotated[float, Field(allow_inf_nan=False)]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, use_attribute_docstrings=True, coerce_numbers_to_str=True
    )

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        for key in values:
            if key not in cls.model_fields:
                raise ValueError(f"unknown key '{key}'. {suggest(str(key), cls.model_fields)}")
        # A key left empty in YAML means its default.
        return {key: value for key, value in values.items() if value is not None}


class Choice(Section):
    """A section of which exactly one key is given."""

    @model_validator(mode="after")
    def _exactly_one(self) -> Self:
        if len(self.model_fields_set) != 1:
            raise ValueError(f"give exactly one of: {', '.join(type(self).model_fields)}")
        return self


class Argument(Choice):
    column: str | None = None
    """One column. Text becomes category codes 0, 1, … in sorted order."""
    columns: str | list[str] | None = None
    """A matrix from several columns: a list, or a pattern such as `X*` (in the file's order)."""
    codes: str | None = None
    """A column as category codes 0, 1, …, even if it holds numbers such as IDs."""
    levels: str | None = None
    """The number of distinct values of a column in the whole table."""
    rows: Literal[True] | None = None
    """The number of rows passed in this call, for the size of a plate."""
    value: Any = None
    """A constant. Lists of numbers become arrays."""


class Prior(Choice):
    uniform: tuple[Finite, Finite] | None = None
    """Uniform between two bounds."""
    log_uniform: tuple[Finite, Finite] | None = None
    """Uniform in the logarithm, between two positive bounds."""
    power_law: tuple[Finite, Finite, Finite] | None = None
    """An exponent, and two positive bounds."""
    normal: tuple[Finite, Finite] | None = None
    """A mean and a standard deviation. It is cut at six of those."""
    truncated_normal: tuple[Finite, Finite, Finite, Finite] | None = None
    """A mean, a standard deviation and two bounds."""
    fixed: Finite | None = None
    """A fixed value. A bare number means the same."""

    @property
    def bounds(self) -> tuple[float, float]:
        if self.fixed is not None:
            return self.fixed, self.fixed
        if self.normal:
            return self.normal[0] - 6 * self.normal[1], self.normal[0] + 6 * self.normal[1]
        given = self.uniform or self.log_uniform or self.power_law or self.truncated_normal
        return (given[-2], given[-1]) if given else (0.0, 0.0)

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        low, high = self.bounds
        if normal := self.normal or self.truncated_normal:
            if normal[1] <= 0:
                raise ValueError("the standard deviation must be positive")
            if max(low - normal[0], normal[0] - high) > 30 * normal[1]:
                raise ValueError("the bounds must come within 30 standard deviations of the mean")
        if self.fixed is None and low >= high:
            raise ValueError("the lower bound must come first, and be below the upper one")
        from_zero = self.power_law and self.power_law[0] > -1 and low == 0
        if (self.log_uniform or self.power_law) and low <= 0 and not from_zero:
            raise ValueError("this prior needs positive bounds")
        return self


class Simulation(Section):
    events: Count = Field(40, ge=1, le=20_000)
    """Detected events."""
    samples: Count = Field(1000, ge=10, le=20_000)
    """Posterior samples per event."""
    injections: Count = Field(30_000, ge=100, le=50_000_000)
    """Found injections."""
    seed: Count = Field(1, ge=0)
    """Seed of the catalogue, apart from the seed of the fit."""
    truth: dict[str, Finite] = {}
    """True values of the default model's parameters, in place of the built-in ones."""


class GravitationalWaves(Section):
    events: Names | None = None
    """Event samples: a file, a glob or a list, in any of the formats of gw.md."""
    labels: Names = []
    """Which analysis to read from a file that holds several: the first of these that it has."""
    sampling_prior: SamplingPrior | dict[str, SamplingPrior] | None = None
    """The prior of events whose file records none: `euclidean`, `comoving`, `comoving_volume` or `column`. A mapping from name patterns to those overrides the files, and may have a `default`."""  # noqa: E501
    cosmology: str = "Planck15"
    """Converts distances, and sets the comoving volume: `Planck15_LAL`, or any of Astropy's."""
    max_samples: Count | None = Field(None, ge=2)
    """Use at most this many samples of each event. By default all."""
    include: Names = []
    """Names or patterns of the only events to use. By default all."""
    exclude: Names = []
    """Names or patterns of events to leave out."""
    injections: str | None = None
    """The injections: an LVK sensitivity release, or a plain table."""
    far_threshold: float = Field(1.0, gt=0, allow_inf_nan=False)
    """An injection is found if any search gave it a lower false-alarm rate, per year."""
    snr_threshold: float = Field(10.0, ge=0, allow_inf_nan=False)
    """Where no search was run, as in O1 and O2, it is found above this network SNR."""
    total_generated: Count | None = Field(None, ge=1)
    """How many injections were drawn, found or not. By default read from their file."""
    analysis_time: float | None = Field(None, gt=0, allow_inf_nan=False)
    """The years that the injections span, for the rate. By default read from their file."""
    simulate: Simulation | None = None
    """A simulated catalogue with known truth, in place of `events` and `injections`."""
    mass: str = "power_law_peak"
    """The mass model: a name from gw-models.md, `file.py:function` or `module:function`."""
    spin: Names = ["default"]
    """The spin model, likewise, or a list of its factors."""
    redshift: str = "power_law"
    """The redshift model, likewise."""
    spline_nodes: Count = Field(10, ge=4, le=50)
    """Nodes of `power_law_spline`."""
    prior_file: str | None = None
    """A bilby prior file. `priors` overrides it."""
    z_max: float = Field(2.3, gt=0, le=100)
    """The population ends at this redshift."""
    max_variance: float = Field(1.0, gt=0, allow_inf_nan=False)
    """The likelihood is zero where its Monte Carlo variance is larger."""
    min_event_ess: float = Field(0.0, ge=0, allow_inf_nan=False)
    """It is zero too where any event has fewer effective samples."""
    min_injection_ess: float = Field(0.0, ge=0, allow_inf_nan=False)
    """It is zero too where the injections have fewer effective samples."""
    precision: Literal["float32", "float64"] = "float32"
    """Precision of each sample's weight. Totals are always float64."""

    def models(self, key: str) -> list[str]:
        """The names under `mass`, `spin` or `redshift`."""
        return _as_list(getattr(self, key))

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.simulate and (self.events or self.injections):
            raise ValueError("give either `simulate`, or `events` and `injections`")
        if not self.simulate and not (self.events and self.injections):
            raise ValueError("both `events` and `injections` are required")
        return self


class Sampling(Section):
    chains: Count | None = Field(None, ge=1, le=256)
    """Chains per shard or dataset. By default 4 to 8; 2 for GW models; 16 for `sampler: flow`."""
    warmup: Count | None = Field(None, ge=10, le=1_000_000)
    """Warm-up iterations per chain. By default 300; 50 for GW models; else 500."""
    draws: Count | None = Field(None, ge=10, le=1_000_000)
    """Kept draws per chain. By default 200; 40 for GW models; 1,000 in `each` mode."""
    max_tree_depth: Count | None = Field(None, ge=1, le=15)
    """NUTS tree depth. By default 7; 4 for GW models; 10 in `each` mode."""
    local: Literal["hmc", "mala"] | None = None
    """The local step of `sampler: flow`. By default `hmc`."""


class Refinement(Section):
    method: Literal["importance", "flow"] = "importance"
    """Rounds of importance sampling, or the flow sampler on all the data, in one job."""
    chains: Count = Field(32, ge=2, le=4096)
    """Chains of the flow sampler."""
    warmup: Count = Field(1000, ge=100, le=1_000_000)
    """Its warm-up steps per chain."""
    local: Literal["hmc", "mala"] = "hmc"
    """Its local step."""


class Cluster(Section):
    account: str | None = Field(None, pattern=r"^[\w.@:+-]+$")
    """The account to charge."""
    partition: str | None = Field(None, pattern=r"^[\w.@:,+-]+$")
    """The partition or queue."""
    cores: Count | None = Field(None, ge=1, le=256)
    """Cores per shard job, each running one chain at a time. By default 2, and 1 to evaluate."""
    gpus: Count = Field(0, ge=0, le=16)
    """GPUs per shard job."""
    tasks: Count = Field(1, ge=1, le=1024)
    """Processes of the job of `refinement.method: flow`. The data are split between them."""
    memory_mb: Count | None = Field(None, ge=100)
    """Memory per shard job on its first attempt. By default estimated from the shard's size."""
    minutes: Count | None = Field(None, ge=1)
    """Time per shard job on its first attempt. By default estimated from the shard's size."""
    dask_scheduler: str | None = None
    """Address of a Dask scheduler. `shardwise run` then uses its workers, not Snakemake."""


class Config(Section):
    output: str
    """The folder for results and intermediate files."""
    seed: Count = Field(1, ge=0, lt=2**53)
    """Every random number derives from this."""
    shards: Annotated[Count | None, BeforeValidator(_auto_as_none)] = Field(
        None, ge=1, le=limits.MAX_SHARDS
    )
    """Number of shards (in `each` mode, of jobs). The default, `auto`, is 4, or as many more as keep a job within `cluster.memory_mb` (else 2 GB)."""  # noqa: E501
    target_ess: Count = Field(2000, ge=100, le=limits.MAX_TARGET_ESS)
    """Refinement goes on until the effective sample size reaches this."""
    max_rounds: Count = Field(20, ge=1, le=200)
    """Refinement stops after this many rounds, trusted or not."""
    draws_per_round: Count | None = Field(None, ge=200, le=2_000_000)
    """Likelihood evaluations per round. By default sized from the last round's efficiency."""
    model: str | None = None
    """A NumPyro model, as `file.py:function`."""
    data: Names | None = None
    """The table: a CSV, TSV, Parquet or netCDF file, a glob or a list."""
    arguments: dict[str, Annotated[Argument, BeforeValidator(_as_argument)]] = {}
    """Where the model's arguments come from. By default each is the column of its name."""
    group_by: str | None = None
    """A column whose groups each stay in one shard (in `each` mode, are each one dataset)."""
    stratify_by: str | None = None
    """A column whose values are each spread evenly over the shards."""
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
    """A batch of GW analyses: each name with the keys that it changes."""
    start_from: str | None = None
    """The output folder of a finished run of the same model, to start from in place of sampling."""
    sampler: Literal["nuts", "flow"] = "nuts"
    """The shard sampler. `flow` crosses between modes."""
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
        table_keys = ["model", "data", "arguments", "group_by", "stratify_by", "population"]
        if self.gw:
            for key in table_keys:
                if getattr(self, key):
                    raise ValueError(f"`{key}` is for NumPyro models. Remove it, or remove `gw`")
            if self.mode == "each":
                raise ValueError("`mode: each` is for NumPyro models. Remove it, or remove `gw`")
        elif not (self.model and self.data):
            raise ValueError("give both `model` and `data`, or a `gw` section")
        elif self.analyses:
            raise ValueError("`analyses` is for GW models. Give each NumPyro model its own config")
        elif self.priors or self.constraints:
            raise ValueError(
                "`priors` and `constraints` are for GW models. Set a NumPyro model's in its code"
            )
        if self.stratify_by and (self.group_by or self.mode == "each"):
            raise ValueError("`stratify_by` cannot be combined with `group_by` or `mode: each`")
        if self.population and self.mode != "each":
            raise ValueError("`population` needs `mode: each`")
        if self.mode == "each" and self.sampler != "nuts":
            raise ValueError("`mode: each` fits by NUTS. Remove `sampler`")
        refined = self.start_from or self.refinement.method != "importance"
        if self.mode == "each" and not self.population and refined:
            raise ValueError(
                "independent fits are not refined. Remove `start_from` and `refinement`"
            )
        if self.cluster.tasks > 1 and self.refinement.method != "flow":
            raise ValueError("`cluster.tasks` needs `refinement: {method: flow}`")
        return self
