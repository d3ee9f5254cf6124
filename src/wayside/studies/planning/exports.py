"""A plan as files for other uses: a scenario with its sites, and GeoJSON."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from wayside import config
from wayside.arrays import Floats
from wayside.studies.planning.problem import Design, Problem
from wayside.tables import write_csv

_CORNERS = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1], [-1, -1]]) / 2


def bill_of_sites(problem: Problem, design: Design) -> list[dict[str, Any]]:
    """A row for each RSU. Its price is the site's and the size's together."""
    rows, candidates = [], problem.candidates
    positions = places(problem.stage.trace.crs, candidates.points[list(design.sites)])
    for site, index, place in zip(design.sites, design.sizes, positions, strict=True):
        size = problem.plan.sizes[index]
        rows.append(
            {"id": candidates.ids[site], **place}
            | {"size": size.name, "cores": size.cores, "cpu_ghz": size.cpu_ghz}
            | {"price": float(candidates.price[site] + size.price)}
        )
    return rows


def places(crs: str | None, points: Floats) -> list[dict[str, float]]:
    """Each row's `x_m` and `y_m`, and on the globe also its `longitude` and `latitude`."""
    if crs and len(points):
        points = np.column_stack([points, in_degrees(crs, points)])
    names = "x_m", "y_m", "longitude", "latitude"
    return [dict(zip(names, row, strict=False)) for row in points.tolist()]


def in_degrees(crs: str, points: Floats) -> list[tuple[float, ...]]:
    """Rows of x and y in `crs`, as WGS 84 longitude and latitude."""
    from pyproj import Transformer  # slow to import, and most traces are in metres

    transformer = Transformer.from_crs(crs, "EPSG:4326", always_xy=True)
    return [tuple(transformer.transform(x_m, y_m)) for x_m, y_m in points.tolist()]


def name_of(file: str, plan: Mapping[str, Any]) -> str:
    """A design that failed never has a plan's file names, lest it be taken for one."""
    return file if plan["status"] == "confirmed" else f"failed-{file}"


def write(folder: Path, problem: Problem, design: Design, plan: Mapping[str, Any]) -> None:
    """Write the planned scenario, the table of sites that it names, and on the globe a map."""
    scenario, sites = problem.built(design).scenario, Path(name_of("sites.csv", plan))
    if rsus := plan["rsus"]:
        write_csv(pl.DataFrame(rsus, schema_overrides={"cpu_ghz": pl.Float64}), folder / sites)
        with_sites = scenario.rsus.model_copy(update={"sites": sites})
        scenario = scenario.model_copy(update={"rsus": with_sites})
    (folder / name_of("scenario.toml", plan)).write_text(config.dumps(scenario), encoding="utf-8")
    if crs := problem.stage.trace.crs:
        _write_geojson(folder / name_of("plan.geojson", plan), crs, plan)


def _write_geojson(file: Path, crs: str, plan: Mapping[str, Any]) -> None:
    """A point for each RSU and a square for the worst area, as RFC 7946 has them."""
    features = [
        _feature("Point", [rsu["longitude"], rsu["latitude"]], {"kind": "rsu", **rsu})
        for rsu in plan["rsus"]
    ]
    if area := plan["worst_area"]:
        ring = in_degrees(crs, [area["x_m"], area["y_m"]] + area["side_m"] * _CORNERS)
        features.append(_feature("Polygon", [ring], {"kind": "worst area", **area}))
    collection = {"type": "FeatureCollection", "features": features}
    file.write_text(json.dumps(collection, indent=1, allow_nan=False), encoding="utf-8")


def _feature(kind: str, coordinates: Any, properties: dict[str, Any]) -> dict[str, Any]:
    geometry = {"type": kind, "coordinates": coordinates}
    return {"type": "Feature", "geometry": geometry, "properties": properties}
