/* Plays a Linux guest whose processes each repeat one operation on a vhost-user-fs back end. Prints
 * how many operations were done, the seconds that took, and the CPU seconds of the given PIDs.
 *
 * The export must hold "data" of SPAN bytes, or SMALL_FILES files "small-N" of one page. Each page
 * that is read must begin with its offset plus 1, and so does each that is written. Any error,
 * short count or wrong page is fatal. */
#include "common/log.h"
#include "common/value.h"
#include "t/bench/ring/driver.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define SPAN (64 * MIB)

enum {
    QUEUE_SIZE = 1024,
    MOST_STEPS = 6,
    SMALL_FILES = 8192,
    TIMEOUT_MS = 30000,
    BLOCK_STRIDE = 7919, /* odd, so that direct I/O visits every block before it repeats one */
};

struct workload {
    const char *name;
    enum {
        ON_SMALL_FILES,   /* each LOOKUP is of the next */
        ON_EXPIRED_NAMES, /* likewise, but once through, when the guest's entries have expired */
        ON_DATA,          /* all processes share it, and keep it open */
    } files;
    int open_flags; /* with O_DIRECT the offsets jump about; else they follow each other */
    uint32_t steps[MOST_STEPS + 1]; /* the opcodes of one operation, ended by 0 */
};

/* Linux looks a name up only if it has evicted the inode or the entry has expired. The READ after
 * an OPEN is sent even with FOPEN_KEEP_CACHE, as if the page had been evicted. */
static const struct workload workloads[] = {
    {"getattr", ON_SMALL_FILES, 0, {FUSE_GETATTR}},
    {"lookup", ON_SMALL_FILES, 0, {FUSE_LOOKUP, FUSE_FORGET}},
    {"revalidate", ON_EXPIRED_NAMES, 0, {FUSE_LOOKUP}},
    {"open", ON_SMALL_FILES, O_RDONLY, {FUSE_OPEN, FUSE_READ, FUSE_FLUSH, FUSE_RELEASE}},
    {"cold-open",
     ON_SMALL_FILES,
     O_RDONLY,
     {FUSE_LOOKUP, FUSE_OPEN, FUSE_READ, FUSE_FLUSH, FUSE_RELEASE, FUSE_FORGET}},
    {"read", ON_DATA, O_RDONLY | O_DIRECT, {FUSE_READ}},
    {"write", ON_DATA, O_WRONLY | O_DIRECT, {FUSE_GETXATTR, FUSE_WRITE}},
    {"buffered-read", ON_DATA, O_RDONLY, {FUSE_READ}},
    {"buffered-write", ON_DATA, O_WRONLY, {FUSE_GETXATTR, FUSE_WRITE}},
};

/* A process of the guest, which has one request in flight at a time. */
struct process {
    uint16_t head;
    struct driver_slot *slot;
    unsigned step;
    char name[16];
    uint64_t node, offset;
    struct fuse_open_out file;
};

struct load {
    const struct workload *workload;
    uint32_t size;
    uint64_t depth, milliseconds;
    char *const *pids;

    struct vmm vmm;
    uint64_t unique, blocks;
    uint32_t uid, gid, init_flags;
    unsigned lookups;
    bool is_forgetting[QUEUE_SIZE]; /* by descriptor of the high-priority queue */
    uint64_t missing_opcodes;       /* a bit for each that got ENOSYS */
    struct process processes[QUEUE_SIZE];
};

static _Noreturn void die(const char *what, int error)
{
    log_line("%s: %s", what, strerror(-error));
    _exit(EXIT_FAILURE);
}

static uint64_t *stamp_of(const struct load *load, const struct process *process, uint32_t at)
{
    return vmm_at(&load->vmm,
                  driver_page(&load->vmm, REQUEST_QUEUE, process->head, at / DRIVER_PAGE_SIZE));
}

static uint64_t next_offset(struct load *load)
{
    uint64_t stride = load->workload->open_flags & O_DIRECT ? BLOCK_STRIDE : 1;

    if (load->workload->files != ON_DATA)
        return 0;
    return load->blocks++ * stride % (SPAN / load->size) * load->size;
}

