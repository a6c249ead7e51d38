#include "markup/reply_parser.h"

#include <string.h>

#include "base/markup.h"
#include "base/numbers.h"

/* How many times over the text of calls that failed may be read again, to keep the time linear. */
enum { MAX_REREADS = 8 };

/* ---- What is held ---- */

/* What is held up to `end` turned out to be text. */
static void release(reply_parser *self, size_t end) {
    bool reasons = self->section == SECTION_REASONING;
    infer_piece_kind kind = reasons ? INFER_PIECE_REASONING : INFER_PIECE_CONTENT;
    const buffer *so_far = reasons ? &self->out.reasoning : &self->out.content;
    bool trims = reasons || (self->after_tag && !self->rules->keeps_space);
    while (self->held < end) {
        const char *unit = self->text.data + self->held;
        self->held += markup_unit_length(unit);
        if (*unit == SPECIAL_START || (trims && so_far->length == 0 && markup_is_space(*unit)))
            continue;
        if (self->new_message && so_far->length > 0)
            parsed_reply_add_text(&self->out, kind, SPAN("\n"));
        self->new_message = false;
        parsed_reply_add_text(&self->out, kind, (span){unit, 1});
    }
    parsed_reply_drop_proposals(&self->out);
}

/* Drops the tags that end at `end`, and the space before them. */
static void enter(reply_parser *self, reply_part section, size_t end) {
    if (parsed_reply_proposals(&self->out) > 0)
        release(self, self->proposals_end);
    self->held = self->text.at = end;
    self->section = section;
    self->after_tag = true;
}

/* Calls inside the reasoning count only if the reply ends with them, so they stay held. */
static void pass_call_markup(reply_parser *self, size_t end) {
    if (self->section == SECTION_REASONING)
        self->proposals_end = self->text.at = end;
    else
        enter(self, SECTION_CONTENT, end);
}

/* ---- Calls ---- */

static void stream_arguments(reply_parser *self, size_t end) {
    span arguments = span_of_buffer(&self->call.arguments);
    if (end > self->streamed)
        parsed_reply_add_arguments(&self->out, span_part(arguments, self->streamed, end));
    self->streamed = end;
}

/* A stream cannot take a call back. So it hears of one only once the tool is known and the
 * arguments have started, and not while only the last tags are awaited. */
static void stream_call(reply_parser *self) {
    const call_reader *call = &self->call;
    if (self->streamed == 0) {
        if (self->section == SECTION_REASONING || !call->tool || call->arguments.length == 0 ||
            call->has_arguments)
            return;
        parsed_reply_start_call(&self->out, span_of_buffer(&call->name));
    }
    stream_arguments(self, call_streamable_bytes(call));
}

static void accept_call(reply_parser *self) {
    const call_reader *call = &self->call;
    bool streamed = self->streamed > 0;
    if (streamed)
        stream_arguments(self, call->arguments.length);
    parsed_reply_propose_call(&self->out, span_of_buffer(&call->name),
                              span_of_buffer(&call->arguments));
    if (self->section != SECTION_REASONING)
        parsed_reply_accept_proposals(&self->out, streamed);
    pass_call_markup(self, self->text.at);
    self->after_call = true;
}

/* Its tags become text, and its body is read again: a stray quote may have hidden other tags. */
static void reject_call(reply_parser *self) {
    if (self->streamed > 0) {
        call_abandon(&self->call);
        stream_arguments(self, self->call.arguments.length);
    }
    size_t reread = self->reread + (self->text.at - self->body);
    if (reread <= MAX_REREADS * self->text.at) {
        self->reread = reread;
        self->text.at = self->body;
    }
    self->section = self->section == SECTION_START ? SECTION_CONTENT : self->section;
    release(self, self->text.at);
}

/* Each scan returns false if it needs more text. */
static bool scan_call(reply_parser *self) {
    read_result result = call_read(&self->call, &self->text, self->complete);
    if (result == READ_NEEDS_MORE && !self->text.ended) {
        stream_call(self);
        return false;
    }
    self->in_call = false;
    if (result == READ_DONE)
        accept_call(self);
    else
        reject_call(self);
    return true;
}

/* ---- Tags ---- */

static read_result find(const reply_parser *self, const char *pattern, tag_match *found) {
    read_result result = tags_match(pattern, &self->text, found);
    return result == READ_NEEDS_MORE && self->text.ended ? READ_FAILED : result;
}

static read_result find_call(reply_parser *self, const call_tags *tags, const char *pattern) {
    tag_match found;
    read_result result = find(self, pattern, &found);
    if (result == READ_DONE) {
        call_start(&self->call, &self->rules->tools, tags, found.name);
        self->in_call = true;
        self->body = self->text.at = found.end;
        self->streamed = 0;
    }
    return result;
}

static bool scan_after_call(reply_parser *self) {
    const call_tags *tags = self->call.tags;
    read_result result = find_call(self, tags, tags->next);
    if (result == READ_FAILED) {
        tag_match found;
        result = find(self, tags->close, &found);
        if (result == READ_DONE)
            pass_call_markup(self, found.end);
    }
    self->after_call = result == READ_NEEDS_MORE;
    return !self->after_call;
}

