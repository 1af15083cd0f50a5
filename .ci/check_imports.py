#!/usr/bin/env python3
"""Checks that imports in src/ point one way. Usage: check_imports.py [SOURCE DIRECTORY]

A top-level module may use only those that lib.rs lists in a later paragraph. Inside a folder, no files or subfolders
may use each other in a circle. A name that a mod.rs re-exports counts as a use of the file that defines it. Tests are
left out.
"""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

Module = tuple[str, ...]

COMMENT_OR_LITERAL = re.compile(r"""//[^\n]*|r(#+)".*?"\1|b?'(?:\\.|[^\\'])'|"(?:\\.|[^\\"])*\"""", re.DOTALL)
TEST_ITEM = re.compile(r"^#\[(?:cfg\(test\)|test)\]\n(?:[^\n]*;\n|.*?^}\n)", re.DOTALL | re.MULTILINE)
USE = re.compile(r"\b(pub(?:\([^)]*\))? )?use ([^;]+);")
PATH = re.compile(r"(?<![\w:])[a-z_]+(?:::\w+)+")


def read_modules(file: Path, module: Module = ()) -> Iterator[tuple[Module, str]]:
    """Yields a module and all that it declares, each with its code."""
    code = TEST_ITEM.sub("", COMMENT_OR_LITERAL.sub("", file.read_text()))
    yield module, code
    for name in re.findall(r"\bmod (\w+);", code):
        folder = file.parent / name
        yield from read_modules(folder / "mod.rs" if folder.is_dir() else folder.with_suffix(".rs"), (*module, name))


def paths_in(use_tree: str) -> Iterator[Module]:
    """Expands `a::{b, c::d}` to `a::b` and `a::c::d`."""
    prefixes: list[Module] = [()]
    path: Module = ()
    for token in re.findall(r"\w+|[{},*]", re.sub(r" as \w+", "", use_tree) + ","):
        if token == "{":
            prefixes.append(path)
        elif token in ",}":
            if path != prefixes[-1]:
                yield path
            if token == "}":
                prefixes.pop()
            path = prefixes[-1]
        else:
            path = (*path, token)


class Crate:
    def __init__(self, root: Path) -> None:
        self.code = dict(read_modules(root))
        self.imports = {
            module: [(path, bool(is_pub)) for is_pub, tree in USE.findall(code) for path in paths_in(tree)]
            for module, code in self.code.items()
        }

    def resolve(self, module: Module, path: Module) -> Module | None:
        """The module that defines what `path` names in `module`, or None for another crate's."""
        first = path[0]
        if first not in ("crate", "super", "self") and (*module, first) not in self.code:
            return None
        for name in path:
            if name in ("crate", "super"):
                module = module[:-1] if name == "super" else ()
            elif (*module, name) in self.code:
                module = (*module, name)
            elif name != "self":
                source = next((used for used, _ in self.imports[module] if used[-1] == name), None)
                return self.resolve(module, source) if source else module
        return module

    def uses(self, module: Module) -> set[Module]:
        body = USE.sub("", self.code[module])
        words = set(re.findall(r"\w+", body))
        paths = [path for path, is_pub in self.imports[module] if not is_pub or path[-1] in words]
        paths += [tuple(path.split("::")) for path in PATH.findall(body)]
        return {used for path in paths if (used := self.resolve(module, path)) is not None} - {module}


def faults(source: Path) -> Iterator[str]:
    crate = Crate(source / "lib.rs")
    paragraphs = crate.code[()].split("\n\n")
    layers = {name: layer for layer, text in enumerate(paragraphs) for name in re.findall(r"mod (\w+);", text)}
    graphs: dict[Module, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for module in crate.code.keys() - {()}:
        for used in crate.uses(module):
            user_path, used_path = (*module, "mod.rs"), (*used, "mod.rs")
            depth = next(depth for depth, (a, b) in enumerate(zip(user_path, used_path)) if a != b)
            if depth > 0:
                graphs[module[:depth]][user_path[depth]].add(used_path[depth])
            elif layers[used[0]] <= layers[module[0]]:
                yield f"{'/'.join(module)} uses {used[0]}, which lib.rs does not list below {module[0]}"
    for folder, graph in graphs.items():
        try:
            TopologicalSorter({name: sorted(graph[name]) for name in sorted(graph)}).prepare()
        except CycleError as error:
            yield f"{'/'.join(folder)}/ has a circle: {' uses '.join(reversed(error.args[1]))}"


if __name__ == "__main__":
    found = sorted(set(faults(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent.parent / "src")))
    sys.exit("\n".join(found) or None)
