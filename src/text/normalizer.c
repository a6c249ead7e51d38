#include "text/normalizer.h"

#include "base/numbers.h"
#include "text/unicode_forms.h"

/* Real normalizers grow text 11 times at most. A chain of replacements could fill the memory. */
enum { MAX_GROWTH = 64, GROWTH_ALLOWANCE = 4096 };

static bool read_strip(normalizer_step *step, const reader *in, const json *node) {
    bool left = false, right = false;
    if (!read_flag(in, node, "strip_left", &left) || !read_flag(in, node, "strip_right", &right))
        return false;
    const char *regex = arena_format(in->memory, in->error, "%s|%s", left ? "\\A\\s+" : "(?!)",
                                     right ? "(?<!\\s)\\s++\\z" : "(?!)");
    if (!regex)
        return false;
    step->kind = NORMALIZE_REPLACE;
    step->content = SPAN("");
    step->replaced = pattern_from_regex(in, node, (span){regex, strlen(regex)});
    return step->replaced;
}

static bool read_step(normalizer_step *step, const reader *in, const json *node) {
    static const char *const forms[] = {[0] = "NFD",
                                        [FORM_COMPOSED] = "NFC",
                                        [FORM_COMPATIBLE] = "NFKD",
                                        [FORM_COMPATIBLE | FORM_COMPOSED] = "NFKC"};
    for (size_t form = 0; form < COUNT_OF(forms); form++) {
        if (step_is(node, forms[form])) {
            *step = (normalizer_step){.kind = NORMALIZE_FORM, .form = (int)form};
            return true;
        }
    }
    if (step_is(node, "Lowercase")) {
        step->kind = NORMALIZE_LOWERCASE;
        return true;
    }
    if (step_is(node, "Prepend")) {
        step->kind = NORMALIZE_PREPEND;
        return read_text(in, node, "prepend", &step->content);
    }
    if (step_is(node, "Replace")) {
        step->kind = NORMALIZE_REPLACE;
        step->replaced = pattern_read(in, node);
        return step->replaced && read_text(in, node, "content", &step->content);
    }
    return step_is(node, "Strip") ? read_strip(step, in, node)
                                  : step_refuse(in, node, "normalizer");
}

bool normalizer_read(normalizer *self, const reader *in, const json *component) {
    step_list list = {0};
    bool ok = read_steps(in, component, "normalizers", &list);
    for (size_t i = 0; ok && i < list.count; i++)
        ok = read_step(&self->steps[self->count++], in, list.nodes[i]);
    return ok;
}

void normalizer_free(normalizer *self) {
    for (size_t i = 0; i < self->count; i++)
        pattern_free(self->steps[i].replaced);
}

void normalizer_work_free(normalizer_work *work) {
    matcher_free(&work->matching);
    marked_free(&work->results[0]);
    marked_free(&work->results[1]);
}

/* A replacement takes the marks of the last character that it replaces, and the range marks of all
 * of them. */
static int marks_of_match(marked_span input, const pattern_search *match) {
    int marks = (unsigned char)input.marks[match->end ? match->end - 1 : 0];
    for (size_t i = match->first; i < match->end; i++)
        marks |= input.marks[i] & RANGE_MARKS;
    return marks;
}

/* Stops early once the result is past `limit` bytes. */
static bool replace(const normalizer_step *step, matcher *work, marked_span input, size_t limit,
                    marked_buffer *out, infer_error *error) {
    pattern_search search = {.text = input.text};
    size_t copied = 0;
    while (out->text.length <= limit) {
        if (!pattern_next(step->replaced, work, &search, error))
            return false;
        marked_copy(out,
                    marked_part(input, copied, search.found ? search.first : input.text.length));
        if (!search.found)
            break;
        marked_append(out, step->content, marks_of_match(input, &search));
        copied = search.end;
    }
    return true;
}

bool normalizer_run(const normalizer *self, normalizer_work *work, marked_span *text,
                    infer_error *error) {
    size_t limit = MAX_GROWTH * text->text.length + GROWTH_ALLOWANCE;
    for (size_t i = 0; i < self->count && text->text.length; i++) {
        const normalizer_step *step = &self->steps[i];
        marked_buffer *out = &work->results[i % 2];
        marked_clear(out);
        switch (step->kind) {
        case NORMALIZE_FORM:
            unicode_normalize(*text, step->form, out);
            break;
        case NORMALIZE_LOWERCASE:
            unicode_lowercase(*text, out);
            break;
        case NORMALIZE_PREPEND:
            marked_append(out, step->content, text->marks[0]);
            marked_copy(out, *text);
            break;
        case NORMALIZE_REPLACE:
            if (!replace(step, &work->matching, *text, limit, out, error))
                return false;
            break;
        }
        if (!marked_check(out, error))
            return false;
        if (out->text.length > limit)
            return FAIL(error, INFER_ERROR_UNSUPPORTED,
                        "the normalizer of tokenizer.json makes the text over %d times longer",
                        MAX_GROWTH);
        *text = marked_view(out);
    }
    return true;
}
