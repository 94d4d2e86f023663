"""Hashes of what source code computes, blind to comments, docstrings, formatting and line ends."""

import ast
import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import recency
from recency.plumbing import layout
from recency.plumbing.errors import RecencyError
from recency.plumbing.files import checksum, hash_value, write_text
from recency.plumbing.moved import MOVED

# These decide what to run, and reach a result only through the values in recipe.json.
_UNHASHED = ("recency.pipeline", "recency.plumbing.errors")
_UNREAD = {"type_comment", "type_ignores", "kind", "returns", "ctx"}
_IMPORTS = (ast.Import, ast.ImportFrom)
_MEMORY = layout.SCRATCH / "sources.json"
_used: set[str] = set()


@dataclass(frozen=True)
class Source:
    """One module: the hash of its syntax tree, what it may import, and the attributes it reads."""

    digest: str
    imports: frozenset[str]
    attributes: frozenset[str]


def find_module(name: str) -> Path | None:
    """The file that a stage would run for `name`: the project's own, else this package's."""
    top, *rest = name.split(".")
    root = layout.package() if top == "recency" else layout.SOURCE / top
    path = os.path.join(root, *rest)  # every stage asks a thousand times, and pathlib is slow
    files = (f"{path}/__init__.py", f"{path}.py")
    return next((Path(file) for file in files if os.path.isfile(file)), None)


def closure(modules: Iterable[str]) -> dict[str, Source]:
    """`modules` and all that they import from the package or from the project's src/, by name."""
    found: dict[str, Source] = {}
    waiting, seen = list(modules), set()
    while waiting:
        name = waiting.pop()
        name = MOVED.get(name, name)
        if not name or name in seen or f"{name}.".startswith(tuple(f"{n}." for n in _UNHASHED)):
            continue
        seen.add(name)
        waiting.append(name.rpartition(".")[0])
        if path := find_module(name):
            package = name if path.name == "__init__.py" else name.rpartition(".")[0]
            found[name] = _read(path, package)
            waiting += found[name].imports if name != "recency" else ()  # it loads on demand
    return dict(sorted(found.items()))


def _read(path: Path, package: str) -> Source:
    text, known = path.read_bytes(), _parsed()
    key = checksum(package.encode() + _own_hash() + text)
    if key not in known:
        known[key] = _parse(text, str(path), package)
    _used.add(key)
    return known[key]


@cache
def _own_hash() -> bytes:
    return checksum(Path(__file__).read_bytes() + str(recency.HOMES).encode()).encode()


@cache
def _parsed() -> dict[str, Source]:
    """By content. Parsing the package takes a second, which every stage would pay."""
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


def _parse(text: bytes, path: str, package: str) -> Source:
    try:
        tree = ast.parse(text, path)
    except SyntaxError as error:
        raise RecencyError(f"{path}, line {error.lineno}: SyntaxError: {error.msg}") from None
    nodes = list(ast.walk(tree))
    attributes = frozenset(node.attr for node in nodes if isinstance(node, ast.Attribute))
    names = set(_imports(nodes, package))
    public = {name.removeprefix("recency.") for name in names}
    if any(isinstance(node, ast.Import) and "recency" in ast.unparse(node) for node in nodes):
        public |= attributes
    names |= {home for name, home in recency.HOMES.items() if name in public}
    return Source(hash_value(_normalised(tree)), frozenset(names), attributes)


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
    """Nested lists. Empty fields are left out, since each Python version adds some."""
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
