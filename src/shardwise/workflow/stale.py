"""Find out whether stored work still answers the user's config, data and model."""

from pathlib import Path

from shardwise.errors import InputError
from shardwise.io.config.loading import IN_MEMORY, load_config
from shardwise.types import Json
from shardwise.workflow.batch import Batch
from shardwise.workflow.check import make_plans_apart
from shardwise.workflow.plan import Plan

_FITTED_KEYS = "model", "data", "arguments", "group_by"


def change(batch: Batch, config: Path | None) -> str:
    """What has changed, as a sentence. A finished analysis is planned again, as a run would."""
    for plan in batch.plans:
        for name in plan.provenance["files"]:
            if Path(name).exists() and not plan.is_unchanged(name):
                return f"{name} has changed since the run began."
    if not (batch.manifest_file.exists() and all(map(_can_be_planned, batch.plans))):
        return ""
    try:
        configs = [load_config(config)] if config else [plan.config for plan in batch.plans]
        now = [plan for one in configs for plan in make_plans_apart(one, keep=False)]
    except InputError as error:
        return f"the input is now refused. {error}"
    if [plan.keys for plan in now] != [plan.keys for plan in batch.plans]:
        return "a setting, or a file or constant that the model reads, has changed since the run."
    return ""


def require_same_fit(config: Path, summary: Json) -> None:
    """For predictions, which need neither the table to be there nor the same sampler."""
    fitted = summary.get("config", {})
    if "prediction" not in summary or not all(Path(name).exists() for name in fitted["data"]):
        return
    now = load_config(config).model_dump(mode="json", exclude_none=True)
    for key in _FITTED_KEYS:
        if _stated(now.get(key)) != _stated(fitted.get(key)) and fitted["model"] != IN_MEMORY:
            raise InputError(
                f"{config}: `{key}` has changed since the fit. Run the fit again. To predict from "
                "it as it is, name its output folder in place of the config."
            )


def _can_be_planned(plan: Plan) -> bool:
    is_whole = all(Path(name).exists() for name in plan.provenance["files"])
    return is_whole and IN_MEMORY not in (plan.config.model, plan.config.population)


def _stated(value: object) -> object:
    """Without the keys that are off or empty, which a later release may add."""
    if not isinstance(value, dict):
        return value
    return {key: _stated(one) for key, one in value.items() if one or key == "value"}
