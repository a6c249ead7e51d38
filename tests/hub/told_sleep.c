/* Preloaded so that a test can see how long the command would wait, without a clock. */
#include <stdio.h>

unsigned sleep(unsigned seconds);

unsigned sleep(unsigned seconds) {
    fprintf(stderr, "slept %u s\n", seconds);
    return 0;
}
