#include "text/pre_tokenizer.h"

#include "base/numbers.h"

/* What ByteLevel splits by: GPT-2's rule. */
#define BYTE_LEVEL_WORDS                                                                           \
    "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"
#define PUNCTUATION "[!-/:-@\\[-`{-~\\p{P}]"

/* ---- Reading ---- */

static bool add_split(pre_tokenizer *self, pattern *separator, split_behavior behavior,
                      bool invert) {
    self->passes[self->count++] = (pre_tokenizer_pass){
        .kind = PASS_SPLIT, .separator = separator, .behavior = behavior, .invert = invert};
    return separator;
}

static void add_spaces(pre_tokenizer *self, space_rule spaces) {
    self->passes[self->count++] = (pre_tokenizer_pass){.kind = PASS_SPACES, .spaces = spaces};
}

static bool read_behavior(const reader *in, const json *step, int *behavior) {
    static const char *const names[] = {"Removed",        "Isolated",   "MergedWithPrevious",
                                        "MergedWithNext", "Contiguous", NULL};
    return read_choice(in, step, "behavior", names, behavior);
}

static bool read_split(pre_tokenizer *self, const reader *in, const json *step) {
    int behavior;
    bool invert = false;
    return read_behavior(in, step, &behavior) && read_flag(in, step, "invert", &invert) &&
           add_split(self, pattern_read(in, step), behavior, invert);
}

static bool read_byte_level(pre_tokenizer *self, const reader *in, const json *step) {
    bool add_prefix_space = true, use_regex = true;
    if (!read_flag(in, step, "add_prefix_space", &add_prefix_space) ||
        !read_flag(in, step, "use_regex", &use_regex))
        return false;
    for (size_t i = 0; i < self->count; i++)
        if (self->passes[i].kind == PASS_BYTES)
            return FAIL_UNSUPPORTED(in, step, "a second ByteLevel pre-tokenizer is not supported");
    if (add_prefix_space)
        add_spaces(self, (space_rule){SPAN(" "), PREPEND_ALWAYS});
    if (use_regex && !add_split(self, pattern_from_regex(in, step, SPAN(BYTE_LEVEL_WORDS)),
                                SPLIT_ISOLATED, false))
        return false;
    self->passes[self->count++].kind = PASS_BYTES;
    return true;
}

bool space_rule_read(space_rule *rule, const reader *in, const json *step) {
    static const char *const schemes[] = {"never", "first", "always", NULL};
    int scheme = PREPEND_ALWAYS;
    bool add_prefix_space = true; /* older files have this in place of prepend_scheme */
    if (!read_character(in, step, "replacement", &rule->space) ||
        !read_flag(in, step, "add_prefix_space", &add_prefix_space) ||
        (json_get(step, "prepend_scheme") &&
         !read_choice(in, step, "prepend_scheme", schemes, &scheme)))
        return false;
    rule->prepend = add_prefix_space ? scheme : PREPEND_NEVER;
    return true;
}

static bool read_metaspace(pre_tokenizer *self, const reader *in, const json *step) {
    space_rule spaces;
    bool split = true;
    if (!space_rule_read(&spaces, in, step) || !read_flag(in, step, "split", &split))
        return false;
    add_spaces(self, spaces);
    return !split || add_split(self, pattern_from_literal(in, step, spaces.space),
                               SPLIT_MERGED_WITH_NEXT, false);
}

static bool read_step(pre_tokenizer *self, const reader *in, const json *step) {
    if (step_is(step, "Split"))
        return read_split(self, in, step);
    if (step_is(step, "ByteLevel"))
        return read_byte_level(self, in, step);
    if (step_is(step, "Metaspace"))
        return read_metaspace(self, in, step);
    if (step_is(step, "WhitespaceSplit"))
        return add_split(self, pattern_from_regex(in, step, SPAN("\\s")), SPLIT_REMOVED, false);
    if (step_is(step, "Digits")) {
        bool individual = false;
        return read_flag(in, step, "individual_digits", &individual) &&
               add_split(self, pattern_from_regex(in, step, SPAN("\\p{N}")),
                         individual ? SPLIT_ISOLATED : SPLIT_CONTIGUOUS, false);
    }
    if (step_is(step, "Punctuation")) {
        int behavior = SPLIT_ISOLATED;
        return (!json_get(step, "behavior") || read_behavior(in, step, &behavior)) &&
               add_split(self, pattern_from_regex(in, step, SPAN(PUNCTUATION)), behavior, false);
    }
    return step_refuse(in, step, "pre-tokenizer");
}

bool pre_tokenizer_read(pre_tokenizer *self, const reader *in, const json *component) {
    step_list list = {0};
    bool ok = read_steps(in, component, "pretokenizers", &list);
    for (size_t i = 0; ok && i < list.count; i++)
        ok = read_step(self, in, list.nodes[i]);
    return ok;
}

void pre_tokenizer_free(pre_tokenizer *self) {
    for (size_t i = 0; i < self->count; i++)
        pattern_free(self->passes[i].separator);
}

