/* Templates fail silently: most skip a role or a kind of content that they do not know. So they are
 * run on made-up text, to see whether it comes out. */
#include <stdlib.h>

#include "base/numbers.h"
#include "text/chat_request.h"

/* Digits, which no filter changes. */
#define TRACER "73019460528"

#define TURN(role, text) "{\"role\":\"" role "\",\"content\":\"" text "\"}"
#define USER_TURN TURN("user", "a")
#define CALL(arguments)                                                                            \
    "{\"id\":\"123456789\",\"type\":\"function\",\"function\":{\"name\":\"f\","                    \
    "\"arguments\":" arguments "}}"
#define CALLS_TURN(content, calls)                                                                 \
    "{\"role\":\"assistant\",\"content\":" content ",\"tool_calls\":[" calls "]}"
#define CALL_TURN(content, arguments) CALLS_TURN(content, CALL(arguments))
#define TOOL_TURN(content)                                                                         \
    "{\"role\":\"tool\",\"tool_call_id\":\"123456789\",\"content\":" content "}"

/* Formats, of a form around some text and of a conversation around some content. */
static const char *const forms[FORM_COUNT] = {
    [FORM_TEXT] = "\"%s\"",
    [FORM_PARTS] = "[{\"type\":\"text\",\"text\":\"a\"},{\"type\":\"text\",\"text\":\"%s\"}]",
    [FORM_OBJECT] = "{\"a\":\"%s\"}",
    [FORM_LIST] = "[\"%s\"]",
};
static const char *const conversations[ROLE_COUNT] = {
    [ROLE_USER] = "[{\"role\":\"user\",\"content\":%s}]",
    [ROLE_SYSTEM] = "[{\"role\":\"system\",\"content\":%s}," USER_TURN "]",
    [ROLE_DEVELOPER] = "[{\"role\":\"developer\",\"content\":%s}," USER_TURN "]",
    [ROLE_ASSISTANT] = "[" USER_TURN ",{\"role\":\"assistant\",\"content\":%s}," USER_TURN "]",
    [ROLE_TOOL] = "[" USER_TURN "," CALL_TURN("\"\"", "{}") "," TOOL_TURN("%s") "]",
};

static const char *checked(job *j, const char *text) {
    if (!text)
        jinja_abandon(j);
    return text;
}
#define FORMAT(j, ...) checked(j, arena_format((j)->memory, (j)->error, __VA_ARGS__))

static const json *parse(job *j, const char *text) {
    const json *parsed = json_parse(j->memory, j->name, text, strlen(text), j->error);
    if (!parsed)
        jinja_abandon(j);
    return parsed;
}

/* Renders in memory of its own, and leaves a copy of the output. False if the template failed. */
static bool try_render(job *j, rendering *trial, buffer *output) {
    arena memory = {0};
    job inner = {.memory = &memory, .error = j->error, .name = j->name};
    bool ran = jinja_run(&inner, chat_run_template, trial);
    if (ran)
        buffer_append(output, trial->output.data, trial->output.length);
    arena_free(&memory);
    return ran && buffer_check(output, j->error);
}

static const char *next_tracer(const buffer *output, const char *from) {
    return memmem(from, (size_t)(output->data + output->length - from), TRACER, strlen(TRACER));
}

/* ---- What a template reads ---- */

/* Whether the tracer comes out, and not after one of `quotes`, as it would in a printed list. */
static bool shows_tracer(job *j, const rendering *r, const char *messages, const char *quotes) {
    rendering trial = *r;
    trial.messages = parse(j, messages);
    trial.is_probe = true;
    trial.traced = NULL;
    buffer output = {0};
    bool ran = try_render(j, &trial, &output);
    const char *found = ran ? next_tracer(&output, output.data) : NULL;
    bool shown = found && (found == output.data || !strchr(quotes, found[-1]));
    buffer_free(&output);
    if (!ran && j->error->status == INFER_ERROR_MEMORY)
        jinja_abandon(j);
    return shown;
}

bool chat_reads_form(job *j, rendering *r, role_kind role, content_form form) {
    if (!r->probed[role][form]) {
        const char *messages = FORMAT(j, conversations[role], FORMAT(j, forms[form], TRACER));
        r->reads[role][form] = shows_tracer(j, r, messages, form == FORM_PARTS ? "'\"" : "");
        r->probed[role][form] = true;
    }
    return r->reads[role][form];
}

static bool shows_calls(job *j, const rendering *r, call_style style, bool two) {
    const char *form = forms[style.text_arguments ? FORM_TEXT : FORM_OBJECT];
    const char *first = two ? FORMAT(j, CALL("%s") ",", FORMAT(j, form, "a")) : "";
    const char *messages =
        FORMAT(j, "[" USER_TURN "," CALLS_TURN("%s", "%s" CALL("%s")) "," TOOL_TURN("\"a\"") "]",
               style.null_content ? "null" : "\"\"", first, FORMAT(j, form, TRACER));
    return shows_tracer(j, r, messages, "'");
}

call_style chat_call_style(job *j, rendering *r) {
    static const call_style styles[] = {{.text_arguments = false},
                                        {.text_arguments = true},
                                        {.null_content = true},
                                        {.text_arguments = true, .null_content = true}};
    for (size_t i = 0; !r->calls_probed && i < COUNT_OF(styles); i++) {
        r->calls_probed = shows_calls(j, r, styles[i], false);
        if (r->calls_probed) {
            r->calls = styles[i];
            r->calls.one_at_a_time = !shows_calls(j, r, styles[i], true);
        }
    }
    r->calls_probed = true;
    return r->calls;
}

