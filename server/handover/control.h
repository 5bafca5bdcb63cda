/* --reload and --upgrade: what SIGHUP and SIGUSR2 ask of a monitor, but with an answer.
 *
 * The monitor listens on an abstract unix socket that is named after its pid. The request is one
 * byte, and so is the answer. Each side checks who the other is by SO_PEERCRED. Programs of
 * different releases meet here, so neither the name nor the bytes may change. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* The process is no monitor. Beside the statuses of common/base.h. */
#define EXIT_NO_MONITOR 3

enum control_request {
    CONTROL_RELOAD = 'l',
    CONTROL_UPGRADE = 'u',
};

/* Asks, and waits for the outcome. Logs a failure, and returns an exit status. */
int control_ask(pid_t pid, enum control_request request);

/* For the monitor. Returns the listening socket, or logs why not and returns -1. */
int control_listen(void);
/* Returns a connection for control_answer, or -1 if there is none from root or from this process's
 * own user. */
int control_accept(int listener, enum control_request *request);
/* Closes the connection. */
void control_answer(int connection, bool succeeded);
