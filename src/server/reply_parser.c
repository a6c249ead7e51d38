#include "server/reply_parser.h"

#include <string.h>

#include "base/json.h"
#include "base/markup.h"
#include "base/numbers.h"

/* Takes the next character, and returns whether it belongs to a string. */
static bool in_string(string_tracker *self, char c) {
    bool was_inside = self->inside;
    self->inside ^= c == '"' && !self->escaped;
    self->escaped = self->inside && c == '\\' && !self->escaped;
    return was_inside || self->inside;
}

/* ---- Tool calls ---- */

/* Copies the value of a valid object's member. Printing it from the tree would round numbers. */
static void copy_member(buffer *out, const char *object, size_t index) {
    string_tracker strings = {0};
    const char *start = NULL, *c = object;
    size_t colons = 0;
    for (int depth = 0; *c; c++) {
        if (in_string(&strings, *c))
            continue;
        if (depth == 1 && start && (*c == ',' || *c == '}'))
            break;
        if (depth == 1 && *c == ':' && colons++ == index)
            start = c + 1 + strspn(c + 1, " \t\r\n");
        depth += (*c == '{' || *c == '[') - (*c == '}' || *c == ']');
    }
    while (start && markup_is_space(c[-1]))
        c--;
    if (start)
        buffer_append(out, start, (size_t)(c - start));
}

/* Adds the call in `text` to `calls`, if it is one. Some models write the arguments as a string. */
static bool parse_call(const buffer *text, buffer *calls) {
    infer_error error = {0};
    arena memory = {0};
    const json *call = json_parse_strict(&memory, "call", text->data, text->length, &error);
    const json *name = json_get(call, "name"), *arguments = json_get(call, "arguments");
    const json *object =
        json_text(arguments)
            ? json_parse_strict(&memory, "arguments", arguments->text, arguments->count, &error)
            : arguments;
    bool valid = json_is_c_string(name) && (json_is(object, JSON_OBJECT) || call->count == 1);
    if (valid) {
        buffer_append(calls, name->text, name->count + 1);
        if (json_is(arguments, JSON_OBJECT))
            copy_member(calls, text->data, (size_t)(arguments - call->items));
        else
            buffer_append_text(calls, arguments ? arguments->text : "{}");
        buffer_append(calls, "", 1);
    }
    calls->out_of_memory |= text->out_of_memory || error.status == INFER_ERROR_MEMORY;
    arena_free(&memory);
    return valid;
}

/* ---- What is held ---- */

/* The result of looking for a tag, unless it is the tag's length. */
enum { NO_TAG = 0, PART_OF_TAG = -1 };

/* A tag is ordinary text, or one special token. */
static int find_tag(const reply_parser *self, const char *tag) {
    const char *at = self->held.data + self->scanned;
    size_t length = strlen(tag), left = self->held.length - self->scanned;
    if (*at == SPECIAL_START)
        return markup_unit_length(at) == length + 2 && !memcmp(at + 1, tag, length)
                   ? (int)length + 2
                   : NO_TAG;
    if (memcmp(at, tag, MIN(length, left)) != 0)
        return NO_TAG;
    return length <= left ? (int)length : PART_OF_TAG;
}

static void drop_pending_calls(reply_parser *self) {
    buffer_truncate(&self->pending_calls, 0);
    self->pending_count = 0;
}

/* What is held up to `end` turned out to be text. */
static void release(reply_parser *self, size_t end) {
    bool reasons = self->section == PART_REASONING;
    bool *has_text = reasons ? &self->has_reasoning : &self->has_content;
    while (self->start < end) {
        const char *unit = self->held.data + self->start;
        self->start += markup_unit_length(unit);
        bool drops_space = !*has_text && (reasons || self->after_tag);
        if (*unit == SPECIAL_START || (drops_space && markup_is_space(*unit)))
            continue;
        buffer_append(reasons ? &self->reasoning : &self->content, unit, 1);
        *has_text = true;
    }
    drop_pending_calls(self);
}

/* Drops the space before the tag at hand, and the tag. */
static void enter(reply_parser *self, reply_part section, int tag_length) {
    if (self->pending_count > 0)
        release(self, self->pending_end);
    self->start = self->scanned += (size_t)tag_length;
    self->section = section;
    self->after_tag = true;
}

/* ---- Scanning. Each step returns false if it needs more text ---- */

/* The tag becomes text, and what follows is read again: a stray quote may have hidden other tags.
 */
static void reject_call(reply_parser *self) {
    release(self, self->call_body);
    self->scanned = self->call_body;
    self->call_body = 0;
}

static void end_call(reply_parser *self, int tag_length) {
    bool pending = self->section == PART_REASONING;
    if (!parse_call(&self->call_json, pending ? &self->pending_calls : &self->calls)) {
        reject_call(self);
        return;
    }
    self->call_body = 0;
    if (pending) {
        self->pending_count++;
        self->pending_end = self->scanned += (size_t)tag_length;
    } else {
        self->call_count++;
        enter(self, PART_CONTENT, tag_length);
    }
}

