/* Damaged, unusual and unsupported tokenizer files. JSON here is written with ' for ". */
#include <stdio.h>
#include <string.h>

#include "base/numbers.h"
#include "testing.h"
#include "text/tokenizer.h"

#define VOCAB "'vocab': {'a': 0, 'b': 1, 'ab': 2}"
#define MODEL(fields) "'model': {'type': 'BPE', " VOCAB ", 'merges': ['a b'], " fields "}"
#define ISOLATE "'type': 'Split', 'behavior': 'Isolated'"
#define SPLIT(regex) "'pre_tokenizer': {" ISOLATE ", 'pattern': {'Regex': '" regex "'}}"

static void write_object(const char *name, const char *defaults, const char *fields) {
    buffer text = {0};
    buffer_format(&text, "{%s,\n%s}", defaults, fields);
    for (char *quote = text.data; (quote = strchr(quote, '\''));)
        *quote = '"';
    scratch_write(name, text.data, text.length);
    buffer_free(&text);
}

/* The fields go on line 2 of each file. The last of a repeated key counts. */
static tokenizer *open_with(const char *fields, const char *config_fields, infer_error *error) {
    write_object("tokenizer.json", MODEL("'dropout': null"), fields);
    write_object("tokenizer_config.json", "'eos_token': null", config_fields);
    return tokenizer_open(scratch_folder(), error);
}

typedef struct {
    const char *fields, *message;
} refusal;

static void check_refusals(const refusal *cases, size_t count, infer_status status) {
    for (size_t i = 0; i < count; i++) {
        infer_error error;
        assert_null(open_with(cases[i].fields, "'x': 0", &error));
        assert_contains(error.message, cases[i].message);
        assert_contains(error.message, "tokenizer.json:2: ");
        assert_int_equal(error.status, status);
    }
}

TEST(damage_is_named) {
    static const refusal cases[] = {
        {"'model': 3", "\"model\" must be an object"},
        {MODEL("'vocab': []"), "\"vocab\" must be an object"},
        {MODEL("'vocab': {'a': 4000000000}"), "token id"},
        {MODEL("'vocab': {'a': -1}"), "token id"},
        {MODEL("'vocab': {'a': '1'}"), "token id"},
        {MODEL("'vocab': {'a': 1, 'b': 1}"), "two tokens have the id 1"},
        {MODEL("'merges': ['a b', 'ab']"), "merge 2 is not a pair"},
        {MODEL("'merges': ['a b b']"), "merge 1 is not a pair"},
        {MODEL("'merges': [['a', 1]]"), "merge 1 is not a pair"},
        {MODEL("'merges': [['b', 'a']]"), "needs \"ba\""},
        {MODEL("'ignore_merges': 1"), "\"ignore_merges\" must be true or false"},
        {"'added_tokens': {}", "\"added_tokens\" must be a list"},
        {"'added_tokens': [{'id': 3}]", "\"content\" is missing"},
        {"'normalizer': 'NFC'", "\"type\" is missing"},
        {"'pre_tokenizer': {'type': 'Metaspace', 'replacement': ''}", "one character"},
        {SPLIT("(a"), "the pattern is not valid"},
        {"'post_processor': {'type': 'TemplateProcessing', 'special_tokens': {},"
         "'single': [{'SpecialToken': {'id': '<s>'}}]}",
         "\"<s>\" is missing"},
    };
    check_refusals(cases, COUNT_OF(cases), INFER_ERROR_FILE);
}

TEST(what_is_not_supported_is_named) {
    static const refusal cases[] = {
        {"'model': {'type': 'Unigram', 'vocab': []}", "Unigram"},
        {MODEL("'dropout': 0.1"), "dropout"},
        {MODEL("'end_of_word_suffix': '</w>'"), "end_of_word_suffix"},
        {"'normalizer': {'type': 'Sequence', 'normalizers': [{'type': 'Precompiled'}]}",
         "Precompiled"},
        {"'pre_tokenizer': {'type': 'UnicodeScripts'}", "UnicodeScripts"},
        {"'post_processor': {'type': 'BertProcessing'}", "BertProcessing"},
        {"'decoder': {'type': 'WordPiece'}", "WordPiece"},
        {"'decoder': {'type': 'Sequence', 'decoders': [{'type': 'Fuse'}, {'type': 'ByteLevel'}]}",
         "\"ByteLevel\" is not supported as step 2"},
        {SPLIT("[^a-z&&[^b]]"), "&&[^b]]"},
        {SPLIT("[a-z&&[^b]c]"), "]c]"},
        {SPLIT("[a-z&&b]"), "&&b]"},
        {SPLIT("a{1,3}+"), "}+"},
        {SPLIT("a{2}?"), "{2}?"},
        {SPLIT("\\\\h"), "\\h"},
        {SPLIT("\\\\p{Thai}"), "\\p{Thai}"},
    };
    check_refusals(cases, COUNT_OF(cases), INFER_ERROR_UNSUPPORTED);
}

