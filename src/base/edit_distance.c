#include "base/edit_distance.h"

#include <ctype.h>
#include <string.h>

#include "base/numbers.h"

int edit_distance(const char *a, const char *b) {
    int a_length = (int)strnlen(a, MAX_WORD_BYTES), b_length = (int)strnlen(b, MAX_WORD_BYTES);
    int row[MAX_WORD_BYTES + 1] = {0};
    for (int j = 0; j <= b_length; j++)
        row[j] = j;
    for (int i = 1; i <= a_length; i++) {
        int diagonal = row[0]++;
        for (int j = 1; j <= b_length; j++) {
            int differs = tolower((unsigned char)a[i - 1]) != tolower((unsigned char)b[j - 1]);
            int best = MIN(diagonal + differs, MIN(row[j], row[j - 1]) + 1);
            diagonal = row[j];
            row[j] = best;
        }
    }
    return row[b_length];
}

void suggestion_consider(suggestion *best, const char *candidate) {
    int distance = edit_distance(best->typed, candidate);
    if (!best->word || distance < best->distance) {
        best->word = candidate;
        best->distance = distance;
    }
}
