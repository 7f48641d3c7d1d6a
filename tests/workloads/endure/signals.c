/* Timers, which strike a thread in the middle of its work however busy the machine is. */
#include <sys/syscall.h>
#include <time.h>

#include "endure.h"

/* It is ignored by default, so one that is pending at an exec does no harm. */
enum { ALARM = SIGURG };

static __thread int alarm_timer;
static __thread volatile sig_atomic_t depth;

/* By system calls, since some libcs allocate here, and a child of vfork must not. */
static int make_timer(int number) {
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = number};
    int timer;
    event._sigev_un._tid = syscall(SYS_gettid);
    CHECK(syscall(SYS_timer_create, CLOCK_MONOTONIC, &event, &timer) == 0);
    return timer;
}

static void start_timer(int timer, long micros) {
    struct itimerspec once = {.it_value.tv_nsec = micros * 1000 + pick(1000)};
    CHECK(syscall(SYS_timer_settime, timer, 0, &once, NULL) == 0);
}

void make_alarm(void) { alarm_timer = make_timer(ALARM); }

void set_alarm(void) { start_timer(alarm_timer, pick_scale(9)); }

void drop_alarm(void) {
    sigset_t alarm;
    sigemptyset(&alarm), sigaddset(&alarm, ALARM);
    CHECK(pthread_sigmask(SIG_BLOCK, &alarm, NULL) == 0);
    CHECK(syscall(SYS_timer_delete, alarm_timer) == 0);
}

void light_fuse(void) { start_timer(make_timer(SIGKILL), 4 * pick_scale(10)); }

static void on_alarm(int number) {
    (void)number;
    int saved = errno;
    ledger->events[signals]++;
    /* A handler is interrupted too, but no deeper, so that the job needs its most memory early. */
    if (depth++ == 0 && pick(3) == 0) set_alarm();
    handler_episode();
    depth--;
    errno = saved;
}

void handle_signals(void) {
    struct sigaction action = {.sa_handler = on_alarm};
    action.sa_flags = SA_RESTART | SA_NODEFER | SA_ONSTACK;
    CHECK(sigaction(ALARM, &action, NULL) == 0);
}
