/* Reasoning and tool calls, from replies in Qwen's format, cut into pieces of every size. */
#include <string.h>

#include "base/markup.h"
#include "base/numbers.h"
#include "server/reply_parser.h"
#include "testing.h"

#define CALL(json) "<tool_call>\n" json "\n</tool_call>"
#define WEATHER CALL("{\"name\": \"weather\", \"arguments\": {\"city\": \"Zürich\"}}")
#define WEATHER_PARSED "weather|{\"city\": \"Zürich\"}|"
#define SPECIAL(text) "\xfe" text "\xff"
#define WITH_VALUE(json) CALL("{\"name\": \"f\", \"arguments\": {\"a\": " json "}}")

/* `calls` has a bar for each NUL. */
static void check(reply_parser start, const char *text, const char *reasoning, const char *content,
                  const char *calls) {
    size_t length = strlen(text);
    for (size_t piece = 1; piece <= length + 1; piece++) {
        reply_parser parser = start;
        for (size_t at = 0, end = 0; at < length; at = end) {
            while (end < MIN(at + piece, length))
                end += markup_unit_length(text + end);
            reply_parser_add(&parser, text + at, end - at);
        }
        reply_parser_finish(&parser, true);
        infer_error error;
        assert_ok(reply_parser_check(&parser, &error), &error);
        int ends = 0;
        for (char *c = parser.calls.data; c < parser.calls.data + parser.calls.length; c++) {
            if (*c == '\0') {
                *c = '|';
                ends++;
            }
        }
        assert_string_equal(parser.reasoning.data, reasoning);
        assert_string_equal(parser.content.data, content);
        assert_string_equal(parser.calls.data, calls);
        assert_int_equal(2 * parser.call_count, ends);
        reply_parser_free(&parser);
    }
}

static const reply_parser PLAIN = {.section = PART_START};
static const reply_parser OPENED = {.section = PART_REASONING};
static const reply_parser WITH_TOOLS = {.section = PART_START, .finds_calls = true};

TEST(text_with_no_tags_is_unchanged) {
    static const char *const texts[] = {
        "",      " \n",       "  Hello,\n\nworld \n",    "<",
        "<thin", "<thinker>", "a <tool_ <<b> <tool_cal", "Write <think> and </think>."};
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        check(PLAIN, texts[i], "", texts[i], "");
        check(WITH_TOOLS, texts[i], "", texts[i], "");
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

TEST(a_prompt_can_open_the_reasoning) {
    static const char opened[] = "assistant\n<think>\n", closed[] = "<think>\n\n</think>\n\n";
    assert_true(markup_opens_reasoning(opened, strlen(opened)));
    assert_false(markup_opens_reasoning(closed, strlen(closed)));
    assert_false(markup_opens_reasoning("\n", 1));
}

TEST(calls_are_set_apart) {
    check(WITH_TOOLS, WEATHER, "", "", WEATHER_PARSED);
    check(WITH_TOOLS, "<think>\nUse it.\n</think>\n\n" WEATHER "\n" WEATHER "\n", "Use it.", "",
          WEATHER_PARSED WEATHER_PARSED);
    check(WITH_TOOLS, "One moment.\n" WEATHER "\nDone.", "", "One moment.\nDone.", WEATHER_PARSED);
    check(WITH_TOOLS, "<tool_call>{\"name\": \"now\"}", "", "", "now|{}|");
}

TEST(calls_count_only_with_tools_and_outside_reasoning) {
    check(PLAIN, WEATHER, "", WEATHER, "");
    check(WITH_TOOLS, "<think>" WEATHER "</think>No.", WEATHER, "No.", "");
}

TEST(arguments_stay_as_they_were_written) {
#define ARGUMENTS "{\"id\":12345678901234567891, \"x\": [1.0, {\"s\": \"\\\"}</tool_call>\\\\\"}]}"
    check(WITH_TOOLS, CALL("{\"a:\": 1, \"arguments\" : " ARGUMENTS " , \"name\": \"f\"}"), "", "",
          "f|" ARGUMENTS "|");
    check(WITH_TOOLS, CALL("{\"name\": \"f\", \"arguments\": \"{\\\"a\\\": 1}\"}"), "", "",
          "f|{\"a\": 1}|");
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
        WITH_VALUE("\"a\nb\""),
        WITH_VALUE("\"a\tb\""),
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
        check(WITH_TOOLS, texts[i], "", texts[i], "");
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
        check(WITH_TOOLS, text.data, "", kept.data, "now|{}|" WEATHER_PARSED);
        buffer_free(&text);
        buffer_free(&kept);
    }
}

