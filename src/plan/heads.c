/* Deals out heads. The fullest rank sets the limit on tokens, and a rank holds each KV head that
 * any of its query heads reads. So each layer takes the cuts that keep the ranks' caches most even,
 * over it and the layers before it. Recurrent state is evened out in the same way. */
#include <math.h>

#include "base/numbers.h"
#include "plan/dealer.h"

enum { MOST_SEARCHED_HEADS = 256, MOST_HISTORIES = 8 };

/* More heads than a fair share slow a layer down, so each allowance must multiply the room for
 * tokens by this much, over the best of those before it. */
static const struct {
    double allowance, least_gain;
} STEPS[] = {{1, 1}, {SHARE_ALLOWANCE, 1.02}, {1.25, 1.1}};

/* What the ranks hold of one kind of layer. Each window is a kind, as its cache stops growing. */
typedef struct {
    axis_id origin;
    int window;
    double units;                 /* of all its layers so far, counting each head once */
    double held[INFER_MAX_RANKS]; /* of those */
} history;

/* One layer's heads, in pieces that stay whole. */
typedef struct {
    const takers *to;
    history *past;
    int pieces, piece_channels;
    int group; /* the pieces that read one unit of cache */
    double piece_bytes;
    int least[INFER_MAX_RANKS], fair[INFER_MAX_RANKS], most[INFER_MAX_RANKS];
} head_deal;

/* ---- The best cuts ---- */

/* Summed over the ranks. Each figure decides only where those before it are equal. */
typedef struct {
    double cache;
    int excess; /* pieces above a fair share */
    double weights;
} price;

static bool is_cheaper(price a, price b) {
    if (fabs(a.cache - b.cache) > SHARE_TOLERANCE * a.cache)
        return a.cache < b.cache;
    return a.excess != b.excess ? a.excess < b.excess
                                : a.weights < b.weights * (1 - SHARE_TOLERANCE);
}

static int cache_units(const head_deal *h, int first, int end) {
    return end > first ? (end - 1) / h->group - first / h->group + 1 : 0;
}

/* With a high power, the fullest rank counts for nearly all, and the others still even out. */
static price add_price(price sum, const head_deal *h, int rank, int first, int end) {
    enum { SQUARINGS = 4 };
    const double most_fullness = 1e15; /* whose power is still finite */
    double share = h->to->shares[rank];
    double held = h->past->held[rank] + cache_units(h, first, end);
    double fullness = MIN(held / (share * h->past->units), most_fullness);
    for (int i = 0; i < SQUARINGS; i++)
        fullness *= fullness;
    double bytes = h->to->loads[rank] + h->piece_bytes * (end - first);
    return (price){sum.cache + share * fullness, sum.excess + MAX(end - first - h->fair[rank], 0),
                   sum.weights + bytes * bytes / share};
}

static int sum_of(const int *counts, int first, int end) {
    int sum = 0;
    for (int i = first; i < end; i++)
        sum += counts[i];
    return sum;
}

/* Where the pieces of the ranks before `rank` can end, so that the rest can still be dealt. */
static infer_range possible_cuts(const head_deal *h, int rank) {
    int ranks = h->to->count;
    return (infer_range){MAX(sum_of(h->least, 0, rank), h->pieces - sum_of(h->most, rank, ranks)),
                         MIN(sum_of(h->most, 0, rank), h->pieces - sum_of(h->least, rank, ranks)) +
                             1};
}

/* Rank by rank, it finds the cheapest way to reach each cut. */
static void choose_cuts(const head_deal *h, infer_range *ranges) {
    price prices[2][MOST_SEARCHED_HEADS + 1];
    int16_t firsts[INFER_MAX_RANKS][MOST_SEARCHED_HEADS + 1];
    infer_range starts = {0, 1};
    prices[0][0] = (price){0};
    for (int rank = 0; rank < h->to->count; rank++) {
        infer_range ends = possible_cuts(h, rank + 1);
        for (int end = ends.first; end < ends.end; end++) {
            int earliest = MAX(starts.first, end - h->most[rank]);
            price *best = &prices[(rank + 1) % 2][end];
            for (int first = earliest; first < starts.end && first <= end - h->least[rank];
                 first++) {
                price tried = add_price(prices[rank % 2][first], h, rank, first, end);
                if (first == earliest || !is_cheaper(*best, tried)) {
                    *best = tried;
                    firsts[rank][end] = (int16_t)first;
                }
            }
        }
        starts = ends;
    }
    for (int rank = h->to->count - 1, end = h->pieces; rank >= 0; end = firsts[rank--][end]) {
        int first = firsts[rank][end];
        ranges[rank] = (infer_range){first * h->piece_channels, end * h->piece_channels};
        h->past->held[rank] += cache_units(h, first, end);
    }
}

