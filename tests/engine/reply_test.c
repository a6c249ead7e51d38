#include <string.h>

#include "base/markup.h"
#include "engine/outbox.h"
#include "engine/reply.h"
#include "testing.h"

static tokenizer *vocabulary;

/* Feeds the text byte by byte, and joins the pieces with bars; "!" marks a stop. */
static void check_pieces(const char *text, const char *stop, const char *other_stop,
                         const char *expected) {
    const char *stops[] = {stop, other_stop};
    reply r;
    reply_init(&r, vocabulary, true, stops, other_stop ? 2 : 1);
    buffer ids = {0}, pieces = {0};
    infer_error error;
    for (size_t at = 0, size; text[at]; at += size) {
        size = (unsigned char)text[at] < 0x80 ? 1 : 2;
        assert_ok(tokenizer_encode(vocabulary, text + at, size, &(encode_options){0}, &ids, &error),
                  &error);
    }
    for (size_t i = 0, count = ids.length / sizeof(int32_t); i < count && !r.stopped; i++) {
        assert_ok(reply_advance(&r, ((int32_t *)ids.data)[i], i + 1 == count, &error), &error);
        buffer_format(&pieces, "%.*s%s", (int)r.piece, r.text.data, r.stopped ? "!" : "|");
    }
    assert_string_equal(pieces.data, expected);
    buffer_free(&ids);
    buffer_free(&pieces);
    reply_free(&r);
}

TEST(a_stop_string_across_tokens_never_shows) {
    check_pieces("abENDc", "END", NULL, "a|b|||!");
    check_pieces("aaab", "aab", NULL, "||a|!");
}

TEST(held_text_comes_out_when_it_is_no_stop) {
    check_pieces("ENx", "END", NULL, "||ENx|");
    check_pieces("aEN", "END", NULL, "a||EN|");
}

TEST(the_first_stop_to_be_complete_wins) {
    check_pieces("abcd", "abcd", "bc", "||a!");
}

TEST(pieces_are_whole_characters) {
    check_pieces("\xc3\xa9x\xc3\xa8", "\xc3\xa8", NULL, "|\xc3\xa9|x||!");
}

TEST(a_stop_string_must_be_text) {
    infer_error error;
    assert_false(reply_check_stops((const char *[]){""}, 1, &error));
    assert_false(reply_check_stops((const char *[]){"a\xc3"}, 1, &error));
}

static buffer encode(const char *text) {
    buffer ids = {0};
    infer_error error;
    assert_ok(tokenizer_encode(vocabulary, text, strlen(text), &(encode_options){0}, &ids, &error),
              &error);
    return ids;
}

/* What the reader gets, with each special token in brackets, and "!" for a stop. With no `prompt`
 * it is a plain completion. */
static void check_reply(const char *prompt, const char *text, const char *stop,
                        const char *wanted) {
    infer_error error;
    reply r;
    reply_init(&r, vocabulary, !prompt, &stop, 1);
    buffer before = encode(prompt ? prompt : ""), ids = encode(text), shown = {0};
    assert_true(!prompt ||
                reply_allow_reasoning(&r, REASONING_START, REASONING_END, (int32_t *)before.data,
                                      before.length / sizeof(int32_t), &error));
    outbox box = {0};
    for (size_t i = 0, count = ids.length / sizeof(int32_t); i < count && !r.stopped; i++) {
        assert_ok(reply_advance(&r, ((int32_t *)ids.data)[i], i + 1 == count, &error), &error);
        infer_output piece = {.text = r.text.data, .text_length = r.piece};
        assert_ok(outbox_post(&box, &piece, &error), &error);
        const infer_output *output = outbox_take(&box, &error);
        assert_ok(output, &error);
        assert_null(strstr(output->text, "<|"));
        markup_append_output(&shown, output);
    }
    buffer_append_text(&shown, r.stopped ? "!" : "");
    for (char *c = shown.data; *c; c++)
        if (*c == SPECIAL_START || *c == SPECIAL_END)
            *c = *c == SPECIAL_START ? '[' : ']';
    assert_string_equal(shown.data, wanted);
    outbox_free(&box);
    reply_free(&r);
    buffer_free(&before);
    buffer_free(&ids);
    buffer_free(&shown);
}

#define SPECIAL "<|im_start|>"

TEST(special_tokens_come_apart_from_the_text) {
    check_reply(NULL, SPECIAL "a" SPECIAL "b", "ax", "[" SPECIAL "]a[" SPECIAL "]b");
}

TEST(stop_strings_match_special_tokens) {
    check_reply(NULL, "a" SPECIAL "b", SPECIAL, "a!");
    check_reply(NULL, "a\n" SPECIAL "user", "\n" SPECIAL "us", "a!");
    check_reply(NULL, "a" SPECIAL "b", "start|>b", "a!");
    check_reply(NULL, "a" SPECIAL "b", SPECIAL "c", "a[" SPECIAL "]b");
    check_reply(NULL, "xa" SPECIAL "bc", "ab", "x!"); /* the text would show it */
}

