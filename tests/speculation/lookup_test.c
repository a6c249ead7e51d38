/* Guesses from a text's own past. */
#include <string.h>

#include "base/numbers.h"
#include "speculation/lookup.h"
#include "testing.h"

enum { PROMPT = 100, MOST = INFER_MAX_DRAFT_TOKENS };

static int below(unsigned *seed, int limit) {
    *seed = *seed * 1664525U + 1013904223U;
    return (int)(*seed >> 8) % limit;
}

static int longest_by_search(const int32_t *tokens, int count) {
    int longest = 0;
    for (int next = 1; next < count; next++) {
        int length = 0;
        while (length < next && tokens[next - 1 - length] == tokens[count - 1 - length])
            length++;
        longest = MAX(longest, length);
    }
    return longest;
}

TEST(the_match_is_the_longest_that_a_search_finds) {
    enum { LENGTH = 400, MOST_BYTES_A_TOKEN = 200 };
    static const int alphabets[] = {1, 2, 3, 20, 100000};
    for (size_t i = 0; i < COUNT_OF(alphabets); i++) {
        suffix_automaton text = {0};
        int32_t tokens[LENGTH];
        unsigned seed = 1;
        infer_error error;
        for (int count = 1; count <= LENGTH; count++) {
            bool copies = count > 60 && count % 50 > 10;
            tokens[count - 1] = copies ? tokens[count - 58] : below(&seed, alphabets[i]);
            assert_ok(suffixes_append(&text, tokens[count - 1], &error), &error);
            text_match found = text.longest;
            assert_int_equal(found.length, longest_by_search(tokens, count));
            assert_in_range(found.next, found.length, count - 1);
            assert_memory_equal(tokens + found.next - found.length, tokens + count - found.length,
                                (size_t)found.length * sizeof *tokens);
        }
        size_t bytes = text.states.length + text.edges.length + text.slot_count * sizeof(int32_t);
        assert_true(bytes < (size_t)LENGTH * MOST_BYTES_A_TOKEN);
        suffixes_free(&text);
    }
}

/* The prompt is 0, 1, 2 and so on. */
static guesses guess_after(const int32_t *reply, size_t count) {
    int32_t tokens[4 * PROMPT];
    for (int i = 0; i < PROMPT; i++)
        tokens[i] = i;
    memcpy(tokens + PROMPT, reply, count * sizeof *reply);
    lookup text = {0};
    infer_error error;
    assert_ok(lookup_read(&text, tokens, PROMPT / 2, PROMPT, &error), &error);
    assert_ok(lookup_read(&text, tokens, PROMPT + (int)count, PROMPT, &error), &error);
    guesses found = lookup_guess(&text, tokens, MOST);
    lookup_free(&text);
    return found;
}

#define GUESS_AFTER(...) guess_after((int32_t[]){__VA_ARGS__}, COUNT_OF(((int32_t[]){__VA_ARGS__})))

static void assert_counts_from(guesses found, int32_t first) {
    assert_int_equal(found.count, MOST);
    for (int i = 0; i < MOST; i++)
        assert_int_equal(found.tokens[i], first + i);
}

TEST(a_longer_match_is_trusted_more) {
    assert_int_equal(GUESS_AFTER(500).count, 0);
    guesses brief = GUESS_AFTER(500, 7), longer = GUESS_AFTER(2, 3, 4, 5, 6, 7);
    assert_counts_from(brief, 8);
    assert_counts_from(longer, 8);
    assert_true(longer.chances[0] > 2 * brief.chances[0]);
}

TEST(a_repetition_goes_on_in_its_own_guesses) {
    guesses found = GUESS_AFTER(500, 501, 502, 500, 501);
    assert_int_equal(found.count, MOST);
    for (int i = 0; i < MOST; i++)
        assert_int_equal(found.tokens[i], 500 + (i + 2) % 3);
}

