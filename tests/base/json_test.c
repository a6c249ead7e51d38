#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "base/json.h"
#include "base/numbers.h"
#include "testing.h"

static arena memory;
static infer_error error;

static const json *parse(const char *text) {
    return json_parse(&memory, "x.json", text, strlen(text), &error);
}

TEST(reads_what_python_writes) {
    const json *list = parse("[Infinity, -Infinity, NaN, \"NaN\", 1.0, -3]");
    assert_ok(list, &error);
    assert_true(list->items[0].number == INFINITY && list->items[1].number == -INFINITY);
    assert_true(isnan(list->items[2].number));
    assert_string_equal(list->items[3].text, "NaN");
    assert_false(list->items[4].is_integer);
    assert_true(list->items[5].is_integer);
}

TEST(carries_nul_characters) {
    const json *root = parse("{\"a\\u0000b\": \"\\u0000\\\\u0000\"}");
    assert_ok(root, &error);
    assert_int_equal(root->items[0].key_length, 3);
    assert_int_equal(root->items[0].count, 7);
    assert_memory_equal(root->items[0].text, "\0\\u0000", 8);
    assert_null(json_get(root, "a"));
}

TEST(knows_lines_and_takes_the_last_repeat) {
    const json *root = parse("\xef\xbb\xbf{\r\n\"a\": [1,\r\n{}],\r\n\"a\":\r\n2}");
    assert_ok(root, &error);
    assert_int_equal(root->items[0].items[1].line, 3);
    assert_int_equal(json_get(root, "a")->line, 4);
    assert_null(json_get(root, "A"));
}

TEST(reads_utf16) {
    const json *root = json_parse(&memory, "x", "\xff\xfe\"\0\xe9\0\"\0", 8, &error);
    assert_true(json_text_is(root, "\xc3\xa9"));
}

TEST(refuses_with_a_position) {
    assert_null(parse("{\"a\": 1}\n junk"));
    assert_contains(error.message, "x.json:2:2");
    assert_null(parse("[\"\xe9\"]"));
    assert_contains(error.message, "UTF-8");
    char deep[100] = {0};
    assert_null(parse(memset(deep, '[', sizeof deep - 1)));
    assert_contains(error.message, "64 levels");
    assert_null(parse(""));
}

TEST(strict_reading_takes_only_the_standard) {
    static const char good[] =
        " [0, -0, 10, -1.50e+07, 2E5, true, false, null, \"\\ud83d\\ude00\\/\\u0000\"]\n";
    assert_ok(json_parse_strict(&memory, "x", good, strlen(good), &error), &error);
    static const char *const bad[] = {
        "NaN",         "-Infinity",      "01",     "-01",     "1.",
        "-.5",         "1.e3",           "1e",     "+1",      "-",
        "[1\v]",       "[true\f]",       "\"\t\"", "\"\\x\"", "\"\\u12\"",
        "\"\\udc00\"", "\xef\xbb\xbf{}", "{} x",   "[1,]"};
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_null(json_parse_strict(&memory, "x", bad[i], strlen(bad[i]), &error));
    assert_null(parse("\"a\\uzzzzb\"")); /* cJSON would cut the string there */
}

TEST(refuses_too_many_values) {
    enum { VALUES = 1 << 23 };
    char *text = ARENA_NEW(&memory, char, (size_t)2 * VALUES + 2, &error);
    assert_non_null(text);
    text[0] = '[';
    for (size_t i = 0; i < VALUES; i++) {
        text[2 * i + 1] = '0';
        text[2 * i + 2] = i + 1 < VALUES ? ',' : ']';
    }
    assert_null(parse(text));
    assert_contains(error.message, "limit of 2^23 keys and values");
}

TEST(names_a_comment) {
    static const char *const texts[] = {"// a\n{}", "{\n// a\n\"b\": 1}", "{\"b\": 1 /* a */}",
                                        "{\"b\": 1, # a\n\"c\": 2}"};
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        assert_null(parse(texts[i]));
        assert_contains(error.message, "remove the comment");
    }
}

TEST(refuses_spaces_that_json_lacks) {
    assert_null(parse("[\f NaN, 1]"));
    assert_contains(error.message, "x.json:1:2");
    assert_null(parse("\xef\xbb\xbf\xef\xbb\xbf[NaN, 1]"));
}

TEST(integers_are_exact_or_refused) {
    int64_t number = 0;
    assert_true(json_integer(parse("4294967297"), 0, INT64_MAX, &number));
    assert_int_equal(number, 4294967297);
    assert_false(json_integer(parse("9007199254740993"), 0, INT64_MAX, &number));
    assert_false(json_integer(parse("1.5"), 0, 9, &number));
    assert_false(json_integer(parse("NaN"), 0, 9, &number));
}

TEST(compares_values) {
    static const char *const texts[] = {"null",  "false", "true",   "0",          "1",
                                        "\"a\"", "[1]",   "[1, 1]", "{\"a\": 1}", "{\"b\": 1}"};
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        for (size_t j = 0; j < COUNT_OF(texts); j++)
            assert_int_equal(json_same(parse(texts[i]), parse(texts[j])), i == j);
    assert_true(json_same(parse("1"), parse("1.0")));
    assert_false(json_same(NULL, NULL));
}

TEST(quotes_text) {
    buffer out = {0};
    json_quote(&out, "a\"\n\0\xc3\xa9", 6);
    assert_string_equal(out.data, "\"a\\\"\\n\\u0000\xc3\xa9\"");
    buffer_free(&out);
}

/* Returns its argument, a number of blank lines, if each error had that text's own position. */
static void *parse_bad_text(void *blank_lines) {
    int blanks = *(int *)blank_lines;
    char text[32], place[32];
    snprintf(text, sizeof text, "%.*s[1.5, ?]", blanks, "\n\n\n\n");
    snprintf(place, sizeof place, "x:%d:7:", blanks + 1);
    bool right = true;
    for (int i = 0; right && i < 2000; i++) {
        arena own = {0};
        infer_error failure;
        right =
            !json_parse(&own, "x", text, strlen(text), &failure) && strstr(failure.message, place);
        arena_free(&own);
    }
    return right ? blank_lines : NULL;
}

TEST(threads_get_their_own_errors) {
    enum { THREADS = 4 };
    pthread_t threads[THREADS];
    int blanks[THREADS] = {0, 1, 2, 3};
    void *results[THREADS];
    for (int i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, parse_bad_text, &blanks[i]), 0);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], &results[i]);
    for (int i = 0; i < THREADS; i++)
        assert_non_null(results[i]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reads_what_python_writes),
        cmocka_unit_test(carries_nul_characters),
        cmocka_unit_test(knows_lines_and_takes_the_last_repeat),
        cmocka_unit_test(reads_utf16),
        cmocka_unit_test(refuses_with_a_position),
        cmocka_unit_test(strict_reading_takes_only_the_standard),
        cmocka_unit_test(refuses_too_many_values),
        cmocka_unit_test(names_a_comment),
        cmocka_unit_test(refuses_spaces_that_json_lacks),
        cmocka_unit_test(integers_are_exact_or_refused),
        cmocka_unit_test(compares_values),
        cmocka_unit_test(quotes_text),
        cmocka_unit_test(threads_get_their_own_errors),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    arena_free(&memory);
    return failures;
}