TEST(stop_strings_wait_for_the_answer) {
    check_reply("a", "<think>Q: a</think>b Q: c", "Q:", "<think>Q: a</think>b !");
    check_reply("a<think>\n", "Q: a</think>Q:", "Q:", "Q: a</think>!");
    check_reply("a", "\n<think>\n</think>\n\nb\nc", "\n", "\n<think>\n</think>\n\nb!");
    check_reply("a", "<think><</think>a<", "<", "<think><</think>a!");
    check_reply("a", "<think>never closed", "e", "<think>never closed");
}

TEST(stop_strings_apply_where_there_is_no_reasoning) {
    check_reply(NULL, "<think>Q: a</think>", "Q:", "<think>!");
    check_reply("<think></think>", "a Q:", "Q:", "a !");
    check_reply("a", "b<think>Q:", "Q:", "b<think>!");
    check_reply("a", "\n\nb", "\n", "!");
    check_reply("a", "<thin", "<", "!");
}

TEST(a_stop_string_may_name_the_end_of_reasoning) {
    check_reply("a", "<think>a</think>b", "</think>", "<think>a!");
    check_reply("a", "<think>a" SPECIAL "b", SPECIAL, "<think>a!");
}

#define NO_STOP SIZE_MAX

/* Feeds the token for `word`, and then a byte token for each of `bytes`. The last of them stops the
 * reply, unless `shown` is NO_STOP. */
static void check_byte_stop(const char *word, const char *bytes, const char *stop, size_t shown) {
    enum { FIRST_BYTE_TOKEN = 3 };
    infer_error error;
    tokenizer *spelling =
        tokenizer_open(SOURCE_ROOT "/tests/text/tokenizers/byte-fallback", &error);
    assert_ok(spelling, &error);
    buffer ids = {0}, text = {0};
    assert_ok(tokenizer_encode(spelling, word, strlen(word), &(encode_options){0}, &ids, &error),
              &error);
    for (const char *byte = bytes; *byte; byte++)
        buffer_append(&ids, &(int32_t){FIRST_BYTE_TOKEN + (unsigned char)*byte}, sizeof(int32_t));
    reply r;
    reply_init(&r, spelling, false, &stop, 1);
    for (size_t i = 0; i < ids.length / sizeof(int32_t); i++) {
        assert_false(r.stopped);
        assert_ok(reply_advance(&r, ((int32_t *)ids.data)[i], false, &error), &error);
        buffer_append(&text, r.text.data, r.piece);
    }
    assert_int_equal(r.stopped ? text.length : NO_STOP, shown);
    reply_free(&r);
    buffer_free(&text);
    buffer_free(&ids);
    tokenizer_close(spelling);
}

TEST(a_stop_string_in_byte_tokens_is_seen_at_once) {
    check_byte_stop("", "a\xc3\xa9\n", "\n", 3);
    check_byte_stop("the", "\n\n", "e\n\n", 2);
    check_byte_stop("", " a ", " ", 1); /* the first space is stripped */
}

/* One bad byte turns its whole run into U+FFFD. */
TEST(a_run_of_bytes_that_is_not_text_holds_no_stop_string) {
    check_byte_stop("", "\xc3\n\n", "\n", NO_STOP);
}

/* Searching the whole run at each token would not end in a test's lifetime. */
TEST(a_long_run_of_byte_tokens_is_searched_once) {
    enum { LENGTH = 500000 };
    static char run[LENGTH + 2];
    memset(run, '\n', LENGTH);
    run[LENGTH] = '!';
    check_byte_stop("", run, "\n!", LENGTH - 1);
}

int main(void) {
    infer_error error;
    vocabulary = tokenizer_open(SOURCE_ROOT "/tests/fixtures/byte-tokenizer", &error);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_stop_string_across_tokens_never_shows),
        cmocka_unit_test(held_text_comes_out_when_it_is_no_stop),
        cmocka_unit_test(the_first_stop_to_be_complete_wins),
        cmocka_unit_test(pieces_are_whole_characters),
        cmocka_unit_test(a_stop_string_must_be_text),
        cmocka_unit_test(special_tokens_come_apart_from_the_text),
        cmocka_unit_test(stop_strings_match_special_tokens),
        cmocka_unit_test(stop_strings_wait_for_the_answer),
        cmocka_unit_test(stop_strings_apply_where_there_is_no_reasoning),
        cmocka_unit_test(a_stop_string_may_name_the_end_of_reasoning),
        cmocka_unit_test(a_stop_string_in_byte_tokens_is_seen_at_once),
        cmocka_unit_test(a_run_of_bytes_that_is_not_text_holds_no_stop_string),
        cmocka_unit_test(a_long_run_of_byte_tokens_is_searched_once),
    };
    int failures = vocabulary ? cmocka_run_group_tests(tests, NULL, NULL) : 1;
    tokenizer_close(vocabulary);
    return failures;
}
