"""public_part.py FILE [BASELINE] prints what matters to users in a file that abidw wrote.

That leaves out the insides of handles and, given a baseline, the fields that growing structs have
gained since. libabigail's own options for these overlook too much: parameters that are handles,
and fields that moved.
"""

import re
import sys
from pathlib import Path
from xml.etree import ElementTree

HEADERS = Path(__file__).parents[2] / "include" / "ferry"
# Only the library makes these, so they can grow with no size of their own.
MADE_BY_THE_LIBRARY = ("ferry_call", "ferry_xla_handler")


def hide_private_structs(tree):
    declarations = "".join(header.read_text() for header in HEADERS.glob("*.h"))
    public = set(re.findall(r"struct (\w+) \{", declarations))
    for struct in tree.iter("class-decl"):
        if struct.get("name") not in public:
            struct[:] = []
            struct.attrib.pop("size-in-bits", None)
            struct.set("is-declaration-only", "yes")


def drop_unused_types(tree):
    types = {node.get("id"): node for node in tree.iterfind("abi-instr/*[@id]")}
    used = set()
    pending = tree.findall("abi-instr/function-decl")
    while pending:
        found = {node.get("type-id") for node in pending.pop().iter()} & types.keys()
        pending += [types[name] for name in found - used]
        used |= found
    for unit in tree.iter("abi-instr"):
        unit[:] = [node for node in unit if node.get("id") in used or node.tag == "function-decl"]


def growing_structs(tree):
    for struct in tree.iterfind(".//class-decl[@size-in-bits]"):
        has_size = struct.find("data-member/var-decl[@name='struct_size']") is not None
        if has_size or struct.get("name") in MADE_BY_THE_LIBRARY:
            yield struct


def undo_growth(tree, baseline):
    old_sizes = {s.get("name"): int(s.get("size-in-bits")) for s in growing_structs(baseline)}
    for struct in growing_structs(tree):
        size = int(struct.get("size-in-bits"))
        size = min(size, old_sizes.get(struct.get("name"), size))
        struct.set("size-in-bits", str(size))
        struct[:] = [field for field in struct if int(field.get("layout-offset-in-bits")) < size]


def main():
    tree, *baselines = map(ElementTree.parse, sys.argv[1:])
    hide_private_structs(tree)
    for baseline in baselines:
        undo_growth(tree, baseline)
    drop_unused_types(tree)
    ElementTree.indent(tree)
    # libabigail recognises its format by the single quotes.
    print(ElementTree.tostring(tree.getroot(), encoding="unicode").replace('"', "'"))


if __name__ == "__main__":
    main()
