/* What a constraint admits, and that the parser reads all of it as was asked. */
#include "grammar/terms.h"
#include "samples.h"
#include "test_markup.h"

#define STRICT TOOL_LIST(", \"strict\": true")
#define REQUEST(tools, more) "{" tools ", " more "}"
#define REQUIRED REQUEST(STRICT, "\"tool_choice\": \"required\"")
#define HERMES "<think></think><tool_call>"
#define CALL(name, json)                                                                           \
    "<tool_call>\n{\"name\": \"" name "\", \"arguments\": " json "}\n</tool_call>"

static bool admits(const markup *rules, const char *text) {
    infer_error error;
    grammar_part whole;
    grammar *g = grammar_reopen(rules->constraint, &whole, &error);
    assert_ok(g, &error);
    for (size_t at = 0; text[at]; at++) {
        if (term_has(g, whole, TERM_AT_KEY))
            whole = distinct_learn_key(g, whole, (span){text, at});
        whole = term_derive(g, whole, (unsigned char)text[at]);
    }
    bool admitted = term_has(g, whole, TERM_NULLABLE);
    assert_ok(!g->failed, &error);
    grammar_discard(g);
    return admitted;
}

static test_markup open_with_format(markup_case c, const char *regex) {
    infer_error error;
    grammar *g = regex ? grammar_open(&error) : NULL;
    infer_constraint *format = g ? grammar_finish(g, grammar_regex(g, "regex", regex)) : NULL;
    test_markup made = try_markup(c, (infer_markup_options){.format = format});
    assert_ok(made.rules, &made.error);
    infer_constraint_close(format);
    return made;
}

/* Each text starts with + if it must be admitted, and else with -. The list ends with NULL. */
static void check_texts(markup_case c, const char *regex, const char *const *texts) {
    test_markup made = open_with_format(c, regex);
    for (; *texts; texts++)
        if (admits(made.rules, *texts + 1) != (**texts == '+'))
            fail_msg("%s", *texts);
    close_markup(&made);
}
#define CHECK_TEXTS(c, regex, ...) check_texts(c, regex, (const char *const[]){__VA_ARGS__, NULL})
#define ASKING(json) ((markup_case){HERMES, .request = (json)})

TEST(each_forms_own_reply_is_admitted_and_parsed) {
    static const char *const requests[] = {REQUIRED, "{" STRICT "}",
                                           REQUEST(TOOL_LIST(""), "\"tool_choice\": \"required\"")};
    for (size_t i = 0; i < COUNT_OF(samples); i++) {
        for (size_t r = 0; r < COUNT_OF(requests); r++) {
            const char *reply = samples[i].reply;
            test_markup made =
                open_markup((markup_case){samples[i].source, requests[r], NULL, reply});
            if (!admits(made.rules, reply))
                fail_msg("%s, with request %zu", samples[i].source, r);
            if (r == 0)
                check_with(made.rules, reply, "Hmm.", "", samples[i].calls);
            close_markup(&made);
        }
    }
}

/* Walks the constraint at random, in ASCII where it can, and leans to the signs that end things. */
static void write_at_random(const markup *rules, uint32_t *seed, buffer *out) {
    static const char likely[] = "\xfe\xfe\"\"}}]]))<<//\n,1a";
    infer_error error;
    grammar_part rest;
    grammar *g = grammar_reopen(rules->constraint, &rest, &error);
    assert_ok(g, &error);
    buffer_append_text(out, "");
    while (!term_has(g, rest, TERM_NULLABLE) && out->length < 600) {
        *seed = *seed * 1664525 + 1013904223;
        int byte = (unsigned char)likely[(*seed >> 16) % (sizeof likely - 1)];
        if (!term_is_live(g, term_derive(g, rest, byte)))
            byte = (int)(*seed >> 24) % ASCII_END;
        while (byte == 0 || !term_is_live(g, term_derive(g, rest, byte)))
            byte = (byte + 1) % BYTE_VALUES;
        rest = term_derive(g, rest, byte);
        buffer_append(out, &(char){(char)byte}, 1);
        assert_ok(!g->failed, &error);
    }
    if (!term_has(g, rest, TERM_NULLABLE))
        buffer_truncate(out, 0);
    grammar_discard(g);
}

