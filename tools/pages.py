"""The generated parts of the manual. Run it to make the recipe reference again."""

import re
from pathlib import Path

from pydantic import BaseModel

from shearsim.datasets.card import markdown_table
from shearsim.datasets.recipe import Recipe

DOCS = Path(__file__).resolve().parent.parent / "docs"


def with_part(page: str, name: str, text: str) -> str:
    """The page, with `text` between the comments `<!-- name -->` and `<!-- end -->`."""
    pattern = rf"(?s)(<!-- {name} -->\n).*?(<!-- end -->)"
    changed, found = re.subn(pattern, lambda m: f"{m[1]}{text}\n{m[2]}", (DOCS / page).read_text())
    if found != 1:
        raise LookupError(f"docs/{page} must have one part called {name}")
    return changed


def write_table(page: str, name: str, header: list[str], rows: list[list]) -> None:
    table = markdown_table(header, rows)
    (DOCS / page).write_text(with_part(page, name, table))
    print(f"{name}\n{table}\n", flush=True)


def recipe_reference() -> str:
    def toml(value: object) -> str:
        if isinstance(value, tuple):
            return f"[{', '.join(map(toml, value))}]"
        return f"{value:g}" if isinstance(value, int | float) else f'"{value or "window"}"'

    parts = []
    for section, field in Recipe.model_fields.items():
        if isinstance(field.default, BaseModel):
            model = type(field.default)
            rows = [
                [f"`{n}`", f"`{toml(f.default)}`", f.description]
                for n, f in model.model_fields.items()
            ]
            table = markdown_table(["key", "default", "meaning"], rows)
            parts.append(f"### `[{section}]`\n\n{model.__doc__}\n\n{table}")
    return "\n\n".join(parts)


if __name__ == "__main__":
    (DOCS / "recipes.md").write_text(with_part("recipes.md", "reference", recipe_reference()))
