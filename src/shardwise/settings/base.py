"""What every section of the config shares."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from shardwise.errors import suggest


def as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _as_count(value: Any) -> Any:
    """YAML reads `2e4` as text and `yes` as a boolean."""
    if isinstance(value, bool):
        raise ValueError("must be a whole number")
    try:
        return float(value) if isinstance(value, str) else value
    except ValueError:
        return value


Names = Annotated[list[str], BeforeValidator(as_list)]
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
