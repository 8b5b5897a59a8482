"""The generated parts of the manual. Run it to make the references again."""

import re
from pathlib import Path

from pydantic import BaseModel

from shearsim.datasets.acquisition import Acquisition
from shearsim.datasets.card import markdown_table
from shearsim.datasets.recipe import Recipe
from shearsim.train.settings import Settings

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


def _keys(model: type[BaseModel], unset: str) -> str:
    """A table of a model's own keys. `unset` stands for a default of None."""

    def toml(value: object) -> str:
        if isinstance(value, tuple):
            return f"[{', '.join(map(toml, value))}]"
        if isinstance(value, bool):
            return str(value).lower()
        return f"{value:g}" if isinstance(value, int | float) else f'"{value}"'

    rows = [
        [f"`{name}`", unset if f.default is None else f"`{toml(f.default)}`", f.description]
        for name, f in model.model_fields.items()
        if name in model.__annotations__ and not isinstance(f.default, BaseModel)
    ]
    return markdown_table(["key", "default", "meaning"], rows) if rows else ""


def _sections(whole: type[BaseModel], unset: str) -> str:
    tables = {n: type(f.default) for n, f in whole.model_fields.items()}
    return "\n\n".join(
        f"### `[{name}]`\n\n{table.__doc__}\n\n{_keys(table, unset)}".strip()
        for name, table in tables.items()
        if issubclass(table, BaseModel)
    )


def references() -> dict[str, str]:
    """The pages that hold a reference, as they should be."""
    settings = f"{_keys(Settings, '')}\n\n{_sections(Settings, '')}"
    keys = [[f"`{name}`", field.description] for name, field in Acquisition.model_fields.items()]
    return {
        "scans.md": with_part("scans.md", "keys", markdown_table(["key", "meaning"], keys)),
        "recipes.md": with_part("recipes.md", "reference", _sections(Recipe, '`"window"`')),
        "training.md": with_part("training.md", "settings", settings),
    }


if __name__ == "__main__":
    for page, text in references().items():
        (DOCS / page).write_text(text)
