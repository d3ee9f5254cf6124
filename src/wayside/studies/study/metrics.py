"""The metrics that a study's runs can give, so that a wrong name is refused before any of them."""

from wayside.federation.job import Job

_OF_POLICIES = (
    *("cost", "latency_s", "latency_p99_s", "miss_rate"),
    *(f"{each}_energy_j" for each in ("vehicle", "neighbour", "rsu", "uav", "cloud", "total")),
    *("exposure", "entropy_bits", "under_protected", "perturbed", "accuracy_loss"),
    *("epsilon_mean", "epsilon_max", "cache_hit_rate", "forbidden"),
    *("cloud_price", "backhaul_price", "tasks", "fragments", "wall_s"),
)
_OF_THE_BOUND = ("bound_cost", "bound_gap")
_OF_JOBS = (
    *("accuracy", "mae", "loss", "untrained", "epsilon", "rounds"),
    *("delivery_ratio", "dropout_rate", "update_loss_rate"),
    *("round_vehicle_mb", "round_rsu_mb", "round_cloud_mb", "wall_s"),
)
_OF_JOBS_ON_ROADS = (
    *("round_s", "packet_loss", "upload_energy_j"),
    *("round_vehicle_j", "round_rsu_j", "round_cloud_j"),
)
_OF_THE_LEDGER = ("deploy_gas", "round_gas", "total_gas", "least_rsu_share", "most_rsu_share")

HEADLINE = (
    *("cost", "bound_gap", "latency_s", "miss_rate", "vehicle_energy_j", "exposure"),
    *("accuracy", "mae", "epsilon", "delivery_ratio", "round_s"),
)
HIGHER_IS_BETTER = ("entropy_bits", "cache_hit_rate", "accuracy", "delivery_ratio")


def of_policies(*, bound: bool) -> tuple[str, ...]:
    return _OF_POLICIES + _OF_THE_BOUND * bound


def of_job(job: Job) -> tuple[str, ...]:
    """Only its data tells whether a job has `accuracy` or `mae`, so both are here."""
    return _OF_JOBS + _OF_JOBS_ON_ROADS * bool(job.scenario) + _OF_THE_LEDGER * job.ledger.enabled
