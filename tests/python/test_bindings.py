"""The package's structs, enums and functions, held against the C headers."""

import ctypes
import re
import subprocess
import unittest

from fixtures import ROOT
from infer import _hardware, _model, _native, _options, _structs

FOLDERS = ("include", "src", "python/glue")
COMPILER = ("cc", "-std=c11", "-D_GNU_SOURCE", *(f"-I{ROOT / each}" for each in FOLDERS), "-xc")
INCLUDES = '#include "glue.h"\n'
STRUCTS = [
    each
    for each in vars(_structs).values()
    if isinstance(each, type)
    and issubclass(each, ctypes.Structure)
    and each is not ctypes.Structure
]
C_TYPES = {
    "bool": ctypes.c_bool,
    "int": ctypes.c_int,
    "int32_t": ctypes.c_int32,
    "int64_t": ctypes.c_int64,
    "uint64_t": ctypes.c_uint64,
    "size_t": ctypes.c_size_t,
    "float": ctypes.c_float,
    "double": ctypes.c_double,
    "char": ctypes.c_char,
    "infer_status": ctypes.c_int,
    "void": None,
}
POINTER_CLASS = 5  # as __builtin_classify_type numbers it
# Only the first that these point to is read. Any other pointer to a struct is to an array.
SINGLE = {"last", "reply", "plan", "engine", "estimate", "nearest"}


def is_pointer(kind):
    return kind in (ctypes.c_void_p, ctypes.c_char_p) or issubclass(
        kind, (ctypes._Pointer, ctypes._CFuncPtr)
    )


def facts_about(expression, kind, whole=True):
    """What C must agree to, for Python to read the expression as that type."""

    def is_a(name):
        return f"__builtin_types_compatible_p(__typeof__({expression}), {name})"

    if kind in STRUCTS:
        yield is_a(kind.__name__)
        if whole:
            yield f"sizeof({expression}) == {ctypes.sizeof(kind)}"
        return
    yield f"sizeof({expression}) == {ctypes.sizeof(kind)}"
    if issubclass(kind, ctypes.Array | ctypes._Pointer):
        single = expression.rpartition("->")[2] in SINGLE or expression.endswith("[0]")
        yield from facts_about(f"{expression}[0]", kind._type_, whole=not single)
    elif kind is ctypes.c_char_p:
        yield from facts_about(f"{expression}[0]", ctypes.c_char)
    elif is_pointer(kind):
        yield f"__builtin_classify_type({expression}) == {POINTER_CLASS}"
    else:
        names = [name for name, each in C_TYPES.items() if each is kind]
        yield " || ".join(map(is_a, names + ["unsigned"] * (kind is ctypes.c_int)))  # an enum


def layout_facts(struct):
    """C's struct may have more fields, unless it lies in an array or in another struct."""
    name = struct.__name__
    yield f"sizeof({name}) >= {ctypes.sizeof(struct)}"
    for field, kind in struct._fields_:
        yield f"offsetof({name}, {field}) == {getattr(struct, field).offset}"
        yield from facts_about(f"(({name} *)0)->{field}", kind)


def complaints_about(facts, includes=INCLUDES):
    source = includes + "".join(f'_Static_assert({fact}, "");\n' for fact in facts)
    done = subprocess.run(
        [*COMPILER, "-fsyntax-only", "-"], input=source, capture_output=True, text=True, check=False
    )
    lines = source.splitlines()
    failed = [lines[int(at) - 1] for at in re.findall(r"<stdin>:(\d+):\d+: error", done.stderr)]
    return failed or done.stderr


class Bindings(unittest.TestCase):
    def test_structs(self):
        self.assertIn(_structs.infer_engine_options, STRUCTS)
        self.assertFalse(complaints_about(f for struct in STRUCTS for f in layout_facts(struct)))

    def test_drift_is_caught(self):
        struct, c_int = _structs.struct, ctypes.c_int
        for wrong in (
            struct("infer_range", end=c_int, first=c_int),
            struct("infer_choice", token=c_int, logprob=c_int),
            struct("infer_tool_call", id=ctypes.c_uint64),
        ):
            self.assertTrue(complaints_about(layout_facts(wrong)), wrong._fields_)

    def test_enums(self):
        facts = [
            f"{prefix}{name.upper()} == {number}"
            for prefix, names in _structs.ENUMS.items()
            for number, name in enumerate(names)
        ]
        self.assertFalse(complaints_about(facts))

    def test_limits_and_the_commands_defaults(self):
        limits = {f"INFER_{name}": n for name, n in vars(_structs).items() if name[:4] == "MAX_"}
        names = "ROOMY_CONTEXT", "PROMPT_TOKENS", "NEW_TOKENS", "ALIKE_PERCENT"
        numbers = limits | {name: getattr(_hardware, name) for name in names}
        facts = [
            *(f"{name} == {number}" for name, number in numbers.items()),
            f"DEFAULT_SEQUENCES == {_options.DEFAULT_SEQUENCES}",
            f'__builtin_strcmp(DEFAULT_MODEL, "{_model.DEFAULT_MODEL}") == 0',
        ]
        self.assertFalse(complaints_about(facts, '#include "cli/hardware.h"\n'))

    def test_functions(self):
        code = subprocess.check_output([*COMPILER, "-E", "-P", "-"], input=INCLUDES, text=True)
        code = re.sub(r"void \(\*\w+\)\([^)]*\)", "void *callback", code).replace("_Bool", "bool")
        for name, bound in _native.FUNCTIONS.items():
            result, listed = re.search(rf"([\w *]+)\b{name}\(([^)]*)\)", code).groups()
            declared = [result, *(listed.split(",") if listed != "void" else [])]
            self.assertEqual(
                ["pointer" if kind and is_pointer(kind) else kind for kind in bound],
                ["pointer" if "*" in each else C_TYPES[each.split()[0]] for each in declared],
                name,
            )
            if name.endswith("_describe"):
                self.assertIn(f" {bound[0]._type_.__name__} *", result)