/* Reading on to the end from each tag would not end in a test's lifetime. */
TEST(many_broken_calls_are_read_in_linear_time) {
    static const char text[] = "<tool_call>{\"";
    enum { COUNT = 200000 };
    reply_parser parser = WITH_TOOLS;
    for (int i = 0; i < COUNT; i++)
        reply_parser_add(&parser, text, strlen(text));
    reply_parser_finish(&parser, true);
    assert_int_equal(parser.content.length, COUNT * strlen(text));
    reply_parser_free(&parser);
}

TEST(calls_that_end_unclosed_reasoning_count) {
    check(WITH_TOOLS, "<think>Ask. " WEATHER "\n" WEATHER "\n", "Ask.", "",
          WEATHER_PARSED WEATHER_PARSED);
    check(WITH_TOOLS, "<think>" WEATHER " or " WEATHER, WEATHER " or", "", WEATHER_PARSED);
    check(WITH_TOOLS, "<think>" WEATHER " or not", WEATHER " or not", "", "");
    check(WITH_TOOLS, "<think><tool_call>{\"a</think>No.", "<tool_call>{\"a", "No.", "");
    check(OPENED, "Ask. " WEATHER, "Ask. " WEATHER, "", "");

    reply_parser parser = WITH_TOOLS;
    reply_parser_add(&parser, "<think>" WEATHER, strlen("<think>" WEATHER));
    reply_parser_finish(&parser, false); /* it might have gone on */
    assert_int_equal(parser.call_count, 0);
    assert_string_equal(parser.reasoning.data, WEATHER);
    reply_parser_free(&parser);
}

TEST(tags_may_be_special_tokens) {
    check(PLAIN, SPECIAL("<pad>") SPECIAL("<think>") "a" SPECIAL("</think>") SPECIAL("<pad>") "\nb",
          "a", "b", "");
    check(WITH_TOOLS,
          SPECIAL("<tool_call>")
              SPECIAL("<pad>") "{\"name\": \"f\", \"arguments\": {\"a\": \"" SPECIAL("</tool_call>")
                  SPECIAL("<pad>") "\"}}" SPECIAL("</tool_call>"),
          "", "", "f|{\"a\": \"</tool_call><pad>\"}|");
}

TEST(special_tokens_are_never_text) {
    check(PLAIN, "a" SPECIAL("<pad>") SPECIAL("</think>") SPECIAL("<tool_call>") "b", "", "ab", "");
    check(OPENED, SPECIAL("<think>") "a" SPECIAL("<pad>") "b", "ab", "", "");
    check(WITH_TOOLS, SPECIAL("<tool_call>") "{\"" SPECIAL("<pad>") "\"}" SPECIAL("</tool_call>"),
          "", "{\"\"}", "");
}

TEST(only_what_may_be_a_tag_is_held_back) {
    reply_parser parser = WITH_TOOLS;
    reply_parser_add(&parser, "<think>ab </", strlen("<think>ab </"));
    assert_string_equal(parser.reasoning.data, "ab");
    reply_parser_add(&parser, "think>cd <t", strlen("think>cd <t"));
    assert_string_equal(parser.content.data, "cd");
    reply_parser_add(&parser, "d", 1);
    assert_string_equal(parser.content.data, "cd <td");
    reply_parser_free(&parser);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(text_with_no_tags_is_unchanged),
        cmocka_unit_test(reasoning_is_set_apart),
        cmocka_unit_test(reasoning_may_be_cut_short),
        cmocka_unit_test(a_prompt_can_open_the_reasoning),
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
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
