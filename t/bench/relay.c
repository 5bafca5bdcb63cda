/* relay MICROSECONDS: copies both ways between the sockets that are its standard input and output,
 * holding each byte for that long without holding up those behind it. Ends when either side does.
 */
#include "common/base.h"
#include "common/log.h"
#include "common/value.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#define RING_SIZE (16 * MIB)

enum {
    MARKS = 4096
};

/* The bytes before `end` are to leave at `due`. */
struct mark {
    uint64_t end;
    uint64_t due;
};

/* Positions count from the start of the stream. */
struct direction {
    int from, to;
    uint64_t sent, released, received;
    size_t first_mark, mark_end;
    struct mark marks[MARKS];
    uint8_t ring[RING_SIZE];
};

static size_t moved(ssize_t count)
{
    if (count == 0 || (count < 0 && errno != EAGAIN))
        _exit(EXIT_SUCCESS);
    return count < 0 ? 0 : (size_t)count;
}

/* How many bytes from `start` towards `end` are contiguous in the ring. */
static size_t contiguous(uint64_t start, uint64_t end)
{
    return (size_t)MIN(end - start, RING_SIZE - start % RING_SIZE);
}

/* Moves what it can, and says what to wait for. Returns the time of its next release. */
static uint64_t advance(struct direction *way, uint64_t delay, struct pollfd waits[2])
{
    size_t room = contiguous(way->received, way->sent + RING_SIZE);

    if (waits[0].revents) {
        way->received +=
            moved(recv(way->from, way->ring + way->received % RING_SIZE, room, MSG_DONTWAIT));
        way->marks[way->mark_end++ % MARKS] = (struct mark){way->received, clock_now() + delay};
    }
    while (way->first_mark < way->mark_end &&
           way->marks[way->first_mark % MARKS].due <= clock_now())
        way->released = way->marks[way->first_mark++ % MARKS].end;
    if (way->sent < way->released)
        way->sent += moved(send(way->to, way->ring + way->sent % RING_SIZE,
                                contiguous(way->sent, way->released), MSG_DONTWAIT | MSG_NOSIGNAL));

    bool full = way->received - way->sent == RING_SIZE || way->mark_end - way->first_mark == MARKS;
    waits[0] = (struct pollfd){full ? -1 : way->from, POLLIN, 0};
    waits[1] = (struct pollfd){way->sent < way->released ? way->to : -1, POLLOUT, 0};
    return way->first_mark < way->mark_end ? way->marks[way->first_mark % MARKS].due : UINT64_MAX;
}

int main(int argc, char *argv[])
{
    struct pollfd waits[4] = {0};
    uint64_t microseconds;

    if (argc != 2 || value_parse_number(argv[1], UINT32_MAX, &microseconds) != 0) {
        log_line("usage: relay MICROSECONDS <SOCKET >SOCKET");
        return EXIT_USAGE;
    }
    struct direction *ways = calloc(2, sizeof *ways);
    if (!ways)
        return EXIT_FAILURE;
    ways[0].from = ways[1].to = STDIN_FILENO;
    ways[0].to = ways[1].from = STDOUT_FILENO;
    prctl(PR_SET_TIMERSLACK, 1UL);
    for (;;) {
        uint64_t there = advance(&ways[0], microseconds * MICROSECOND, waits);
        uint64_t back = advance(&ways[1], microseconds * MICROSECOND, waits + 2);
        uint64_t now = clock_now();
        uint64_t rest = MIN(MAX(MIN(there, back), now) - now, SECOND - 1);
        ppoll(waits, ARRAY_LENGTH(waits), &(struct timespec){.tv_nsec = (long)rest}, NULL);
    }
}
