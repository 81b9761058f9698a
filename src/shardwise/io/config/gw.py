"""The keys of a gravitational-wave population model."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from shardwise.io.config.base import AUTO, Choice, Count, Finite, Names, Section, as_list

SamplingPrior = Literal["euclidean", "comoving", "comoving_volume", "source_frame", "column"]
_Spins = Literal["isotropic", "uniform_aligned", "uniform_chi_eff"]
_LargestSpin = Annotated[
    dict[_Spins, Annotated[float, Field(gt=0, le=1)]], Field(min_length=1, max_length=1)
]
SpinPrior = Literal[_Spins, "included"] | _LargestSpin
Coordinates = tuple[
    Literal["mass_1_source", "mass_1_detector"],
    Literal["mass_ratio", "mass_2_source", "mass_2_detector"],
    Literal["redshift", "luminosity_distance"],
]
_OF_PRESETS = dict.fromkeys(["gwtc4", "gwtc5"], (("z_max", 1.9), ("cosmology", "Planck15_LAL")))


def _as_term(value: Any) -> float | str:
    """A number, or an expression of other parameters, which is checked with the model."""
    if isinstance(value, bool) or not isinstance(value, Real | str):
        raise ValueError("must be a number, or an expression of other parameters")
    try:
        number = float(value)
    except ValueError:
        return str(value).strip()
    except OverflowError:
        number = math.inf
    if not math.isfinite(number):
        raise ValueError("must be a finite number")
    return number


Term = Annotated[float | str, BeforeValidator(_as_term)]


class Prior(Choice):
    uniform: tuple[Term, Term] | None = None
    """Uniform between two bounds. In this and the next four, an expression of other parameters may stand for any number, which makes the prior conditional."""  # noqa: E501
    log_uniform: tuple[Term, Term] | None = None
    """Uniform in the logarithm, between two positive bounds."""
    power_law: tuple[Term, Term, Term] | None = None
    """An exponent, and two positive bounds."""
    normal: tuple[Term, Term] | None = None
    """A mean and a standard deviation. It is cut at six of those."""
    truncated_normal: tuple[Term, Term, Term, Term] | None = None
    """A mean, a standard deviation and two bounds."""
    fixed: Finite | None = None
    """A fixed value. A bare number means the same."""

    @property
    def terms(self) -> tuple[float | str, ...]:
        given = self.uniform or self.log_uniform or self.power_law or self.normal
        return given or self.truncated_normal or (self.fixed or 0.0,)

    @property
    def expressions(self) -> list[str]:
        return [term for term in self.terms if isinstance(term, str)]

    def ends(self, terms: Sequence[Any]) -> tuple[Any, Any]:
        """Of its range, where its terms have these values: numbers or arrays."""
        if self.normal:
            return terms[0] - 6 * terms[1], terms[0] + 6 * terms[1]
        return terms[-2:][0], terms[-1]

    def faults(self, terms: Sequence[Any]) -> dict[str, Any]:
        """Each rule for those values, with where they break it."""
        low, high = self.ends(terms)
        rules = {}
        if self.normal or self.truncated_normal:
            mean, width = terms[:2]
            far = (low - mean > 30 * width) | (mean - high > 30 * width)
            rules["the standard deviation must be positive"] = width <= 0
            rules["the bounds must come within 30 standard deviations of the mean"] = far
        if self.fixed is None:
            rules["the lower bound must come first, and be below the upper one"] = low >= high
        if self.log_uniform or self.power_law:
            diverges = terms[0] <= -1 if self.power_law else True
            rules["this prior needs positive bounds"] = (low < 0) | ((low == 0) & diverges)
        return rules

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        for rule, broken in ({} if self.expressions else self.faults(self.terms)).items():
            if broken:
                raise ValueError(rule)
        return self


class Column(Section):
    sampling_prior: Prior | Literal["included"]
    """The prior that the events' samples of it were drawn under, written as under `priors`. Or `included`, if each file's `prior` column is a density in it too."""  # noqa: E501
    selection: Prior | Literal["ignored", "included"]
    """`ignored` if it does not affect detection. Else the injections must have it: give the distribution that they were drawn from, or `included` if their `prior` column has that."""  # noqa: E501
    range: tuple[Finite, Finite] | None = None
    """Its ends, if the sampling prior is `included`."""

    @property
    def ends(self) -> tuple[float, float]:
        prior = self.sampling_prior
        return prior.ends(prior.terms) if isinstance(prior, Prior) else self.range or (0, 0)

    @model_validator(mode="after")
    def _complete(self) -> Self:
        for prior in (self.sampling_prior, self.selection):
            if isinstance(prior, Prior) and (prior.expressions or prior.fixed is not None):
                raise ValueError("give a distribution of plain numbers")
        low, high = self.ends
        if (self.sampling_prior == "included") != bool(self.range) or not low < high:
            raise ValueError(
                "give a rising `range` if `sampling_prior` is `included`, and only then"
            )
        if self.range and self.selection == "ignored":
            raise ValueError("`selection: ignored` needs the `sampling_prior` written out")
        return self


class Simulation(Section):
    events: Count = Field(40, ge=1, le=20_000)
    """Detected events."""
    samples: Count = Field(1000, ge=10, le=20_000)
    """Posterior samples per event."""
    injections: Count = Field(30_000, ge=100, le=50_000_000)
    """Found injections, unless `gw.injections` names real ones."""
    injections_follow: Literal["auto", "broad", "truth"] = "auto"
    """What those are drawn from: a broad population, or for three in four one that is close to the truth, so that far fewer suffice. `auto` is `truth` in a calibration only."""  # noqa: E501
    errors: dict[str, Annotated[Finite, Field(gt=0)]] = {}
    """The size of the noise in any column, in place of those of gw-mocks.md."""
    seed: Count = Field(1, ge=0)
    """Seed of the catalogue, apart from the seed of the fit."""
    truth: dict[str, Finite | list[Any]] = {}
    """True values of the parameters. The others have built-in values, or else the middle of their priors."""  # noqa: E501
    observed: dict[str, Finite | list[Any]] = {}
    """Values in place of those that the population's observed sites are given."""
    draw_from: Literal["auto", "analysis", "default"] = "auto"
    """The model that the analysis fits, or the default Power Law + Peak. `auto` is the first beside `population`, `injections`, `min_mass` or `columns`, or if `truth` names a parameter that the default lacks."""  # noqa: E501


