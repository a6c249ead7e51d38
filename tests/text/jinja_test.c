/* The Jinja subset. Each expected text is what Jinja gives, set up as transformers sets it up. */
#include "base/numbers.h"
#include "testing.h"
#include "text/jinja/render.h"

typedef struct {
    const char *source, *wanted;
} example;

typedef struct {
    const char *source;
    buffer output;
} trial;

static void parse_and_render(job *j, void *user) {
    trial *t = user;
    const node *syntax = jinja_parse(j, (span){t->source, strlen(t->source)});
    string output = jinja_render(j, syntax, &(dict){0});
    buffer_append(&t->output, output.data, output.length);
}

/* `wanted` is the output, or else a part of the error. */
static void check(example e, bool renders) {
    arena memory = {0};
    infer_error error = {.message = "it rendered"};
    job j = {.memory = &memory, .error = &error, .name = "t"};
    trial t = {.source = e.source};
    assert_ok(jinja_run(&j, parse_and_render, &t) == renders, &error);
    if (renders)
        assert_string_equal(t.output.data, e.wanted);
    else
        assert_contains(error.message, e.wanted);
    buffer_free(&t.output);
    arena_free(&memory);
}

static void check_all(const example *examples, size_t count, bool renders) {
    for (size_t i = 0; i < count; i++)
        check(examples[i], renders);
}

TEST(white_space_follows_the_tags) {
    static const example examples[] = {
        {"a\n", "a"},
        {"a\n\n", "a\n"},
        {"  {% if true %}\n  x\n  {% endif %}\ny", "  x\ny"},
        {"a {% if true %} b {% endif %} c", "a  b  c"},
        {"a \n {{- 1 -}} \n b", "a1b"},
        {"  {{ 1 }}\n2", "  1\n2"},
        {"  {%+ if true +%}\nx{% endif %}", "  \nx"},
        {"a\n  {# note #}\nb {#- c -#} d", "a\nbd"},
        {"{% raw %}\n{{ x }} {% if %}\n  {% endraw %}\nz", "\n{{ x }} {% if %}\nz"},
        {"a {%- raw -%} b {%- endraw -%} c", "abc"},
        {"{{ {'a': {'b': 1}} }}{{ '}}' }}", "{'a': {'b': 1}}}}"},
        {"{% if 1 %}\n  {% if 1 %}x{% endif %}  {% endif %}y", "x  y"},
    };
    check_all(examples, COUNT_OF(examples), true);
}

TEST(values_print_as_in_python) {
    static const example examples[] = {
        {"{{ none, true, False }}", "(None, True, False)"},
        {"{{ [1, 'a', 2.0, (1,), ()] }}", "[1, 'a', 2.0, (1,), ()]"},
        {"{{ 1e16, 1e15, 0.0001, 0.00001, 0.1 + 0.2, -0.0, 1_000 }}",
         "(1e+16, 1000000000000000.0, 0.0001, 1e-05, 0.30000000000000004, -0.0, 1000)"},
        {"{{ [\"it's\", 'a\"b\\'', 'é\\n\\x7f\\u200b'] }}",
         "[\"it's\", 'a\"b\\'', 'é\\n\\x7f\\u200b']"},
        {"{{ 'a' \"b\" '\\101\\d' }}", "abA\\d"},
        {"{{ {1: none, 'k': [nothing]} }}", "{1: None, 'k': [Undefined]}"},
    };
    check_all(examples, COUNT_OF(examples), true);
}

