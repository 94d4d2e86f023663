"""Hash what source code computes, blind to comments, docstrings, formatting and line ends."""

import ast
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import recency
from recency.pipeline import layout
from recency.pipeline.recipe.catalogue import study_modules
from recency.plumbing.errors import RecencyError
from recency.plumbing.files import write_text
from recency.plumbing.hashing import checksum, hash_value, text_hash

# No number depends on these modules, or else on values of theirs that count as settings.
_UNHASHED = re.compile(
    r"""recency  # names the API, whose modules count where they are used
    |recency\.pipeline(?!\.stages\b)\b.*  # decides what to run, through the values in recipe.json
    |recency\.plumbing\.(cores|disk|display|errors|nvidia|progress)\b.*
    |recency\.(models\.memory|settings\.footprint)\b.*  # choose no more than compute.micro_batch
    |recency\.settings\.prompts\b.*""",
    re.VERBOSE,
)
_SCHEMA = "recency.settings.schema"
# Names of what Python, editors, spreadsheets and file browsers leave beside a user's files.
_LITTER = re.compile(r"(\.|~\$).*|#.*#|.*(~|\.(pyc|bak|orig|tmp))|__pycache__|Thumbs\.db")
_UNREAD = {"type_comment", "type_ignores", "kind", "returns", "ctx"}
_IMPORTS = (ast.Import, ast.ImportFrom)
_MEMORY = layout.SCRATCH / "sources.json"
_used: set[str] = set()


@dataclass(frozen=True)
class Source:
    """What an identity needs to know of one module.

    Attributes:
        digest: The hash of its syntax tree.
        imports: The dotted names that it may import. Some of them are not modules.
        attributes: Every name that follows a dot in it, which shows the settings that it reads.
    """

    digest: str
    imports: frozenset[str]
    attributes: frozenset[str]


def find_module(name: str) -> Path | None:
    """Return the file that a stage would run for the module `name`, or None for a library's."""
    top, *rest = name.split(".")
    root = layout.package() if top == "recency" else layout.SOURCE / top
    path = os.path.join(root, *rest)  # every stage asks a thousand times, and pathlib is slow
    files = (f"{path}/__init__.py", f"{path}.py")
    return next((Path(file) for file in files if os.path.isfile(file)), None)


def read_module(name: str) -> Source | None:
    """Read the module `name` as it is now on disk, or return None for a library's."""
    path = find_module(name)
    return _read(path, name) if path else None


def closure(
    modules: Iterable[str], read: Callable[[str], Source | None] = read_module
) -> dict[str, Source]:
    """Read `modules` and all that they import from the package or the project's src/, by name."""
    sources: dict[str, Source] = {}
    waiting, seen = list(modules), set()
    while waiting:
        name = waiting.pop()
        if not name or name in seen or _UNHASHED.fullmatch(name):
            continue
        seen.add(name)
        waiting.append(name.rpartition(".")[0])
        if source := read(name):
            sources[name] = source
            waiting += source.imports
    return dict(sorted(sources.items()))


def files_beside_studies() -> list[Path]:
    """List the files under src/studies but for the studies and the modules that those import."""
    modules = {module for module in study_modules().values() if module.startswith("studies.")}
    for module in sorted(modules):
        with suppress(RecencyError):  # a broken study stops only itself
            modules |= closure([module]).keys()
    return sorted(set(_files_at(layout.OWN_STUDIES)) - set(map(find_module, modules)))


def file_hashes(paths: Iterable[Path]) -> dict[str, str | None]:
    """Hash each file at or under `paths`, whatever its line ends. A missing one gets None."""
    files = (file for path in paths for file in _files_at(path))
    return {file.as_posix(): text_hash(file) if file.is_file() else None for file in files}