TEST(whatever_is_admitted_is_parsed_as_a_valid_call) {
    /* A continued message has no reasoning, which a random walk would never end. */
    static const char request[] =
        "{\"continue_final_message\": true, "
        "\"tool_choice\": {\"type\": \"function\", \"function\": {\"name\": \"f\"}}, \"tools\": "
        "[{\"name\": \"f\", \"strict\": true, \"parameters\": {\"properties\": {\"s\": {\"type\": "
        "\"string\", \"minLength\": 1, \"maxLength\": 3}, \"n\": {\"type\": \"integer\"}, "
        "\"list\": "
        "{\"type\": \"array\", \"maxItems\": 2, \"items\": {\"enum\": [true, \"1\"]}}}, "
        "\"required\": [\"s\", \"n\"], \"additionalProperties\": false}}]}";
    uint32_t seed = 1;
    for (size_t i = 0; i < COUNT_OF(samples); i++) {
        test_markup made =
            open_markup((markup_case){samples[i].source, request, NULL, samples[i].reply});
        int finished = 0;
        for (int walk = 0; walk < 20; walk++) {
            buffer text = {0};
            write_at_random(made.rules, &seed, &text);
            reply_texts whole, stream;
            read_reply(made.rules, text.data, 1, INFER_FINISH_COMPLETE, &whole, &stream);
            if (text.length > 0) {
                arena memory = {0};
                if (strncmp(whole.calls.data, "f ", 2) != 0 || whole.content.length > 0)
                    fail_msg("%s", text.data);
                const json *arguments = json_parse_strict(&memory, "call", whole.calls.data + 2,
                                                          whole.calls.length - 3, &made.error);
                assert_true(json_text(json_get(arguments, "s")) && json_get(arguments, "s")->count);
                assert_true(json_is(json_get(arguments, "n"), JSON_NUMBER));
                finished++;
                arena_free(&memory);
            }
            free_texts(&whole);
            free_texts(&stream);
            buffer_free(&text);
        }
        if (finished == 0)
            fail_msg("no reply came to an end for %s", samples[i].source);
        close_markup(&made);
    }
}

TEST(strict_tools_leave_the_text_free) {
    CHECK_TEXTS(ASKING("{" STRICT "}"), NULL, "+Hi <b>", "+", "+Wait. " CALL("now", "{}") "\n",
                "+<think>" CALL("g", "1") "</think>No.", "-" CALL("f", "{}"),
                "-" CALL("f", "{\"s\": 1}"), "-" CALL("now", "{\"a\": 1}"), "-" CALL("g", "{}"),
                "-<tool_call>", "-<think>" CALL("now", "{}"));
    CHECK_TEXTS(((markup_case){"<|header_start|>", .request = "{" STRICT "}"}), NULL, "+a {}",
                "- {\"name\": \"f\", \"parameters\": {}}");
}

TEST(tool_choice_decides_which_calls_and_how_many) {
    CHECK_TEXTS(ASKING(REQUIRED), NULL, "-Hi", "-", "-<think>a</think>",
                "+" CALL("now", "{}") CALL("now", "{}"));
    CHECK_TEXTS(ASKING(REQUEST(TOOL_LIST(""), "\"tool_choice\": {\"type\": \"function\", "
                                              "\"function\": {\"name\": \"now\"}}")),
                NULL, "+" CALL("now", "{}"), "-" CALL("f", F_JSON),
                "-" CALL("now", "{}") CALL("now", "{}"));
    CHECK_TEXTS(ASKING(REQUEST(TOOL_LIST(""), "\"parallel_tool_calls\": false")), NULL, "+Hi",
                "+" CALL("f", "{\"any\": 1}"), "-" CALL("now", "{}") CALL("now", "{}"));
    CHECK_TEXTS(ASKING(REQUEST(TOOL_LIST(""),
                               "\"tool_choice\": {\"type\": \"allowed_tools\", \"allowed_tools\": "
                               "{\"mode\": \"auto\", \"tools\": [{\"name\": \"now\"}]}}")),
                NULL, "+Hi", "+" CALL("now", "{}"), "-" CALL("f", F_JSON));
    test_markup made = open_markup(ASKING(REQUEST(STRICT, "\"tool_choice\": \"none\"")));
    assert_null(made.rules->constraint);
    close_markup(&made);
}

