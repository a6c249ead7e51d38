/* Each family's form, and the values in its calls. */
#include "samples.h"
#include "test_markup.h"

#define FORM(sign) ((markup_case){sign, .request = WITH_TOOLS})
#define XML FORM("<tool_call><parameter=")
#define XML_CALL(key, value)                                                                       \
    "<tool_call>\n<function=f>\n<parameter=" key ">\n" value                                       \
    "\n</parameter>\n</function>\n</tool_call>"
#define PYTHON FORM("[func_name1(")
#define LLAMA FORM("<|header_start|>")
#define GEMMA FORM("<channel|><|tool_call>")
#define HARMONY_FORM FORM("<|channel|>")

static void unmark(buffer *out, const char *marked) {
    for (; *marked; marked++)
        if (*marked != SPECIAL_START && *marked != SPECIAL_END)
            buffer_append(out, marked, 1);
}

TEST(each_form_is_read_with_its_tags_as_special_tokens_or_as_text) {
    for (size_t i = 0; i < COUNT_OF(samples); i++) {
        buffer plain = {0};
        unmark(&plain, samples[i].reply);
        check(FORM(samples[i].source), samples[i].reply, "Hmm.", "", samples[i].calls);
        check(FORM(samples[i].source), plain.data, "Hmm.", "", samples[i].calls);
        buffer_free(&plain);
    }
}

/* Wherever a limit falls, the stream's arguments are JSON, and the model's words are somewhere. */
TEST(a_reply_may_be_cut_short_anywhere) {
    for (size_t i = 0; i < COUNT_OF(samples); i++) {
        const char *reply = samples[i].reply;
        test_markup made = open_markup((markup_case){samples[i].source, WITH_TOOLS, NULL, reply});
        bool streamed_early = false;
        for (size_t end = 0; reply[end]; end += markup_unit_length(reply + end)) {
            arena memory = {0};
            infer_error error;
            const char *part = arena_copy(&memory, reply, end, &error);
            reply_texts whole, stream;
            read_reply(made.rules, part, 1, INFER_FINISH_LENGTH, &whole, &stream);
            for (char *call = stream.calls.data; *call; call = strchr(call, ';') + 1) {
                char *text = strchr(call, ' ');
                assert_ok(json_parse_strict(&memory, text, text, strcspn(text, ";"), &error),
                          &error);
            }
            assert_memory_equal(whole.calls.data, samples[i].calls, whole.calls.length);
            if (strstr(part, "\"b") && whole.calls.length == 0)
                assert_contains(whole.content.data, "\"b");
            streamed_early |=
                strstr(stream.calls.data, "\"a\", \"s\": null, \"_incomplete") != NULL;
            free_texts(&whole);
            free_texts(&stream);
            arena_free(&memory);
        }
        assert_true(streamed_early);
        close_markup(&made);
    }
}

