/* Reasoning and tool calls, from replies in Qwen's format, cut into pieces of every size. */
#include "test_markup.h"

#define CALL(json) "<tool_call>\n" json "\n</tool_call>"
#define WEATHER CALL("{\"name\": \"f\", \"arguments\": {\"s\": \"Zürich\"}}")
#define WEATHER_PARSED "f {\"s\": \"Zürich\"};"
#define WITH_VALUE(json) CALL("{\"name\": \"f\", \"arguments\": {\"a\": " json "}}")

static const markup_case PLAIN = {.source = ""};
static const markup_case OPENED = {"", .prompt = "<think>", .sample = SPECIAL("<think>")};
static const markup_case TOOLS = {"", .request = WITH_TOOLS};

TEST(text_with_no_tags_is_unchanged) {
    static const char *const texts[] = {
        "",      " \n",       "  Hello,\n\nworld \n",    "<",
        "<thin", "<thinker>", "a <tool_ <<b> <tool_cal", "Write <think> and </think>."};
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        check(PLAIN, texts[i], "", texts[i], "");
        check(TOOLS, texts[i], "", texts[i], "");
    }
}

TEST(reasoning_is_set_apart) {
    check(PLAIN, "<think>\nOkay, is 1 < 2?\n\nYes.\n</think>\n\nIt is. ", "Okay, is 1 < 2?\n\nYes.",
          "It is. ", "");
    check(PLAIN, "\n<think>\n\n</think>\n\nHi", "", "Hi", "");
    check(PLAIN, "<think>a <</think>b</think>", "a <", "b</think>", "");
    check(OPENED, "Hmm.\n</think>\n\nDone.", "Hmm.", "Done.", "");
}

TEST(reasoning_may_be_cut_short) {
    check(PLAIN, "<think>\nFirst,\n", "First,", "", "");
    check(OPENED, "First, </thi", "First, </thi", "", "");
}

TEST(control_characters_in_a_string_are_escaped) {
    check(TOOLS, WITH_VALUE("\"a\nb\t\""), "", "", "f {\"a\": \"a\\nb\\t\"};");
}

TEST(calls_are_set_apart) {
    check(TOOLS, WEATHER, "", "", WEATHER_PARSED);
    check(TOOLS, "<think>\nUse it.\n</think>\n\n" WEATHER "\n" WEATHER "\n", "Use it.", "",
          WEATHER_PARSED WEATHER_PARSED);
    check(TOOLS, "One moment.\n" WEATHER "\nDone.", "", "One moment.\nDone.", WEATHER_PARSED);
    check(TOOLS, "<tool_call>{\"name\": \"now\"}", "", "", "now {};");
}

TEST(calls_count_only_with_tools_and_outside_reasoning) {
    check(PLAIN, WEATHER, "", WEATHER, "");
    check(TOOLS, "<think>" WEATHER "</think>No.", WEATHER, "No.", "");
}

TEST(arguments_stay_as_they_were_written) {
#define ARGUMENTS "{\"id\":12345678901234567891, \"x\": [1.0, {\"s\": \"\\\"}</tool_call>\\\\\"}]}"
    check(TOOLS, CALL("{\"a:\": 1, \"arguments\" : " ARGUMENTS " , \"name\": \"f\"}"), "", "",
          "f " ARGUMENTS ";");
    check(TOOLS, CALL("{\"name\": \"f\", \"arguments\": \"{\\\"a\\\": 1}\"}"), "", "",
          "f {\"a\": 1};");
}