TEST(a_format_starts_after_the_reasoning) {
    CHECK_TEXTS(ASKING(NULL), "\\d+", "+12", "+<think>a</think>\n\n12", "- 12", "-<think>12",
                "-<think>a</think>b");
    markup_case opened = {HERMES, .prompt = "<think>", .sample = S("<think>") S("</think>")};
    CHECK_TEXTS(opened, "\\d+", "+a" S("</think>") "12", "-12");
    markup_case closed = {HERMES, .prompt = "</think>", .sample = opened.sample};
    CHECK_TEXTS(closed, "\\d+", "+12", "-" S("<think>") "a" S("</think>") "12");
    CHECK_TEXTS(((markup_case){.source = "no reasoning"}), "\\d+", "+12", "-<think></think>12");
    markup_case harmony = {"<|channel|>", .sample = HARMONY("") HARMONY_NEXT};
    CHECK_TEXTS(harmony, "\\d+", "+" HARMONY("final") "12",
                "+" HARMONY("analysis") "a" HARMONY_NEXT HARMONY("final") "12", "-12",
                "-" HARMONY("commentary") "12");
    CHECK_TEXTS(ASKING(WITH_TOOLS), "\\d+", "+12", "+" CALL("f", "{}"), "-Hi");
}

TEST(content_under_a_format_is_left_as_it_is) {
    test_markup made = open_with_format(ASKING(WITH_TOOLS), "[ a-z]*<[\\s\\S]*");
    check_with(made.rules, "<think>a</think> b" CALL("now", "{}"), "a", " b" CALL("now", "{}"), "");
    close_markup(&made);
}

TEST(a_bare_string_does_not_get_round_the_limits_of_another_type) {
    static const char request[] =
        "{\"tools\": [{\"name\": \"f\", \"strict\": true, \"parameters\": {\"properties\": {"
        "\"n\": {\"type\": [\"string\", \"integer\"], \"maximum\": 5},"
        "\"l\": {\"type\": [\"string\", \"array\"], \"items\": {\"type\": \"integer\"}},"
        "\"o\": {\"type\": [\"string\", \"object\"], \"required\": [\"a\"]},"
        "\"b\": {\"anyOf\": [{\"type\": \"string\"}, {\"const\": true}]},"
        "\"e\": {\"enum\": [\"1\", \"[a]\", \"{}\"]},"
        "\"s\": {\"type\": [\"string\", \"null\"]}}}}]}";
#define GIVING(key, value)                                                                         \
    "<tool_call>f<arg_key>" key "</arg_key><arg_value>" value "</arg_value></tool_call>"
    CHECK_TEXTS(((markup_case){"<arg_key>", .request = request}), NULL, "+" GIVING("n", "5"),
                "-" GIVING("n", "6"), "-" GIVING("n", " 1.5\n"), "+" GIVING("n", "6 or 7"),
                "+" GIVING("n", "[6]"), "+" GIVING("l", "[1]"), "-" GIVING("l", "[\"a\"]"),
                "-" GIVING("l", "('é\xc2\x85\xef\xbb\xbf',\n)"), "+" GIVING("l", "[a] b"),
                "+" GIVING("o", "{\"a\": 1}"), "-" GIVING("o", "{}"), "+" GIVING("b", "true"),
                "-" GIVING("b", "False"), "+" GIVING("s", "6"), "+" GIVING("s", "None"),
                "+" GIVING("e", "1"), "+" GIVING("e", "[a]"), "+" GIVING("e", "{}"));
}

TEST(only_a_strict_tool_is_refused_for_its_schema) {
#define ODD_TOOL(strict)                                                                           \
    "{\"tool_choice\": \"required\", \"tools\": [{\"name\": \"f\", \"strict\": " strict            \
    ", \"parameters\": {\"$ref\": \"elsewhere.json\"}}]}"
    CHECK_TEXTS(ASKING(ODD_TOOL("false")), NULL, "+" CALL("f", "{\"a\": 1}"), "-" CALL("f", "1"));
    CHECK_TEXTS(((markup_case){"<arg_key>", .request = ODD_TOOL("false")}), NULL,
                "+<tool_call>f<arg_key>a</arg_key><arg_value>b</arg_value></tool_call>");
    test_markup made = try_markup(ASKING(ODD_TOOL("true")), (infer_markup_options){0});
    assert_null(made.rules);
    assert_contains(made.error.message, "the tool \"f\"");
    close_markup(&made);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_forms_own_reply_is_admitted_and_parsed),
        cmocka_unit_test(whatever_is_admitted_is_parsed_as_a_valid_call),
        cmocka_unit_test(strict_tools_leave_the_text_free),
        cmocka_unit_test(tool_choice_decides_which_calls_and_how_many),
        cmocka_unit_test(a_format_starts_after_the_reasoning),
        cmocka_unit_test(content_under_a_format_is_left_as_it_is),
        cmocka_unit_test(a_bare_string_does_not_get_round_the_limits_of_another_type),
        cmocka_unit_test(only_a_strict_tool_is_refused_for_its_schema),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