TEST(bare_values_take_their_types_from_the_schema) {
    static const char *const cases[][2] = {
        {XML_CALL("s", "12"), "f {\"s\": \"12\"};"},
        {XML_CALL("s", " x\n"), "f {\"s\": \" x\\n\"};"},
        {XML_CALL("s", ""), "f {\"s\": \"\"};"},
        {XML_CALL("s", "a</parameter> b"), "f {\"s\": \"a</parameter> b\"};"},
        {XML_CALL("id", "1"), "f {\"id\": \"1\"};"},
        {XML_CALL("n", "12345678901234567891"), "f {\"n\": 12345678901234567891};"},
        {XML_CALL("n", "twelve or so"), "f {\"n\": \"twelve or so\"};"},
        {XML_CALL("on", "True"), "f {\"on\": true};"},
        {XML_CALL("maybe", "None"), "f {\"maybe\": null};"},
        {XML_CALL("maybe", "[1, 2, 3, 4]"), "f {\"maybe\": \"[1, 2, 3, 4]\"};"},
        {XML_CALL("maybe", "7"), "f {\"maybe\": \"7\"};"},
        {XML_CALL("list", "[1, {'a': \"\\u00e9\"}]"), "f {\"list\": [1, {\"a\": \"\\u00e9\"}]};"},
        {XML_CALL("other", "1.5"), "f {\"other\": 1.5};"},
        {XML_CALL("other", "1.5.2"), "f {\"other\": \"1.5.2\"};"},
        {"<function=f><parameter=n>1</parameter></function>", "f {\"n\": 1};"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        check(XML, cases[i][0], "", "", cases[i][1]);
}

TEST(pythons_literals_become_json) {
    check(PYTHON, "[f(s='it\\'s \\x41\\d\\U0001F600', list=(1, None, {'a': [],},), on = False)]",
          "", "", "f {\"s\": \"it's A\\\\d😀\", \"list\": [1, null, {\"a\": []}], \"on\": false};");
    check(PYTHON, "[f(s=\"\"\"a \"b\"\n\"\"\", maybe='')]", "", "",
          "f {\"s\": \"a \\\"b\\\"\\n\", \"maybe\": \"\"};");
}

TEST(gemmas_values_become_json) {
    check(GEMMA,
          S("<|tool_call>") "call:f{list:[{a b:None," GEMMA_STRING("c:") ":" GEMMA_STRING(
              "\\n},") "},-1e3],on:true}" S("<tool_call|>"),
          "", "", "f {\"list\": [{\"a b\": null, \"c:\": \"\\\\n},\"}, -1e3], \"on\": true};");
    check(GEMMA, S("<|turn>") "model\nDone.", "", "Done.", "");
}

TEST(llamas_calls_need_a_known_tool_and_the_start_of_the_answer) {
    static const char *const texts[] = {
        "{\"name\": \"Ada\", \"parameters\": {}}", "{\"answer\": 1}", "[g(a=1)]", "[1, 2]",
        "Write [f(s='a')] or {\"name\": \"now\"}", "[f(1)]"};
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        check(LLAMA, texts[i], "", texts[i], "");
    check(LLAMA, S("<|python_start|>") "[now()]" S("<|python_end|>"), "", "", "now {};");
    check(LLAMA,
          "Wait." S("<|python_tag|>") "{\"type\": \"function\", \"name\": \"now\", \"parameters\": "
                                      "{}}; {\"name\": \"now\"}",
          "", "Wait.", "now {};now {};");
}

TEST(harmonys_channels_are_set_apart) {
    check(HARMONY_FORM, HARMONY("analysis") "a" HARMONY_NEXT HARMONY("final") "b <|end|> c", "a",
          "b <|end|> c", "");
    check(HARMONY_FORM,
          HARMONY("analysis") "a" HARMONY_NEXT HARMONY("commentary") "b" HARMONY_NEXT HARMONY(
              "analysis") "c" HARMONY_NEXT " to=functions.now" HARMONY("commentary json") "{}",
          "a\nc", "b", "now {};");
    check(HARMONY_FORM, HARMONY("final " S("<|constrain|>") "JSON") "{}", "", "{}", "");
    check(HARMONY_FORM, HARMONY("analysis to=python ") "1 + 1", "", "analysis to=python 1 + 1", "");
}

TEST(mistrals_own_ids_are_passed_over) {
    check(FORM("[TOOL_CALLS][ARGS]"), "Now.[TOOL_CALLS]now[CALL_ID]a1b2c3d4e[ARGS]{}", "", "Now.",
          "now {};");
    check(FORM("[TOOL_CALLS]"),
          "[TOOL_CALLS] [{\"name\": \"now\", \"arguments\": {}, \"id\": \"1\"}]", "", "",
          "now {};");
}

TEST(a_broken_call_in_a_section_hides_no_later_one) {
#define BROKEN "<minimax:tool_call>\n<invoke name=\"f\">what</invoke>"
    check(FORM("<minimax:tool_call>"),
          BROKEN "\n<invoke name=\"now\"></invoke>\n</minimax:tool_call>", "", BROKEN, "now {};");
}

static void check_id(markup_case c, const char *text, const char *start, size_t length) {
    c.sample = text;
    test_markup made = open_markup(c);
    reply_parser parser;
    assert_ok(reply_parser_init(&parser, made.rules, &made.error), &made.error);
    add_marked(&parser, (span){text, strlen(text)}, INFER_FINISH_EOS);
    const infer_reply_info *info = &parser.out.info;
    assert_int_equal(info->call_count, 2);
    assert_string_equal(info->calls[1].id, info->pieces[info->piece_count - 1].id);
    assert_string_not_equal(info->calls[0].id, info->calls[1].id);
    assert_int_equal(strlen(info->calls[1].id), length);
    assert_memory_equal(info->calls[1].id, start, strlen(start));
    reply_parser_free(&parser);
    close_markup(&made);
}

TEST(ids_have_the_form_that_the_template_takes) {
    check_id(XML, XML_CALL("n", "1") XML_CALL("n", "1"), "call_", strlen("call_") + 24);
    check_id(FORM("[TOOL_CALLS][ARGS]"), "[TOOL_CALLS]now[ARGS]{}[TOOL_CALLS]now[ARGS]{}", "", 9);
    markup_case after_two_calls = {"<|im_middle|>", WITH_TOOLS, .prompt = "<|tool_call_begin|>"};
    check_id(after_two_calls, KIMI_CALL("f:0", "{}") KIMI_CALL("now:0", "{}"), "functions.now:3",
             strlen("functions.now:3"));
}

TEST(a_bad_choice_of_tools_is_refused) {
    static const char *const cases[][2] = {
        {"{\"tool_choice\": \"required\"}", "no \"tools\""},
        {"{" TOOL_LIST("") ", \"tool_choice\": \"any\"}", "must be \"auto\""},
        {"{" TOOL_LIST("") ", \"tool_choice\": {\"type\": \"function\"}}", "\"name\""},
        {"{\"tool_choice\": {\"type\": \"function\", \"function\": {\"name\": \"g\"}}}", "\"g\""},
        {"{\"parallel_tool_calls\": 1}", "true or false"},
        {"{" TOOL_LIST(", \"strict\": \"yes\"") "}", "true or false"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        test_markup made =
            try_markup((markup_case){"", .request = cases[i][0]}, (infer_markup_options){0});
        assert_null(made.rules);
        assert_contains(made.error.message, cases[i][1]);
        close_markup(&made);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_form_is_read_with_its_tags_as_special_tokens_or_as_text),
        cmocka_unit_test(a_reply_may_be_cut_short_anywhere),
        cmocka_unit_test(bare_values_take_their_types_from_the_schema),
        cmocka_unit_test(pythons_literals_become_json),
        cmocka_unit_test(gemmas_values_become_json),
        cmocka_unit_test(llamas_calls_need_a_known_tool_and_the_start_of_the_answer),
        cmocka_unit_test(harmonys_channels_are_set_apart),
        cmocka_unit_test(mistrals_own_ids_are_passed_over),
        cmocka_unit_test(a_broken_call_in_a_section_hides_no_later_one),
        cmocka_unit_test(ids_have_the_form_that_the_template_takes),
        cmocka_unit_test(a_bad_choice_of_tools_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