/* In the last two, the longest match is the reply's own start. */
TEST(a_copy_is_found_again_after_an_edit) {
#define COPY 10, 11, 12, 13, 14, 15, 16, 17, 18, 19
    assert_counts_from(GUESS_AFTER(COPY, 500), 21);
    assert_counts_from(GUESS_AFTER(501, 20, 600, COPY, 500, 501, 20), 21);
    assert_counts_from(GUESS_AFTER(25, 600, COPY, 25), 26);
}

/* The prompt has a 7 at every tenth place. The reply copies it, with each 7 changed. */
static guesses guess_edits(const int32_t *replacement, int size, int copied, int edited) {
    int32_t tokens[3 * PROMPT];
    int count = PROMPT;
    for (int i = 0; i < PROMPT; i++)
        tokens[i] = i % 10 == 9 ? 7 : 100 + i;
    for (int i = 0; i < copied; i++) {
        bool edits = tokens[i] == 7 && i < edited;
        for (int j = 0; j < (edits ? size : 1); j++)
            tokens[count++] = edits ? replacement[j] : tokens[i];
    }
    lookup text = {0};
    infer_error error;
    assert_ok(lookup_read(&text, tokens, count, PROMPT, &error), &error);
    guesses found = lookup_guess(&text, tokens, 4);
    lookup_free(&text);
    return found;
}

TEST(an_edit_is_expected_again_while_it_is_repeated) {
    static const int32_t renamed[] = {1, 2}, extended[] = {7, 2};
    assert_memory_equal(guess_edits(renamed, 2, 18, PROMPT).tokens, ((int32_t[]){118, 1, 2, 120}),
                        4 * sizeof(int32_t));
    assert_memory_equal(guess_edits(extended, 2, 38, PROMPT).tokens, ((int32_t[]){138, 7, 2, 140}),
                        4 * sizeof(int32_t));
    assert_memory_equal(guess_edits(renamed, 2, 88, 10).tokens, ((int32_t[]){188, 7, 190, 191}),
                        4 * sizeof(int32_t));
}

/* Few kinds of token make many matches and edits, which must all stay within the text. */
TEST(any_text_gives_guesses_of_its_own_tokens) {
    enum { LENGTH = 3000 };
    static int32_t tokens[LENGTH];
    unsigned seed = 1;
    lookup text = {0};
    infer_error error;
    for (int count = 1, from = 0; count <= LENGTH; count++) {
        from = below(&seed, 30) == 0 ? below(&seed, count) : from + below(&seed, 12) / 11;
        bool copies = from < count - 1 && below(&seed, 8) > 0;
        tokens[count - 1] = copies ? tokens[from++] : 1 + below(&seed, 4);
        assert_ok(lookup_read(&text, tokens, count, 1, &error), &error);
        guesses found = lookup_guess(&text, tokens, MOST);
        for (int i = 0; i < found.count; i++)
            assert_true(found.tokens[i] > 0 && found.chances[i] >= 0 && found.chances[i] <= 1);
    }
    assert_true(text.edit_count > KEPT_EDITS);
    lookup_free(&text);
}

TEST(chances_are_learnt_with_nothing_drafted) {
    int32_t kept[PROMPT], broken[PROMPT];
    for (int i = 0; i < PROMPT; i++) {
        kept[i] = i % 4 == 3 ? 500 + i : i;
        broken[i] = i * 7 % PROMPT;
    }
    assert_true(guess_after(kept, PROMPT - 3).chances[0] > 0.7F);
    assert_true(guess_after(broken, PROMPT - 3).chances[0] < 0.05F);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_match_is_the_longest_that_a_search_finds),
        cmocka_unit_test(a_longer_match_is_trusted_more),
        cmocka_unit_test(a_repetition_goes_on_in_its_own_guesses),
        cmocka_unit_test(a_copy_is_found_again_after_an_edit),
        cmocka_unit_test(an_edit_is_expected_again_while_it_is_repeated),
        cmocka_unit_test(any_text_gives_guesses_of_its_own_tokens),
        cmocka_unit_test(chances_are_learnt_with_nothing_drafted),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
