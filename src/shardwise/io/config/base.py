"""What every section of the config shares."""

from typing import Annotated, Any, Literal, Self, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from shardwise.errors import suggest


class Unquoted(str):
    """A YAML word such as 012345, 1.10 or no: text to a key that takes text, and else `value`."""

    value: bool | int | float

    def __new__(cls, text: str, value: bool | int | float = 0) -> Self:
        word = super().__new__(cls, text)
        word.value = value
        return word


def _takes_numbers(annotation: Any) -> bool:
    """A nested section does not count, as it reads its own keys."""
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return not all(isinstance(part, str) for part in parts)
    if parts:
        return any(map(_takes_numbers, parts[:1] if origin is Annotated else parts))
    return annotation in (Any, bool, int, float)


def _interpreted(value: Any) -> Any:
    """The keys of a mapping are names, and so always text."""
    if isinstance(value, dict):
        return {key: _interpreted(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_interpreted(item) for item in value]
    return value.value if isinstance(value, Unquoted) else value


def as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _as_count(value: Any) -> Any:
    """Other YAML readers leave `2e4` as text, and all read `yes` as a boolean."""
    if isinstance(value, bool):
        raise ValueError("must be a whole number")
    try:
        return float(value) if isinstance(value, str) else value
    except ValueError:
        return value


AUTO = BeforeValidator(lambda value: None if value == "auto" else value)
"""For a number that is chosen by the program if it is None."""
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
                raise ValueError(
                    f"unknown key {key!r:.100}. {suggest(str(key)[:100], cls.model_fields)}"
                )
        # A key left empty in YAML means its default.
        return {
            key: _interpreted(value) if _takes_numbers(cls.model_fields[key].annotation) else value
            for key, value in values.items()
            if value is not None
        }


class Choice(Section):
    """A section of which exactly one key is given."""

    @model_validator(mode="after")
    def _exactly_one(self) -> Self:
        if len(self.model_fields_set) != 1:
            raise ValueError(f"give exactly one of: {', '.join(type(self).model_fields)}")
        return self
