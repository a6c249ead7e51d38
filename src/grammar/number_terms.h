/* JSON numbers, within bounds. */
#pragma once

#include "grammar/terms.h"

typedef struct {
    long double value; /* infinite for none */
    bool exclusive;
} number_bound;

typedef struct {
    number_bound low, high;
} number_range;

typedef enum {
    NUMBERS_WHOLE,      /* with no point; each has one spelling */
    NUMBERS_FRACTIONAL, /* never whole; each has one spelling, and no two are the same double */
    NUMBERS_DECIMAL,    /* either, with no exponent */
} number_form;

long double number_value(const json *number);

/* They are in the range both as written and as the nearest double. */
term_id term_numbers(term_store *s, number_range range, number_form form);
/* Any number, even with an exponent. */
term_id term_any_number(term_store *s);
/* This one, with no exponent. NOTHING if reading it may have changed it. */
term_id term_number(term_store *s, const json *number);
/* False if it has too many digits. */
bool term_multiple_of(term_store *s, double divisor, term_id *multiples);
