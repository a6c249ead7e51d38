/* Finding a chat template, and what requests become. JSON here is written with ` for ". */
#include <stdio.h>

#include "base/numbers.h"
#include "testing.h"
#include "text/chat.h"
#include "text/tokenizer.h"

#define SAYS(content) "[{`role`: `user`, `content`: " content "}]"
#define HELLO "`messages`: " SAYS("``")
#define PARTS SAYS("[{`type`: `text`, `text`: `a`}, {`type`: `text`, `text`: `b`}]")
#define CALLS(arguments)                                                                           \
    "[{`role`: `assistant`, `tool_calls`: [{`function`: {`name`: `f`, `arguments`: " arguments     \
    "}}]}]"
#define RESULT(content) "[{`role`: `tool`, `content`: " content "}]"
#define EACH(body) "{% for m in messages %}" body "{% endfor %}"
#define EACH_CALL(body) EACH("{% for c in m.tool_calls %}" body "{% endfor %}")

static infer_error error;
static char logged[sizeof error.message];

static const char *with_quotes(const char *text) {
    static char copy[2048];
    snprintf(copy, sizeof copy, "%s", text);
    for (char *quote = copy; (quote = strchr(quote, '`'));)
        *quote = '"';
    return copy;
}

static const char *write_file(const char *name, const char *text) {
    return scratch_write(name, with_quotes(text), strlen(text));
}

static int clear_folder(void **state) {
    (void)state;
    static const char *const names[] = {"chat_template.jinja", "chat_template.json",
                                        "tokenizer_config.json", "special_tokens_map.json"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        remove(write_file(names[i], ""));
    return 0;
}

static void note(void *user, infer_log_level level, const char *line) {
    (void)user;
    assert_int_equal(level, INFER_LOG_DETAIL);
    snprintf(logged, sizeof logged, "%s", line);
}

static bool render(const char *path, const char *request, chat_prompt *prompt) {
    chat *opened;
    assert_ok(chat_open(scratch_folder(), path, &(infer_callbacks){.log = note}, &opened, &error),
              &error);
    assert_non_null(opened);
    span text = {with_quotes(request), strlen(request)};
    bool ok = chat_render(opened, "request", text, prompt, &error);
    chat_close(opened);
    return ok;
}

/* `wanted` has « and » around each plain range. A NULL `source` means the folder's template. */
static void check(const char *source, const char *request, const char *wanted) {
    chat_prompt prompt = {0};
    assert_ok(render(source ? write_file("given.jinja", source) : NULL, request, &prompt), &error);
    const infer_range *ranges = (const infer_range *)prompt.plain.data;
    const char *text = prompt.text.data;
    buffer shown = {0};
    int at = 0;
    for (size_t i = 0; i < prompt.plain.length / sizeof *ranges; at = ranges[i++].end)
        buffer_format(&shown, "%.*s«%.*s»", ranges[i].first - at, text + at,
                      ranges[i].end - ranges[i].first, text + ranges[i].first);
    buffer_append_text(&shown, text + at);
    assert_string_equal(shown.data, with_quotes(wanted));
    buffer_free(&shown);
    chat_prompt_free(&prompt);
}

TEST(templates_are_looked_for_in_order) {
    chat *opened;
    write_file("tokenizer_config.json", "{`chat_template`: null}");
    assert_ok(chat_open(scratch_folder(), NULL, NULL, &opened, &error), &error);
    assert_null(opened);
    write_file("tokenizer_config.json", "{`chat_template`: `config`}");
    check(NULL, SAYS("``"), "config");
    assert_contains(logged, "tokenizer_config.json");
    write_file("chat_template.json", "{`chat_template`: `json`}");
    check(NULL, SAYS("``"), "json");
    assert_contains(logged, "chat_template.json");
    write_file("chat_template.jinja", "jinja\n");
    check(NULL, SAYS("``"), "jinja");
    assert_contains(logged, "chat_template.jinja");
    check("given", SAYS("``"), "given");
    assert_contains(logged, "given.jinja");
}

TEST(tools_choose_their_own_template) {
    write_file("tokenizer_config.json",
               "{`chat_template`: [{`name`: `tool_use`, `template`: `T`},"
               "{`name`: `rag`, `template`: `{% bad`}, {`name`: `default`, `template`: `D`}]}");
    check(NULL, "{" HELLO ", `tools`: null}", "D");
    check(NULL, "{" HELLO ", `tools`: []}", "D");
    check(NULL, "{" HELLO ", `tools`: [{}]}", "T");
}

TEST(a_bad_template_has_no_substitute) {
    static const char *const cases[][3] = {
        {"chat_template.json", "{`chat_template`: 3}", "must be a string"},
        {"chat_template.json", "{`chat_template`: []}", "named \"default\""},
        {"chat_template.json", "{`chat_template`: `{{`}", "chat_template.json (chat_template):1:1"},
        {"chat_template.jinja", "", "chat_template.jinja: the template is empty"},
        {"chat_template.jinja", "\n{{ ) }}", "chat_template.jinja:2:4"},
    };
    write_file("tokenizer_config.json", "{`chat_template`: `good`}");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        chat *opened;
        write_file(cases[i][0], cases[i][1]);
        assert_false(chat_open(scratch_folder(), NULL, NULL, &opened, &error));
        assert_contains(error.message, cases[i][2]);
        assert_int_equal(error.status, INFER_ERROR_FILE);
    }
}

