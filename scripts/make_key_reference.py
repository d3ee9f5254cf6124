"""Write docs/keys.md from the schemas: `python scripts/make_key_reference.py`."""

from pathlib import Path

from wayside.federation.job import Job
from wayside.keys import tables_of
from wayside.scenario.schema import Scenario

PAGE = Path(__file__).parents[1] / "docs" / "keys.md"
FILES = {"Scenario": Scenario, "Federated job": Job}


def cell(text):
    return text.replace("|", "\\|")


def page():
    lines = [
        "# Key reference",
        "",
        "Generated from the schemas by `scripts/make_key_reference.py`. Where a default is a pair, "
        "give one number or a range to draw from.",
    ]
    for title, model in FILES.items():
        for table in tables_of(model):
            brackets = f"[[{table.path}]]" if table.repeated else f"[{table.path}]"
            lines += ["", f"### `{brackets}`" if table.path else f"## {title}", "", table.description]
            lines += ["", "| Key | Default | Meaning |", "|---|---|---|"] * bool(table.keys)
            for key in table.keys:
                entries = (key.default or "").splitlines()
                default = "<br>".join(f"`{cell(entry.strip())}`" for entry in entries)
                lines.append(f"| `{key.name}` | {default} | {cell(key.description)} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
