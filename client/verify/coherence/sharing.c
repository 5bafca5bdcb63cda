#include "client/verify/coherence/sharing.h"

#include "client/verify/base/whole_io.h"
#include "common/base.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

enum {
    RECORD_SIZE = 16,
    RECORDS_IN_TURN = 4, /* from each side */
    RECORDS = 32,
    LOCKED_BYTES = 4096,
    INCREMENTS = 8, /* by each side */
};

enum lock_api {
    /* Locks of the open file description, since those of a process would not keep out the same
     * process if both sides lead to one inode. */
    LOCK_BY_RANGE,
    LOCK_BY_FLOCK,
};

/* One side's open file. While two threads run, each has one, and neither changes the probe. */
struct party {
    const struct probe *probe;
    const struct side *side;
    int fd;
    char letter;
    enum lock_api api;
    unsigned records; /* appended so far */
    int result;       /* of its thread: 0 or a negative errno */
};

/* Runs a task for both parties at the same time. */
static bool race(struct probe *probe, struct party parties[2], void *(*task)(void *))
{
    pthread_t thread;
    int error = pthread_create(&thread, NULL, task, &parties[1]);

    if (error)
        return probe_succeeded(probe, probe->reader, "start a thread for", -error);
    task(&parties[0]);
    pthread_join(thread, NULL);
    return true;
}

static bool open_parties(struct probe *probe, struct party parties[2], int flags, enum lock_api api)
{
    parties[0] = (struct party){probe, probe->writer, .letter = 'w', .api = api};
    parties[1] = (struct party){probe, probe->reader, .letter = 'r', .api = api};
    for (size_t i = 0; i < 2; i++)
        parties[i].fd = probe_open(probe, parties[i].side, probe->name, flags);
    return parties[0].fd >= 0 && parties[1].fd >= 0;
}

static bool close_party(struct probe *probe, struct party *party)
{
    int fd = party->fd;

    party->fd = -1;
    return probe_close(probe, party->side, fd);
}

static bool close_parties(struct probe *probe, struct party parties[2])
{
    bool closed = close_party(probe, &parties[0]);

    return close_party(probe, &parties[1]) && closed;
}

static void print_record(char record[RECORD_SIZE + 1], char letter, unsigned number)
{
    snprintf(record, RECORD_SIZE + 1, "%c %13u\n", letter, number);
}

static void append_up_to(struct party *party, unsigned count)
{
    for (; party->records < count && !party->result; party->records++) {
        char record[RECORD_SIZE + 1];
        print_record(record, party->letter, party->records);
        ssize_t written = write(party->fd, record, RECORD_SIZE);
        if (written != RECORD_SIZE)
            party->result = written < 0 ? -errno : -EIO;
    }
}

static void *append_the_rest(void *party)
{
    append_up_to(party, RECORDS);
    return NULL;
}

/* The file must be each party's records in order, mixed in any way. */
static bool expect_records(struct probe *probe, const struct side *side,
                           const struct party parties[2])
{
    const struct contents *found = &probe->found;
    unsigned seen[2] = {0};
    char detail[128];

    if (!probe_read(probe, side))
        return false;
    for (size_t at = 0; at + RECORD_SIZE <= found->length; at += RECORD_SIZE) {
        size_t who = found->data[at] == (uint8_t)parties[1].letter;
        char record[RECORD_SIZE + 1];
        print_record(record, parties[who].letter, seen[who]);
        if (memcmp(found->data + at, record, RECORD_SIZE) != 0)
            break;
        seen[who]++;
    }
    probe->tally.checked_bytes += found->length;
    if (seen[0] == RECORDS && seen[1] == RECORDS && found->length == 2 * RECORDS * RECORD_SIZE)
        return true;
    snprintf(detail, sizeof detail,
             "after %d appends of %d bytes it has %zu bytes, and the first %u records in order",
             2 * RECORDS, RECORD_SIZE, found->length, seen[0] + seen[1]);
    return probe_fault(probe, side, "lost_append", detail);
}

bool check_shared_append(struct probe *probe)
{
    struct party parties[2];

    if (!probe_start_file(probe, 0))
        return false;
    bool good = open_parties(probe, parties, O_WRONLY | O_APPEND, LOCK_BY_RANGE);
    for (unsigned turn = 0; good && turn < 2 * RECORDS_IN_TURN; turn++)
        append_up_to(&parties[turn % 2], turn / 2 + 1);
    if (good)
        good = race(probe, parties, append_the_rest);
    for (size_t i = 0; good && i < 2; i++)
        good = probe_succeeded(probe, parties[i].side, "append to", parties[i].result);
    return close_parties(probe, parties) && good && expect_records(probe, probe->writer, parties) &&
           expect_records(probe, probe->reader, parties);
}

/* Never waits, so that a lock which is never given up cannot hang the run. `type` is F_RDLCK,
 * F_WRLCK or F_UNLCK. Returns 1 if granted, 0 if another has it, or a negative errno. */
static int try_lock(const struct party *party, short type, off_t start)
{
    struct flock range = {
        .l_type = type, .l_whence = SEEK_SET, .l_start = start, .l_len = LOCKED_BYTES};
    int operation = type == F_WRLCK ? LOCK_EX : LOCK_SH;
    int result = party->api == LOCK_BY_RANGE
                     ? fcntl(party->fd, F_OFD_SETLK, &range)
                     : flock(party->fd, type == F_UNLCK ? LOCK_UN : operation | LOCK_NB);

    if (result == 0)
        return 1;
    return errno == EAGAIN || errno == EACCES ? 0 : -errno;
}

static int got_exclusive_lock(const void *party)
{
    return try_lock(party, F_WRLCK, 0);
}

