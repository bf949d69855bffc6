"""Keeps the table in docs/rules.md in step. Run this file to write it again."""

from pathlib import Path

from synpmx_frames.schema.rules import RULES, TABLE_RULES

PAGE = Path(__file__).parents[2] / "docs/rules.md"
HEADING = "| Rule | Level | Schemas | Finding | Remedy |\n|---|---|---|---|---|\n"
SCHEMAS = {"any": "every", "table": "all", "doses": "all, doses"}


def with_current_table(page):
    lines = [(name, "error, stops", "every", *texts) for name, texts in TABLE_RULES.items()] + [
        (
            rule.name,
            rule.severity + ", stops" * rule.blocking,
            SCHEMAS.get(rule.rows, "all, observations"),
            rule.message,
            rule.remedy.replace("<", "&lt;"),
        )
        for rule in RULES
    ]
    table = "".join(f"| `{name}` | {' | '.join(rest)} |\n" for name, *rest in lines)
    return page.partition(HEADING)[0] + HEADING + table


def test_the_page_lists_the_rules_as_they_are():
    page = PAGE.read_text(encoding="utf-8")
    assert page == with_current_table(page), f"Run: python {__file__}"


if __name__ == "__main__":
    PAGE.write_text(with_current_table(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
