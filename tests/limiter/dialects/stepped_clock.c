/* Preloaded into HAProxy, which ignores a clock that jumps further than it meant to sleep. So time passes only
   in epoll_wait, one timeout at a time, up to the milliseconds in the file that FROZEN_CLOCK names. */
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/time.h>

static const volatile int64_t *target;
static int64_t now;

int gettimeofday(struct timeval *restrict time, void *restrict zone) {
    if (!target) {
        target = mmap(NULL, sizeof *target, PROT_READ, MAP_SHARED, open(getenv("FROZEN_CLOCK"), O_RDONLY), 0);
        now = *target;
    }
    time->tv_sec = now / 1000;
    time->tv_usec = now % 1000 * 1000;
    return 0;
}

int epoll_wait(int poller, struct epoll_event *events, int most, int timeout) {
    int ready = epoll_pwait(poller, events, most, timeout ? -1 : 0, NULL);
    int64_t until = *target;
    if (ready > 0 && now < until && now + timeout <= until) {
        now += timeout;
        return 0;
    }
    if (ready > 0)
        now = until;
    return ready;
}