TEST(variables_come_from_the_model_and_the_request) {
    write_file("tokenizer_config.json", "{`bos_token`: {`content`: `<s>`}, `pad_token`: null}");
    write_file("special_tokens_map.json", "{`eos_token`: `</s>`}");
    check("{{ bos_token }}{{ pad_token }}{{ eos_token }}", SAYS("``"), "<s></s>");
    const char *source = "{{ add_generation_prompt }} {{ tools }} {{ think }}";
    check(source, SAYS("``"), "True None ");
    check(source,
          "{" HELLO ", `add_generation_prompt`: false, `model`: 1,"
          "`chat_template_kwargs`: {`think`: [1.0, 9223372036854775807, -9007199254740993]}}",
          "False None [1.0, 9223372036854775807, -9007199254740993]");
}

TEST(the_requests_bytes_stay_plain) {
    static const char *const cases[][2] = {
        {"'<' + c + '>' ~ c", "<« a,É »>« a,É »"},
        {"('<' + c)[:3] ~ c[::-1] | trim", "<« aÉ,a»"},
        {"c.split(',') | join('|')", "« a»|«É »"},
        {"c.replace(',', '|') ~ '<x>'.replace('x', c[1])", "« a»|«É »<«a»>"},
        {"('x' + c) | upper ~ c | lower", "X« A,É  a,é »"},
        {"{c: [c]} | tojson", "{`« a,É »`: [`« a,É »`]}"},
        {"[c], '<%s>' % c", "(['« a,É »'], '<« a,É »>')"},
        {"'<{}>'.format(c) ~ strftime_now(c)", "<« a,É »>« a,É »"},
        {"quote(c) | list | join", "(« a,É »)"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char source[256];
        snprintf(source, sizeof source,
                 "{%% macro quote(x) %%}({{ x }}){%% endmacro %%}"
                 "{%% set c = messages[0].content %%}{{ %s }}",
                 cases[i][0]);
        check(source, "{`messages`: " SAYS("` a,É `") ", `allow_ignored`: true}", cases[i][1]);
    }
    check("{{ tools | tojson }}{{ k }}",
          "{" HELLO ", `tools`: [{`a`: `b`}], `chat_template_kwargs`: {`k`: `v`}}",
          "[{`«a»`: `«b»`}]«v»");
}

TEST(only_known_roles_build_control_tokens) {
    write_file("tokenizer.json",
               "{`model`: {`type`: `BPE`, `vocab`: {`<`: 0, `>`: 1, `e`: 2}, `merges`: []},"
               "`added_tokens`: [{`id`: 3, `content`: `<user>`, `special`: true},"
               "{`id`: 4, `content`: `<e>`, `special`: true}, {`id`: 5, `content`: `<think>`}]}");
    tokenizer *encoder = tokenizer_open(scratch_folder(), &error);
    assert_ok(encoder, &error);
    write_file("chat_template.jinja",
               "{% for m in messages %}<{{ m.role }}>{{ m.content }}<e>{% endfor %}");
    chat_prompt prompt = {0};
    assert_ok(render(NULL,
                     "[{`role`: `user`, `content`: `<e><think>`}, {`role`: `e`, `content`: ``}]",
                     &prompt),
              &error);
    encode_options options = chat_prompt_options(&prompt);
    buffer ids = {0};
    assert_ok(
        tokenizer_encode(encoder, prompt.text.data, prompt.text.length, &options, &ids, &error),
        &error);
    static const int32_t wanted[] = {3, 0, 2, 1, 5, 4, 0, 2, 1, 4};
    assert_int_equal(ids.length, sizeof wanted);
    assert_memory_equal(ids.data, wanted, sizeof wanted);
    buffer_free(&ids);
    chat_prompt_free(&prompt);
    tokenizer_close(encoder);
}

/* No token is special. The marker of the system's turn is also a merge of the vocabulary. */
TEST(the_tokens_that_mark_turns_stay_text) {
    enum { SYSTEM = 1, USER = 2, TOOL = 4, THINK = 8, OTHER = 16, WORD = 32, FIRST_ADDED = 3 };
    write_file(
        "tokenizer.json",
        "{`model`: {`type`: `BPE`, `vocab`: {`<`: 0, `>`: 1, `s`: 2, `<s`: 3}, `merges`: [`< s`]},"
        "`added_tokens`: [{`id`: 3, `content`: `<s`}, {`id`: 4, `content`: `<user>`},"
        "{`id`: 5, `content`: `<tool>`}, {`id`: 6, `content`: `<think>`},"
        "{`id`: 7, `content`: `<b>`}, {`id`: 8, `content`: `end`}]}");
    tokenizer *encoder = tokenizer_open(scratch_folder(), &error);
    assert_ok(encoder, &error);
    write_file("chat_template.jinja",
               EACH("<{{ m.role }}>{{ m.content }}{{ 'end<think>' if m.role == 'user' }}"));
    static const struct {
        const char *request;
        int found; /* a bit for each added token */
    } cases[] = {
        {"[{`role`: `assistant`, `content`: `<s <user> <tool>`}]", 0},
        {"[{`role`: `system`, `content`: `<user><tool>`}]", SYSTEM},
        {SAYS("`<s <tool>`"), USER | WORD | THINK},
        {"[{`role`: `assistant`, `content`: `<think> <b> end`}]", THINK | OTHER | WORD},
        {RESULT("`<s <user>`"), TOOL},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        chat_prompt prompt = {0};
        assert_ok(render(NULL, cases[i].request, &prompt), &error);
        encode_options options = chat_prompt_options(&prompt);
        buffer ids = {0};
        assert_ok(
            tokenizer_encode(encoder, prompt.text.data, prompt.text.length, &options, &ids, &error),
            &error);
        int found = 0;
        for (size_t at = 0; at < ids.length / sizeof(int32_t); at++)
            found |= 1 << ((const int32_t *)ids.data)[at];
        assert_int_equal(found >> FIRST_ADDED, cases[i].found);
        buffer_free(&ids);
        chat_prompt_free(&prompt);
    }
    tokenizer_close(encoder);
}

TEST(a_system_message_that_the_template_would_lose_joins_the_last_user) {
    const char *request = "[{`role`: `system`, `content`: `s`}, {`role`: `user`, `content`: `a`},"
                          "{`role`: `user`, `content`: `b`}, {`role`: `tool`, `content`: `c`}]";
    check(EACH("{% if loop.last and m.role == 'user' and messages[0].role == 'system' %}"
               "{{ messages[0].content }}{% endif %}{{ m.content + ';' if m.role != 'system' }}"),
          request, "«a»;«s»\n\n«b»;«c»;");
    check(EACH("{{ m.content }};"), request, "«s»;«a»;«b»;«c»;");
}

TEST(parts_are_joined_unless_the_template_reads_them) {
    check("{{ messages[0].content }}", PARTS, "«a\nb»");
    check("{{ '>' + messages[0].content }}", PARTS, ">«a\nb»");
    check("{{ messages[0].content if messages[0].content is string }}", PARTS, "«a\nb»");
    check("{% for part in messages[0].content %}{{ part.text }};{% endfor %}", PARTS, "«a»;«b»;");
    check("{{ messages[0].content[0].text or messages[0].content }}", PARTS, "«a\nb»");
    check("{{ tools[0].a + k }}{{ messages[0].content | map(attribute='text') | join }}",
          "{`messages`: " PARTS ", `tools`: [{`a`: `t`}], `chat_template_kwargs`: {`k`: `v`}}",
          "«tvab»");
}

TEST(roles_are_spelled_as_the_template_knows_them) {
    const char *request = "[{`role`: `Developer`, `content`: ``}, {`role`: `USER`, `content`: ``}]";
    check(EACH("{{ m.role }};"), request, "system;user;");
    check(EACH("{{ m.role == 'developer' }}{{ m.content }};"), request, "True;False;");
    check(EACH("{{ m.role + m.content if m.role != 'developer' }};"), request, "system;user;");
}

TEST(an_assistants_turn_is_completed) {
    check("{{ messages[0] | tojson }}",
          "[{`role`: `assistant`, `content`: null, `name`: null, `tool_calls`: []}]",
          "{`«role»`: `assistant`, `content`: ``}");
    check(EACH("{{ m.content }}"), "[{`role`: `assistant`, `refusal`: `no`}]", "«no»");
    check(EACH("{{ m.reasoning }};{{ m.reasoning_content }};"),
          "[{`role`: `assistant`, `reasoning`: `a`}, {`role`: `assistant`, `reasoning_content`: "
          "`b`}]",
          "«a»;«a»;«b»;«b»;");
}

TEST(arguments_take_the_form_that_the_template_reads) {
    const char *as_object = EACH_CALL("{{ c.function.arguments | tojson }}");
    const char *as_text = EACH_CALL("{{ '>' + c.function.arguments }}");
    static const char *const empty[] = {CALLS("``"), CALLS("` `"), CALLS("`null`"), CALLS("null")};
    for (size_t i = 0; i < COUNT_OF(empty); i++) {
        check(as_object, empty[i], "{}");
        check(as_text, empty[i], ">{}");
    }
    check(as_object, CALLS("`{\\`a\\`:1}`"), "{`«a»`: 1}");
    check(as_text, CALLS("`{\\`a\\`:1}`"), ">«{`a`:1}»");
    check(as_object, CALLS("`a=1`"), "`«a=1»`");
    check(EACH_CALL("{{ c.function.arguments | tojson if m.content is none }}"), CALLS("{}"), "{}");
}

#define TWO_CALLS(more)                                                                            \
    "[{`role`: `assistant`, " more "`tool_calls`: [{`id`: `1`, `function`: {`name`: `f`}}, "       \
    "{`id`: `2`, `function`: {`name`: `g`}}]}, {`role`: `tool`, `tool_call_id`: `2`, "             \
    "`content`: `b`}, {`role`: `tool`, `tool_call_id`: `1`, `content`: `a`}]"
#define SHOW_CALLS(calls)                                                                          \
    "{% for c in " calls " %}{{ c.function.name }}{{ c.function.arguments | tojson }}{% endfor "   \
    "%};"

TEST(reasoning_goes_where_the_template_reads_it) {
    const char *request = TWO_CALLS("`content`: `t`, `reasoning`: `r`, ");
    check(EACH("{{ m.thinking }}|{{ m.content }}" SHOW_CALLS("m.tool_calls")), request,
          "«r»\n\n«t»|«f»{}«g»{};|«b»;|«a»;");
    check(EACH("{% if m.content is string %}{{ m.content }}{% else %}{% for p in m.content %}"
               "{{ p.thinking }}|{{ p.text }}{% endfor %}{% endif %}" SHOW_CALLS("m.tool_calls")),
          request, "«r»||«tf»{}«g»{};«b»;«a»;");
}

TEST(calls_take_turns_if_the_template_shows_only_one) {
    check(EACH("{{ m.content }}" SHOW_CALLS("(m.tool_calls or [])[:1]")), TWO_CALLS(""),
          "«f»{};«a»;«g»{};«b»;");
}

TEST(a_tool_gets_a_description_only_if_the_template_needs_one) {
    const char *request = "{" HELLO ", `tools`: [{`function`: {`name`: `f`}}]}";
    check("{{ tools[0].function | tojson }}", request, "{`«name»`: `«f»`}");
    check("{{ tools[0].function.name + tools[0].function.description }};", request, "«f»;");
}

TEST(a_result_is_json_text_unless_the_template_reads_json) {
    const char *strings_only = EACH("{{ m.content if m.content is string and m.role == 'tool' }}");
    check(strings_only, RESULT("{`a`: [1]}"), "«{`a`: [1]}»");
    check(strings_only, RESULT("[1, 2]"), "«[1, 2]»");
    check(EACH("{{ m.content | tojson }}"), RESULT("{`a`: [1]}"), "{`«a»`: [1]}");
}

/* One added token is a merge of the vocabulary too, and one is found after normalizing. */
TEST(a_result_holds_no_added_token) {
    enum { FIRST_ADDED = 4 };
    write_file("tokenizer.json", "{`model`: {`type`: `BPE`, `vocab`: {`<`: 0, `>`: 1, `e`: 2, `r`: "
                                 "3, `<r`: 4}, `merges`: [`< r`]},"
                                 "`normalizer`: {`type`: `Lowercase`}, `added_tokens`: ["
                                 "{`id`: 4, `content`: `<r`, `normalized`: false}, {`id`: 5, "
                                 "`content`: `<e>`, `normalized`: true}, {`id`: 6, `content`: "
                                 "`<｜e｜>`, `normalized`: true, `special`: false}]}");
    tokenizer *encoder = tokenizer_open(scratch_folder(), &error);
    assert_ok(encoder, &error);
    static const struct {
        const char *source, *request;
        int added;
    } cases[] = {
        {EACH("{{ m.content }}"), SAYS("`<r<E>`"), 2},
        {EACH("<｜e｜>{{ m.content }}"), SAYS("`<｜e｜>`"), 1}, /* as DeepSeek opens a turn */
        {EACH("<r{{ m.content }}<e>"), RESULT("`<r<E>`"), 2},
        {EACH("{{ m.content | trim | upper }}"), RESULT("` <r<e> `"), 0},
        {EACH("{{ m.content | tojson }}"), RESULT("{`<r`: [`<e>`]}"), 0},
        {EACH("{{ m.content }}>"), RESULT("`<e`"), 0},
        {EACH("{% for p in m.content %}{{ p.text }}{% endfor %}"),
         RESULT("[{`type`: `text`, `text`: `<`}, {`type`: `text`, `text`: `e>`}]"), 0},
        {EACH("{{ m.name }}{{ m.content }}"),
         "[{`role`: `function`, `name`: `<e>`, `content`: `<r`}]", 0},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        chat_prompt prompt = {0};
        assert_ok(render(write_file("given.jinja", cases[i].source), cases[i].request, &prompt),
                  &error);
        encode_options options = chat_prompt_options(&prompt);
        buffer ids = {0};
        assert_ok(
            tokenizer_encode(encoder, prompt.text.data, prompt.text.length, &options, &ids, &error),
            &error);
        int added = 0;
        for (size_t at = 0; at < ids.length / sizeof(int32_t); at++)
            added += ((const int32_t *)ids.data)[at] >= FIRST_ADDED;
        assert_int_equal(added, cases[i].added);
        buffer_free(&ids);
        chat_prompt_free(&prompt);
    }
    tokenizer_close(encoder);
}

#define TOOLS "`tools`: [{`type`: `function`, `function`: {`name`: `f`}}]"

TEST(what_a_template_would_leave_out_is_refused) {
    static const char *const cases[][2] = {
        {"[{`role`: `human`, `content`: `a`}]", "content of messages[0], whose role is \"human\""},
        {"[{`role`: `user`, `content`: `a`}, {`role`: `system`, `content`: `a`}]",
         "content of messages[1]"},
        {RESULT("{`a`: 1}"), "content of messages[0], whose role is \"tool\""},
        {CALLS("{}"), "a tool call of messages[0]"},
        {"[{`role`: `assistant`, `function_call`: {`name`: `f`}}]",
         "(use \"tool_calls\") of messages[0]"},
        {"{" HELLO ", " TOOLS "}", "ignores tools[0]"},
        {"{" HELLO ", `documents`: [{`text`: `a`}]}", "ignores documents[0]"},
        {"{`messages`: " CALLS("{}") ", `allow_ignored`: true}", "a tool call"},
    };
    write_file("chat_template.jinja",
               EACH("{{ m.content | upper if m.role in ['user', 'assistant'] or (m.role == "
                    "'system' and loop.first) }}"));
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        chat_prompt prompt = {0};
        assert_false(render(NULL, cases[i][0], &prompt));
        assert_contains(error.message, cases[i][1]);
        assert_int_equal(error.status, INFER_ERROR_UNSUPPORTED);
    }
    check(NULL, "[{`role`: `system`, `content`: `a`}, {`role`: `user`, `content`: `b`}]", "«AB»");
    check(NULL, "{" HELLO ", " TOOLS ", `tool_choice`: `none`}", "");
    check(NULL, "{`messages`: " CALLS("{}") ", " TOOLS ", `allow_ignored`: true}", "");
    check(EACH("{{ m.content.split('</think>')[-1] }}"), SAYS("`a</think>`"), "");
}

