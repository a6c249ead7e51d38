/* Multiples of a decimal number, by the remainder of the digits so far. */
#include "grammar/terms.h"

enum { RADIX = 10, PLACE_COUNTS = MAX_DIVISOR_PLACES + 1 };

typedef struct {
    int32_t remainder;
    int places; /* that are still to come; any later digit must be 0 */
    bool in_fraction;
} division;

static term_id pack(term_store *s, int32_t divisor, division state) {
    int32_t packed = (state.remainder * PLACE_COUNTS + state.places) * 2 + state.in_fraction;
    return term_make(s, (term_key){.kind = TERM_MULTIPLE, .least = divisor, .most = packed});
}

static division unpack(term_key key) {
    return (division){key.most / 2 / PLACE_COUNTS, key.most / 2 % PLACE_COUNTS, key.most % 2};
}

term_id term_multiple(term_store *s, int32_t divisor, int places) {
    return pack(s, divisor, (division){.places = places});
}

static bool is_whole(term_key multiple) {
    division state = unpack(multiple);
    for (int i = 0; i < state.places; i++)
        state.remainder = state.remainder * RADIX % multiple.least;
    return state.remainder == 0;
}

/* The fewest digits before the point after which its places can make a multiple. */
static int digits_needed(int64_t divisor, division state) {
    int64_t remainder = state.remainder, endings = 1;
    for (int digits = -state.places;; digits++) {
        if (digits >= 0 && (divisor - remainder) % divisor < endings)
            return digits;
        remainder = remainder * RADIX % divisor;
        endings *= RADIX;
    }
}

int multiple_shortest(term_key multiple) {
    if (is_whole(multiple))
        return 0;
    int digits = digits_needed(multiple.least, unpack(multiple));
    return digits > 0 ? digits : 1;
}

term_id multiple_derive(term_store *s, term_key multiple, int byte) {
    division state = unpack(multiple);
    bool past_places = state.in_fraction && state.places == 0;
    if (byte == '.') {
        state.in_fraction = true;
    } else if (byte >= '0' && byte <= '9' && !past_places) {
        state.remainder = (state.remainder * RADIX + byte - '0') % multiple.least;
        state.places -= state.in_fraction;
    } else if (byte != '-' && byte != '0') {
        return NOTHING;
    }
    if (state.in_fraction && digits_needed(multiple.least, state) > 0)
        return NOTHING;
    return pack(s, multiple.least, state);
}