#define ARGUMENT(member, ...)                                                                      \
    (in.member = (__typeof__(in.member)){__VA_ARGS__}, request.argument_size = sizeof in.member)

static void post(struct load *load, struct process *process, uint32_t opcode)
{
    static const char capability[] = "security.capability";
    uint32_t flags = (uint32_t)load->workload->open_flags;
    union {
        struct fuse_init_in init;
        struct fuse_getattr_in getattr;
        struct fuse_open_in open;
        struct fuse_read_in io; /* struct fuse_write_in is the same */
        struct fuse_flush_in flush;
        struct fuse_release_in release;
        struct {
            struct fuse_getxattr_in fixed;
            char name[sizeof capability];
        } getxattr;
    } in;
    struct driver_request request = {.unique = load->unique += 2,
                                     .node = process->node,
                                     .opcode = opcode,
                                     .uid = load->uid,
                                     .gid = load->gid,
                                     .pid = 100U + process->head,
                                     .arguments = &in};

    if (opcode == FUSE_INIT) {
        ARGUMENT(init, 7, 37, 128 * KIB, .flags = DRIVER_INIT_FLAGS);
        request.result_size = sizeof(struct fuse_init_out);
    } else if (opcode == FUSE_LOOKUP) {
        snprintf(process->name, sizeof process->name,
                 load->workload->files == ON_DATA ? "data" : "small-%u",
                 load->lookups++ % SMALL_FILES);
        request.node = FUSE_ROOT_ID;
        request.arguments = process->name;
        request.argument_size = (uint32_t)strlen(process->name) + 1;
        request.result_size = sizeof(struct fuse_entry_out);
    } else if (opcode == FUSE_GETATTR) {
        ARGUMENT(getattr, 0);
        request.result_size = sizeof(struct fuse_attr_out);
    } else if (opcode == FUSE_OPEN) {
        ARGUMENT(open, .flags = flags);
        request.result_size = sizeof(struct fuse_open_out);
    } else if (opcode == FUSE_GETXATTR) {
        ARGUMENT(getxattr, .fixed.size = 0);
        memcpy(in.getxattr.name, capability, sizeof capability);
        request.result_size = sizeof(struct fuse_getxattr_out);
    } else if (opcode == FUSE_READ || opcode == FUSE_WRITE) {
        process->offset = next_offset(load);
        ARGUMENT(io, process->file.fh, process->offset, load->size, .flags = flags);
        for (uint32_t at = 0; at < load->size; at += DRIVER_PAGE_SIZE)
            *stamp_of(load, process, at) = opcode == FUSE_WRITE ? process->offset + at + 1 : 0;
        *(opcode == FUSE_READ ? &request.reply_data_size : &request.data_size) = load->size;
        request.result_size = opcode == FUSE_WRITE ? sizeof(struct fuse_write_out) : 0;
    } else if (opcode == FUSE_FLUSH) {
        ARGUMENT(flush, process->file.fh, .lock_owner = request.pid);
    } else {
        ARGUMENT(release, process->file.fh, .flags = flags);
    }
    process->slot = driver_lay_out(&load->vmm, REQUEST_QUEUE, process->head, &request);
    queue_post(&load->vmm.queues[REQUEST_QUEUE], process->head);
    queue_publish(&load->vmm.queues[REQUEST_QUEUE]);
}

static bool has_its_pages(const struct load *load, const struct process *process)
{
    for (uint32_t at = 0; at < load->size; at += DRIVER_PAGE_SIZE) {
        if (*stamp_of(load, process, at) != process->offset + at + 1)
            return false;
    }
    return true;
}