/* Giving up early keeps the text flowing, and keeps the scan linear. */
static bool cannot_be_json(const reply_parser *self, char c) {
    if (self->strings.inside)
        return (unsigned char)c < ' ';
    return self->call_json.length == 0 ? c != '{' && !markup_is_space(c) : c == '<' || c == '\\';
}

static bool scan_call(reply_parser *self, bool at_end) {
    const char *unit = self->held.data + self->scanned;
    size_t left = self->held.length - self->scanned, length = markup_unit_length(unit);
    int tag = !left ? PART_OF_TAG : self->strings.inside ? NO_TAG : find_tag(self, CALL_END);
    if (tag == PART_OF_TAG && !at_end)
        return false;
    if (tag != NO_TAG) {
        end_call(self, tag == PART_OF_TAG ? (int)left : tag);
        return true;
    }
    self->scanned += length;
    if (*unit == SPECIAL_START) {
        unit++;
        length -= 2;
        if (!self->strings.inside && !markup_is_tag(unit, length))
            return true;
    }
    for (const char *c = unit; c < unit + length && self->call_body; c++) {
        if (cannot_be_json(self, *c)) {
            reject_call(self);
        } else if (self->call_json.length > 0 || *c == '{') {
            in_string(&self->strings, *c);
            buffer_append(&self->call_json, c, 1);
        }
    }
    return true;
}

static bool scan_start(reply_parser *self, bool at_end) {
    const char *unit = self->held.data + self->scanned;
    size_t length = markup_unit_length(unit);
    int tag = find_tag(self, REASONING_START);
    if (tag == PART_OF_TAG && !at_end)
        return false;
    if (tag > 0)
        enter(self, PART_REASONING, tag);
    else if (*unit == SPECIAL_START ? !markup_is_tag(unit + 1, length - 2) : markup_is_space(*unit))
        self->scanned += length;
    else
        self->section = PART_CONTENT;
    return true;
}

static bool scan_text(reply_parser *self, bool at_end) {
    const char *unit = self->held.data + self->scanned;
    bool reasons = self->section == PART_REASONING;
    int end = reasons ? find_tag(self, REASONING_END) : NO_TAG;
    int call = self->finds_calls ? find_tag(self, CALL_START) : NO_TAG;
    if (end > 0) {
        enter(self, PART_CONTENT, end);
    } else if (call > 0) {
        self->call_body = self->scanned += (size_t)call;
        self->strings = (string_tracker){0};
        buffer_truncate(&self->call_json, 0);
    } else if ((end == PART_OF_TAG || call == PART_OF_TAG) && !at_end) {
        return false;
    } else {
        self->scanned += markup_unit_length(unit);
        bool may_precede_tag = *unit == SPECIAL_START || markup_is_space(*unit);
        if (!may_precede_tag || !(reasons || self->finds_calls))
            release(self, self->scanned);
    }
    return true;
}

static bool scan_next(reply_parser *self, bool at_end) {
    if (self->call_body)
        return scan_call(self, at_end);
    if (self->scanned == self->held.length)
        return false;
    return self->section == PART_START ? scan_start(self, at_end) : scan_text(self, at_end);
}

static void scan(reply_parser *self, bool at_end) {
    while (!self->held.out_of_memory && scan_next(self, at_end))
        continue;
    size_t done = self->start;
    if (done == 0)
        return;
    memmove(self->held.data, self->held.data + done, self->held.length - done);
    buffer_truncate(&self->held, self->held.length - done);
    self->start = 0;
    self->scanned -= done;
    self->call_body -= MIN(self->call_body, done);
    self->pending_end -= MIN(self->pending_end, done);
}

void reply_parser_add(reply_parser *self, const char *text, size_t length) {
    buffer_append(&self->held, text, length);
    scan(self, false);
}

void reply_parser_add_output(reply_parser *self, const infer_output *output) {
    markup_append_output(&self->held, output, true);
    scan(self, false);
}

void reply_parser_finish(reply_parser *self, bool complete) {
    scan(self, true);
    if (self->pending_count > 0 && complete) {
        buffer_append(&self->calls, self->pending_calls.data, self->pending_calls.length);
        self->call_count += self->pending_count;
    } else if (self->pending_count > 0) {
        release(self, self->pending_end);
    } else if (self->section != PART_REASONING && self->call_count == 0) {
        release(self, self->held.length);
    }
}

bool reply_parser_check(reply_parser *self, infer_error *error) {
    return buffer_check(&self->reasoning, error) && buffer_check(&self->content, error) &&
           buffer_check(&self->calls, error) && buffer_check(&self->held, error) &&
           buffer_check(&self->pending_calls, error);
}

void reply_parser_free(reply_parser *self) {
    buffer_free(&self->reasoning);
    buffer_free(&self->content);
    buffer_free(&self->calls);
    buffer_free(&self->held);
    buffer_free(&self->call_json);
    buffer_free(&self->pending_calls);
}