/* ---- Running ---- */

/* A piece of text, between two passes. */
typedef struct {
    span text;
    size_t first_bytes; /* how many of its leading bytes come from the input's first character */
    size_t pass;        /* the next one to run */
} piece;

static bool run_passes(const pre_tokenizer *self, pre_tokenizer_work *work, piece input);

/* A split reads text as a sequence of matches and gaps. It extends a part until the behavior starts
 * a new one. */
typedef struct {
    const pre_tokenizer *owner;
    pre_tokenizer_work *work;
    piece whole;
    size_t first, end;
    bool ends_with_match;
} splitter;

static bool joins(split_behavior behavior, bool previous_is_match, bool is_match) {
    switch (behavior) {
    case SPLIT_MERGED_WITH_PREVIOUS:
        return is_match && !previous_is_match;
    case SPLIT_MERGED_WITH_NEXT:
        return previous_is_match && !is_match;
    case SPLIT_CONTIGUOUS:
        return is_match == previous_is_match;
    default:
        return false;
    }
}

static bool emit_part(splitter *split) {
    size_t first_end = MIN(split->whole.first_bytes, split->end);
    piece part = {span_part(split->whole.text, split->first, split->end),
                  first_end - MIN(first_end, split->first), split->whole.pass + 1};
    split->first = split->end;
    return run_passes(split->owner, split->work, part);
}

static bool extend_part(splitter *split, size_t end, bool is_match) {
    const pre_tokenizer_pass *pass = &split->owner->passes[split->whole.pass];
    is_match ^= pass->invert;
    if (!joins(pass->behavior, split->ends_with_match, is_match) && !emit_part(split))
        return false;
    split->end = end;
    split->ends_with_match = is_match;
    if (is_match && pass->behavior == SPLIT_REMOVED)
        split->first = end;
    return true;
}

static bool run_split(const pre_tokenizer *self, pre_tokenizer_work *work, piece input) {
    splitter split = {.owner = self, .work = work, .whole = input};
    pattern_search search = {.text = input.text};
    do {
        if (!pattern_next(self->passes[input.pass].separator, &work->matching, &search,
                          work->error))
            return false;
        size_t gap_end = search.found ? search.first : input.text.length;
        if ((gap_end > split.end && !extend_part(&split, gap_end, false)) ||
            (search.found && !extend_part(&split, search.end, true)))
            return false;
    } while (search.found);
    return emit_part(&split);
}

static void map_bytes(span text, buffer *out) {
    char chunk[256];
    size_t used = 0;
    for (size_t i = 0; i < text.length; i++) {
        int32_t code = character_from_byte((unsigned char)text.data[i]);
        used += (size_t)utf8proc_encode_char(code, (void *)(chunk + used));
        if (used + CHARACTER_MAX_BYTES > sizeof chunk || i + 1 == text.length) {
            buffer_append(out, chunk, used);
            used = 0;
        }
    }
}

static void rewrite(const pre_tokenizer_pass *pass, span text, buffer *out) {
    if (pass->kind == PASS_BYTES)
        map_bytes(text, out);
    else
        span_replace(text, SPAN(" "), pass->spaces.space, out);
}

static bool needs_space(const space_rule *rule, piece input) {
    bool wanted =
        rule->prepend == PREPEND_ALWAYS || (rule->prepend == PREPEND_FIRST && input.first_bytes);
    return wanted && input.text.data[0] != ' ' && !span_starts_with(input.text, rule->space);
}

static bool run_passes(const pre_tokenizer *self, pre_tokenizer_work *work, piece input) {
    if (!input.text.length)
        return true;
    if (input.pass == self->count)
        return work->take_word(work->user, input.text);
    const pre_tokenizer_pass *pass = &self->passes[input.pass];
    if (pass->kind == PASS_SPLIT)
        return run_split(self, work, input);

    buffer *out = &work->rewritten[input.pass];
    buffer_truncate(out, 0);
    if (pass->kind == PASS_SPACES && needs_space(&pass->spaces, input))
        buffer_append(out, pass->spaces.space.data, pass->spaces.space.length);
    rewrite(pass, span_part(input.text, 0, input.first_bytes), out);
    size_t first_bytes = input.first_bytes ? out->length : 0;
    rewrite(pass, span_part(input.text, input.first_bytes, input.text.length), out);
    return buffer_check(out, work->error) &&
           run_passes(self, work, (piece){span_of_buffer(out), first_bytes, input.pass + 1});
}

bool pre_tokenizer_run(const pre_tokenizer *self, pre_tokenizer_work *work, marked_span text) {
    piece input = {.text = text.text};
    while (input.first_bytes < text.text.length && (text.marks[input.first_bytes] & MARK_FIRST))
        input.first_bytes++;
    return run_passes(self, work, input);
}

void pre_tokenizer_work_free(pre_tokenizer_work *work) {
    matcher_free(&work->matching);
    for (size_t i = 0; i < MAX_PASSES; i++)
        buffer_free(&work->rewritten[i]);
}
