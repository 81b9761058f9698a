"""The GW likelihood against gwpopulation and against integration, and its input checks."""

import json
import subprocess
import sys

import h5py
import jax
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import yaml
from scipy.stats import qmc

import shardwise
from benchmarks.common import ROOT
from shardwise import cli, storage
from shardwise.config import load_config, parse_config
from shardwise.core.devices import Chunked
from shardwise.gw import components
from shardwise.gw.cosmology import volume_table
from shardwise.gw.simulate import TRUTH, simulate
from shardwise.loglike import log_likelihood
from shardwise.models import problem_of
from shardwise.settings import Simulation
from shardwise.stages.prepare import make_plan

PUBLISHED = "gw/gwpopulation_at_100_draws.csv"


def gwtc3_config(folder, **settings):
    content = yaml.safe_load((ROOT / "config/gwtc3.yaml").read_text()) | {"output": "out"}
    (folder / "config.yaml").write_text(yaml.safe_dump(content | settings))
    return folder / "config.yaml"


@pytest.fixture(scope="module")
def by_shards(real_data, tmp_path_factory):
    folder, tables = tmp_path_factory.mktemp("loglike"), {}
    for shards in (1, 4, 7):
        paths = [gwtc3_config(folder, shards=shards), real_data / PUBLISHED, folder / "out.csv"]
        assert cli.main(["loglike", *map(str, paths)]) == 0
        tables[shards] = pd.read_csv(folder / "out.csv")
    return tables


def test_loglike_agrees_with_gwpopulation_for_any_number_of_shards(by_shards, real_data):
    published = json.loads((real_data / "gw/gwtc3_plp_100_hypersamples.json").read_text())
    for table in by_shards.values():
        difference = table.log_likelihood - table.gwpopulation_log_likelihood
        assert np.abs(difference - difference.mean()).max() < 0.05
        assert np.abs(table.log_likelihood - by_shards[1].log_likelihood).max() < 0.001
        np.testing.assert_allclose(table.variance, table.gwpopulation_variance, rtol=0.005)
        assert np.median(table.selection / published["selection"]) == pytest.approx(1, abs=0.03)


def test_loglike_agrees_with_the_installed_gwpopulation(by_shards, real_data):
    # In a process of its own, because gwpopulation changes JAX's global settings.
    script = f"""
import jax, pandas
from benchmarks import peer_gwpopulation, common
jax.config.update("jax_enable_x64", True)
peer = jax.jit(peer_gwpopulation.likelihood(common.data_folder(), grid=(4000, 2000)))
points = pandas.read_csv(common.data_folder() / {PUBLISHED!r}).iloc[::5, :13]
print([float(peer(point)[0]) for point in points.to_dict("records")])
"""
    output = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True)
    difference = by_shards[4].log_likelihood[::5] - json.loads(output.splitlines()[-1])
    assert np.abs(difference - difference.mean()).max() < 0.05


def test_float32_weights_move_the_likelihood_by_under_a_thousandth(real_data, tmp_path):
    plan = make_plan(load_config(gwtc3_config(tmp_path)))
    draws = pd.read_csv(real_data / "gw/gwtc3_reference_draws.csv.gz", nrows=256)
    points = {name: draws[name].to_numpy() for name in draws}
    problem = problem_of(plan)
    problem.split()
    with jax.enable_x64(True):
        density = problem.density()
        shards = [density.load(*storage.load(plan.shard_file(k))) for k in range(4)]
        evaluate = Chunked(density.statistics, 32)
        summed = jax.tree.map(lambda *parts: sum(parts), *(evaluate(points, s) for s in shards))
    fast, exact = problem.log_likelihood(summed), log_likelihood(plan, points)
    assert np.abs(fast["log_likelihood"] - exact["log_likelihood"]).max() < 0.001
    assert np.exp(plan.survey["log_kept_fraction"]) == pytest.approx(0.139, abs=0.001)
    # The cut is on the total: no shard alone comes near it.
    assert problem.allowed(fast).mean() > 0.98
    assert not problem.allowed(fast | {"variance": fast["variance"] + 2}).any()


BOXES = {"mass_1": (2, 100), "mass_ratio": (0, 1), "redshift": (0, 2.3), "a_1": (0, 1)}
BOXES |= {"a_2": (0, 1), "cos_tilt_1": (-1, 1), "cos_tilt_2": (-1, 1)}
ALL = [*components.MASS.values(), *filter(None, components.SPIN.values())]