def _files_at(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
        return
    for entry in path.iterdir():
        # A link to a folder above would never end.
        if not _LITTER.fullmatch(entry.name) and not path.resolve().is_relative_to(entry.resolve()):
            yield from _files_at(entry)


def _read(path: Path, name: str) -> Source:
    text, known = path.read_bytes(), _parsed()
    key = checksum(f"{name} {path.name} {_parser_hash()}".encode() + text)
    if key not in known:
        known[key] = _parse(text, path, name)
    _used.add(key)
    return known[key]


@cache
def _parser_hash() -> str:
    return checksum(Path(__file__).read_bytes() + str(recency.HOMES).encode())


@cache
def _parsed() -> dict[str, Source]:
    """Load the modules parsed earlier, by content. Each stage would spend a second on them."""
    try:
        stored = json.loads(_MEMORY.read_bytes())
        return {key: Source(d, frozenset(i), frozenset(a)) for key, (d, i, a) in stored.items()}
    except (OSError, ValueError):
        return {}


def remember_sources() -> None:
    """Keep what this process has parsed, for the project's later ones."""
    sources = {key: _parsed()[key] for key in sorted(_used)}
    rows = {key: [s.digest, sorted(s.imports), sorted(s.attributes)] for key, s in sources.items()}
    write_text(_MEMORY, json.dumps(rows))


def _parse(text: bytes, path: Path, module: str) -> Source:
    try:
        tree = ast.parse(text, path)
    except SyntaxError as error:
        raise RecencyError(f"{path}, line {error.lineno}: SyntaxError: {error.msg}") from None
    tree.body = [line for line in tree.body if not _is_for_type_checkers(line)]
    if module == _SCHEMA:
        _drop_settings(tree)
    nodes = list(ast.walk(tree))
    attributes = frozenset(node.attr for node in nodes if isinstance(node, ast.Attribute))
    names = set(_imports(nodes, module if path.stem == "__init__" else module.rpartition(".")[0]))
    public = {name.removeprefix("recency.") for name in names}
    if any(isinstance(node, ast.Import) and "recency" in ast.unparse(node) for node in nodes):
        public |= attributes
    names |= {home for name, home in recency.HOMES.items() if name in public}
    return Source(hash_value(_normalised(tree)), frozenset(names), attributes)


def _is_for_type_checkers(line: ast.stmt) -> bool:
    return (
        isinstance(line, ast.If) and not line.orelse and ast.unparse(line.test) == "TYPE_CHECKING"
    )


def _drop_settings(schema: ast.Module) -> None:
    """Remove the fields of the recipe's sections, whose values an identity counts one by one.

    Those of `Part` stay, since `Row.mixture` makes parts that recipe.json does not record.
    """
    for section in list(schema.body):
        if isinstance(section, ast.ClassDef) and section.name != "Part":
            section.body = [line for line in section.body if not isinstance(line, ast.AnnAssign)]
            if all(map(_is_inert, section.body)):
                schema.body.remove(section)


def _imports(nodes: list[ast.AST], package: str) -> Iterator[str]:
    def absolute(name: str, level: int) -> str:
        above = package.split(".")[: package.count(".") + 2 - level] if level else []
        return ".".join(filter(None, [*above, name]))

    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = absolute(node.module or "", node.level)
            yield from (module, *(f"{module}.{alias.name}" for alias in node.names))
        elif isinstance(node, ast.Call) and node.args and isinstance(node.args[0], ast.Constant):
            called = getattr(node.func, "id", None) or getattr(node.func, "attr", None)
            if called in ("import_module", "__import__"):
                text = str(node.args[0].value)
                yield absolute(text.lstrip("."), len(text) - len(text.lstrip(".")))


def _normalised(node: Any) -> Any:
    """Turn a syntax tree into nested lists, without the empty fields that each Python adds."""
    if isinstance(node, list):
        parts: list[Any] = []
        for item in node:
            if isinstance(item, _IMPORTS):  # a formatter may sort, split or merge a run of them
                where = getattr(item, "module", ""), getattr(item, "level", 0)
                run = parts.pop()["imports"] if parts and isinstance(parts[-1], dict) else []
                names = [f"{where} {alias.name} {alias.asname}" for alias in item.names]
                parts.append({"imports": sorted({*run, *names})})
            elif not _is_inert(item):
                parts.append(_normalised(item))
        return parts
    if isinstance(node, ast.Constant):
        return repr(node.value)
    if isinstance(node, ast.arg):
        return node.arg
    if isinstance(node, ast.JoinedStr):
        return ["f", *(_normalised(v) for v in node.values if getattr(v, "value", None) != "")]
    if isinstance(node, ast.AST):
        fields = ((k, _normalised(v)) for k, v in ast.iter_fields(node) if k not in _UNREAD)
        return [type(node).__name__, *(pair for pair in fields if pair[1] not in (None, []))]
    return node


def _is_inert(node: Any) -> bool:
    bare = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return bare or isinstance(node, ast.Pass)