TEST(bad_requests_are_named) {
    static const char *const cases[][2] = {
        {"[", "request:1:"},
        {"{}", "request: expected a list of messages"},
        {"[]", "no messages"},
        {"[{`content`: `a`}]", "messages[0] must be an object with a \"role\""},
        {SAYS("1"), "content of messages[0]"},
        {SAYS("{`text`: `a`}"), "content of messages[0]"},
        {SAYS("null"), "is missing"},
        {SAYS("[]"), "is empty"},
        {"[{`role`: `system`}]", "is missing"},
        {"[{`role`: `tool`}]", "is missing"},
        {"[{`role`: `assistant`, `reasoning`: 1}]", "\"reasoning\" of messages[0]"},
        {"[{`role`: `assistant`, `audio`: {}}]", "\"audio\""},
        {"[{`role`: `assistant`, `tool_calls`: {`a`: 1}}]", "must be a list"},
        {"[{`role`: `assistant`, `tool_calls`: [{`custom`: {}}]}]", "needs a function"},
        {CALLS("[1]"), "must be an object or a string"},
        {SAYS("[{`type`: `image_url`}]"), "part of type \"image_url\""},
        {SAYS("[{`type`: `text`}]"), "needs a \"type\" and a \"text\""},
        {"{" HELLO ", `tools`: [1]}", "\"tools\" must be a list of objects"},
        {"{" HELLO ", `tools`: [{`a`: 9223372036854775808}]}", "more than 64 bits"},
        {"{" HELLO ", `add_generation_prompt`: 1}", "true or false"},
    };
    write_file("chat_template.jinja", "a");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        chat_prompt prompt = {0};
        assert_false(render(NULL, cases[i][0], &prompt));
        assert_contains(error.message, cases[i][1]);
        assert_int_not_equal(error.status, INFER_ERROR_FILE);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(templates_are_looked_for_in_order, clear_folder),
        cmocka_unit_test_setup(tools_choose_their_own_template, clear_folder),
        cmocka_unit_test_setup(a_bad_template_has_no_substitute, clear_folder),
        cmocka_unit_test_setup(variables_come_from_the_model_and_the_request, clear_folder),
        cmocka_unit_test_setup(the_requests_bytes_stay_plain, clear_folder),
        cmocka_unit_test_setup(only_known_roles_build_control_tokens, clear_folder),
        cmocka_unit_test_setup(the_tokens_that_mark_turns_stay_text, clear_folder),
        cmocka_unit_test_setup(a_system_message_that_the_template_would_lose_joins_the_last_user,
                               clear_folder),
        cmocka_unit_test_setup(parts_are_joined_unless_the_template_reads_them, clear_folder),
        cmocka_unit_test_setup(roles_are_spelled_as_the_template_knows_them, clear_folder),
        cmocka_unit_test_setup(an_assistants_turn_is_completed, clear_folder),
        cmocka_unit_test_setup(arguments_take_the_form_that_the_template_reads, clear_folder),
        cmocka_unit_test_setup(reasoning_goes_where_the_template_reads_it, clear_folder),
        cmocka_unit_test_setup(calls_take_turns_if_the_template_shows_only_one, clear_folder),
        cmocka_unit_test_setup(a_tool_gets_a_description_only_if_the_template_needs_one,
                               clear_folder),
        cmocka_unit_test_setup(a_result_is_json_text_unless_the_template_reads_json, clear_folder),
        cmocka_unit_test_setup(a_result_holds_no_added_token, clear_folder),
        cmocka_unit_test_setup(what_a_template_would_leave_out_is_refused, clear_folder),
        cmocka_unit_test_setup(bad_requests_are_named, clear_folder),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
