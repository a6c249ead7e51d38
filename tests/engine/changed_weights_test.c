/* A weights file that changes while an engine opens. The progress callback makes the change. */
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/numbers.h"
#include "test_engine.h"

#define FIXTURE SOURCE_ROOT "/tests/fixtures/models/llama-shards"
#define SHARD "model-00002-of-00003.safetensors"

static char shard[PATH_MAX];

static const char *copy_file(const char *name, const char *new_name) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, FIXTURE "/%s", name);
    buffer bytes = {0};
    infer_error error;
    assert_ok(file_read(path, 8 * MEBIBYTE, &bytes, &error), &error);
    const char *copy = scratch_write(new_name, bytes.data, bytes.length);
    buffer_free(&bytes);
    return copy;
}

static void copy_model(void) {
    static const char *const names[] = {"config.json", "model.safetensors.index.json",
                                        "model-00001-of-00003.safetensors", SHARD,
                                        "model-00003-of-00003.safetensors"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        copy_file(names[i], names[i]);
    snprintf(shard, sizeof shard, "%s/" SHARD, scratch_folder());
}

/* As `cp -p` does, it keeps the size and the modification time. It repeats until the file system's
 * clock has ticked. */
static void overwrite(void) {
    int file = open(shard, O_WRONLY);
    struct stat before, after;
    assert_int_equal(fstat(file, &before), 0);
    do {
        assert_int_equal(pwrite(file, "\0\0", 2, before.st_size - 2), 2);
        assert_int_equal(futimens(file, (struct timespec[]){before.st_atim, before.st_mtim}), 0);
        assert_int_equal(fstat(file, &after), 0);
    } while (after.st_ctim.tv_sec == before.st_ctim.tv_sec &&
             after.st_ctim.tv_nsec == before.st_ctim.tv_nsec);
    close(file);
}

static void cut_short(void) {
    assert_int_equal(truncate(shard, 0), 0);
}

static void replace(void) {
    assert_int_equal(rename(copy_file(SHARD, "new"), shard), 0);
}

static void delete_file(void) {
    assert_int_equal(unlink(shard), 0);
}

typedef struct {
    void (*change)(void); /* NULL once it is done */
    bool at_the_end;      /* of the load; otherwise before its start */
} writer;

static bool change_once(void *user, uint64_t done, uint64_t total) {
    writer *self = user;
    if (self->change && (!self->at_the_end || done == total)) {
        self->change();
        self->change = NULL;
    }
    return true;
}

static void assert_refused(void (*change)(void)) {
    for (int at_the_end = 0; at_the_end <= 1; at_the_end++) {
        copy_model();
        infer_engine_options options = exact_options();
        options.random_weights = false;
        test_engine llm = test_engine_open_folder(scratch_folder(), 2, &options);
        writer other = {change, at_the_end};
        options.callbacks = (infer_callbacks){.progress = change_once, .user = &other};
        infer_engine *engine;
        infer_error error;
        assert_int_equal(infer_engine_open(llm.plan, &options, &engine, &error), INFER_ERROR_FILE);
        assert_contains(error.message, SHARD " changed while it was loading");
        test_engine_close(&llm);
    }
}

TEST(an_overwritten_file_is_refused) {
    assert_refused(overwrite);
}

TEST(a_truncated_file_is_refused) {
    assert_refused(cut_short);
}

TEST(a_replaced_or_deleted_file_is_refused) {
    assert_refused(replace);
    assert_refused(delete_file);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_overwritten_file_is_refused),
        cmocka_unit_test(a_truncated_file_is_refused),
        cmocka_unit_test(a_replaced_or_deleted_file_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
