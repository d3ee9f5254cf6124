"""Write docs/keys.md from the schemas: `python scripts/make_key_reference.py`."""

import inspect
import re
from pathlib import Path

from wayside.federation.job import Job
from wayside.keys import tables_of
from wayside.learning.settings import TrainingFile
from wayside.live.flower.device import DeviceSettings
from wayside.scenario.schema import Scenario
from wayside.sim.observation import Route, SeenFragment, SeenServer, SeenTask, Slot
from wayside.sim.rules import Rules
from wayside.studies.study.schema import Study

PAGE = Path(__file__).parents[1] / "docs" / "keys.md"
FILES = {
    "Scenario": (Scenario, "`compare`, `train`, `plan`, `testbed` and `serve`"),
    "Training": (TrainingFile, "`train --settings`"),
    "Study": (Study, "`study`"),
    "Federated job": (Job, "`federate`, `flower enrol` and `flower run`"),
    "Flower device": (DeviceSettings, "`flower node`"),
}
SAME_AS = {
    (Study, "quick"): "Any of the keys from `policies` to `sweep` above, for `--quick`.",
    (DeviceSettings, "data"): "As [a job's](#data).",
    (DeviceSettings, "model"): "As [a job's](#model).",
}
RECORDS = {
    "of_fragment(name)": SeenFragment,
    "of_task(name)": SeenTask,
    "of_route(name)": Route,
    "of_server(name)": SeenServer,
    "slot.NAME": Slot,
    "rules.NAME": Rules,
}


def cell(text):
    return text.replace("|", "\\|")


def anchor(title):
    return f"[{title}](#{title.lower().replace(' ', '-')})"


def key_rows(keys):
    for key in keys:
        entries = (key.default or "").splitlines()
        default = "<br>".join(f"`{cell(entry.strip())}`" for entry in entries)
        yield f"| `{key.name}` | {default} | {key.allowed} | {cell(key.description)} |"


def file_blocks(title, model):
    for table in tables_of(model):
        brackets = f"[[{table.path}]]" if table.repeated else f"[{table.path}]"
        yield f"### `{brackets}`" if table.path else f"## {title}"
        if (model, table.path) in SAME_AS:
            yield SAME_AS[model, table.path]
            continue
        yield table.description
        if table.keys:
            header = ["| Key | Default | Allowed | Meaning |", "|---|---|---|---|"]
            yield "\n".join([*header, *key_rows(table.keys)])


def observation_blocks():
    yield "## Observation fields"
    yield "What [your own policy](offloading.md#your-own-policy) can read by name. `NONE` is -1."
    for method, record in RECORDS.items():
        fields = re.findall(r"^    (\w+): (\w+)(?:  # (.*))?$", inspect.getsource(record), re.M)
        rows = [f"| `{name}` | {kind} | {cell(note)} |" for name, kind, note in fields]
        yield f"### `seen.{method}`"
        yield " ".join(record.__doc__.split())
        yield "\n".join(["| Name | Type | Note |", "|---|---|---|", *rows])


def page():
    readers = [f"| {anchor(title)} | {commands} |" for title, (_, commands) in FILES.items()]
    blocks = [
        "# Key reference",
        "Generated from the schemas by `scripts/make_key_reference.py`. Where a default is a pair, "
        "give one number or a range to draw from. Where no upper limit is shown, counts go up to "
        "10⁹, other numbers to 10¹⁵ and seeds to 2⁶³. [Limits](limits.md) has those on files and "
        "on products of keys.",
        "\n".join(["| File | Read by |", "|---|---|", *readers]),
    ]
    for title, (model, _) in FILES.items():
        blocks += file_blocks(title, model)
    return "\n\n".join(filter(None, [*blocks, *observation_blocks()])) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