TEST(a_broken_call_is_content) {
    static const char *const texts[] = {
        "See " CALL("{\"name\": \"f\", \"arguments\": {,}}") " there",
        CALL("{\"arguments\": {}}"),
        CALL("{\"name\": \"f\", \"parameters\": {\"a\": 1}}"),
        CALL("{\"name\": \"f\", \"arguments\": [1]}"),
        CALL("<function=f>"),
        "<tool_call>\n{\"name\": \"f\", \"argum",
        "<tool_call>",
        WITH_VALUE("[1,]"),
        WITH_VALUE("True"),
        CALL("{\"name\": \"f\", \"arguments\": {}, \"arguments\": {}}"),
        WITH_VALUE("NaN"),
        WITH_VALUE("-Infinity"),
        WITH_VALUE("01"),
        WITH_VALUE("1."),
        WITH_VALUE("\"\\ud800\""),
        WITH_VALUE("\"\\uzzzz\""),
        WITH_VALUE("1}} and {{"),
        CALL("{\"name\": \"f\"} or so"),
        CALL("{\"name\": \"f\", \"arguments\": \"city=Oslo\"}"),
        CALL("{\"name\": \"f\", \"arguments\": \"[1]\"}"),
        CALL("{\"name\": \"f\", \"arguments\": \"{\\\"a\\\": NaN}\"}"),
    };
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        check(TOOLS, texts[i], "", texts[i], "");
}

TEST(a_broken_call_hides_no_later_one) {
    static const char *const texts[] = {
        WITH_VALUE("\"5\" pier\""),
        "<tool_call>{\"name\": \"f}</tool_call>",
        "<tool_call>{\"name\": \"f\", ",
        "Use <tool_call> tags, 5\" wide:",
    };
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        buffer text = {0};
        buffer_format(&text, "%s<tool_call>{\"name\": \"now\"}</tool_call>" WEATHER, texts[i]);
        buffer kept = {0};
        buffer_append(&kept, texts[i], strlen(texts[i]) - (i == 2)); /* less the space by a tag */
        check(TOOLS, text.data, "", kept.data, "now {};" WEATHER_PARSED);
        buffer_free(&text);
        buffer_free(&kept);
    }
}

/* Reading on to the end from each tag would not end in a test's lifetime. */
TEST(many_broken_calls_are_read_in_linear_time) {
    static const char *const cases[][2] = {
        {"", "<tool_call>{\""},
        {"<tool_call><parameter=", "<tool_call><function=g><parameter=n>"},
        {"<|tool_call>", "<|tool_call>call:g{a:'"},
    };
    enum { COUNT = 50000 };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        buffer text = {0};
        for (int n = 0; n < COUNT; n++)
            buffer_append_text(&text, cases[i][1]);
        test_markup made = open_markup((markup_case){cases[i][0], .request = WITH_TOOLS});
        reply_texts whole, stream;
        read_reply(made.rules, text.data, strlen(cases[i][1]), INFER_FINISH_EOS, &whole, &stream);
        assert_int_equal(whole.content.length, text.length);
        free_texts(&whole);
        free_texts(&stream);
        close_markup(&made);
        buffer_free(&text);
    }
}

TEST(calls_that_end_unclosed_reasoning_count) {
    check(TOOLS, "<think>Ask. " WEATHER "\n" WEATHER "\n", "Ask.", "",
          WEATHER_PARSED WEATHER_PARSED);
    check(TOOLS, "<think>" WEATHER " or " WEATHER, WEATHER " or", "", WEATHER_PARSED);
    check(TOOLS, "<think>" WEATHER " or not", WEATHER " or not", "", "");
    check(TOOLS, "<think><tool_call>{\"a</think>No.", "<tool_call>{\"a", "No.", "");
    check(OPENED, "Ask. " WEATHER, "Ask. " WEATHER, "", "");

    test_markup made = open_markup(TOOLS);
    reply_texts whole, stream;
    read_reply(made.rules, "<think>" WEATHER, 1, INFER_FINISH_LENGTH, &whole, &stream);
    assert_string_equal(stream.calls.data, ""); /* it might have gone on */
    assert_string_equal(whole.reasoning.data, WEATHER);
    free_texts(&whole);
    free_texts(&stream);
    close_markup(&made);
}

