"""`wayside classify`: fit the privacy-level classifier on a table, or apply it."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from wayside.errors import printable

if TYPE_CHECKING:
    from wayside.privacy.labelling import FitReport

classify = typer.Typer(
    no_args_is_help=True, help="Fit the privacy-level classifier on a table, or apply it."
)
TableArgument = Annotated[Path, typer.Argument(help="CSV or Parquet, a row for each fragment.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace the file at --out.")]


@classify.command()
def fit(
    table: TableArgument,
    out: Annotated[Path, typer.Option(help="Where to store it.")] = Path("classifier.json"),
    level: Annotated[str, typer.Option(help="The column of levels; 0 is public.")] = "level",
    feature: Annotated[
        list[str] | None,
        typer.Option(help="A column to learn from. Repeatable.", show_default="all with numbers"),
    ] = None,
    rule: Annotated[
        Literal["least-loss", "most-probable"], typer.Option(help="How to choose a level.")
    ] = "least-loss",
    too_low_cost: Annotated[
        float, typer.Option(help="The loss for too low a level, where too high a level costs 1.")
    ] = 10.0,
    overwrite: Overwrite = False,
) -> None:
    """Fit on a labelled table, and show the confusion matrix on held-out rows."""
    from wayside.privacy.labelling import fit_table

    report = fit_table(
        table,
        out,
        level=level,
        features=feature,
        rule=rule,
        too_low_cost=too_low_cost,
        overwrite=overwrite,
    )
    print("Features:", printable(", ".join(report.model.features)))
    if report.left_out:
        reasons = (f"{name} ({why})" for name, why in report.left_out.items())
        print("Left out:", printable(", ".join(reasons)))
    _print_confusion(report)
    print(f"Stored in {out}")


@classify.command()
def apply(
    classifier: Annotated[Path, typer.Argument(help="A file written by `wayside classify fit`.")],
    table: TableArgument,
    out: Annotated[Path, typer.Option(help="A .csv or .parquet file.")] = Path("classified.csv"),
    overwrite: Overwrite = False,
) -> None:
    """Copy a table, adding each row's privacy level."""
    import numpy as np

    from wayside.privacy.labelling import apply_table

    labelled = apply_table(classifier, table, out, overwrite=overwrite)
    for level, count in zip(*np.unique(labelled.levels, return_counts=True), strict=True):
        print(f"Level {level}: {count:,} of {len(labelled.levels):,} rows")
    print(f"Written to {out}, in the column {labelled.column}")


def _print_confusion(report: "FitReport") -> None:
    import numpy as np

    levels, counts = report.model.classifier.levels, report.confusion
    print("\nHeld-out rows, by true level (down) and classified level (across):")
    width = len(f"{counts.max():,}") + 3
    print("   " + "".join(f"{level:>{width}}" for level in levels))
    for level, row in zip(levels, counts, strict=True):
        print(f"{level:>3}" + "".join(f"{count:>{width},}" for count in row))
    shares = counts / counts.sum()
    print(
        f"Right {shares.trace():.1%}, too high {np.triu(shares, 1).sum():.1%}, "
        f"too low (under-protected) {np.tril(shares, -1).sum():.1%}\n"
    )
