/* A thread that ends the process some seconds after a signal, whatever holds Python's lock. */
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include "native.h"

static struct { int signals, seconds, code; char message[256]; } watch;

static void *wait_and_exit(void *unused) {
    sigset_t all;
    char number;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL);
    if (read(watch.signals, &number, 1) != 1) return unused;
    sleep(watch.seconds);
    (void)!write(2, watch.message, strlen(watch.message));
    _exit(watch.code);
}

/* `signals` is a pipe that gets a byte at each signal. */
void exit_after_a_signal(int signals, int seconds, int code, const char *message) {
    pthread_t thread;
    watch.signals = signals, watch.seconds = seconds, watch.code = code;
    strncpy(watch.message, message, sizeof watch.message - 1);
    if (!pthread_create(&thread, NULL, wait_and_exit, NULL)) pthread_detach(thread);
}
