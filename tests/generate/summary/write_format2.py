"""Write format 2's schema and its stored sample again. Run this file from the project's root.

Once a release has saved files of a format, change its classes only with a migration.
"""

import json
import re
from pathlib import Path

import synpmx_frames as spx
from synpmx_frames.generate.summary import stored

SCHEMA = Path(stored.__file__).with_name("format2.schema.json")
SAMPLE = Path(__file__).with_name("format2_example.json")


def schema():
    whole = _bare(stored.adapter().json_schema())
    marks = {"format": {"const": stored.FORMAT_VERSION}, "kind": {"const": stored.KIND}}
    definitions = whole.pop("$defs")
    whole |= {"properties": marks | whole["properties"], "required": [*marks, *whole["required"]]}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **whole,
        "$defs": definitions,
    }


def _bare(part, is_of_names=False):
    """Without prose, or what releases of pydantic write differently."""
    if not isinstance(part, dict):
        return [_bare(inner) for inner in part] if isinstance(part, list) else part
    if is_of_names:
        return {name: _bare(inner) for name, inner in part.items()}
    part = {key: _bare(part[key], key in ("properties", "$defs")) for key in sorted(part)}
    if "properties" in part:
        part = {"additionalProperties": False} | part
    if "const" in part:
        return {"const": part["const"]}
    kept = {key: inner for key, inner in part.items() if key not in ("title", "description")}
    return {k: v for k, v in kept.items() if (k, v) != ("additionalProperties", True)}


if __name__ == "__main__":
    # A line for each definition.
    text = re.sub(r' ("[A-Z]\w*": \{"[^$])', r"\n \1", json.dumps(schema()))
    SCHEMA.write_text(text.replace('"$defs": {', '"$defs": {\n ') + "\n", encoding="utf-8")
    spx.example(24, library="polars").pmx.trial_summary().save(SAMPLE)
