"""A fitted classifier as a JSON file, with the names of the columns that it reads."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from wayside.errors import InputError, first_problem
from wayside.files import read_at_most
from wayside.privacy.classifier import (
    MAX_FEATURES,
    MAX_LEVEL,
    MAX_TOO_LOW_COST,
    RIDGE,
    Classifier,
    Rule,
)

MAX_FILE_BYTES = 128 << 20

_Score = Annotated[float, Field(ge=-1e12, le=1e12)]  # no table has the rows to reach this
_ARRAYS = ("levels", "priors", "centre", "scale", "means", "covariances")


@dataclass(frozen=True)
class TableClassifier:
    features: tuple[str, ...]
    classifier: Classifier

    def dumps(self) -> str:
        fitted = self.classifier
        stored = _Stored(
            format=1,
            features=self.features,
            rule=fitted.rule,
            too_low_cost=fitted.too_low_cost,
            **{name: getattr(fitted, name).tolist() for name in _ARRAYS},
        )
        return stored.model_dump_json(indent=1)

    @classmethod
    def load(cls, path: str | Path) -> Self:
        mend = "Name the classifier first, and then the table."
        data = read_at_most(Path(path), MAX_FILE_BYTES, mend)
        try:
            stored = _Stored.model_validate_json(data)
        except ValidationError as error:
            cause = first_problem(error)
            raise InputError(
                f"{path}: this is not a classifier that this version can read ({cause}). "
                "Make one with `wayside classify fit`."
            ) from None
        arrays = {name: np.array(getattr(stored, name)) for name in _ARRAYS}
        fitted = Classifier(rule=stored.rule, too_low_cost=stored.too_low_cost, **arrays)
        return cls(stored.features, fitted)


class _Stored(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    format: Literal[1]
    features: Annotated[tuple[str, ...], Field(min_length=1, max_length=MAX_FEATURES)]
    rule: Rule
    too_low_cost: Annotated[float, Field(gt=0, le=MAX_TOO_LOW_COST)]
    levels: Annotated[list[Annotated[int, Field(ge=0, le=MAX_LEVEL)]], Field(min_length=1)]
    priors: list[Annotated[float, Field(gt=0, le=1)]]
    centre: list[float]
    scale: list[Annotated[float, Field(ge=0)]]
    means: list[list[_Score]]
    covariances: list[list[list[_Score]]]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        count, width = len(self.levels), len(self.features)
        shapes = [(count,), (count,), (width,), (width,), (count, width), (count, width, width)]
        if [np.shape(getattr(self, name)) for name in _ARRAYS] != shapes:
            raise ValueError("its arrays do not match its levels and features")
        if self.levels != sorted(set(self.levels)):
            raise ValueError("its levels do not rise")
        if np.linalg.eigvalsh(self.covariances).min() < RIDGE / 2:
            raise ValueError("its covariances are not positive definite")
        return self
