/* Preloaded so that SIGUSR1 makes the process give back its free memory, of which the busiest
 * moment decides the amount, and then say how much of the heap is in use. */
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>

static sigset_t request;

static void *answer(void *unused) {
    for (int number; sigwait(&request, &number) == 0;) {
        malloc_trim(0);
        struct mallinfo2 heap = mallinfo2();
        fprintf(stderr, "heap: %zu KiB\n", (heap.uordblks + heap.hblkhd) >> 10);
    }
    return unused;
}

__attribute__((constructor)) static void start(void) {
    sigemptyset(&request);
    sigaddset(&request, SIGUSR1);
    pthread_sigmask(SIG_BLOCK, &request, NULL);
    pthread_t thread;
    pthread_create(&thread, NULL, answer, NULL);
}
