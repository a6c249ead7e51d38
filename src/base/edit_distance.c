#include "base/edit_distance.h"

#include <ctype.h>
#include <string.h>

#include "base/numbers.h"
#include "base/strings.h"

enum { LETTERS_FOR_EACH_TYPO = 4, MOST_TYPOS = 3 };

static bool alike(char a, char b) {
    return tolower((unsigned char)a) == tolower((unsigned char)b);
}

int edit_distance(const char *a, const char *b) {
    int a_length = (int)strnlen(a, MAX_WORD_BYTES), b_length = (int)strnlen(b, MAX_WORD_BYTES);
    int rows[3][MAX_WORD_BYTES + 1] = {0}; /* the last three, in turn */
    for (int j = 0; j <= b_length; j++)
        rows[0][j] = j;
    for (int i = 1; i <= a_length; i++) {
        int *row = rows[i % 3];
        const int *above = rows[(i + 2) % 3], *two_above = rows[(i + 1) % 3];
        row[0] = i;
        for (int j = 1; j <= b_length; j++) {
            row[j] = MIN(above[j - 1] + !alike(a[i - 1], b[j - 1]), MIN(above[j], row[j - 1]) + 1);
            if (i > 1 && j > 1 && alike(a[i - 1], b[j - 2]) && alike(a[i - 2], b[j - 1]))
                row[j] = MIN(row[j], two_above[j - 2] + 1);
        }
    }
    return rows[a_length % 3][b_length];
}

void suggestion_consider(suggestion *best, const char *candidate) {
    int distance = edit_distance(best->typed, candidate);
    if (best->may_be_cut && starts_with(candidate, best->typed) &&
        2 * strlen(best->typed) >= strlen(candidate))
        distance = MIN(distance, 1);
    if (!best->word || distance < best->distance) {
        best->word = candidate;
        best->distance = distance;
    }
}

bool suggestion_is_near(const suggestion *best) {
    int letters = (int)strnlen(best->typed + strspn(best->typed, "-"), MAX_WORD_BYTES);
    return best->word && best->distance <= MIN((letters + 1) / LETTERS_FOR_EACH_TYPO, MOST_TYPOS);
}
