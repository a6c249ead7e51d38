/* The simple ways to deal out one axis. */
#include <math.h>

#include "base/numbers.h"
#include "plan/dealer.h"

void deal_pieces(const takers *to, const axis *a, double channel_bytes, infer_range *ranges) {
    int pieces = DIVIDE_UP(a->channels, a->cut);
    int counts[INFER_MAX_RANKS] = {0}, left = pieces;
    double fullness[INFER_MAX_RANKS] = {0}; /* with one more piece */
    for (int i = 0; i < to->count; i++) {
        double exact = pieces * to->shares[i];
        counts[i] = (int)(exact + SHARE_TOLERANCE);
        left -= counts[i];
        double bytes = to->loads[i] + (counts[i] + 1.0) * a->cut * channel_bytes;
        fullness[i] = exact - counts[i] > SHARE_TOLERANCE ? bytes / to->shares[i] : INFINITY;
    }
    for (; left > 0; left--) {
        int emptiest = 0;
        for (int i = 1; i < to->count; i++)
            emptiest = fullness[i] < fullness[emptiest] ? i : emptiest;
        counts[emptiest]++;
        fullness[emptiest] = INFINITY;
    }
    for (int i = 0, first = 0; i < to->count; first = ranges[i++].end)
        ranges[i] = (infer_range){first, MIN(first + counts[i] * a->cut, a->channels)};
}

void follow_leader(const dealer *d, axis_id id) {
    const axis *axes = d->plan->program.axes, *a = &axes[id];
    const infer_range *led = dealer_ranges(d, a->leader);
    infer_range *ranges = dealer_ranges(d, id);
    int group = axes[a->leader].channels / axis_units(a);
    for (int rank = 0; rank < d->ranks.count; rank++) {
        int first = led[rank].first / group;
        int end = range_size(led[rank]) ? DIVIDE_UP(led[rank].end, group) : first;
        ranges[rank] = (infer_range){first * a->unit, end * a->unit};
    }
}

void add_loads(dealer *d, axis_id id) {
    for (int rank = 0; rank < d->ranks.count; rank++)
        d->ranks.loads[rank] += d->uses[id].channel_bytes * range_size(dealer_ranges(d, id)[rank]);
}
