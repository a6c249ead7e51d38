"""Today's header keeps every field, constant and function of 0.1.0's."""

import re
import subprocess

from release import RELEASE

from cli_case import CommandCase
from command import BUILD
from fixtures import ROOT

OLD, NEW = RELEASE / "infer.h", ROOT / "include/infer.h"
# These have no size of their own, but the library hands out one at a time, by pointer.
HANDED_OUT = {"infer_model_info", "infer_plan_info", "infer_engine_info", "infer_output"}


def output_of(*words, stdin=""):
    done = subprocess.run(words, input=stdin, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise AssertionError(done.stderr)
    return done.stdout


def code_of(header):
    text = "".join(path.read_text() for path in header.parent.rglob("*.h"))
    return re.sub(r"/\*.*?\*/", "", text, flags=re.DOTALL)


def structs_of(header):
    """The names of each struct's fields."""
    field = r"\(\*(\w+)\)\([^)]*\);|(\w+)(?:\[\w+\])?[,;]"
    structs = re.findall(r"typedef struct (?:\w+ )?\{(.*?)\} (\w+);", code_of(header), re.DOTALL)
    return {
        name: [function or plain for function, plain in re.findall(field, body)]
        for body, name in structs
    }


class Header(CommandCase):
    def evaluate(self, header, expressions):
        lines = "".join(f'printf("%ld\\n", (long)({each}));' for each in expressions)
        program = self.scratch / "program"
        source = f"#include <stdio.h>\nint main(void) {{ {lines} }}"
        flags = ("-I", header.parent, "-include", header, "-o", program)
        output_of("cc", *flags, "-xc", "-", stdin=source)
        return dict(zip(expressions, map(int, output_of(program).split()), strict=True))

    def test_fields_and_constants_are_as_they_were(self):
        expressions = sorted(set(re.findall(r"\bINFER_\w+", code_of(OLD))) - {"INFER_H"})
        for name, fields in structs_of(OLD).items():
            if name not in HANDED_OUT and fields[0] != "size":
                expressions.append(f"sizeof({name})")
            for field in fields:
                expressions += [f"offsetof({name}, {field})", f"sizeof((({name} *)0)->{field})"]
        self.assertIn("offsetof(infer_request_options, read_logits_user)", expressions)
        self.assertEqual(self.evaluate(NEW, expressions), self.evaluate(OLD, expressions))

    def test_new_fields_lie_past_the_old_padding(self):
        """An old program's padding is within the size that it gives, and may hold anything."""
        old, new = structs_of(OLD), structs_of(NEW)
        sized = [name for name, fields in old.items() if fields[0] == "size"]
        ends = self.evaluate(OLD, [f"sizeof({name})" for name in sized])
        added = {
            f"offsetof({name}, {field})": ends[f"sizeof({name})"]
            for name in sized
            for field in new[name]
            if field not in old[name]
        }
        self.assertIn("offsetof(infer_plan_options, quantize)", added)
        for expression, offset in self.evaluate(NEW, list(added)).items():
            self.assertGreaterEqual(offset, added[expression], expression)

    def test_functions_are_as_they_were(self):
        """C refuses a second declaration that differs."""
        functions = re.findall(r"^(?!typedef)\w[\w *]+\(.*?\);", code_of(OLD), re.M | re.DOTALL)
        exported = output_of("nm", "--dynamic", "--defined-only", BUILD / "libinfer.so.0")
        self.assertEqual(len(functions), 35)
        for function in functions:
            self.assertRegex(exported, re.search(r"(\w+)\(", function)[1] + r"\b")
        flags = ("-I", NEW.parent, "-include", NEW, "-fsyntax-only")
        output_of("cc", *flags, "-xc", "-", stdin="\n".join(functions))