/* `otherwise` describes the fault if the answer is not the expected one. */
static bool expect_lock(struct probe *probe, const struct party *party, short type, off_t start,
                        bool granted, const char *otherwise)
{
    int result = try_lock(party, type, start);

    if (result < 0)
        return probe_succeeded(probe, party->side, "lock", result);
    return result == granted || probe_fault(probe, party->side, "lock", otherwise);
}

static bool unlock(struct probe *probe, const struct party *party, off_t start)
{
    return expect_lock(probe, party, F_UNLCK, start, true, "an unlock was refused");
}

static bool await_lock(struct probe *probe, const struct party *party, const char *otherwise)
{
    int result = probe_await(probe, probe->patience, got_exclusive_lock, party);

    return probe_awaited(probe, party->side, result, "lock", otherwise);
}

/* Leaves the first party with the lock. */
static bool check_exclusion(struct probe *probe, const struct party *holder,
                            const struct party *other)
{
    if (!expect_lock(probe, holder, F_WRLCK, 0, true, "a lock on a new file was refused") ||
        !expect_lock(probe, other, F_WRLCK, 0, false, "both sides hold an exclusive lock") ||
        !expect_lock(probe, other, F_RDLCK, 0, false,
                     "a shared lock was granted beside an exclusive one"))
        return false;
    if (other->api == LOCK_BY_FLOCK)
        return true;
    return expect_lock(probe, other, F_WRLCK, LOCKED_BYTES - 1, false,
                       "both sides hold a lock on one byte") &&
           expect_lock(probe, other, F_WRLCK, LOCKED_BYTES, true,
                       "a lock on the next range was refused") &&
           unlock(probe, other, LOCKED_BYTES);
}

/* Leaves neither with a lock. */
static bool check_handover(struct probe *probe, const struct party *holder,
                           const struct party *next)
{
    if (!probe_read_from(probe, next->side, next->fd))
        return false;
    const uint8_t *data = probe_renew(probe, 0, LOCKED_BYTES);
    return probe_succeeded(probe, holder->side, "write",
                           whole_write(holder->fd, data, LOCKED_BYTES, 0)) &&
           unlock(probe, holder, 0) &&
           await_lock(probe, next, "the lock is still held, though unlocked elsewhere,") &&
           probe_read_from(probe, next->side, next->fd) &&
           probe_compare(probe, next->side, NULL, "a write under the lock elsewhere") &&
           unlock(probe, next, 0);
}

static int got_shared_lock(const void *party)
{
    return try_lock(party, F_RDLCK, 0);
}

/* Leaves neither with a lock. */
static bool check_shared_locks(struct probe *probe, const struct party *one,
                               const struct party *other)
{
    int result = probe_await(probe, probe->patience, got_shared_lock, one);

    return probe_awaited(probe, one->side, result, "lock",
                         "the lock is still held, though unlocked elsewhere,") &&
           expect_lock(probe, other, F_RDLCK, 0, true, "a second shared lock was refused") &&
           unlock(probe, other, 0) &&
           expect_lock(probe, other, F_WRLCK, 0, false,
                       "an exclusive lock was granted beside a shared one") &&
           unlock(probe, one, 0);
}

static int increment(const struct party *party)
{
    uint64_t counter = 0;
    size_t length = sizeof counter;
    int error = probe_await(party->probe, party->probe->patience, got_exclusive_lock, party);

    if (error)
        return error;
    error = whole_read(party->fd, (uint8_t *)&counter, &length);
    counter++;
    if (!error)
        error = whole_write(party->fd, (const uint8_t *)&counter, sizeof counter, 0);
    int unlocked = try_lock(party, F_UNLCK, 0);
    return error ? error : MIN(unlocked, 0);
}

static void *keep_incrementing(void *argument)
{
    struct party *party = argument;

    for (unsigned i = 0; i < INCREMENTS && !party->result; i++)
        party->result = increment(party);
    return NULL;
}

/* Both count up the file's first 8 bytes at the same time. Then one closes with the lock held. */
static bool check_contention(struct probe *probe, struct party parties[2])
{
    uint64_t counter;

    probe_remember(probe);
    memcpy(&counter, probe->expected.data, sizeof counter);
    counter += 2 * INCREMENTS;
    memcpy(probe->expected.data, &counter, sizeof counter);
    if (!race(probe, parties, keep_incrementing))
        return false;
    for (size_t i = 0; i < 2; i++) {
        if (!probe_awaited(probe, parties[i].side, parties[i].result, "lock",
                           "a contended lock is still held"))
            return false;
    }
    return await_lock(probe, &parties[0], "a contended lock is still held") &&
           close_party(probe, &parties[0]) &&
           await_lock(probe, &parties[1], "the lock is still held, though closed elsewhere,") &&
           probe_read_from(probe, parties[1].side, parties[1].fd) &&
           probe_compare(probe, parties[1].side, "lost_update",
                         "both sides counted up under the lock");
}

static bool check_lock(struct probe *probe, enum lock_api api)
{
    struct party parties[2];

    if (!probe_start_file(probe, LOCKED_BYTES))
        return false;
    bool good = open_parties(probe, parties, O_RDWR, api) &&
                check_exclusion(probe, &parties[0], &parties[1]) &&
                check_handover(probe, &parties[0], &parties[1]) &&
                check_shared_locks(probe, &parties[0], &parties[1]) &&
                check_contention(probe, parties);
    return close_parties(probe, parties) && good;
}

bool check_range_lock(struct probe *probe)
{
    return check_lock(probe, LOCK_BY_RANGE);
}

bool check_flock(struct probe *probe)
{
    return check_lock(probe, LOCK_BY_FLOCK);
}
