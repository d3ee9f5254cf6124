"""A plan in words, for the terminal and the report. `plan` is that entry of `summary.json`."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

from wayside.errors import printable
from wayside.report.metrics import number

Plan = Mapping[str, Any]

_FAR_CHEAPER = 0.75
_MORE_TRAFFIC = "Plan on a longer trace, or on one with more vehicles."
_PLACES = {
    "in_range": "in range of an RSU",
    "between_rsus": "between RSUs",
    "beyond_candidates": "beyond every candidate",
}


def percent(share: float, plan: Plan) -> str:
    """Fine enough for the target, and rounded down, so that a near miss never reads as a hit."""
    decimals = max(2, math.ceil(-math.log10(1 - plan["target"]["deadlines_met"]) - 1e-9))
    return f"{math.floor(share * 10 ** (decimals + 2) + 1e-6) / 10**decimals:.{decimals}f}%"


def at_most(exposure: float) -> str:
    """Rounded up, for the same reason."""
    return f"{math.ceil(exposure * 1000 - 1e-6) / 1000:.3f}"


def money(price: float) -> str:
    return number(price, 0 if price >= 100 else 2)


def target(plan: Plan) -> str:
    deadlines, exposure = plan["target"]["deadlines_met"], plan["target"]["max_exposure"]
    bound = f" with exposure of at most {exposure:g}" if exposure < 1 else ""
    return f"{100 * deadlines:.10g}% of deadlines{bound}"


def equipment(plan: Plan) -> str:
    sizes = Counter(rsu["size"] for rsu in plan["rsus"]).most_common()
    mix = f" ({', '.join(f'{count} {size}' for size, count in sizes)})" if sizes else ""
    return f"{counted(len(plan['rsus']), 'RSU')}{mix} and {counted(plan['uavs'], 'UAV')}"


def counted(count: int, thing: str) -> str:
    return f"{count or 'no'} {thing}{'s' * (count != 1)}"


def headline(plan: Plan) -> str:
    if plan["status"] == "confirmed":
        return (
            f"With {equipment(plan)}, {plan['policy']} meets {target(plan)}. "
            f"The price is {money(plan['price'])} over {horizon(plan)}."
        )
    if plan["status"] == "unconfirmed":
        return (
            f"No plan: the target of {target(plan)} was met in the search, but not confirmed on "
            "the held-out window."
        )
    return f"No plan: the target of {target(plan)} is out of reach of every design tried."


def verdict(plan: Plan) -> str:
    """The headline, and why no design, or no cheaper one, would do."""
    if plan["status"] != "confirmed":
        return f"{headline(plan)} {_cause(plan)}"
    least = min(rung["price"] for rung in plan["ladder"])
    if least < _FAR_CHEAPER * plan["price"]:
        return (
            f"{headline(plan)} A design for {money(least)} met the target in the search, but "
            "could not be confirmed. More traffic might confirm a cheaper one."
        )
    return headline(plan)


def _cause(plan: Plan) -> str:
    held_out, wanted = plan["held_out"], plan["target"]
    missed, allowed = held_out["missed"], 1 - wanted["deadlines_met"]
    unseen = (
        f"The {counted(plan['searched_vehicles'], 'vehicle')} that the search saw did not show "
        f"where later ones drive. {_MORE_TRAFFIC}"
    )
    if held_out["exposure"] > wanted["max_exposure"]:
        return "Exposure is too high. Raise objective.privacy, or plan.max_exposure."
    if missed["beyond_candidates"] > allowed:
        return (
            f"No choice of sites can meet it: {percent(missed['beyond_candidates'], plan)} of the "
            "tasks miss where no candidate is in range. "
        ) + ("Offer sites where the map shows misses." if plan["own_candidates"] else unseen)
    if held_out["deadlines_met"] >= wanted["deadlines_met"]:
        by_seeds = held_out["miss_margins"]["seeds"] > held_out["miss_margins"]["time"]
        return "The means meet it, but their 95% limits do not: " + (
            "the seeds differ too much. Raise plan.seeds."
            if by_seeds
            else f"the window's {counted(plan['held_out_vehicles'], 'vehicle')} leave too much to "
            f"chance. {_MORE_TRAFFIC}"
        )
    if missed["in_range"] < missed["beyond_candidates"] + missed["between_rsus"]:
        mend = unseen if plan["status"] == "unconfirmed" else "Offer more sites, or more range."
        return f"Most misses are out of range of its RSUs. {mend}"
    if plan["status"] == "unconfirmed":
        return "The later traffic is harder than the earlier. Plan on a run that begins with it."
    return (
        f"Tasks miss even in range of an RSU, {plan['task_types'][0]['name']} most often. Offer "
        "more sites or larger sizes, give the radio more band, or lower plan.deadlines_met."
    )


def horizon(plan: Plan) -> str:
    return f"{plan['horizon_years']:g} year{'s' * (plan['horizon_years'] != 1)}"


def bill(plan: Plan) -> dict[str, str]:
    names = {"sites": "Sites", "rsus": "RSUs", "uavs": "UAVs"}
    names |= {"cloud": "Cloud charges", "backhaul": "Backhaul charges"}
    lines = {names[item]: money(price) for item, price in plan["bill"].items()}
    return lines | {"Total": money(plan["price"])}


def findings(plan: Plan) -> dict[str, str]:
    """What the held-out window showed."""

    def met(part: Plan) -> str:
        return f"{percent(part['deadlines_met'], plan)} met"

    held_out, worst_type = plan["held_out"], plan["task_types"][0]
    lines = {
        "Deadlines met": f"{percent(held_out['deadlines_met'], plan)}, and with 95% confidence "
        f"at least {percent(held_out['deadlines_met_at_least'], plan)}",
        "Missed": ", ".join(
            f"{percent(held_out['missed'][place], plan)} {text}" for place, text in _PLACES.items()
        ),
        "Exposure": f"{held_out['exposure']:.3f}, and at most "
        f"{at_most(held_out['exposure_at_most'])}",
        "Worst task type": f"{met(worst_type)} for {worst_type['name']}",
    }
    if area := plan["worst_area"]:
        middle = (
            "{latitude:.4f}, {longitude:.4f}" if "latitude" in area else "x {x_m:.0f}, y {y_m:.0f}"
        )
        lines["Worst area"] = (
            f"{met(area)} in the {area['side_m']:.0f} m square around {middle.format(**area)} "
            f"({area['share_of_tasks']:.1%} of tasks)"
        )
    for outage in plan["outages"][:1]:
        lines["Worst outage"] = f"{met(outage)} without {outage['site']}"
    return lines


def span(times_s: list[float]) -> str:
    return f"{times_s[0]:,.0f} to {times_s[1]:,.0f} s"


def overview(plan: Plan) -> str:
    """What `wayside plan` prints."""
    failed = plan["status"] != "confirmed"
    lines = [
        verdict(plan),
        "",
        *[f"The safest design tried, which FAILED, has {equipment(plan)}:"] * failed,
        *(f"{item:<17}{price:>12}" for item, price in bill(plan).items()),
        "",
        f"On the held-out window, {span(plan['held_out_s'])}:",
        *(f"{name:<17}{line}" for name, line in findings(plan).items()),
    ]
    return "\n".join(map(printable, lines))
