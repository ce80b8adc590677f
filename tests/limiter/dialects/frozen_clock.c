/* Preloaded into Redis: the time of day is the number of milliseconds in the file that FROZEN_CLOCK names. */
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/time.h>

int gettimeofday(struct timeval *restrict time, void *restrict zone) {
    static const volatile int64_t *now;
    if (!now)
        now = mmap(NULL, sizeof *now, PROT_READ, MAP_SHARED, open(getenv("FROZEN_CLOCK"), O_RDONLY), 0);
    int64_t ms = *now;
    time->tv_sec = ms / 1000;
    time->tv_usec = ms % 1000 * 1000;
    return 0;
}