@pytest.mark.parametrize("component", [*ALL, *components.REDSHIFT.values()])
@pytest.mark.parametrize("changes", [{}, {"delta_m": 0, "alpha": 1, "beta": -1, "lamb": -8}])
def test_every_component_is_normalised_and_has_finite_gradients(component, changes):
    bounds = component.priors
    part = component(components.Domain(bounds, *volume_table(2.3)))
    low, high = np.transpose([BOXES[name] for name in part.columns])
    points = qmc.scale(qmc.Sobol(len(low), rng=0).random_base2(18), low, high)
    constant, features = part.features(dict(zip(part.columns, points.T, strict=True)))

    def integral(parameters):
        prepared = jax.tree.map(lambda x: x[..., 0], part.prepare(parameters, np.float64, False))
        exponent, factor = part.factor(prepared, features)
        return (jax.numpy.exp(constant + exponent) * factor).mean() * np.prod(high - low)

    with jax.enable_x64(True):
        parameters = {name: np.array([float((TRUTH | changes)[name])]) for name in bounds}
        total, gradient = jax.jit(jax.value_and_grad(integral))(parameters)
    assert float(total) == pytest.approx(1, abs=0.003)
    assert np.isfinite(list(gradient.values())).all()


@pytest.fixture(scope="module")
def catalogue():
    return simulate(Simulation(events=5, samples=200, injections=2000), volume_table(2.3))


def plan_for(catalogue, folder, spoil=lambda events, injections: None, gw=(), **settings):
    events = {name: pd.DataFrame(samples) for name, samples in catalogue.events.items()}
    injections = dict(catalogue.injections, total_generated=catalogue.generated)
    spoil(events, injections)
    arrays = {name: xr.DataArray(one.T, dims=["param", "sample"]) for name, one in events.items()}
    xr.Dataset(dict(zip(arrays, xr.align(*arrays.values(), join="outer"), strict=True))).to_netcdf(
        folder / "events.h5"
    )
    with h5py.File(folder / "injections.h5", "w") as file:
        file.update(injections)
    files = {"events": "events.h5", "injections": "injections.h5"} | dict(gw)
    return make_plan(parse_config({"output": "out", "gw": files} | settings, folder, "config"))


def set_cell(column, value):
    def spoil(events, injections):
        events["sim00002"].loc[7, column] = value

    return spoil


def drop_column(events, injections):
    for table in events.values():
        del table["redshift"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gw": {"events": "absent.nc"}}, r"`gw.events`: .*absent.nc does not exist"),
        ({"gw": {"events": "injections.h5"}}, "injections.h5: expected one variable per event"),
        ({"spoil": drop_column}, "events.h5, event sim00000: `redshift` is missing"),
        ({"spoil": lambda e, i: i.pop("total_generated")}, "injections.h5: `total_generated`"),
        ({"spoil": set_cell("mass_1", np.nan)}, "event sim00002: `mass_1` is nan at sample 7"),
        ({"spoil": set_cell("prior", 0.0)}, "event sim00002: `prior` is 0 at sample 7.*above 0"),
        ({"spoil": set_cell("mass_ratio", 1.5)}, "mass_1 the heavier"),
        ({"spoil": lambda e, i: i.update(prior=-i["prior"])}, "injections.h5: `prior` is -"),
        ({"shards": 6}, "`shards` is 6, but there are only 5 events"),
        ({"gw": {"exclude": ["sim0002"]}}, "no event 'sim0002'. Did you mean 'sim00002'"),
        ({"priors": {"alpah": 3}}, "no parameter 'alpah'. Did you mean 'alpha'"),
        ({"priors": {"mu_chi": 0.5, "sigma_chi": 0.2}}, "Beta shapes"),
        ({"priors": {"mmin": 90, "mmax": 95}}, "likelihood is zero at all.*event sim"),
        ({"gw": {"max_variance": 1e-4}}, "zero everywhere.*`gw.max_variance` is 0.0001"),
        ({"gw": {"z_max": 0.001}}, "likelihood is zero at all"),
    ],
)
def test_bad_input_names_the_file_field_and_fix(options, message, catalogue, tmp_path):
    with pytest.raises(shardwise.InputError, match=message):
        plan_for(catalogue, tmp_path, **options)


def test_unequal_events_and_priors_of_any_scale(catalogue, tmp_path):
    def shorten(events, injections):
        events["sim00001"] = events["sim00001"][:37]

    def rescale(events, injections):
        shorten(events, injections)
        events["sim00003"]["prior"] *= 1e-60

    point = {name: np.array([value]) for name, value in TRUTH.items()}
    plain = log_likelihood(plan_for(catalogue, tmp_path, shorten, shards=1), point)
    scaled = log_likelihood(plan_for(catalogue, tmp_path, rescale, shards=5), point)
    assert scaled["log_likelihood"] - plain["log_likelihood"] == pytest.approx(60 * np.log(10))
    assert scaled["variance"] == pytest.approx(plain["variance"])


def test_no_spin_model_is_uniform_isotropic_spins(catalogue, tmp_path):
    uniform = TRUTH | {"mu_chi": 0.5, "sigma_chi": 1 / 12, "xi_spin": 0.0}
    point = {name: np.array([value]) for name, value in uniform.items()}
    expected = log_likelihood(plan_for(catalogue, tmp_path), point)
    plan = plan_for(catalogue, tmp_path, gw={"spin": "none"}, priors={"mmax": 80})
    found = log_likelihood(plan, {name: point[name] for name in plan.survey["parameters"]})
    assert plan.survey["dimension"] == 8
    for name in expected:
        assert found[name] == pytest.approx(expected[name])