static bool seeks_calls(const reply_parser *self) {
    const markup *rules = self->rules;
    return rules->tools.offered && !(self->section == SECTION_CONTENT && rules->has_format) &&
           !(self->section == SECTION_REASONING && rules->constrained);
}

static read_result find_first_call(reply_parser *self) {
    const markup *rules = self->rules;
    bool at_start =
        self->section == SECTION_START || self->text.data[self->text.at] == SPECIAL_START;
    read_result result = READ_FAILED;
    for (int i = 0; result == READ_FAILED && seeks_calls(self) && i < rules->call_form_count; i++)
        if (at_start || !rules->calls[i].form->at_start)
            result = find_call(self, &rules->calls[i], rules->calls[i].first);
    return result;
}

static read_result find_section(reply_parser *self) {
    const reasoning_form *form = &self->rules->reasoning;
    bool has_messages = form->answer, at_start = self->section == SECTION_START;
    bool in_message = self->section == SECTION_REASONING ||
                      (has_messages && !at_start && !self->rules->has_format);
    const struct {
        bool applies;
        const char *pattern;
        reply_part next;
    } moves[] = {
        {in_message, form->end, SECTION_START},
        {at_start || (in_message && has_messages), form->prefix, SECTION_START},
        {at_start && self->may_reason, form->start, SECTION_REASONING},
        {at_start, form->answer, SECTION_CONTENT},
    };
    for (size_t i = 0; i < COUNT_OF(moves); i++) {
        tag_match found;
        read_result result = moves[i].applies ? find(self, moves[i].pattern, &found) : READ_FAILED;
        if (result == READ_DONE) {
            enter(self, moves[i].next, found.end);
            self->may_reason &= has_messages || self->section != SECTION_REASONING;
            self->new_message = has_messages;
        }
        if (result != READ_FAILED)
            return result;
    }
    return READ_FAILED;
}

static bool scan_text(reply_parser *self) {
    read_result result = find_section(self);
    if (result == READ_FAILED)
        result = find_first_call(self);
    if (result != READ_FAILED)
        return result == READ_DONE;
    const char *unit = self->text.data + self->text.at;
    self->text.at += markup_unit_length(unit);
    bool is_blank = *unit == SPECIAL_START || markup_is_space(*unit);
    if (is_blank && (self->section != SECTION_CONTENT || seeks_calls(self)))
        return true; /* a tag may follow */
    self->section = self->section == SECTION_START ? SECTION_CONTENT : self->section;
    release(self, self->text.at);
    return true;
}

static bool scan_next(reply_parser *self) {
    if (self->in_call)
        return scan_call(self);
    if (self->text.at == self->text.length)
        return false;
    return self->after_call ? scan_after_call(self) : scan_text(self);
}

static void finish(reply_parser *self) {
    if (parsed_reply_proposals(&self->out) > 0 && self->complete)
        parsed_reply_accept_proposals(&self->out, false);
    else if (parsed_reply_proposals(&self->out) > 0)
        release(self, self->proposals_end);
    else if (self->section != SECTION_REASONING && self->out.info.call_count == 0)
        release(self, self->text.length);
}

/* Adds to the text as it was written. */
static void copy_text(reply_parser *self, size_t at) {
    for (size_t length; at < self->text.length; at += length) {
        const char *unit = self->text.data + at;
        length = markup_unit_length(unit);
        if (*unit != SPECIAL_START)
            buffer_append(&self->out.text, unit, 1);
        else if (!tags_is_foreign(&self->text, at))
            buffer_append(&self->out.text, unit + 1, length - 2);
    }
}

bool reply_parser_init(reply_parser *self, const markup *rules, infer_error *error) {
    *self = (reply_parser){
        .rules = rules,
        .out = {rules},
        .text = {.tags = rules->tags},
        .section = rules->opened ? SECTION_REASONING : SECTION_START,
        .may_reason = rules->may_reason && !rules->opened,
    };
    return parsed_reply_publish(&self->out, error);
}

bool reply_parser_add(reply_parser *self, const infer_output *output, infer_error *error) {
    if (self->text.ended)
        return FAIL(error, INFER_ERROR_ARGUMENT, "the reply has had its last output");
    if (span_valid_length((span){output->text, output->text_length}) < output->text_length)
        return FAIL(error, INFER_ERROR_ARGUMENT, "an output's text must be whole UTF-8 characters");
    markup_append_output(&self->marked, output);
    if (!buffer_check(&self->marked, error))
        return false;
    size_t earlier = self->text.length;
    self->text.data = self->marked.data;
    self->text.length = self->marked.length;
    self->text.ended = output->finish != INFER_FINISH_NONE;
    self->complete = self->text.ended && output->finish != INFER_FINISH_LENGTH &&
                     output->finish != INFER_FINISH_CONTEXT;
    parsed_reply_clear_pieces(&self->out);
    copy_text(self, earlier);
    while (call_reader_check(&self->call, error) && scan_next(self))
        continue;
    if (self->text.ended)
        finish(self);
    return call_reader_check(&self->call, error) && parsed_reply_publish(&self->out, error);
}

void reply_parser_free(reply_parser *self) {
    parsed_reply_free(&self->out);
    call_reader_free(&self->call);
    buffer_free(&self->marked);
}
