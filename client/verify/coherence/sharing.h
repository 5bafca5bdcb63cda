/* The checks of a file that is open through both sides at once. Each starts a file of its own, uses
 * a second thread for a while, and returns as a step of probe.h does. */
#pragma once

#include "client/verify/coherence/probe.h"

/* Both append with O_APPEND and no lock: in turn, and then at the same time. */
bool check_shared_append(struct probe *probe);
/* A lock keeps the other side out, is given up by an unlock and by a close, and brings the last
 * holder's writes with it. One check has the byte ranges of fcntl(2), and the other flock(2). */
bool check_range_lock(struct probe *probe);
bool check_flock(struct probe *probe);
