"""A program that decodes one Parquet file for `parquet.py`. It imports only Polars, to start soon.

It sends the names of the columns and the count of rows, reads which columns are wanted and how many
rows make a block, and sends the blocks as Arrow. Each reply follows its length in eight bytes.
"""

import json
import sys

import polars as pl
import polars.selectors as cs

MAX_MEMORY_BYTES = 4 << 30
MAX_CPU_S = 600
MAX_BLOCK_BYTES = 512 << 20
_YEARS_S = (-62_135_596_800, 253_402_300_799)


def decode(path: str) -> None:
    scan = pl.scan_parquet(path, glob=False)
    rows = scan.select(pl.len()).collect().item()
    _send(json.dumps([scan.collect_schema().names(), rows]).encode())
    chosen, step = json.load(sys.stdin)
    scan = scan.select(pl.nth(place).alias(name) for name, place in chosen.items())
    scan = scan.with_columns((cs.categorical() | cs.enum()).cast(pl.String))
    for start in range(0, rows, step):
        block = scan.slice(start, step).collect()
        if chosen and len(block) != min(step, rows - start):
            raise ValueError("it has fewer rows than it declares")
        if block.estimated_size() > MAX_BLOCK_BYTES:
            raise ValueError(
                f"{len(block):,} rows are over the limit of {MAX_BLOCK_BYTES >> 20} MB"
            )
        _check_times(block)
        _send(block.write_ipc(None).getvalue())


def _check_times(block: pl.DataFrame) -> None:
    """Polars panics as it spells a date that is far outside any calendar."""
    seconds = block.select(
        (cs.date() | cs.datetime()).dt.epoch("s"),
        cs.duration().dt.total_seconds(),
        cs.time().to_physical() // 10**9,
    )
    for column in seconds:
        earliest_s, latest_s = (0, 86_399) if block[column.name].dtype == pl.Time else _YEARS_S
        if not column.is_between(earliest_s, latest_s).all():
            raise ValueError(f"{column.name} holds a time outside the years 1 to 9999")


def _send(reply: bytes) -> None:
    sys.stdout.buffer.writelines([len(reply).to_bytes(8), reply])
    sys.stdout.buffer.flush()


def _cap_resources() -> None:
    if sys.platform == "linux":
        import resource

        for kind, most in (
            (resource.RLIMIT_DATA, MAX_MEMORY_BYTES),
            (resource.RLIMIT_CPU, MAX_CPU_S),
            (resource.RLIMIT_CORE, 0),
        ):
            soft, hard = resource.getrlimit(kind)
            if soft == resource.RLIM_INFINITY or soft > most:
                resource.setrlimit(kind, (most, hard))


if __name__ == "__main__":
    _cap_resources()
    try:
        decode(sys.argv[1])
    except (Exception, pl.exceptions.PanicException) as error:
        sys.exit(str(error).partition("\n")[0] or type(error).__name__)