TEST(arithmetic_is_pythons) {
    static const example examples[] = {
        {"{{ 7 // 2, -7 // 2, -7 % 3, 7 % -3, 7 / 2, 7.5 // 2, -7.5 % 2 }}",
         "(3, -4, 2, -2, 3.5, 3.0, 0.5)"},
        {"{{ -0.0 // 1, 0.0 // -1, -0.5 // -2 }}", "(-0.0, -0.0, 0.0)"},
        {"{{ 2 ** 10, 2 ** -1, -2 ** 2, true + 1, 1 + 2 * 3 }}", "(1024, 0.5, 4, 2, 7)"},
        {"{{ 'ab' * 2, 2 * [0], [1] + [2], 1 ~ none ~ nothing ~ 2 * 2 }}",
         "('abab', [0, 0], [1, 2], '1None4')"},
        {"{{ 1 < 2 < 3, 3 > 2 > 2, 1 == 1.0, 'a' <= 'b', [1, 2] < [1, 3] }}",
         "(True, False, True, True, True)"},
        {"{{ 'b' in 'abc', 1 not in [1], 'k' in {'k': 0}, 1 in nothing }}",
         "(True, False, True, False)"},
        {"{{ 0 or 'x', 1 and [], not 1 == 2, 'a' if 0 else 'b' if 1 else 'c' }}",
         "('x', [], True, 'b')"},
        {"{{ '%s: %d%%' % ('a', 5), '%r' | format('b'), '{}{{{k}}}'.format(1, k=2) }}",
         "('a: 5%', \"'b'\", '1{2}')"},
    };
    check_all(examples, COUNT_OF(examples), true);
}

TEST(strings_count_characters) {
    static const example examples[] = {
        {"{{ 'añ😀b' | length, 'añ😀b'[2], 'añ😀b'[1:-1], 'añ😀b'[::-1] }}", "(4, '😀', 'ñ😀', 'b😀ña')"},
        {"{{ [1, 2, 3, 4][::2], [1, 2, 3][5:], [1, 2, 3][-9:2], [1, 2, 3][1::-1] }}",
         "([1, 3], [], [1, 2], [2, 1])"},
        {"{{ 'straße é' | upper, 'ΟΔΟΣ İ' | lower, 'éA b' | capitalize }}",
         "('STRASSE É', 'οδος i̇', 'Éa b')"},
        {"{{ \"it's a-b\" | title, \"it's a-b\".title() }}", "(\"It's A-B\", \"It'S A-B\")"},
        {"{{ '\\u3000a\\xa0' | trim, 'éaé'.lstrip('é'), 'xaxy'.rstrip('yx'), ''.strip() }}",
         "('a', 'aé', 'xa', '')"},
        {"{{ ' a  b c '.split(), ' a b c '.split(none, 1), ' a b c '.rsplit(none, 1) }}",
         "(['a', 'b', 'c'], ['a', 'b c '], [' a b', 'c'])"},
        {"{{ 'a,,b'.split(','), 'a,b,c'.rsplit(',', 1), ''.split(','), 'a\\r\\nb\\n'.splitlines() "
         "}}",
         "(['a', '', 'b'], ['a,b', 'c'], [''], ['a', 'b'])"},
        {"{{ 'aaa'.replace('a', 'b', 2), 'éa' | replace('', '-'), '-'.join(['a', 'b']) }}",
         "('bba', '-é-a-', 'a-b')"},
        {"{{ 'ab'.startswith(('x', 'a')), 'b'.endswith('ab'), 'éab'.find('b'), 'aba'.rfind('a') }}",
         "(True, False, 2, 2)"},
        {"{{ 'aXa'.count('a'), 'ab'.removeprefix('a'), 'ab'.removesuffix('a') }}",
         "(2, 'b', 'ab')"},
        {"{{ 'a\\n\\nb' | indent(2), 'a\\nb' | indent('>', true) }}", "('a\\n\\n  b', '>a\\n>b')"},
        {"{{ ('<' + '<' | safe) ~ '', '<' ~ '<' | safe }}", "('&lt;<', '<<')"},
    };
    check_all(examples, COUNT_OF(examples), true);
}

