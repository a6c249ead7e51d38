"""Schemas, each with values that must be allowed and values that must not."""

from collections.abc import Iterable
from typing import Any

Schema = dict[str, Any]
Cases = list[tuple[Schema, list[Any], list[Any]]]

DRAFT_4 = {"$schema": "http://json-schema.org/draft-04/schema#"}
DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}
INTEGER: Schema = {"type": "integer"}
NUMBER: Schema = {"type": "number"}
STRING: Schema = {"type": "string"}


def obj(properties: Schema, required: Iterable[str] = (), **more: Any) -> Schema:
    return {"type": "object", "properties": properties, "required": list(required), **more}


def closed(**properties: Any) -> Schema:
    return obj(properties, properties, additionalProperties=False)


def array(items: Any, **more: Any) -> Schema:
    return {"type": "array", "items": items, **more}


def text(**keywords: Any) -> Schema:
    return STRING | keywords


NODE = closed(value=INTEGER, children=array({"$ref": "#/$defs/node"}, maxItems=2))
PETS = [closed(kind={"const": "cat"}, lives=INTEGER), closed(kind={"const": "dog"}, name=STRING)]

# llguidance serves these too.
SHARED: Cases = [
    ({}, [None, 1.5, "é\n", [1, [True]], {"a": {"b": []}, "": 0}], []),
    (INTEGER | {"minimum": -12, "maximum": 305}, [-12, 0, 99, 305], [-13, 306, 1000, 1.5]),
    (INTEGER | {"exclusiveMinimum": 2.5, "exclusiveMaximum": 10}, [3, 9], [2, 10]),
    (INTEGER | {"multipleOf": 7, "minimum": 1, "maximum": 100}, [7, 98], [0, 8, 105]),
    (NUMBER | {"minimum": -0.25, "maximum": 12.5}, [-0.25, 0, 12.5, 3.125], [-0.26, 12.51, 13]),
    (NUMBER | {"exclusiveMinimum": 0, "exclusiveMaximum": 1}, [0.001, 0.999], [0, 0.0, 1, 1.0]),
    (NUMBER | {"maximum": -1.5}, [-1.5, -200], [-1.49, 0]),
    (DRAFT_4 | INTEGER | {"minimum": 5, "exclusiveMinimum": True}, [6], [5]),
    (text(minLength=2, maxLength=4), ["ab", "日本😀é", '\\"\n'], ["a", "abcde", "😀"]),
    (text(maxLength=35), ["x" * 35], ["x" * 36]),
    (text(pattern="^[a-c]+-\\d{2}$"), ["abc-01"], ["abc-1", "d-11", "a-111"]),
    (text(pattern="a.c"), ["xxabcxx", 'a"c'], ["ac", "a\nc"]),
    (text(pattern="^(ab)+$", minLength=3, maxLength=7), ["abab", "ababab"], ["ab", "ab" * 4]),
    (text(format="date"), ["2024-02-29", "1999-12-31"], ["2024-04-31", "2024-13-01"]),
    (text(format="date-time"), ["2024-01-02T03:04:05.678+01:00"], ["2024-01-02", "soon"]),
    (text(format="time"), ["23:59:59Z"], ["24:00:00Z"]),
    (text(format="duration"), ["P1Y2M3DT4H5M6S", "P2W"], ["P", "PT"]),
    (text(format="email"), ["a.b+c@mail.example.org"], ["a", "a@"]),
    (text(format="hostname"), ["a-b.example.org"], ["-a", "a..b"]),
    (text(format="ipv4"), ["192.0.2.255"], ["192.0.2.256", "1.2.3"]),
    (text(format="ipv6"), ["::1", "2001:db8::8:1", "1:2:3:4:5:6:7:8"], ["1::2::3", "1:2"]),
    (text(format="uuid"), ["123e4567-e89b-12d3-a456-426614174000"], ["123e4567"]),
    (text(format="uri"), ["https://example.org/a%20b?c=d#e", "urn:a:b"], ["a b", "/a"]),
    ({"enum": ["a", 'b"', 1.5, None, [1, "x"], {"k": True}]}, ['b"', [1, "x"], {"k": True}], [[1]]),
    (text(enum=["a", "abc", 1], minLength=2), ["abc"], ["a", 1]),
    (array(INTEGER, minItems=2, maxItems=3), [[1, 2], [1, 2, 3]], [[1], [1, 2, 3, 4], [1, "a"]]),
    (array(False, prefixItems=[INTEGER, STRING], minItems=1), [[1], [1, "a"]], [[], [1, "a", 2]]),
    (DRAFT_7 | array([STRING], additionalItems=INTEGER), [["a", 1, 2]], [["a", "b"]]),
    (
        obj({"a": INTEGER, "b": STRING, "c": INTEGER}, ["b"], additionalProperties=False),
        [{"b": ""}, {"a": 1, "b": "x", "c": 2}],
        [{}, {"a": 1}, {"b": "", "d": 1}],
    ),
    (obj({"a": INTEGER}, ["z"]), [{"a": 1, "z": 1, "aa": "x"}], [{"a": "x", "z": 1}, {"a": 1}]),
    (
        obj({}, patternProperties={"^x": INTEGER}, additionalProperties=STRING),
        [{"x1": 1, "y": "a"}],
        [{"x1": "a"}, {"y": 1}],
    ),
    ({"allOf": [obj({"a": INTEGER}, ["a"]), obj({"a": {"minimum": 3}})]}, [{"a": 3}], [{"a": 2}]),
    ({"anyOf": [INTEGER, {"type": "null"}]}, [1, None], ["a"]),
    ({"oneOf": PETS}, [{"kind": "dog", "name": "x"}], [{"kind": "dog", "lives": 1}]),
    (
        {"$defs": {"node": NODE}, "$ref": "#/$defs/node"},
        [{"value": 1, "children": [{"value": 2, "children": []}]}],
        [{"value": 1, "children": [{"value": 2}]}],
    ),
    (
        DRAFT_7 | {"definitions": {"a/b c": INTEGER}} | array({"$ref": "#/definitions/a~1b%20c"}),
        [[1]],
        [["a"]],
    ),
]

