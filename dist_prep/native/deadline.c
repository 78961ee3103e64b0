/* A thread that ends the process some seconds after a signal, whatever holds Python's lock. */
#include <errno.h>
#include <unistd.h>

#include "native.h"

static struct {
    int signals, seconds, code;
    char message[256];
} watch;

/* `signals` is a pipe that gets a byte at each signal. */
void set_deadline(int signals, int seconds, int code, const char *message) {
    watch.signals = signals;
    watch.seconds = seconds;
    watch.code = code;
    strncpy(watch.message, message, sizeof watch.message - 1);
}

void wait_for_deadline(void *unused) {
    char number;
    ssize_t got;
    while ((got = read(watch.signals, &number, 1)) < 0 && errno == EINTR) {
        continue;
    }
    if (got != 1) {
        return;
    }
    for (unsigned left = watch.seconds; left;) {
        left = sleep(left);
    }
    (void)!write(2, watch.message, strlen(watch.message));
    _exit(watch.code);
}