TEST(filters_are_jinjas) {
    static const example examples[] = {
        {"{{ nothing | default('d'), '' | default('d'), '' | d('d', true), none | default(1) }}",
         "('d', '', 'd', None)"},
        {"{{ '12' | int, ' 1.9 ' | int, 'x' | int(7), '1.5' | float, -3 | abs, 2.675 | round(2) }}",
         "(12, 1, 7, 1.5, 3, 2.67)"},
        {"{{ ['b', 'A', 'a'] | sort, [1, 3, 2] | sort(reverse=true), ['a', 'A', 'b'] | unique | "
         "list }}",
         "(['A', 'a', 'b'], [3, 2, 1], ['a', 'b'])"},
        {"{{ {'b': 1, 'A': 2} | dictsort, {'b': 2, 'c': 1} | dictsort(by='value') }}",
         "([('A', 2), ('b', 1)], [('c', 1), ('b', 2)])"},
        {"{{ [1, 2] | first, 'ab' | last, [] | first, [1, 2] | reverse | list, [1, 3] | max, [2, "
         "1] | sum }}",
         "(1, 'b', Undefined, [2, 1], 3, 3)"},
        {"{{ [{'a': {'b': 1}}, {'a': {}}] | map(attribute='a.b', default=0) | list }}", "[1, 0]"},
        {"{{ [' a'] | map('trim') | map('replace', 'a', 'b') | join, [1, none] | join(', ') }}",
         "('b', '1, None')"},
        {"{{ [{'r': 'u'}, {'r': 's'}, {}] | selectattr('r', 'equalto', 'u') | list }}",
         "[{'r': 'u'}]"},
        {"{{ [{'r': 1}, {}] | rejectattr('r') | list, range(5) | select('odd') | reject('in', [3]) "
         "| list }}",
         "([{}], [1])"},
        {"{{ 'yes' if [] | select else 'no' }}", "yes"},
        {"{{ dict(a=1).items() | list, {'a': 1}.keys() | list, {'a': 1}.values() | list, "
         "{}.get('a') }}",
         "([('a', 1)], ['a'], [1], None)"},
        {"{{ dict({'a': 1}, **{'b': 2}), range(*[1, 3]) | list }}", "({'a': 1, 'b': 2}, [1, 2])"},
        {"{{ range(5, 0, -2) | list, [1, 2].index(2), nothing | items | list, nothing | length }}",
         "([5, 3, 1], 1, [], 0)"},
    };
    check_all(examples, COUNT_OF(examples), true);
}

TEST(json_is_as_transformers_writes_it) {
    static const example examples[] = {
        {"{{ {'b': '<é>\\n\"\\x01', 'a': [1, 2.0, none, true], 1: ()} | tojson }}",
         "{\"b\": \"<é>\\n\\\"\\u0001\", \"a\": [1, 2.0, null, true], \"1\": []}"},
        {"{{ {'a': [1, {}], 'b': []} | tojson(indent=2) }}",
         "{\n  \"a\": [\n    1,\n    {}\n  ],\n  \"b\": []\n}"},
        {"{{ {'b': 'é😀', 'a': 1} | tojson(ensure_ascii=true, sort_keys=true, separators=(',', "
         "':')) }}",
         "{\"a\":1,\"b\":\"\\u00e9\\ud83d\\ude00\"}"},
    };
    check_all(examples, COUNT_OF(examples), true);
}

TEST(tests_tell_kinds_apart) {
    static const example examples[] = {
        {"{{ 1 is number, true is number, true is integer, 1.0 is float, 1 is boolean }}",
         "(True, True, False, True, False)"},
        {"{{ '' is iterable, none is iterable, {} is sequence, {} is mapping, nothing is iterable "
         "}}",
         "(True, False, True, True, True)"},
        {"{{ 1 is true, false is false, none is not none, 4 is divisibleby 2, 1 is eq(1), 'a' is "
         "lower }}",
         "(False, True, False, True, True, True)"},
        {"{{ none.x is defined, {}.x is undefined, [][0] is defined, {'items': 1}['items'], "
         "{}.items is defined }}",
         "(False, True, False, 1, True)"},
    };
    check_all(examples, COUNT_OF(examples), true);
}

