"""Time and memory to load a SUMO trace, beside `sumolib`, and the time to place sites on one."""

from benchmarks.measure import duration, fresh, peak_mb, table, timed

SIZE_BYTES = 10**9
# Each reader's process imports only that reader, so that its memory is the reader's own.


def with_sumolib(path):
    from sumolib.xml import parse_fast

    rows = parse_fast(str(path), "vehicle", ["id", "x", "y"])
    return *timed(sum, (1 for _ in rows)), peak_mb()


def with_wayside(path):
    from wayside import read_trace

    trace, clock = timed(read_trace, path)
    return trace.samples, clock, peak_mb()


@table("1 GB of FCD", "Samples", "Time", "Peak memory")
def reading():
    from benchmarks.inputs import write_fcd

    def row(label, reader, path):
        samples, clock, memory_mb = fresh(reader, path)
        return label, f"{samples:,}", duration(clock.cpu_s), f"{memory_mb:,.0f} MB"

    xml = write_fcd("fcd.xml", SIZE_BYTES)
    yield row("XML, `sumolib.parse_fast`", with_sumolib, xml)
    yield row("XML, first run", with_wayside, xml)
    yield row("XML, second run", with_wayside, xml)
    xml.unlink()
    yield row("CSV, first run", with_wayside, write_fcd("fcd.csv", SIZE_BYTES))


@table("Placing", "Time")
def sites():
    from wayside import Stage
    from wayside.scenario.mobility import road_trace
    from wayside.scenario.mobility_schema import Road
    from wayside.scenario.sites import place_sites

    for label, trace, count in (
        ("in `city`", Stage.load("city").trace, 16),
        ("along a road of 2,000 km", road_trace(Road(length_m=2e6, vehicles=50_000), 100), 4000),
    ):
        _, clock = timed(place_sites, trace, count, 300, 0, trace.duration_s)
        yield f"{count:,} sites {label}", duration(clock.cpu_s)