TEST(tags_may_be_special_tokens) {
    check(PLAIN, SPECIAL("<pad>") SPECIAL("<think>") "a" SPECIAL("</think>") SPECIAL("<pad>") "\nb",
          "a", "b", "");
    check(TOOLS,
          SPECIAL("<tool_call>")
              SPECIAL("<pad>") "{\"name\": \"f\", \"arguments\": {\"a\": \"" SPECIAL("</tool_call>")
                  SPECIAL("<pad>") "\"}}" SPECIAL("</tool_call>"),
          "", "", "f {\"a\": \"</tool_call><pad>\"};");
}

TEST(special_tokens_are_never_text) {
    check(PLAIN, "a" SPECIAL("<pad>") SPECIAL("</think>") SPECIAL("<tool_call>") "b", "", "ab", "");
    check(OPENED, SPECIAL("<think>") "a" SPECIAL("<pad>") "b", "ab", "", "");
    check(TOOLS, SPECIAL("<tool_call>") "{\"" SPECIAL("<pad>") "\"}" SPECIAL("</tool_call>"), "",
          "{\"\"}", "");
}

TEST(only_what_may_be_a_tag_is_held_back) {
    test_markup made = open_markup(TOOLS);
    reply_parser parser;
    assert_ok(reply_parser_init(&parser, made.rules, &made.error), &made.error);
    const infer_reply_info *info = &parser.out.info;
    add_marked(&parser, SPAN("<think>ab </"), INFER_FINISH_NONE);
    assert_string_equal(info->reasoning, "ab");
    add_marked(&parser, SPAN("think>cd <t"), INFER_FINISH_NONE);
    assert_string_equal(info->content, "cd");
    add_marked(&parser, SPAN("d"), INFER_FINISH_NONE);
    assert_string_equal(info->content, "cd <td");
    reply_parser_free(&parser);
    close_markup(&made);
}

TEST(a_stream_ends_a_broken_call_so_that_it_cannot_pass_for_whole) {
    static const char *const cases[][2] = {
        {WITH_VALUE("\"5\" pier\""), "f {\"a\": \"5\" , \"a\": null, \"_incomplete\": true};"},
        {WITH_VALUE("[{\"b\": 1,}]"),
         "f {\"a\": [{\"b\": 1,\"\":null}], \"a\": null, \"_incomplete\": true};"},
        {WITH_VALUE("\"b\", c\""), "f {\"a\": \"b\", \"a\": null, \"_incomplete\": true};"},
        {WITH_VALUE("1}} and {{"), "f {\"a\": 1, \"a\": null, \"_incomplete\": true};"},
    };
    test_markup made = open_markup(TOOLS);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        reply_texts whole, stream;
        read_reply(made.rules, cases[i][0], 1, INFER_FINISH_EOS, &whole, &stream);
        assert_string_equal(stream.calls.data, cases[i][1]);
        free_texts(&whole);
        free_texts(&stream);
    }
    close_markup(&made);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(text_with_no_tags_is_unchanged),
        cmocka_unit_test(reasoning_is_set_apart),
        cmocka_unit_test(reasoning_may_be_cut_short),
        cmocka_unit_test(control_characters_in_a_string_are_escaped),
        cmocka_unit_test(calls_are_set_apart),
        cmocka_unit_test(calls_count_only_with_tools_and_outside_reasoning),
        cmocka_unit_test(arguments_stay_as_they_were_written),
        cmocka_unit_test(a_broken_call_is_content),
        cmocka_unit_test(a_broken_call_hides_no_later_one),
        cmocka_unit_test(many_broken_calls_are_read_in_linear_time),
        cmocka_unit_test(calls_that_end_unclosed_reasoning_count),
        cmocka_unit_test(tags_may_be_special_tokens),
        cmocka_unit_test(special_tokens_are_never_text),
        cmocka_unit_test(only_what_may_be_a_tag_is_held_back),
        cmocka_unit_test(a_stream_ends_a_broken_call_so_that_it_cannot_pass_for_whole),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