SIDES = obj({"radius": NUMBER, "width": NUMBER, "height": NUMBER}, additionalProperties=False)
LOOP = {"$ref": "#/$defs/loop"}
ZOD_EMAIL = r"^(?!\.)(?!.*\.\.)([\w'+\-\.]*)[\w+-]@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$"
PYDANTIC_DECIMAL = r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$"

OURS: Cases = [
    (NUMBER | {"multipleOf": 3600}, [7200, -3600.0], [3601, 3600.5]),
    (NUMBER | {"multipleOf": 3}, [3.0, 3 * 10**18], [4.5]),
    (NUMBER | {"multipleOf": 0.25, "maximum": 99, "minimum": -99}, [0.75, -2, 1.5], [0.3, 0.251]),
    (text(pattern=ZOD_EMAIL), ["a.b@c.de"], [".a@c.de", "a..b@c.de"]),
    (text(pattern=PYDANTIC_DECIMAL), ["1.50", "-.5"], ["", "-.", "1a"]),
    (text(pattern="(^a|b$)|^$"), ["ax", "xb", ""], ["xa", "bx"]),
    (text(pattern="^\\W\\D\\S$"), ["-aé"], ["éaa", "-٣a", "-a\x85"]),
    (text(format="date"), [], ["2023-02-29", "1900-02-29", "0000-01-01"]),
    (text(format="path"), ["anything"], []),
    (text(format="regex"), ["^[a-z]+(x|y)$"], ["(a"]),
    (text(format="json-pointer"), ["", "/a~0/b"], ["a", "/~2"]),
    (INTEGER | {"maximum": 2**63 - 1, "minimum": 2**63 - 2}, [2**63 - 1], [2**63, 2**63 - 3]),
    (array(STRING, uniqueItems=True), [["a", "b", "ab"]], [["a", "b", "a"]]),
    (array(NUMBER, uniqueItems=True), [[1, 10, 1.5, -1]], [[1, 1], [1, 1.0], [10, 1, 10]]),
    (array({"enum": ["a", "b", 1]}, uniqueItems=True, minItems=3), [[1, "b", "a"]], [["a", "b"]]),
    (array(INTEGER, contains={"minimum": 5}), [[5, 1]], [[1], []]),
    (obj({}, propertyNames={"enum": ["a", "b"]}, minProperties=2), [{"b": 1, "a": 1}], [{"a": 1}]),
    (
        obj({}, patternProperties={"^[ab]$": INTEGER, "a": {"minimum": 1}}, maxProperties=2)
        | {"additionalProperties": False},
        [{"a": 1, "b": 0}],
        [{"a": 0}, {"c": 1}, {"a": 1, "b": 1, "aa": 1}],
    ),
    (
        SIDES | {"minProperties": 2, "maxProperties": 2},
        [{"radius": 1, "height": 1}],
        [{"width": 1}, {"radius": 1, "width": 1, "height": 1}],
    ),
    (
        SIDES | {"oneOf": [{"required": ["radius"]}, {"required": ["width", "height"]}]},
        [{"radius": 1, "width": 1}, {"width": 1, "height": 1}],
        [{}, {"radius": 1, "width": 1, "height": 1}],
    ),
    (
        DRAFT_7 | SIDES | {"dependencies": {"width": ["height"], "radius": {"maxProperties": 1}}},
        [{}, {"height": 1}, {"width": 1, "height": 1}, {"radius": 1}],
        [{"width": 1}, {"radius": 1, "height": 1}],
    ),
    (
        obj({"kind": {"enum": ["a", "b"]}, "size": INTEGER}, ["kind"])
        | {"if": obj({"kind": {"const": "a"}}), "then": {"required": ["size"]}},
        [{"kind": "a", "size": 1}, {"kind": "b"}],
        [{"kind": "a"}],
    ),
    ({"oneOf": [INTEGER, NUMBER | {"minimum": 2}]}, [1, 2.5], [2, 3.0, 1.5]),
    ({"oneOf": [text(pattern="^a"), text(maxLength=2)]}, ["abc", "b"], ["ab", "bcd"]),
    ({"oneOf": [array(INTEGER), array(STRING)]}, [[1], ["a"]], [[], [1, "a"]]),
    (DRAFT_4 | {"oneOf": [INTEGER | {"const": 1}, {"type": ["integer", "null"]}]}, [None], [1, 2]),
    ({"not": {"enum": [1, "a", None, True]}}, [2, "b", False], [1, 1.0, "a", None, True]),
    (
        {"$defs": {"loop": closed(next=LOOP)}} | obj({"loop": LOOP, "b": INTEGER}),
        [{"b": 1}],
        [{"loop": {}}],
    ),
    (
        {"$defs": {"a": INTEGER | {"$anchor": "n"}}, "$id": "urn:example:root"}
        | closed(x={"$ref": "#n"}, y={"$ref": "urn:example:root#/$defs/a"}),
        [{"x": 1, "y": 2}],
        [{"x": "a", "y": 2}, {"x": 1, "y": "a"}],
    ),
    (
        {"anyOf": [INTEGER, *(closed(of={"$ref": "#"}, op={"const": op}) for op in "+-")]},
        [{"of": {"of": 1, "op": "-"}, "op": "+"}],
        [{"of": 1}],
    ),
]