TEST(the_end_token_is_read_in_each_form) {
    static const struct {
        const char *config;
        int32_t token;
    } cases[] = {{"'eos_token': 'ab'", 2},
                 {"'eos_token': {'content': '<end>'}", 3},
                 {"'eos_token': 'absent'", 4},
                 {"'eos_token': ''", -1},
                 {"'extra_special_tokens': {'eos_token': 'b'}", 1},
                 {"'eos_token': null", -1}};
    infer_error error;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        tokenizer *opened =
            open_with("'added_tokens': [{'id': 3, 'content': '<end>'}]", cases[i].config, &error);
        assert_ok(opened, &error);
        assert_int_equal(tokenizer_end_token(opened), cases[i].token);
        tokenizer_close(opened);
    }
    assert_null(open_with("'x': 0", "'eos_token': 2", &error));
    assert_contains(error.message, "tokenizer_config.json:2: \"eos_token\" must be a string");
}

static void check_end_token(const char *config, int32_t wanted) {
    infer_error error;
    write_object("tokenizer_config.json", "'tokenizer_class': 'LlamaTokenizer'", config);
    tokenizer *opened = tokenizer_open(scratch_folder(), &error);
    assert_ok(opened, &error);
    assert_int_equal(tokenizer_end_token(opened), wanted);
    tokenizer_close(opened);
}

TEST(the_end_token_comes_from_the_class_or_the_older_map) {
    write_object("tokenizer.json", MODEL("'dropout': null"),
                 "'added_tokens': [{'id': 3, 'content': '</s>'}]");
    check_end_token("'x': 0", 3);
    write_object("special_tokens_map.json", "'x': 0", "'eos_token': 'b'");
    check_end_token("'eos_token': 'a'", 1);
    check_end_token("'eos_token': 'a', 'added_tokens_decoder': {}", 0);
    remove(scratch_write("special_tokens_map.json", "", 0));
}

/* `wanted` has the ids with a space after each. A `plain` text is encoded as a message is. */
static void check_ids(const char *fields, const char *config_fields, const char *text, bool plain,
                      const char *wanted) {
    infer_error error;
    tokenizer *opened = open_with(fields, config_fields, &error);
    assert_ok(opened, &error);
    encode_options options = {.plain = &(infer_range){0, (int)strlen(text)}, .plain_count = plain};
    buffer ids = {0}, shown = {0};
    assert_ok(tokenizer_encode(opened, text, strlen(text), &options, &ids, &error), &error);
    for (size_t i = 0; i < ids.length / sizeof(int32_t); i++)
        buffer_format(&shown, "%d ", ((const int32_t *)ids.data)[i]);
    assert_string_equal(shown.data, wanted);
    buffer_free(&shown);
    buffer_free(&ids);
    tokenizer_close(opened);
}

