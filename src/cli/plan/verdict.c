/* Whether the plan fits, in the words that the report and the picture share. */
#include <inttypes.h>

#include "cli/plan/view.h"
#include "cli/values.h"

/* A run's own choice of context is worth a line if it is below this share of the longest. */
#define NOTABLY_SHORTER 0.95

static bool has_windows(const infer_plan_info *plan) {
    for (int rank = 0; rank < plan_rank_count(plan); rank++)
        if (plan->lasting_kv_bytes[rank] < plan->ranks[rank].kv_bytes_per_token)
            return true;
    return false;
}

static void put_room(const plan_view *view, const char *start, buffer *out) {
    buffer_format(out, "%s %s.\n", start, show_room(view->fit).text);
    if (has_windows(view->plan))
        buffer_append_text(out, "Layers with a window give pages back, so sequences can add up to "
                                "more than those tokens.\n");
}

/* The room is that of a run with these flags. A longer --max-context may get more: memory that the
 * CPU otherwise leaves free for requests, or workspace that a GPU keeps only for speed. */
static bool must_ask_for_longest(const plan_view *view) {
    const infer_fit *fit = view->fit;
    bool asked = view->args->max_context > 0 || view->plan->max_context > 0;
    bool exceeds_room = fit->kv_tokens >= 0 && !has_windows(view->plan) &&
                        (int64_t)fit->longest_context * view->sequences > fit->kv_tokens;
    return exceeds_room || (!asked && fit->context < NOTABLY_SHORTER * fit->longest_context);
}

static void put_fitting(const plan_view *view, buffer *out) {
    const infer_fit *fit = view->fit;
    buffer_format(out, "It fits, with a context of up to %d tokens", fit->longest_context);
    if (view->sequences > 1)
        buffer_format(out, " in each of %d sequences", view->sequences);
    bool all = fit->longest_context >= view->model->max_context;
    buffer_append_text(out, all ? ", the model's longest" : "");
    if (must_ask_for_longest(view)) {
        buffer_append_text(out, ", if --max-context asks for that.\n");
        put_room(view,
                 fit->on_gpu ? "A run with these flags has"
                             : "A run with these flags leaves some memory free, and has",
                 out);
    } else {
        buffer_append_text(out, ".\n");
        put_room(view, "There is", out);
    }
    if (fit->saved_states > 0)
        buffer_format(out, "Beside that, --saved-states %d lets prompts share their starts.\n",
                      fit->saved_states);
}

static void put_miss(const plan_view *view, buffer *out) {
    const infer_fit *fit = view->fit;
    buffer_format(out, "It does not fit: %s.\n", fit->shortage);
    if (fit->kv_tokens > 0 && fit->context > 0)
        put_room(view, "There is", out);
    if (fit->context > 0 && fit->max_context >= fit->context)
        buffer_append_text(out, "A run would start, and make some sequences wait for room.\n");
    if (view->args->rank_memory.count == 1 && view->args->tensor_split.count > 1)
        buffer_append_text(out, "One --memory size describes equal devices; for unequal ones, list "
                                "them, as in --memory 24GB,24GB,12GB.\n");
    if (view->args->rank_memory.count > 0 && fit->rank_bytes[0] < KILO)
        buffer_append_text(out, "A --memory size with no unit is in bytes; write 24GB, say.\n");
    if (fit->remedy_count == 0)
        buffer_append_text(out, "No one change of context, sequences, shares, ranks or --quantize "
                                "makes it fit.\n");
}

static void put_file_limits(const plan_view *view, buffer *out) {
    int sequences = view->args->max_sequences == UNSET ? view->plan->max_sequences : 0;
    int context = view->args->max_context == UNSET ? view->plan->max_context : 0;
    if (!sequences && !context)
        return;
    buffer_append_text(out, "The plan's");
    buffer_format(out, sequences ? " max_batch_size stands for --max-sequences %d" : "", sequences);
    buffer_append_text(out, sequences && context ? ", and its" : "");
    buffer_format(out, context ? " max_seq_len stands for --max-context %d" : "", context);
    buffer_append_text(out, ".\n");
}

void plan_format_verdict(const plan_view *view, buffer *out) {
    const infer_fit *fit = view->fit;
    (fit->fits ? put_fitting : put_miss)(view, out);
    put_file_limits(view, out);
    for (const infer_remedy *r = fit->remedies; r < fit->remedies + fit->remedy_count; r++) {
        buffer_format(out, "With %s, %s fits", r->change, r->flags);
        if (r->kv_tokens >= 0)
            buffer_format(out, ", and has room for %" PRId64 " KV tokens", r->kv_tokens);
        buffer_append_text(out, ".\n");
    }
}
