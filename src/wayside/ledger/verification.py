"""A partner's check of a result folder. It needs no secret."""

import re
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import AliasPath, BaseModel, Field, ValidationError

from wayside.errors import CheckError, InputError
from wayside.folders import MODEL, SUMMARY
from wayside.ledger.chain import to_hex
from wayside.ledger.cid import cid_of
from wayside.ledger.history import READ_TIMEOUT_S, History, blaming, name_of, open_history
from wayside.ledger.keys import parse_address
from wayside.ledger.layout import MODELS, read_part
from wayside.ledger.records import MAX_DOCUMENT_BYTES, epsilon_from, epsilon_millionths
from wayside.ledger.store import MAX_MODEL_BYTES, FolderStore, KuboStore, Store
from wayside.progress import progress


class Verified(NamedTuple):
    rounds: int
    epsilon: float | None
    model: str
    head: str
    validators: tuple[str, ...]
    guarantee: str
    """The one that the validators signed for, at the limit on epsilon."""


class _Earnings(BaseModel):
    pseudonym: str
    earned_wei: int


class _Stated(BaseModel, strict=True):
    """What `summary.json` says that the chain says too."""

    rounds: int
    epsilon: Annotated[float, Field(ge=0)] | None
    vehicles: list[_Earnings] = Field(validation_alias=AliasPath("ledger", "vehicles"))


def verify(
    run: str | Path,
    *,
    validators: Sequence[str] | None = None,
    head: str | None = None,
    node: str | None = None,
    ipfs: str | None = None,
) -> Verified:
    """Check the result folder `run` against its chain, and raise `CheckError` naming the round.

    A folder can only show that it agrees with itself. To catch a history that was written anew,
    pin the `validators`' addresses or the `head`'s hash, learnt by some other way.
    """
    pinned = None if validators is None else {parse_address(v, "--validators") for v in validators}
    if head is not None and not re.fullmatch("0x[0-9a-f]{64}", head := head.strip().lower()):
        raise InputError(f"--head {head}: should be 0x and 64 hex digits")
    with open_history(run, node) as history:
        last, found_head = history.last, to_hex(history.task.hash(history.last))
        _check_pins(history, pinned, head)
        _check_models(history, ipfs)
        if not last.closing:
            raise CheckError(f"round {last.round + 1}: the chain stops here, and was not closed")
        with blaming(name_of(last)):
            _check_results(history, history.folder.resolve().parent)
    epsilon, terms = epsilon_from(last.epsilon), history.terms
    return Verified(
        last.round - 1, epsilon, str(last.cid), found_head, terms.validators, terms.guarantee
    )


def _check_pins(history: History, validators: set[str] | None, head: str | None) -> None:
    if validators is not None and validators != set(history.terms.validators):
        found = ",".join(history.terms.validators)
        raise CheckError(f"round 0: the validators are not the pinned ones, but {found}")
    hashes = [to_hex(history.task.hash(commit.entry)) for commit in history.events.commits]
    if head is not None and head not in hashes:
        raise CheckError(f"round 0 to {name_of(history.last)}: no entry has the pinned hash")


def _check_models(history: History, ipfs: str | None) -> None:
    with (
        closing(_open_store(history, ipfs)) as store,
        progress("Checking the models", len(history.events.commits)) as advance,
    ):
        for commit in history.events.commits:
            with blaming(name_of(commit.entry)):
                store.get(commit.entry.cid)
            advance(1)


def _open_store(history: History, ipfs: str | None) -> Store:
    if ipfs is not None:
        return KuboStore(ipfs, READ_TIMEOUT_S)
    if history.locator.store == "ipfs":
        raise InputError(f"{history.folder}: the models are in IPFS. Name a node with --ipfs URL.")
    return FolderStore(history.folder / MODELS)


def _check_results(history: History, results: Path) -> None:
    model, summary = results / MODEL, results / SUMMARY
    if cid_of(read_part(model, MAX_MODEL_BYTES)) != history.last.cid:
        raise CheckError(f"{model} is not the model on the chain, {history.last.cid}")
    try:
        stated = _Stated.model_validate_json(read_part(summary, MAX_DOCUMENT_BYTES))
    except ValidationError:
        raise CheckError(f"{summary} is damaged") from None
    figures = stated.rounds, epsilon_millionths(stated.epsilon)
    if figures != (history.last.round - 1, history.last.epsilon):
        raise CheckError(f"{summary} does not give the chain's rounds and epsilon")
    earned = [(each, history.books.account(each).earned_wei) for each in history.terms.vehicles]
    if [(each.pseudonym, each.earned_wei) for each in stated.vehicles] != earned:
        raise CheckError(f"{summary} does not give the chain's rewards")
