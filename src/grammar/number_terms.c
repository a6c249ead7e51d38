#include "grammar/number_terms.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"

/* Digits are bounded, like white space, so that a number comes to an end. */
enum { MAX_DIGITS = 20, SHORT_WHOLE_DIGITS = 9, SHORT_PLACES = 6, MAX_EXPONENT_DIGITS = 2 };
#define SMALLEST_FRACTION 1e-20

enum { DECIMAL_BYTES = 400 }; /* for any double, written in full */

/* A number that is not negative. The fraction has no zero at its end. */
typedef struct {
    char digits[DECIMAL_BYTES];
    int whole, count;
} decimal;

long double number_value(const json *number) {
    return (long double)number->number + number->rounded_off;
}

/* A whole number exactly; any other with the fewest digits that give the same double. */
static decimal to_decimal(long double value) {
    decimal d = {0};
    if (value == floorl(value)) {
        d.whole = d.count = snprintf(d.digits, sizeof d.digits, "%.0Lf", fabsl(value));
        return d;
    }
    char text[2 * DBL_DECIMAL_DIG];
    for (int places = 0; places < DBL_DECIMAL_DIG; places++) {
        snprintf(text, sizeof text, "%.*e", places, (double)value);
        if (strtod(text, NULL) == (double)value)
            break;
    }
    const char *end = strchr(text, 'e');
    int exponent = (int)strtol(end + 1, NULL, 10);
    d.whole = MAX(exponent, 0) + 1;
    for (; d.count < -exponent; d.count++)
        d.digits[d.count] = '0';
    for (const char *c = text; c < end; c++)
        if (*c >= '0' && *c <= '9')
            d.digits[d.count++] = *c;
    return d;
}

static term_id digits(term_store *s, int least, int most) {
    return grammar_repeat(s, term_bytes(s, '0', '9'), least, most);
}

static term_id after_point(term_store *s, term_id fraction) {
    return grammar_then(s, term_literal(s, "."), fraction);
}

static term_id whole_part(term_store *s, int most_digits) {
    term_id rest = digits(s, 0, most_digits - 1);
    term_id positive = grammar_then(s, term_bytes(s, '1', '9'), rest);
    return grammar_either(s, term_literal(s, "0"), positive);
}

static term_id unsigned_number(term_store *s, number_form form, int most_digits) {
    if (form == NUMBERS_WHOLE)
        return whole_part(s, most_digits);
    if (form == NUMBERS_DECIMAL)
        return GRAMMAR_SEQUENCE(s, whole_part(s, most_digits),
                                term_optional(s, after_point(s, digits(s, 1, MAX_DIGITS))));
    return GRAMMAR_SEQUENCE(s, whole_part(s, SHORT_WHOLE_DIGITS),
                            after_point(s, digits(s, 0, SHORT_PLACES - 1)),
                            term_bytes(s, '1', '9'));
}

/* Of well-formed numbers, those that are at least the bound, or at most. The first digit that
 * differs decides, so it is built from the last digit back. */
static term_id compared_with(term_store *s, const decimal *bound, bool at_least) {
    term_id any_digits = digits(s, 0, UNBOUNDED);
    term_id any_fraction = term_optional(s, after_point(s, any_digits));
    term_id rest = at_least ? any_digits : term_star(s, term_literal(s, "0"));
    for (int at = bound->count - 1; at >= 0; at--) {
        bool may_end = !at_least || at == bound->count - 1;
        if (at == bound->whole - 1)
            rest = after_point(s, rest);
        if (at >= bound->whole - 1 && may_end)
            rest = term_optional(s, rest);
        int digit = (unsigned char)bound->digits[at], whole_left = bound->whole - 1 - at;
        term_id other = at_least ? term_bytes(s, digit + 1, '9') : term_bytes(s, '0', digit - 1);
        term_id decided = whole_left < 0
                              ? any_digits
                              : grammar_then(s, digits(s, whole_left, whole_left), any_fraction);
        term_id same = grammar_then(s, term_bytes(s, digit, digit), rest);
        rest = grammar_either(s, same, grammar_then(s, other, decided));
    }
    term_id other_length =
        at_least ? digits(s, bound->whole + 1, UNBOUNDED) : digits(s, 1, bound->whole - 1);
    return grammar_either(s, rest, grammar_then(s, other_length, any_fraction));
}

