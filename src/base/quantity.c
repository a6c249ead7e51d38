#include "base/quantity.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Three significant digits, in the largest unit that the number reaches. */
static short_text show_scaled(uint64_t count, int step, const char *const *units) {
    double number = (double)count;
    size_t unit = 0;
    for (; number >= step && units[unit + 1]; unit++)
        number /= step;
    int decimals = unit == 0 ? 0 : (number < 100) + (number < 10);
    short_text shown;
    snprintf(shown.text, sizeof shown.text, "%.*f%s", decimals, number, units[unit]);
    return shown;
}

short_text show_bytes(uint64_t bytes) {
    static const char *const units[] = {" B", " KiB", " MiB", " GiB", " TiB", NULL};
    return show_scaled(bytes, KIBI, units);
}

short_text show_exact_bytes(uint64_t bytes) {
    static const struct {
        uint64_t bytes;
        const char *name;
    } units[] = {{1 << 30, "GiB"}, {1000000000, "GB"}, {1 << 20, "MiB"}, {1000000, "MB"}, {1, ""}};
    size_t unit = 0;
    while (bytes % units[unit].bytes != 0)
        unit++;
    short_text shown;
    snprintf(shown.text, sizeof shown.text, "%" PRIu64 "%s", bytes / units[unit].bytes,
             units[unit].name);
    return shown;
}

short_text show_parameters(uint64_t count) {
    static const char *const units[] = {"", "K", "M", "B", "T", NULL};
    return show_scaled(count, KILO, units);
}

bool parse_whole(const char *text, int64_t *number) {
    errno = 0;
    *number = strtoll(text, NULL, 10);
    return *text && text[strspn(text, "0123456789")] == '\0' && errno == 0;
}
