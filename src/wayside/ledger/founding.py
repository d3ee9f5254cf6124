"""Setting a ledger up: keys, terms, the first model and the contract, each made just once."""

from pathlib import Path
from typing import Literal, NamedTuple

from wayside.errors import InputError
from wayside.files import write_whole
from wayside.ledger.chain import Chain, from_hex
from wayside.ledger.committee import count_seats
from wayside.ledger.contract import Task
from wayside.ledger.history import Locator
from wayside.ledger.keys import Keyring, Signer
from wayside.ledger.layout import CHAIN, FOLDER, LOCATOR, MODELS, TERMS
from wayside.ledger.records import MAX_VEHICLES, Document, Hex, Terms, epsilon_millionths
from wayside.ledger.settings import LedgerSettings, resolve_address
from wayside.ledger.store import MAX_MODEL_BYTES, FolderStore, KuboStore, Store

_START = "start.json"


class RunFacts(NamedTuple):
    """What is known of a run before it starts."""

    first_model: bytes
    vehicles: int
    rsus: int
    rounds: int
    epsilon_limit: float | None = None
    acceptance: str = "Every update that arrives is accepted."
    guarantee: str = ""


class _Start(Document):
    format: Literal[1] = 1
    run: Hex
    deployments: tuple[Hex, ...] = ()
    """Each attempt is noted before it is sent, so that the pool is never paid in twice."""


def check_settings(settings: LedgerSettings, rsus: int) -> None:
    """Refuse what can be refused before anything is written."""
    count_seats(settings, rsus)
    if settings.key_file:
        Signer.read(settings.key_file)
    for address in filter(None, (settings.node, settings.ipfs)):
        resolve_address(address)


def check_facts(facts: RunFacts) -> None:
    """Refuse a run whose ledger no partner could read."""
    for count, limit, what in (
        (facts.vehicles, MAX_VEHICLES, "vehicles"),
        (len(facts.first_model), MAX_MODEL_BYTES, "bytes in a model"),
    ):
        if count > limit:
            raise InputError(f"ledger.enabled: a ledger takes {limit:,} {what}, not {count:,}.")


def open_keys(settings: LedgerSettings, work: Path) -> Keyring:
    if not (work / _START).exists():
        write_whole(work / _START, _Start(run=Keyring.create(settings.key_file).run).encode())
    return Keyring.read(_Start.read(work / _START).run)


def open_chain(settings: LedgerSettings, work: Path, keys: Keyring) -> Chain:
    if settings.node:
        from wayside.ledger.node import NodeChain

        return NodeChain(settings.node, settings.timeout_s)

    from wayside.ledger.embedded import EmbeddedChain

    return EmbeddedChain(work / FOLDER / CHAIN, fund=keys.authority.address)


def open_store(settings: LedgerSettings, work: Path) -> Store:
    if settings.ipfs:
        return KuboStore(settings.ipfs, settings.timeout_s)
    return FolderStore(work / FOLDER / MODELS)


def draw_terms(settings: LedgerSettings, facts: RunFacts, keys: Keyring) -> Terms:
    validators = keys.validators(count_seats(settings, facts.rsus))
    return Terms(
        run=keys.run,
        authority=keys.authority.address,
        validators=tuple(each.address for each in validators),
        vehicles=tuple(sorted(keys.vehicles(facts.vehicles))),
        rounds=facts.rounds,
        epsilon_limit_millionths=epsilon_millionths(facts.epsilon_limit),
        pool_wei=settings.pool_wei,
        claim_s=settings.claim_days * 86_400,
        acceptance=facts.acceptance,
        guarantee=facts.guarantee,
    )


def found(
    settings: LedgerSettings, work: Path, facts: RunFacts, keys: Keyring, chain: Chain, store: Store
) -> Locator:
    """Deploy the contract, unless an earlier attempt did, and say where it is."""
    public, terms = work / FOLDER, draw_terms(settings, facts, keys)
    chain.settle(keys.authority.address)
    attempts = _Start.read(work / _START).deployments
    deployment = next(filter(None, (chain.receipt(from_hex(each)) for each in attempts)), None)
    if deployment is None and (public / LOCATOR).exists():
        raise InputError(
            "ledger.node: this run's contract is not on this chain. Resume on the chain that "
            "the run began on, or start a new run in another --out."
        )
    if deployment is None:

        def note(transaction: bytes) -> None:
            start = _Start(run=keys.run, deployments=(*attempts, transaction.hex()))
            write_whole(work / _START, start.encode())

        write_whole(public / TERMS, terms.encode())
        charter = terms.charter(store.put(facts.first_model))
        deployment = Task.deploy(chain, keys.authority, charter, note).deployment
    locator = Locator(
        chain="node" if settings.node else "embedded",
        chain_id=chain.chain_id,
        deployment=deployment.transaction.hex(),
        store="ipfs" if settings.ipfs else "folder",
    )
    if not (public / LOCATOR).exists():
        write_whole(public / LOCATOR, locator.encode())
    stored = (public / TERMS).read_bytes(), (public / LOCATOR).read_bytes()
    if stored != (terms.encode(), locator.encode()):
        raise InputError(f"{work}: this ledger began with other settings. Resume with those.")
    return locator