static term_id magnitudes(term_store *s, long double low, long double high, number_form form) {
    if (low > high || isinf(low))
        return NOTHING;
    decimal least = to_decimal(low > 0 ? MAX(low, SMALLEST_FRACTION) : 0);
    term_id result = unsigned_number(s, form, MAX(MAX_DIGITS, least.whole + 1));
    if (low > 0)
        result = term_both(s, result, compared_with(s, &least, true));
    if (isinf(high))
        return result;
    decimal most = to_decimal(high < SMALLEST_FRACTION ? 0 : high);
    return term_both(s, result, compared_with(s, &most, false));
}

/* The least value that is surely within a lower bound. Large bounds may have been rounded. */
static long double least_within(long double bound, bool exclusive, number_form form) {
    if (isinf(bound))
        return bound;
    if (form == NUMBERS_WHOLE && fabsl(bound) <= 0x1p63L)
        return exclusive ? floorl(bound) + 1 : ceill(bound);
    return exclusive || fabsl(bound) >= 0x1p53L ? nextafter((double)bound, INFINITY) : bound;
}

term_id term_numbers(term_store *s, number_range range, number_form form) {
    long double low = least_within(range.low.value, range.low.exclusive, form);
    long double high = -least_within(-range.high.value, range.high.exclusive, form);
    long double above_zero = form == NUMBERS_WHOLE ? 1 : SMALLEST_FRACTION;
    term_id negative = magnitudes(s, MAX(-high, above_zero), -low, form);
    negative = grammar_then(s, term_literal(s, "-"), negative);
    return grammar_either(s, negative, magnitudes(s, MAX(low, 0), high, form));
}

term_id term_any_number(term_store *s) {
    term_id minus = term_optional(s, term_literal(s, "-"));
    term_id letter = grammar_either(s, term_literal(s, "e"), term_literal(s, "E"));
    term_id exponent = GRAMMAR_SEQUENCE(s, letter, grammar_either(s, minus, term_literal(s, "+")),
                                        digits(s, 1, MAX_EXPONENT_DIGITS));
    return GRAMMAR_SEQUENCE(s, minus, unsigned_number(s, NUMBERS_DECIMAL, MAX_DIGITS),
                            term_optional(s, exponent));
}

term_id term_number(term_store *s, const json *number) {
    long double value = number_value(number);
    if (!isfinite(value) || (number->is_integer && fabsl(value) >= 0x1p63L))
        return NOTHING;
    decimal d = to_decimal(value);
    term_id fraction = grammar_text(s, d.digits + d.whole, (size_t)(d.count - d.whole));
    return GRAMMAR_SEQUENCE(s, term_literal(s, value < 0 ? "-" : ""),
                            grammar_text(s, d.digits, (size_t)d.whole),
                            fraction == EMPTY ? EMPTY : after_point(s, fraction));
}

bool term_multiple_of(term_store *s, double divisor, term_id *multiples) {
    decimal d = to_decimal(divisor);
    int32_t scaled = 0;
    for (int at = 0; at < d.count && scaled <= MAX_DIVISOR; at++)
        scaled = scaled * 10 + d.digits[at] - '0';
    if (scaled > MAX_DIVISOR || d.count - d.whole > MAX_DIVISOR_PLACES)
        return false;
    /* With a point it is read as a double, and a long one would be rounded to no multiple. */
    term_id too_long = GRAMMAR_SEQUENCE(s, term_optional(s, term_literal(s, "-")),
                                        digits(s, DBL_DIG - 2, UNBOUNDED),
                                        after_point(s, digits(s, 0, UNBOUNDED)));
    *multiples = term_except(s, term_multiple(s, scaled, d.count - d.whole), too_long);
    return true;
}
