/* The deadlines of connections, on a clock that the test moves. */
#include "server/connections.h"

#include <sys/socket.h>
#include <unistd.h>

#include "testing.h"

enum { IDLE_SECONDS = 60 };

static bool is_cut_after(connection *client, double seconds) {
    connections_sweep(client->all, seconds);
    return connection_is_gone(client);
}

TEST(only_swept_time_in_the_clients_turn_counts) {
    connections all = {.lock = PTHREAD_MUTEX_INITIALIZER, .limit = 1, .idle_seconds = IDLE_SECONDS};
    int ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    connection *client = connections_add(&all, ends[0]);
    assert_ok(client, &(infer_error){.message = "out of memory"});
    assert_false(is_cut_after(client, IDLE_SECONDS));
    connection_stop_timeout(client);
    assert_false(is_cut_after(client, 10 * IDLE_SECONDS));
    connection_start_timeout(client);
    assert_false(is_cut_after(client, IDLE_SECONDS));
    assert_true(is_cut_after(client, 1));
    connections_remove(client);
    close(ends[0]);
    close(ends[1]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_swept_time_in_the_clients_turn_counts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
