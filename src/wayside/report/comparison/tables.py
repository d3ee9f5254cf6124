"""The tables of the comparison report."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from wayside.report import metrics as m
from wayside.report.metrics import Metric
from wayside.report.page import Cell, Table
from wayside.report.results import Results, Stats


def headline(results: Results) -> Table:
    """The main metrics, with the best of each in bold."""
    summary, details = results.summary, results.details
    measure = {"exposure": "exposure", "entropy": "shortfall of entropy"}[details.privacy_measure]
    terms = {"privacy": measure, "accuracy": "accuracy lost", "miss": "missed"}
    cost = " + ".join(
        f"{w:g} × {terms.get(term, term)}" for term, w in details.weights.items() if w
    )
    caption = (
        f"A task's cost is {cost or 0}, where latency is relative to its deadline, and energy is "
        "the vehicle's, relative to running all of the task on board. Lower is better."
    )
    if len(summary.policies) > 1:
        caption += " Bold marks the lowest mean."
    if summary.bound:
        caption += " No policy can beat the lower bound; the gap is a cost's excess over it."
    if len(summary.seeds) > 1:
        caption += f" ± gives the 95% interval over {len(summary.seeds)} seeds."

    def is_lowest(key: str, stats: Stats) -> bool:
        means = [other[key].mean for other in summary.policies.values() if key in other]
        return key in stats and stats[key].mean == min(means) < max(means)

    return by_policy(
        results.colours, m.HEADLINE, summary.ranked, caption, is_lowest, bound=summary.bound
    )


def differences(results: Results) -> Table:
    """Each policy less the best one, with the differences that are clear of the noise in bold."""
    summary = results.summary
    caption = f"Each policy less “{next(iter(summary.ranked))}”, on the same tasks and channels."
    if len(summary.seeds) > 1:
        caption += (
            " Bold marks a 95% interval that excludes zero."
            " The intervals are not widened for the number of comparisons."
        )
    return by_policy(
        results.colours,
        [metric for metric in m.HEADLINE if metric != m.GAP],
        summary.differences,
        caption,
        lambda key, stats: key in stats and stats[key].clear_of_zero,
        signed=True,
    )


def privacy(results: Results) -> Table:
    details = results.details
    budget = details.budget_epsilon
    caption = (
        "Exposure is the share of a task's private data that the best-informed "
        "servers or neighbours can read. "
        "Entropy says how evenly private data is spread over the RSUs: higher is better, up to "
        f"{m.number(details.max_entropy_bits)} bits. Under-protected is the share of truly private "
        "fragments that left the vehicle with less protection than their level asks. Perturbed "
        "fragments carry noise, which costs accuracy and spends the vehicle's budget"
        + ("." if budget is None else f" of ε\u00a0=\u00a0{budget:g}.")
    )
    return by_policy(results.colours, m.PRIVACY, results.summary.ranked, caption)


def running(results: Results) -> Table:
    caption = (
        "Prices are in the scenario's currency. A refused choice broke a rule, "
        "so the fragment ran on its own vehicle."
    )
    return by_policy(results.colours, m.RUNNING, results.summary.ranked, caption)


def by_policy(
    colour: Mapping[str, str],
    metrics: Sequence[Metric],
    policies: Mapping[str, Stats],
    caption: str,
    is_strong: Callable[[str, Stats], bool] = lambda key, stats: False,
    *,
    bound: Stats | None = None,
    signed: bool = False,
) -> Table:
    """A row for each policy and a column for each of the metrics that were measured."""
    metrics = [each for each in metrics if any(each.key in stats for stats in policies.values())]
    rows = [[Cell(name, colour=colour[name])] for name in policies]
    row_stats = list(policies.values())
    if bound:
        rows.append([Cell("lower bound")])
        row_stats.append(bound)
    for metric in metrics:
        cells = m.column(metric, [stats.get(metric.key) for stats in row_stats], signed=signed)
        for row, stats, cell in zip(rows, row_stats, cells, strict=True):
            row.append(replace(cell, strong=stats is not bound and is_strong(metric.key, stats)))
    return Table([Cell("Policy"), *(metric.heading for metric in metrics)], rows, caption)