class GravitationalWaves(Section):
    events: Names | None = None
    """Event samples: a file, a glob or a list, in any of the formats of gw.md."""
    labels: Names = []
    """Which analysis to read from a file that holds several: the first of these that it has. `A + B` is an equal mixture of two."""  # noqa: E501
    sampling_prior: SamplingPrior | dict[str, SamplingPrior] | None = None
    """The prior of events whose file does not say: `euclidean`, `comoving`, `comoving_volume`, `source_frame` or `column`. Or a mapping from name patterns to those, which must agree with the files, and may have a `default`."""  # noqa: E501
    override_prior: Names = []
    """Names or patterns of events for which `sampling_prior` holds though their file, or its name, says otherwise."""  # noqa: E501
    spin_prior: SpinPrior | None = None
    """How the spins were drawn, for events that have only `chi_eff` or aligned components: `isotropic`, `uniform_aligned` or `uniform_chi_eff`, or with the largest spin as in `{isotropic: 0.99}`. Or `included`, if the `prior` column is a density in them too."""  # noqa: E501
    cosmology: str = "Planck15"
    """Converts distances, and sets the comoving volume: `Planck15_LAL`, or any of Astropy's. The populations `gwtc4` and `gwtc5` have `Planck15_LAL` by default."""  # noqa: E501
    max_samples: Count | None = Field(None, ge=2)
    """Use at most this many samples of each event. By default all."""
    include: Names = []
    """Names or patterns of the only events to use. By default all."""
    exclude: Names = []
    """Names or patterns of events to leave out."""
    event_table: str | None = None
    """GWOSC's event list, as CSV. Only events whose false-alarm rate there is under `far_threshold` are used."""  # noqa: E501
    min_mass: float | None = Field(None, gt=0, allow_inf_nan=False)
    """And only those whose lighter body has at least this median mass there, in the source frame. Injections and samples below it are cut too."""  # noqa: E501
    injections: str | list[str] | None = None
    """The injections: an LVK sensitivity release or a plain table, or a list with one for each observing run."""  # noqa: E501
    far_threshold: float | None = Field(None, gt=0, allow_inf_nan=False)
    """An injection is found if any search gave it a lower false-alarm rate, per year. By default 1."""  # noqa: E501
    snr_threshold: float | None = Field(None, ge=0, allow_inf_nan=False)
    """Where no search was run, as in O1 and O2, it is found above this network SNR. By default 10. A plain table's optimal SNR has no default."""  # noqa: E501
    all_found: bool = False
    """States that a table of injections is already cut as the events were, where its columns, its totals or a threshold leave that in doubt."""  # noqa: E501
    injection_prior: Coordinates | None = None
    """The three columns in which the injections' `prior` is a density, as in `[mass_1_detector, mass_ratio, luminosity_distance]`. It is needed if they have a distance. The others are `mass_1_source`, `mass_2_source`, `mass_2_detector` and `redshift`."""  # noqa: E501
    injection_spin_prior: SpinPrior | None = None
    """As `spin_prior`, for the injections."""
    accept_other_runs: bool = False
    """Run though the events and the injections are of different observing runs. With an event from a run that has no injections, the result is untrusted."""  # noqa: E501
    total_generated: Count | None = Field(None, ge=1)
    """How many injections were drawn, found or not. By default read from their file."""
    analysis_time: float | None = Field(None, gt=0, allow_inf_nan=False)
    """The years that the injections span, for the rate. By default read from their file."""
    simulate: Simulation | None = None
    """A simulated catalogue with known truth, in place of `events`. Beside `injections`, those decide what is detected."""  # noqa: E501
    population: str | None = None
    """The whole population, in place of `mass`, `spin` and `redshift`: a NumPyro function as `file.py:function`, or the LVK's default `gwtc3`, `gwtc4` or `gwtc5`."""  # noqa: E501
    absolute_rate: bool = False
    """States that `population` gives the rate itself, per Gpc³ and year, and not just its shape. The number of events is then data too."""  # noqa: E501
    columns: dict[str, Column] = {}
    """Further columns of the event files that the population reads, each by its name there."""
    mass: str = "power_law_peak"
    """The mass model: a name from gw-models.md, `file.py:function` or `module:function`."""
    spin: Names = ["default"]
    """The spin model, likewise, or a list of its factors."""
    redshift: str = "power_law"
    """The redshift model, likewise."""
    arguments: dict[str, dict[str, Any]] = {}
    """Arguments of a model, under `mass`, `spin`, `redshift` or `population`. Those of a class may stand under its name."""  # noqa: E501
    mass_density: Literal["mass_ratio", "mass_2"] | None = None
    """Whether your own mass model is a density in `mass_1` and `mass_ratio`, or in `mass_1` and `mass_2`. By default `mass_2` if it reads that and not `mass_ratio`."""  # noqa: E501
    spline_nodes: Count | None = Field(None, ge=4, le=50)
    """Nodes of `power_law_spline`. By default 10."""
    prior_file: str | None = None
    """A bilby prior file. `priors` overrides it."""
    z_max: float = Field(2.3, gt=0, le=100)
    """The population ends at this redshift. The populations `gwtc4` and `gwtc5` have 1.9 by default."""  # noqa: E501
    reference_redshift: float | None = Field(None, ge=0, allow_inf_nan=False)
    """The redshift of the distributions and of `reference_rate`. By default 0.2. The LVK's files are for 0."""  # noqa: E501
    mass_bins: list[Finite] | None = Field(None, min_length=2, max_length=100)
    """Edges of the bins of primary mass whose rates are tabulated. By default 5, 20, 50 and 100."""
    max_variance: Annotated[Finite | None, AUTO] = Field(None, gt=0)
    """The likelihood is zero where its Monte Carlo variance is larger. A number is part of your model. The default, `auto`, only keeps out false peaks, and must remove a negligible share of the posterior."""  # noqa: E501
    min_event_ess: float = Field(0.0, ge=0, allow_inf_nan=False)
    """It is zero too where any event has fewer effective samples."""
    min_injection_ess: float = Field(0.0, ge=0, allow_inf_nan=False)
    """It is zero too where the injections have fewer effective samples."""
    correct_bias: Annotated[bool | None, AUTO] = None
    """Whether to correct the logarithm of each event's likelihood for having few samples. The default, `auto`, does so for N events of n samples if N is above n / 2 and √N above n / 50."""  # noqa: E501
    precision: Literal["float32", "float64"] = "float32"
    """Precision of each sample's weight. Totals are always float64."""

    @property
    def injection_files(self) -> list[str]:
        return as_list(self.injections or [])

    def models(self, key: str) -> list[str]:
        """The names under `mass`, `spin` or `redshift`."""
        return as_list(getattr(self, key))

    @model_validator(mode="after")
    def _as_published(self) -> Self:
        """A preset's values stay defaults, so that they do not count as given."""
        for key, value in _OF_PRESETS.get(self.population or "", ()):
            if key not in self.model_fields_set:
                vars(self)[key] = value
        return self

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.simulate and self.events:
            raise ValueError("give either `simulate` or `events`")
        for key in ("injections", "injections_follow") if self.injections and self.simulate else ():
            if getattr(self.simulate, key) != getattr(Simulation(), key):
                raise ValueError(f"give either `injections` or `simulate.{key}`")
        if not self.simulate and not (self.events and self.injections):
            raise ValueError("both `events` and `injections` are required")
        if self.simulate and self.event_table:
            raise ValueError("`event_table` selects among real events. Remove it, or `simulate`")
        if self.min_mass and not (self.event_table or self.simulate):
            raise ValueError("`min_mass` is compared with the masses of `event_table`. Give that")
        if (self.reference_redshift or 0) > self.z_max:
            raise ValueError("`reference_redshift` lies beyond `z_max`. Lower it")
        if self.absolute_rate and ":" not in (self.population or ""):
            raise ValueError("`absolute_rate` is for a `population` function that samples the rate")
        if self.absolute_rate and self.simulate and self.analysis_time:
            raise ValueError("`simulate` draws the time of its events. Remove `analysis_time`")
        if self.mass_bins and self.mass_bins != sorted(set(self.mass_bins)):
            raise ValueError("`mass_bins` must rise")
        for key in ("mass", "spin", "redshift") if self.population else ():
            if getattr(self, key) != type(self).model_fields[key].default:
                raise ValueError(f"`population` takes the place of `{key}`. Remove one of them")
        return self
