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
    fixed: Finite | None = None
    """A fixed value. A bare number means the same."""

    @property
    def bounds(self) -> tuple[float, float]:
        if self.fixed is not None:
            return self.fixed, self.fixed
        return self.uniform or self.log_uniform or (0.0, 0.0)

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        low, high = self.bounds
        if self.fixed is None and low >= high:
            raise ValueError("the lower bound must come first, and be below the upper one")
        if self.log_uniform and low <= 0:
            raise ValueError("log_uniform needs positive bounds")
        return self


class Simulation(Section):
    events: Count = Field(40, ge=1, le=20_000)
    """Detected events."""
    samples: Count = Field(1000, ge=10, le=20_000)
    """Posterior samples per event."""
    injections: Count = Field(30_000, ge=100, le=5_000_000)
    """Found injections."""
    seed: Count = Field(1, ge=0)
    """Seed of the catalogue, apart from the seed of the fit."""


class GravitationalWaves(Section):
    events: Names | None = None
    """Event samples: a netCDF catalogue, a glob or a list."""
    injections: str | None = None
    """Found injections: an HDF5 file."""
    simulate: Simulation | None = None
    """A simulated catalogue with known truth, in place of `events` and `injections`."""
    exclude: Names = []
    """Names of events to leave out."""
    mass: Literal["power_law_peak"] = "power_law_peak"
    """The mass model."""
    spin: Literal["default", "none"] = "default"
    """The spin model: Beta magnitudes with isotropic and aligned tilts, or none."""
    redshift: Literal["power_law"] = "power_law"
    """The redshift model."""
    z_max: float = Field(2.3, gt=0, le=100)
    """The population ends at this redshift."""
    max_variance: float = Field(1.0, gt=0, allow_inf_nan=False)
    """The likelihood is zero where its Monte Carlo variance is larger."""
    precision: Literal["float32", "float64"] = "float32"
    """Precision of each sample's weight. Sums are always float64."""

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.simulate and (self.events or self.injections):
            raise ValueError("give either `simulate`, or `events` and `injections`")
        if not self.simulate and not (self.events and self.injections):
            raise ValueError("both `events` and `injections` are required")
        return self


class Sampling(Section):
    chains: Count | None = Field(None, ge=1, le=256)
    """Chains per shard or dataset. By default 4 to 8, and 2 for GW models."""
    warmup: Count | None = Field(None, ge=10, le=1_000_000)
    """Warm-up iterations per chain. By default 300; 100 for GW models; 500 in `each` mode."""
    draws: Count | None = Field(None, ge=10, le=1_000_000)
    """Kept draws per chain. By default 200; 100 for GW models; 1,000 in `each` mode."""
    max_tree_depth: Count | None = Field(None, ge=1, le=15)
    """NUTS tree depth. By default 7; 4 for GW models; 10 in `each` mode."""


class Cluster(Section):
    account: str | None = Field(None, pattern=r"^[\w.@:+-]+$")
    """The account to charge."""
    partition: str | None = Field(None, pattern=r"^[\w.@:,+-]+$")
    """The partition or queue."""
    cores: Count | None = Field(None, ge=1, le=256)
    """Cores per shard job, each running one chain at a time. By default 2, and 1 to evaluate."""
    gpus: Count = Field(0, ge=0, le=16)
    """GPUs per shard job."""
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
    shards: Count | None = Field(None, ge=1, le=limits.MAX_SHARDS)
    """Number of shards (in `each` mode, of jobs). By default 4, or fewer for tiny data."""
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
    sampler: Literal["nuts"] = "nuts"
    """The shard sampler."""
    sampling: Sampling = Sampling()
    """Settings of the shard sampler."""
    shard_prior: Literal["full", "fractionated"] = "full"
    """Each shard has the whole prior, with the copies divided out later, or its 1/K-th power."""
    combiner: Literal["consensus", "diagonal", "gaussian", "semiparametric"] = "consensus"
    """How shard draws are merged before refinement."""
    cluster: Cluster = Cluster()
    """Where jobs run and what they ask for. Nothing here changes the result."""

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
        elif self.priors:
            raise ValueError("`priors` is for GW models. Set a NumPyro model's priors in its code")
        if self.stratify_by and (self.group_by or self.mode == "each"):
            raise ValueError("`stratify_by` cannot be combined with `group_by` or `mode: each`")
        if self.population and self.mode != "each":
            raise ValueError("`population` needs `mode: each`")
        return self
