"""The trusted party's one task: a folder for the server, and one for each device."""

import ipaddress
import os
from datetime import UTC, datetime, timedelta
from pathlib import Path

import tomli_w
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import NameOID

from wayside import config
from wayside.config import Overrides
from wayside.crypto.identity import KEY_BYTES, Identity
from wayside.crypto.plan import MAX_COHORT, MIN_SURVIVORS
from wayside.errors import InputError
from wayside.federation.job import Job, load_job
from wayside.federation.recipe import choose_recipe, group_size, threshold_for
from wayside.files import write_whole
from wayside.folders import result_folder
from wayside.live.flower import fleet
from wayside.live.flower.limits import Limits
from wayside.live.flower.public import RemoteSetup, layout_of, read_public
from wayside.progress import progress

_CERTIFICATE_LIFE = timedelta(days=3650)
_SECRET = 0o600


def enrol(
    job: Job | str | Path,
    *,
    overrides: Overrides | None = None,
    devices: int,
    out: str | Path,
    address: str = fleet.DEFAULT_ADDRESS,
    smallest_cohort: int = MIN_SURVIVORS,
) -> Limits:
    """Write `server`, `device-0`, `device-1` and so on into `out`, and return the devices' limits.

    Each device gets the budget for one run of `job`, and will reach the SuperLink at `address`.
    """
    out, (host, _) = Path(out), fleet.host_and_port(address)
    if any(out.glob("[!.]*")):
        raise InputError(f"{out} is in use. Choose an empty folder with --out.")
    if not MIN_SURVIVORS <= devices <= MAX_COHORT:
        raise InputError(f"--devices {devices}: give {MIN_SURVIVORS} to {MAX_COHORT}.")
    settings = load_job(job, overrides)
    public = read_public(settings, devices)
    setup = RemoteSetup.counted(settings, public, [1] * devices)
    recipe = choose_recipe(setup.job, setup.data)
    survivors = threshold_for(setup.job, group_size(setup.job, recipe.cohort))
    if not MIN_SURVIVORS <= smallest_cohort <= survivors:
        raise InputError(
            f"--smallest-cohort {smallest_cohort}: give {MIN_SURVIVORS} to {survivors}, the "
            "number with which this job opens a sum, or raise aggregation.threshold."
        )
    limits = Limits.for_one_run(setup.job.privacy, recipe, smallest_cohort)
    own = {"format": 1, "data": layout_of(settings.data, public), "limits": limits.model_dump()}
    identities = [Identity.generate() for _ in range(devices)]
    listing = fleet.FleetFile(address=address, keys=tuple(i.public.hex() for i in identities))
    key, certificate = _link_certificate(host)
    common = {fleet.CERTIFICATE: certificate, fleet.FLEET: config.dumps(listing).encode()}
    with result_folder(out, "enrol") as folder, progress("Enrolling", devices) as advance:
        for number, identity in enumerate(identities):
            files = {fleet.SETTINGS: tomli_w.dumps(own).encode(), **common}
            _write(folder.draft / f"device-{number}", {fleet.IDENTITY: identity.secret}, files)
            advance(1)
        secrets = {fleet.LINK_KEY: key, fleet.RUNTIME_SECRET: os.urandom(KEY_BYTES)}
        _write(folder.draft / "server", secrets, common)
    return limits


def _write(folder: Path, secrets: dict[str, bytes], others: dict[str, bytes]) -> None:
    for name, content in secrets.items():
        write_whole(folder / name, content, _SECRET)
    for name, content in others.items():
        write_whole(folder / name, content)


def _link_certificate(host: str) -> tuple[bytes, bytes]:
    """A key and its self-signed certificate, which is the only one that the fleet trusts."""
    try:
        reached_as: x509.GeneralName = x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        reached_as = x509.DNSName(host)
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "Wayside SuperLink")])
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + _CERTIFICATE_LIFE)
        .add_extension(x509.SubjectAlternativeName([reached_as]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    return pem, certificate.public_bytes(Encoding.PEM)