TEST(loops_know_where_they_are) {
    static const example examples[] = {
        {"{% for x in 'abc' %}{{ loop.index }}{{ loop.revindex0 }}{{ loop.previtem }}{{ "
         "loop.nextitem }}{{ loop.cycle('-', '+') }}{% endfor %}",
         "12b-21ac+30b-"},
        {"{% for x in range(6) if x is odd %}{{ x }}/{{ loop.length }}{{ ',' if not loop.last }}{% "
         "endfor %}",
         "1/3,3/3,5/3"},
        {"{% for x in [] %}a{% else %}b{% endfor %}", "b"},
        {"{% for x in [1] %}{% break %}{% else %}b{% endfor %}", "b"},
        {"{% for a, (b, c) in [(1, (2, 3))] %}{{ a, b, c, loop.first }}{% endfor %}",
         "(1, 2, 3, True)"},
        {"{% for x in range(9) %}{% if x == 1 %}{% continue %}{% elif x == 3 %}{% break %}{% endif "
         "%}{{ x }}{% endfor %}",
         "02"},
        {"{% set n = namespace(a=[1]) %}{% set _ = n.a.append(2) %}{% set _ = n.a.append(3) %}"
         "{{ n.a.pop(0) }}{{ n.a.pop() }}{% set _ = n.a.append(4) %}{{ n.a }}",
         "13[2, 4]"},
        {"{% set n = namespace(done=false) %}{% for x in 'ab' if not n.done %}{{ x }}{% set n.done "
         "= true %}{% endfor %}",
         "a"},
    };
    check_all(examples, COUNT_OF(examples), true);
}

TEST(scopes_are_jinjas) {
    static const example examples[] = {
        {"{% set x = 1 %}{% for i in 'ab' %}{{ x }}{% set x = 2 %}{{ x }}{% endfor %}{{ x }}{{ i "
         "}}",
         "12121"},
        {"{% if true %}{% set a, b = 1, 2 %}{% endif %}{{ a }}{{ b }}", "12"},
        {"{% set x | upper %}a{% set y = 1 %}{% endset %}{{ x }}{{ y }}", "A"},
        {"{% macro f(a, b=a + 1, c=none) %}{{ a, b, c, g }}{% endmacro %}{% set g = 9 %}{{ f(1) "
         "}}{{ f(1, c=3) }}",
         "(1, 2, None, 9)(1, 2, 3, 9)"},
        {"{% macro f() %}[{{ x }}]{% endmacro %}{% for x in 'a' %}{{ f() }}{% endfor %}", "[]"},
        {"{% macro f(n) %}{{ n }}{{ f(n - 1) if n }}{% endmacro %}{{ f(3) }}", "3210"},
        {"{% filter upper | trim %} a {% endfilter %}{% with a = 1 %}{{ a }}{% endwith %}{{ a }}",
         "A1"},
        {"{% generation %}a{% set x = 1 %}{% endgeneration %}{{ x }}", "a"},
        {"{% set a = 'x' + 'y' %}{% set b = a + '1' %}{% set c = a + '2' %}{{ a, b, c }}",
         "('xy', 'xy1', 'xy2')"},
        {"{% set a = [1] %}{% set b = a + [2] %}{% set c = a + [3] %}{{ a, b, c }}",
         "([1], [1, 2], [1, 3])"},
        {"{% if false %}{{ 1 | unheard_of }}{% endif %}a", "a"},
    };
    check_all(examples, COUNT_OF(examples), true);
}

