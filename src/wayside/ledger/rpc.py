"""The replies of an Ethereum node, as far as the ledger reads them."""

from typing import Annotated, Any, Generic, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field
from pydantic.alias_generators import to_camel

from wayside.ledger.chain import from_hex

T = TypeVar("T")


def _digits(value: object) -> str:
    if not (isinstance(value, str) and value.startswith("0x")):
        raise ValueError("not hexadecimal")
    return value


Quantity = Annotated[int, Field(ge=0, lt=2**256), BeforeValidator(lambda v: int(_digits(v), 16))]
Data = Annotated[bytes, BeforeValidator(lambda value: from_hex(_digits(value)))]
Account = Annotated[str, Field(pattern="^0x[0-9a-fA-F]{40}$"), AfterValidator(str.lower)]


class _Reply(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel)


class Success(_Reply, Generic[T]):
    result: T


class Fault(_Reply):
    message: str
    data: Annotated[Data | Any, Field(union_mode="left_to_right")] = None
    """After a revert, the bytes that the contract gave."""


class Failure(_Reply):
    error: Fault


class Mined(_Reply):
    status: Quantity
    transaction_hash: Data
    block_number: Quantity
    gas_used: Quantity
    contract_address: Account | None = None


class Sent(_Reply):
    sender: Annotated[Account, Field(alias="from")]
    to: Account | None = None
    input: Data
    value: Quantity


class Logged(_Reply):
    topics: list[Data]
    data: Data
    transaction_hash: Data
    block_number: Quantity