/* Notes what a successful reply says, and returns whether that is right. */
static bool take_results(struct load *load, struct process *process, size_t size)
{
    const void *results = process->slot->results;
    const struct fuse_entry_out *entry = results;
    const struct fuse_attr_out *attributes = results;
    const struct fuse_write_out *written = results;
    const struct fuse_init_out *init = results;
    uint64_t file_size = load->workload->files == ON_DATA ? SPAN : DRIVER_PAGE_SIZE;

    switch (process->slot->in.opcode) {
    case FUSE_INIT:
        load->init_flags = init->flags;
        return MIN(init->max_write, (uint32_t)init->max_pages * DRIVER_PAGE_SIZE) >= load->size;
    case FUSE_LOOKUP:
        process->node = entry->nodeid;
        return size == sizeof *entry && entry->nodeid != 0 && entry->attr.size == file_size;
    case FUSE_GETATTR:
        return size == sizeof *attributes && attributes->attr.size == file_size;
    case FUSE_OPEN:
        memcpy(&process->file, results, sizeof process->file);
        return size == sizeof process->file;
    case FUSE_READ:
        return size == load->size && has_its_pages(load, process);
    case FUSE_WRITE:
        return size == sizeof *written && written->size == load->size;
    default:
        return size == 0;
    }
}

/* Waits for a reply, checks it, and returns its process. */
static struct process *take_reply(struct load *load)
{
    struct vring_used_elem used;

    if (!queue_take(&load->vmm.queues[REQUEST_QUEUE], &used, TIMEOUT_MS))
        die("waiting for a reply", -ETIMEDOUT);
    if (used.id >= load->depth)
        die("a used entry", -ERANGE);
    struct process *process = &load->processes[used.id];
    const struct fuse_out_header *out = &process->slot->out;
    uint32_t opcode = process->slot->in.opcode;

    if (out->unique != process->slot->in.unique || out->len != used.len)
        die("a reply's header", -EPROTO);
    if (out->error == -ENOSYS && (opcode == FUSE_FLUSH || opcode == FUSE_GETXATTR)) {
        load->missing_opcodes |= UINT64_C(1) << opcode;
    } else if (out->error) {
        if (out->error != -ENODATA || opcode != FUSE_GETXATTR)
            die(process->name, out->error);
    } else if (!take_results(load, process, out->len - sizeof *out)) {
        log_line("%s: the reply to opcode %" PRIu32 " is short or wrong", process->name, opcode);
        _exit(EXIT_FAILURE);
    }
    return process;
}

/* Whether Linux would send this, after what the back end has told it. */
static bool is_sent(const struct load *load, const struct process *process, uint32_t opcode)
{
    if (load->missing_opcodes & UINT64_C(1) << opcode)
        return false;
    if (opcode == FUSE_FLUSH)
        return !(process->file.open_flags & FOPEN_NOFLUSH);
    if (opcode == FUSE_GETXATTR) /* file_remove_privs() asks before each write */
        return !(process->file.open_flags & FOPEN_DIRECT_IO) &&
               !(load->init_flags & FUSE_HANDLE_KILLPRIV_V2);
    return true;
}

static void call(struct load *load, struct process *process, uint32_t opcode)
{
    if (!is_sent(load, process, opcode))
        return;
    post(load, process, opcode);
    take_reply(load);
}

/* Nobody waits for a FORGET, unless the descriptor that it needs is still in use. */
static void forget(struct load *load, uint64_t node)
{
    struct queue *queue = &load->vmm.queues[HIGH_PRIORITY_QUEUE];
    uint16_t head = queue->posted % QUEUE_SIZE;
    struct fuse_forget_in in = {.nlookup = 1};
    struct vring_used_elem used;

    while (load->is_forgetting[head]) {
        if (!queue_take(queue, &used, TIMEOUT_MS))
            die("waiting for a FORGET", -ETIMEDOUT);
        load->is_forgetting[used.id % QUEUE_SIZE] = false;
    }
    load->is_forgetting[head] = true;
    driver_lay_out(&load->vmm, HIGH_PRIORITY_QUEUE, head,
                   &(struct driver_request){load->unique += 2, node, FUSE_FORGET, .arguments = &in,
                                            .argument_size = sizeof in});
    queue_post(queue, head);
    queue_publish(queue);
}

/* Posts the next request of the process's operation. Returns false if that is complete. */
static bool advance(struct load *load, struct process *process)
{
    for (uint32_t opcode; (opcode = load->workload->steps[process->step]) != 0;) {
        process->step++;
        if (opcode == FUSE_FORGET) {
            forget(load, process->node);
        } else if (is_sent(load, process, opcode)) {
            post(load, process, opcode);
            return true;
        }
    }
    process->step = 0;
    return false;
}

