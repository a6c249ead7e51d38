#include "search/units.h"

#include <math.h>
#include <string.h>
#include <strings.h>

#include "base/numbers.h"
#include "base/quantity.h"

#define DIGITS "0123456789"
enum { DECIMAL = 10, BYTE_BITS = 8, MOST_DIGITS = 24 };

/* The bounds keep every estimate finite. */
static const struct {
    const char *description;
    double least, most;
} KINDS[] = {
    [UNIT_BYTES] = {"a size, such as 80GiB", 1, 1e16},
    [UNIT_BYTES_PER_SECOND] = {"a rate, such as 900GB/s or, in bits, 10Gb/s", 1e3, 1e18},
    [UNIT_FLOPS] = {"a rate, such as 165TFLOPS", 1e3, 1e21},
    [UNIT_SECONDS] = {"a time of at most 100s, such as 30us or 1ms", 0, 100},
};

static const char PREFIXES[] = "KMGTP";

const char *unit_description(unit_kind kind) {
    return KINDS[kind].description;
}

/* Returns what follows the number and any spaces, or NULL. */
static const char *read_number(const char *text, double *number) {
    size_t whole = strspn(text, DIGITS);
    size_t fraction = text[whole] == '.' ? strspn(text + whole + 1, DIGITS) : 0;
    if (whole + fraction == 0 || whole + fraction > MOST_DIGITS)
        return NULL;
    const char *end = text + whole + (text[whole] == '.') + fraction;
    for (*number = 0; text < end; text++)
        *number = *text == '.' ? *number : *number * DECIMAL + (*text - '0');
    *number /= pow(DECIMAL, (double)fraction);
    return end + strspn(end, " ");
}

/* Takes a prefix such as G or Gi off the unit. */
static double read_prefix(const char **unit) {
    for (int i = 0; PREFIXES[i]; i++) {
        if (strncasecmp(*unit, &PREFIXES[i], 1) != 0)
            continue;
        bool binary = strncasecmp(++*unit, "i", 1) == 0;
        *unit += binary;
        return pow(binary ? KIBI : KILO, i + 1);
    }
    return 1;
}

static bool is_either(const char *unit, const char *a, const char *b) {
    return strcasecmp(unit, a) == 0 || strcasecmp(unit, b) == 0;
}

/* "Gb/s" is bits, and "GB/s" bytes. "gb/s" might be either. */
static double rate_factor(const char *unit) {
    bool is_lower_case = *unit >= 'a';
    double factor = read_prefix(&unit);
    if (is_either(unit, "bit/s", "bits/s") || strcmp(unit, "bps") == 0)
        return factor / BYTE_BITS;
    if (!is_either(unit, "B/s", "Bps") || (*unit == 'b' && is_lower_case))
        return 0;
    return *unit == 'b' ? factor / BYTE_BITS : factor;
}

static double time_factor(const char *unit) {
    if (is_either(unit, "\u00b5s", "\u03bcs"))
        unit = "us";
    static const char *const units[] = {"s", "ms", "us", "ns"};
    for (size_t i = 0; i < COUNT_OF(units); i++)
        if (strcasecmp(unit, units[i]) == 0)
            return pow(KILO, -(double)i);
    return 0;
}

/* 0 for an unknown unit. */
static double unit_factor(unit_kind kind, const char *unit) {
    if (kind == UNIT_SECONDS || kind == UNIT_BYTES_PER_SECOND)
        return kind == UNIT_SECONDS ? time_factor(unit) : rate_factor(unit);
    double factor = read_prefix(&unit);
    bool known =
        kind == UNIT_BYTES ? strcasecmp(unit, "B") == 0 : is_either(unit, "FLOPS", "FLOP/s");
    return known ? factor : 0;
}

bool unit_parse(unit_kind kind, const char *text, double *number) {
    const char *unit = read_number(text + strspn(text, " "), number);
    double factor = unit ? unit_factor(kind, unit) : 0;
    if (factor == 0)
        return false;
    *number *= factor;
    return *number >= KINDS[kind].least && *number <= KINDS[kind].most;
}

/* To three decimals, without trailing zeros. */
static void format_number(buffer *out, double number) {
    long long thousandths = llround(number * KILO), fraction = thousandths % KILO;
    int digits = 3;
    for (; digits > 0 && fraction % DECIMAL == 0; digits--)
        fraction /= DECIMAL;
    buffer_format(out, digits ? "%lld.%0*lld" : "%lld", thousandths / KILO, digits, fraction);
}

void unit_format(buffer *out, unit_kind kind, double number) {
    const double under = 0.999; /* so that a derived figure reads back, whatever its rounding */
    number = fmin(fmax(number, KINDS[kind].least), under * KINDS[kind].most);
    if (kind == UNIT_BYTES) {
        bool in_mebibytes = fmod(number, MEBIBYTE) == 0;
        buffer_format(out, in_mebibytes ? "%.0fMiB" : "%.0fB",
                      in_mebibytes ? number / MEBIBYTE : number);
    } else if (kind == UNIT_SECONDS) {
        format_number(out, number * KILO * KILO);
        buffer_append_text(out, "us");
    } else {
        int prefix = 0;
        for (number /= KILO; number >= KILO && PREFIXES[prefix + 1]; prefix++)
            number /= KILO;
        format_number(out, number);
        buffer_format(out, "%c%s", PREFIXES[prefix], kind == UNIT_FLOPS ? "FLOPS" : "B/s");
    }
}
