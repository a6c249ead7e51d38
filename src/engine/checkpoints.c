/* Chooses the positions at which a sequence leaves its windows and its recurrent state in the
 * cache. All are at the end of a page. */
#include <limits.h>

#include "base/numbers.h"
#include "engine/cache.h"

/* In the next turn, a chat template may drop or rewrite this much of a prompt's end. */
enum { UNSURE_TOKENS = 16 };

static int prompt_checkpoint(const sequence *s) {
    return MAX(s->prompt_length - UNSURE_TOKENS, 0) / PAGE_TOKENS * PAGE_TOKENS;
}

/* Those that wait for a later fork ask again. */
void checkpoint_at_fork(sequence *s, int position) {
    if (s->fork <= s->computed || position < s->fork)
        s->fork = position;
}

static bool is_between(const page_table *table, int page, int first_position, int end) {
    return page < end / PAGE_TOKENS && page >= page_table_first(table, first_position);
}

/* The prompt's last pages come at little cost, and serve the same prompt again. */
bool checkpoint_reads_page(const sequence *s, const page_table *table, int page) {
    return is_between(table, page, prompt_checkpoint(s), s->prompt_length) ||
           is_between(table, page, s->resumed, s->resumed) ||
           is_between(table, page, s->fork, s->fork);
}

/* ---- Saved states ---- */

int checkpoint_next_stop(const sequence_cache *self, const sequence *s) {
    if (self->states.count == 0)
        return INT_MAX;
    return MIN(prompt_checkpoint(s) > s->computed ? prompt_checkpoint(s) : INT_MAX,
               s->fork > s->computed ? s->fork : INT_MAX);
}

/* State stays behind drafts, so a page's last position must not be one. */
int checkpoint_most_drafts(const sequence_cache *self, const sequence *s) {
    return self->states.count > 0 ? PAGE_TOKENS - 1 - s->length % PAGE_TOKENS : INT_MAX;
}

/* A reply may end at any token, so each of its pages saves a state, in place of the one before.
 * That is left out if it would push out the states of the running prompts. */
void checkpoint_plan_save(sequence_cache *self, sequence *s, int running_count) {
    int end = s->computed + s->rows - s->drafts;
    if (s->rows == 0 || end % PAGE_TOKENS != 0 || s->saving != NO_ENTRY || self->states.unused == 0)
        return;
    if (end == checkpoint_next_stop(self, s) ||
        (end >= s->prompt_length && 2 * running_count < self->states.count)) {
        s->saving = cache_pool_take(&self->states);
        s->saving_at = end;
    }
}

void checkpoint_commit(sequence_cache *self, sequence *s, int positions) {
    if (s->saving == NO_ENTRY || s->saving_at > positions)
        return;
    int32_t saved = s->saving;
    if (s->saving_at / PAGE_TOKENS <= s->prefix_count) {
        prefix_id prefix = prefix_of(self, s, s->saving_at / PAGE_TOKENS);
        saved = cache_pool_publish(&self->states, saved, &prefix);
        if (saved == s->saving && s->saving_at >= s->prompt_length && s->saving_at != s->fork) {
            cache_pool_forget(&self->states, &s->reply_save);
            s->reply_save = prefix;
        }
    }
    cache_pool_release(&self->states, saved, true);
    s->saving = NO_ENTRY;
}