/* Returns the number of operations. Closing the files counts, since writes may be deferred. */
static uint64_t run(struct load *load, uint64_t nanoseconds)
{
    uint64_t end = clock_now() + nanoseconds;
    bool is_one_pass = load->workload->files == ON_EXPIRED_NAMES;
    uint64_t operations = 0;

    for (size_t i = 0; i < load->depth; i++)
        advance(load, &load->processes[i]);
    for (uint64_t busy = load->depth; busy > 0;) {
        struct process *process = take_reply(load);
        if (advance(load, process))
            continue;
        operations++;
        if (is_one_pass ? operations + load->depth <= SMALL_FILES : clock_now() < end)
            advance(load, process);
        else
            busy--;
    }
    if (load->workload->files == ON_DATA)
        call(load, &load->processes[0], FUSE_FLUSH);
    return operations;
}

static double cpu_seconds(char *const *pids)
{
    double total = 0;

    for (; *pids; pids++) {
        clockid_t clock;
        struct timespec used;
        if (clock_getcpuclockid((pid_t)strtol(*pids, NULL, 10), &clock) != 0 ||
            clock_gettime(clock, &used) != 0)
            die(*pids, -ESRCH);
        total += (double)used.tv_sec + (double)used.tv_nsec / (double)SECOND;
    }
    return total;
}

static void boot(struct load *load, const char *path)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int fd = socket(AF_UNIX, SOCK_STREAM, 0);

    snprintf(address.sun_path, sizeof address.sun_path, "%s", path);
    if (fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof address) != 0)
        die(path, -errno);
    int error = vmm_open(&load->vmm, fd, QUEUE_SIZE);
    if (!error)
        error = vmm_boot(&load->vmm);
    if (error)
        die("setting the device up", error);
    load->uid = geteuid();
    load->gid = getegid();
    call(load, &load->processes[0], FUSE_INIT);
    for (unsigned i = 0; i < load->depth; i++) {
        struct process *process = &load->processes[i];
        process->head = (uint16_t)i;
        call(load, process, FUSE_LOOKUP);
        if (load->workload->files == ON_DATA && i == 0)
            call(load, process, FUSE_OPEN);
        process->file = load->processes[0].file;
    }
}

static bool parse(struct load *load, char *const word[])
{
    uint64_t size;

    for (size_t i = 0; i < ARRAY_LENGTH(workloads); i++) {
        if (strcmp(word[0], workloads[i].name) == 0)
            load->workload = &workloads[i];
    }
    if (value_parse_number(word[1], MIB, &size) != 0 ||
        value_parse_number(word[2], QUEUE_SIZE, &load->depth) != 0 ||
        value_parse_number(word[3], UINT32_MAX, &load->milliseconds) != 0)
        return false;
    load->size = (uint32_t)size;
    load->pids = word + 4;
    return load->workload && load->depth > 0 && size > 0 && size % DRIVER_PAGE_SIZE == 0;
}

int main(int argc, char *argv[])
{
    static struct load load;

    if (argc < 6 || !parse(&load, argv + 2)) {
        log_line("usage: load SOCKET WORKLOAD BYTES DEPTH MILLISECONDS [PID]...");
        return EXIT_USAGE;
    }
    boot(&load, argv[1]);
    /* Untimed, so that the back end has faulted the guest's pages in. */
    run(&load, load.milliseconds * MILLISECOND / 5);
    if (load.workload->files == ON_EXPIRED_NAMES)
        sleep(1);

    double cpu_before = cpu_seconds(load.pids);
    uint64_t start = clock_now();
    uint64_t operations = run(&load, load.milliseconds * MILLISECOND);
    double seconds = (double)(clock_now() - start) / (double)SECOND;
    printf("%" PRIu64 " %f %f\n", operations, seconds, cpu_seconds(load.pids) - cpu_before);
    vmm_close(&load.vmm);
    return EXIT_SUCCESS;
}