/* ---- How many pieces a rank may get ---- */

static int allowed_pieces(const head_deal *h, int rank, double allowance) {
    return (int)(allowance * h->pieces * h->to->shares[rank] + SHARE_TOLERANCE);
}

static void cut_into(head_deal *h, const axis *a, int piece_channels) {
    h->piece_channels = piece_channels;
    h->pieces = a->channels / piece_channels;
    for (int rank = 0; rank < h->to->count; rank++) {
        h->least[rank] = allowed_pieces(h, rank, 1);
        h->fair[rank] = (int)ceil(h->pieces * h->to->shares[rank] - SHARE_TOLERANCE);
        h->most[rank] = h->fair[rank];
    }
}

/* False unless that is fair. */
static bool keep_groups_whole(head_deal *h, const axis *a) {
    cut_into(h, a, a->group);
    for (int rank = 0; rank < h->to->count; rank++)
        h->most[rank] = MIN(h->most[rank], allowed_pieces(h, rank, SHARE_ALLOWANCE));
    return sum_of(h->most, 0, h->to->count) >= h->pieces;
}

/* A lone KV head is on every rank, wherever the cuts fall. */
static void make_room_for_kv_heads(head_deal *h, int kv_heads, double allowance) {
    h->group = kv_heads > 1 ? h->pieces / kv_heads : 1;
    for (int rank = 0; h->group > 1 && rank < h->to->count; rank++) {
        h->least[rank] = MAX(h->least[rank] - h->group, 0);
        h->most[rank] = MAX(h->most[rank], allowed_pieces(h, rank, allowance));
    }
}

/* ---- All the layers ---- */

static history *history_of(history *kinds, axis_id origin, int window) {
    history *kind = kinds;
    while (kind < kinds + MOST_HISTORIES - 1 && kind->units > 0 &&
           (kind->origin != origin || kind->window != window))
        kind++;
    kind->origin = origin;
    kind->window = window;
    return kind;
}

static void deal_leader(const dealer *d, axis_id id, history *kinds, double allowance) {
    const axis *a = &d->plan->program.axes[id];
    const axis_use *use = &d->uses[id];
    if (axis_units(a) > MOST_SEARCHED_HEADS || a->cut != a->unit) {
        deal_pieces(&d->ranks, a, use->channel_bytes, dealer_ranges(d, id));
        return;
    }
    history of_replicated = {0};
    head_deal h = {.to = &d->ranks, .past = &of_replicated};
    if (use->channel_bytes > 0)
        h.past = history_of(kinds, d->origins[id], use->window);
    if (a->group == 0 || !keep_groups_whole(&h, a))
        cut_into(&h, a, a->cut);
    make_room_for_kv_heads(&h, use->kv_heads, allowance);
    h.piece_bytes = use->channel_bytes * h.piece_channels;
    h.past->units += cache_units(&h, 0, h.pieces);
    choose_cuts(&h, dealer_ranges(d, id));
}

/* Returns how many times its share the fullest rank holds of the caches. */
static double deal_layers(dealer *d, double allowance) {
    const program *p = &d->plan->program;
    history kinds[MOST_HISTORIES] = {0};
    for (axis_id id = 0; id < p->axis_count; id++) {
        if (!d->uses[id].used || p->axes[id].kind != AXIS_HEADS)
            continue;
        if (p->axes[id].leader == NONE)
            deal_leader(d, id, kinds, allowance);
        else
            follow_leader(d, id);
        add_loads(d, id);
    }
    double fullest = 0, units = 0;
    for (const history *kind = kinds; kind < kinds + MOST_HISTORIES; kind++) {
        double most = 0;
        for (int rank = 0; rank < d->ranks.count; rank++)
            most = fmax(most, kind->held[rank] / d->ranks.shares[rank]);
        fullest += most;
        units += kind->units;
    }
    return units > 0 ? fullest / units : 1;
}

void deal_heads(dealer *d) {
    const dealer fresh = *d;
    double least_fullness = INFINITY;
    size_t best = 0, last = 0;
    for (size_t i = 0; i < COUNT_OF(STEPS) && least_fullness > STEPS[i].least_gain; last = i++) {
        *d = fresh;
        double fullness = deal_layers(d, STEPS[i].allowance);
        if (fullness * STEPS[i].least_gain <= least_fullness) {
            least_fullness = fullness;
            best = i;
        }
    }
    if (best != last) {
        *d = fresh;
        deal_layers(d, STEPS[best].allowance);
    }
}