TEST(each_option_decides_the_ids) {
#define ACCENTS MODEL("'vocab': {'a': 0, '\u0301': 1, '\u00e1': 2, '\u00aa': 3}, 'merges': []")
#define DIGITS MODEL("'vocab': {'1': 0, '11': 1, '111': 2}, 'merges': ['1 1', '11 1']")
    static const char *const cases[][3] = {
        {MODEL("'merges': ['a b']"), "aab", "0 2 "},
        {MODEL("'merges': [['a', 'b']]"), "aab", "0 2 "},
        {MODEL("'merges': []"), "ab", "0 1 "},
        {MODEL("'merges': [], 'ignore_merges': true"), "ab", "2 "},
        {ACCENTS, "a\u0301\u00aa", "0 1 3 "},
        {ACCENTS ", 'normalizer': {'type': 'NFC'}", "a\u0301\u00aa", "2 3 "},
        {ACCENTS ", 'normalizer': {'type': 'NFKC'}", "a\u0301\u00aa", "2 0 "},
        {DIGITS, "1111", "1 1 "},
        {DIGITS "," SPLIT("\\\\p{N}"), "1111", "0 0 0 0 "},
        {DIGITS "," SPLIT("\\\\p{N}{1,3}"), "1111", "2 0 "},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        check_ids(cases[i][0], "'x': 0", cases[i][1], false, cases[i][2]);
}

TEST(no_merge_turns_a_message_into_a_special_token) {
#define SPECIAL "'added_tokens': [{'id': 2, 'content': 'ab', 'special': true}]"
    check_ids(SPECIAL, "'x': 0", "ab", false, "2 ");
    check_ids(SPECIAL, "'x': 0", "ab", true, "0 1 ");
    check_ids(SPECIAL "," MODEL("'ignore_merges': true"), "'x': 0", "ab", true, "0 1 ");
}

TEST(the_config_supplies_added_tokens_that_are_missing) {
    const char *config = "'added_tokens_decoder': {'3': {'content': '<x>'},"
                         "'4': {'content': '<y>'}}";
    check_ids("'added_tokens': [{'id': 3, 'content': '<x>'}]", config, "a<x><y>", false, "0 3 4 ");
    infer_error error;
    assert_null(open_with("'x': 0", "'added_tokens_decoder': {'3': {}}", &error));
    assert_contains(error.message, "tokenizer_config.json:2: \"content\" is missing");
}

/* Encodes `unit` many times over. Returns the number of ids, or 0 after an error. */
static size_t encode_run(const char *fields, const char *unit, size_t times, infer_error *error) {
    tokenizer *opened = open_with(fields, "'x': 0", error);
    assert_ok(opened, error);
    buffer text = {0}, ids = {0};
    for (size_t i = 0; i < times; i++)
        buffer_append_text(&text, unit);
    bool ok = tokenizer_encode(opened, text.data, text.length, &(encode_options){0}, &ids, error);
    size_t count = ok ? ids.length / sizeof(int32_t) : 0;
    buffer_free(&text);
    buffer_free(&ids);
    tokenizer_close(opened);
    return count;
}

TEST(long_runs_outlast_the_stack_and_the_stripping) {
    enum { TIMES = 100000 };
    infer_error error;
    assert_int_equal(encode_run(SPLIT("(?:ab|b)+"), "ab", TIMES, &error), TIMES);
    assert_int_equal(encode_run("'added_tokens': [{'id': 3, 'content': ' ', 'rstrip': true}]", " ",
                                TIMES, &error),
                     TIMES);
}

TEST(runaway_steps_end_in_an_error) {
    infer_error error;
    assert_int_equal(encode_run(SPLIT("(?:a+)+\\\\d"), "a", 100, &error), 0);
    assert_contains(error.message, "a pattern of tokenizer.json fails");
#define GROW "{'type': 'Replace', 'pattern': {'String': 'a'}, 'content': 'aaaaaaaaaaaaaaaa'}"
    assert_int_equal(encode_run("'normalizer': {'type': 'Sequence', 'normalizers': [" GROW "," GROW
                                "]}",
                                "a", 100, &error),
                     0);
    assert_contains(error.message, "times longer");
}

TEST(a_missing_unknown_token_matters_only_when_needed) {
    infer_error error;
    assert_int_equal(encode_run(MODEL("'unk_token': '<unk>'"), "ab", 1, &error), 1);
    assert_int_equal(encode_run(MODEL("'unk_token': '<unk>'"), "c", 1, &error), 0);
    assert_contains(error.message, "U+0063");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(damage_is_named),
        cmocka_unit_test(what_is_not_supported_is_named),
        cmocka_unit_test(the_end_token_is_read_in_each_form),
        cmocka_unit_test(the_end_token_comes_from_the_class_or_the_older_map),
        cmocka_unit_test(each_option_decides_the_ids),
        cmocka_unit_test(no_merge_turns_a_message_into_a_special_token),
        cmocka_unit_test(the_config_supplies_added_tokens_that_are_missing),
        cmocka_unit_test(long_runs_outlast_the_stack_and_the_stripping),
        cmocka_unit_test(runaway_steps_end_in_an_error),
        cmocka_unit_test(a_missing_unknown_token_matters_only_when_needed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