/* In a turn with a call, since that is where templates keep it. */
reasoning_style chat_reasoning_style(job *j, rendering *r) {
    static const char *const contents[] = {
        [REASONING_AS_GIVEN] = "\"\",\"reasoning_content\":\"" TRACER "\"",
        [REASONING_IN_THINKING] = "\"\",\"thinking\":\"" TRACER "\"",
        [REASONING_IN_PART] = "[{\"type\":\"thinking\",\"thinking\":\"" TRACER "\"}]",
    };
    for (size_t i = REASONING_AS_GIVEN; !r->reasoning && i < COUNT_OF(contents); i++) {
        const char *messages = FORMAT(
            j, "[" USER_TURN "," CALL_TURN("%s", "{}") "," TOOL_TURN("\"a\"") "]", contents[i]);
        if (shows_tracer(j, r, messages, "'\""))
            r->reasoning = (reasoning_style)i;
    }
    r->reasoning = r->reasoning ? r->reasoning : REASONING_AS_GIVEN;
    return r->reasoning;
}

bool chat_loses_system(job *j, rendering *r) {
    static const char format[] =
        "[" TURN("system", "%s") "," TURN("user", "%s") "," TURN("assistant", "a") "]";
    return !shows_tracer(j, r, FORMAT(j, format, TRACER, "a"), "") &&
           shows_tracer(j, r, FORMAT(j, format, "a", TRACER), "") &&
           chat_reads_form(j, r, ROLE_SYSTEM, FORM_TEXT);
}

/* ---- What a template writes ---- */

/* Each role has a trial of its own, as a template may refuse some. They have no tools and no calls,
 * whose tags are a part of replies. */
void chat_sample_turns(job *j, const rendering *r) {
    static const char *const samples[] = {
        "[" USER_TURN "," TURN("assistant", "a") "," USER_TURN "]",
        "[" TURN("system", "a") "," USER_TURN "]",
        "[" TURN("developer", "a") "," USER_TURN "]",
        "[" USER_TURN "," TURN("assistant", "a") "," TOOL_TURN("\"a\"") "]",
    };
    const json *variables = json_get(r->request, "chat_template_kwargs");
    json request = {.kind = JSON_OBJECT, .items = variables, .count = variables != NULL};
    for (size_t i = 0; i < COUNT_OF(samples); i++) {
        rendering trial = {.self = r->self,
                           .template = r->template,
                           .request = &request,
                           .messages = parse(j, samples[i]),
                           .is_probe = true};
        if (!try_render(j, &trial, r->turns) && j->error->status == INFER_ERROR_MEMORY)
            jinja_abandon(j);
    }
}

/* ---- What a template leaves out ---- */

value chat_trace(job *j, rendering *r, traced_part part, content_form form) {
    const char *tracer = FORMAT(j, TRACER "%zu.", r->traced->length / sizeof part);
    buffer_append(r->traced, &part, sizeof part);
    if (!buffer_check(r->traced, j->error))
        jinja_abandon(j);
    return chat_value(j, parse(j, FORMAT(j, forms[form], tracer)), MARK_PLAIN);
}

/* The first part whose tracer is not in the output; its `list` is NULL if there is none. A
 * `lenient` search passes over calls and results if the template has no use for tools at all. */
static traced_part find_missing(const rendering *r, const buffer *output, bool lenient) {
    traced_part *parts = (traced_part *)r->traced->data;
    size_t count = r->traced->length / sizeof *parts;
    for (const char *at = output->data; (at = next_tracer(output, at));) {
        at += strlen(TRACER);
        size_t number = strtoul(at, NULL, 10);
        if (number < count)
            parts[number].list = NULL;
    }
    bool skips_tools = false;
    for (size_t i = 0; i < count; i++) {
        if (parts[i].list && strcmp(parts[i].list, "tools") == 0)
            skips_tools = lenient;
        if (parts[i].list && !(parts[i].about_tools && skips_tools))
            return parts[i];
    }
    return (traced_part){0};
}

void chat_check_complete(job *j, rendering *r) {
    const json *allowed = json_get(r->request, "allow_ignored");
    bool lenient = json_is(allowed, JSON_BOOL) && allowed->boolean;
    if (lenient && !chat_reads_form(j, r, ROLE_USER, FORM_TEXT))
        return;
    buffer traced = {0}, output = {0};
    rendering trial = *r;
    trial.traced = &traced;
    /* A template that fails only on tracers has looked closely at the real text. */
    bool ran = try_render(j, &trial, &output);
    traced_part missing = ran ? find_missing(&trial, &output, lenient) : (traced_part){0};
    buffer_free(&traced);
    buffer_free(&output);
    if (!ran && j->error->status == INFER_ERROR_MEMORY)
        jinja_abandon(j);
    if (!missing.list)
        return;
    if (!missing.part)
        jinja_refuse(j, "\"%s\" is not supported by this model: its chat template ignores %s[%zu]",
                     missing.list, missing.list, missing.index);
    const json *role = json_get(&r->messages->items[missing.index], "role");
    jinja_refuse(
        j, "the model's chat template would leave out %s of messages[%zu], whose role is \"%.*s\"",
        missing.part, missing.index, QUOTED(string_of(role->text)));
}