TEST(errors_give_their_position) {
    static const example examples[] = {
        {"é\n é{{ 1 | nope }}", "t:2:10: the filter \"nope\" is not supported"},
        {"{% if 1 %}{{ 1 | nope }}{% endif %}", "t:1:18: the filter \"nope\""},
        {"{{ 1 is nope }}", "t:1:9: the test \"nope\""},
        {"{% include 'x' %}", "t:1:1: the tag \"include\""},
        {"{{ 1 + }}", "t:1:8: expected an expression"},
        {"a{{ 'b }}", "t:1:5: this string is never closed"},
        {"a{# b", "t:1:2: this is never closed"},
        {"\n{% if 1 %}", "t:2:1: this block is never ended"},
        {"{% if 1 %}{% endfor %}", "t:1:14: expected \"endif\""},
        {"{% endif %}", "t:1:1: \"endif\" belongs to no open block"},
        {"{% break %}", "inside a loop"},
        {"{{ a.b }}", "t:1:6: \"a\" is undefined"},
        {"{{ 'a' + none }}", "t:1:8: this operator cannot take a string and None"},
        {"{% set n = namespace(a=[1, 2, 3]) %}{{ n.a.pop(1) }}", "only the first or the last"},
        {"{% set n = {'a': []} %}{{ n.a.append(1) }}", "this call of \"append\""},
        {"{{ [].append(1) }}", "no method \"append\""},
        {"{{ 1 // 0 }}", "division by zero"},
        {"{{ 2 ** 64 }}", "64 bits"},
        {"{% set a, b = [1] %}", "cannot unpack"},
        {"{{ 'a' | trim(x=1) }}", "trim takes no argument \"x\""},
        {"{{ 'a' | trim('a', chars='b') }}", "trim is given \"chars\" twice"},
        {"{{ [1] | select | length }}", "a generator has no length"},
        {"{{ 2 is divisibleby }}", "needs an argument"},
        {"{{ range(1) < range(2) }}", "cannot compare a range"},
        {"{{ raise_exception('no') }}", "t:1:4: the template refuses this conversation: no"},
    };
    check_all(examples, COUNT_OF(examples), false);
}

TEST(ranges_views_and_safe_strings_are_not_lists_and_strings) {
    static const example examples[] = {
        {"{{ range(2) == [0, 1], range(5)[1:][0], range(1) is sequence, not range(0) }}",
         "(False, 1, True, True)"},
        {"{% set k = {'a': 1}.keys() %}{{ k is sequence, k[0], k == ['a'], 'a' in k, k | length }}",
         "(False, Undefined, False, True, 1)"},
        {"{{ {'a': 1}.items()[0], {'a': 1}.values()[0], {}.values() is iterable }}",
         "(Undefined, Undefined, True)"},
        {"{{ {}.keys().count is defined, range(1).count is defined, {}.copy is defined }}",
         "(False, True, True)"},
        {"{% for x in [1] %}{{ loop is callable, cycler is defined, joiner is defined }}"
         "{% endfor %}",
         "(True, True, True)"},
        {"{{ [{'': 5, 0: 6}] | map(attribute='') | list }}", "[5]"},
        {"{{ ['<' | e], ('a' | safe)[0] + '<', ('a' | safe | title) + '<' }}",
         "([Markup('&lt;')], Markup('a&lt;'), 'A<')"},
        {"{{ {'pop': 1}.pop, {'pop': 1}['pop'], {}['update'], ''.isdigit is defined }}",
         "(Undefined, 1, Undefined, True)"},
        {"{{ '1_0' | int, '_1' | int, '1__0' | int, '٤٢' | int, '𝟙.5' | float, 'é' | int }}",
         "(10, 0, 0, 42, 1.5, 0)"},
        {"{% macro f(kwargs) %}{{ kwargs }}{% endmacro %}{{ f(1) }}{{ varargs }}", "1"},
    };
    check_all(examples, COUNT_OF(examples), true);
}

/* Jinja renders each of these, but to a text that we would not give. */
TEST(what_would_differ_is_refused) {
    static const example examples[] = {
        {"{% set s = [1] | select %}{{ s | list }}{{ s | list }}", "t:1:48: a generator cannot"},
        {"{{ range(2) }}", "not a range"},
        {"{{ {}.keys() }}", "not a dict's view"},
        {"{{ {}.keys() == {}.keys() }}", "comparing a dict's view"},
        {"{{ ('a' | safe).replace('a', '<') }}", "marked safe"},
        {"{{ ('%s' | safe) % '<' }}", "marked safe"},
        {"{{ 'a' | safe | last }}", "marked safe"},
        {"{{ '%s' | safe | format('<') }}", "marked safe"},
        {"{% for x in [1] %}{{ loop.changed is defined }}{% endfor %}", "loop.changed is not"},
        {"{{ 1.5 | round(none) }}", "expected an integer"},
        {"{% macro f() %}{{ varargs }}{% endmacro %}{{ f() }}", "t:1:19: a macro's \"varargs\""},
        {"{{ 'a'.zfill(2) }}", "\"zfill\" is not supported"},
        {"{{ [] is sameas [] }}", "sameas"},
        {"{{ strftime_now('%%z %Z') }}", "format %Z"},
        {"{{ '\\é' }}", "escape \\é"},
        {"{{ (0 - 1) ** 0.5 }}", "not a real number"},
    };
    check_all(examples, COUNT_OF(examples), false);
}

TEST(runaway_templates_are_stopped) {
    static const example examples[] = {
        {"{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "400 levels"},
        {"{% set n = namespace(a=[]) %}{% for i in range(999) %}{% set n.a = [n.a] %}{% endfor "
         "%}{{ n.a }}",
         "400 levels"},
        {"{% set n = namespace(a='a') %}{% for i in range(99) %}{% set n.a = n.a ~ n.a %}{% endfor "
         "%}",
         "limit of"},
        {"{{ '' * 10 ** 12 }}", "steps"},
        {"{{ range(10 ** 9) }}", "limit of 100000"},
    };
    check_all(examples, COUNT_OF(examples), false);
}

TEST(deep_syntax_is_refused) {
    static const char *const openings[][2] = {
        {"{{ ", "("}, {"{{ ", "not "}, {"{{ ", "-"}, {"{{ 1", " + 1"}};
    for (size_t i = 0; i < COUNT_OF(openings); i++) {
        buffer source = {0};
        buffer_append_text(&source, openings[i][0]);
        for (int level = 0; level < 10000; level++)
            buffer_append_text(&source, openings[i][1]);
        buffer_append_text(&source, " }}");
        check((example){source.data, "400 levels"}, false);
        buffer_free(&source);
    }
}

/* Copying at each pass would go far past the limit on memory. */
TEST(appending_in_a_loop_is_linear) {
    check((example){"{% set n = namespace(text='', seen=[]) %}{% for i in range(50000) %}"
                    "{% set n.text = n.text + 'abcdefghij' %}{% set n.seen = n.seen + [i] %}"
                    "{% endfor %}{{ n.text | length }} {{ n.seen | unique | list | length }}",
                    "500000 50000"},
          true);
}

TEST(saved_files_read_as_clean_ones) {
    check((example){"\xef\xbb\xbf{% if 1 %}\r\na\r\n{{ 'b\r\nc' }}{% endif %}\rd\r\n", "a\nb\ncd"},
          true);
    check((example){"a\xff", "t:1:2: this is not UTF-8"}, false);
}

TEST(the_time_is_formatted) {
    check((example){"{{ strftime_now('%Y') | int > 2000 }} {{ strftime_now('%d %b') | length }}",
                    "True 6"},
          true);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(white_space_follows_the_tags),
        cmocka_unit_test(values_print_as_in_python),
        cmocka_unit_test(arithmetic_is_pythons),
        cmocka_unit_test(strings_count_characters),
        cmocka_unit_test(filters_are_jinjas),
        cmocka_unit_test(json_is_as_transformers_writes_it),
        cmocka_unit_test(tests_tell_kinds_apart),
        cmocka_unit_test(loops_know_where_they_are),
        cmocka_unit_test(scopes_are_jinjas),
        cmocka_unit_test(errors_give_their_position),
        cmocka_unit_test(ranges_views_and_safe_strings_are_not_lists_and_strings),
        cmocka_unit_test(what_would_differ_is_refused),
        cmocka_unit_test(runaway_templates_are_stopped),
        cmocka_unit_test(deep_syntax_is_refused),
        cmocka_unit_test(appending_in_a_loop_is_linear),
        cmocka_unit_test(saved_files_read_as_clean_ones),
        cmocka_unit_test(the_time_is_formatted),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
