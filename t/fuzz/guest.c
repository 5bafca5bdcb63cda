#include "t/fuzz/guest.h"

#include "client/notify/command.h"
#include "t/bench/ring/driver.h"
#include "t/fuzz/fuzz.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define SEPARATOR "\n--\n"

enum {
    QUEUE_SIZE = 16,
    MOST_IDS = 32,
    OWED_MS = 30000, /* for a reply that must come */
    HOPED_MS = 3,    /* for one that may rightly not */
};

/* How far the guest has strayed, and so how much can still be asked of the device. */
enum conduct {
    RINGS_SOUND,   /* every request must get a well-formed reply */
    RINGS_DAMAGED, /* the device must serve again after a reset */
    VMM_DAMAGED,   /* it may also hang up */
};

struct ids {
    size_t count;
    uint64_t values[MOST_IDS];
};

struct pending {
    bool is_posted;
    bool may_wait; /* for a lock or an event that never comes */
    struct driver_request request;
};

struct guest {
    struct vmm vmm;
    struct guest_host host;
    enum conduct conduct;
    bool seems_dead; /* a damaged ring has not answered, so waiting again would waste time */
    struct ids nodes, files;
    uint64_t token; /* the replay agent's */
    uint64_t unique;
    unsigned queue; /* of the last request */
    uint16_t head;
    struct pending pending[QUEUE_COUNT][QUEUE_SIZE];
};

static void stray(struct guest *guest, enum conduct conduct)
{
    guest->conduct = MAX(guest->conduct, conduct);
}

static void check_control(const struct guest *guest, int result)
{
    FUZZ_REQUIRE(result >= 0 || guest->conduct == VMM_DAMAGED);
}

static void note_id(struct ids *ids, const uint8_t *id)
{
    if (ids->count < MOST_IDS)
        memcpy(&ids->values[ids->count++], id, sizeof ids->values[0]);
}

static void note_ids(struct guest *guest, uint32_t opcode, const uint8_t *results)
{
    bool creates = opcode == FUSE_CREATE || opcode == FUSE_TMPFILE;

    if (creates || opcode == FUSE_LOOKUP || opcode == FUSE_MKDIR || opcode == FUSE_MKNOD ||
        opcode == FUSE_SYMLINK || opcode == FUSE_LINK)
        note_id(&guest->nodes, results);
    if (creates || opcode == FUSE_OPEN || opcode == FUSE_OPENDIR)
        note_id(&guest->files, results + (creates ? sizeof(struct fuse_entry_out) : 0));
    if (opcode == FUSE_IOCTL)
        memcpy(&guest->token, results + sizeof(struct fuse_ioctl_out), sizeof guest->token);
}

static void check_reply(struct guest *guest, unsigned queue, struct vring_used_elem used)
{
    FUZZ_REQUIRE(used.id < QUEUE_SIZE && guest->pending[queue][used.id].is_posted);
    const struct driver_request *request = &guest->pending[queue][used.id].request;
    const struct driver_slot *slot =
        vmm_at(&guest->vmm, vmm_slot(&guest->vmm, queue, (uint16_t)used.id));

    FUZZ_REQUIRE(slot->in.unique == request->unique && slot->in.opcode == request->opcode);
    if (queue == HIGH_PRIORITY_QUEUE || request->opcode == FUSE_FORGET ||
        request->opcode == FUSE_BATCH_FORGET || request->opcode == FUSE_INTERRUPT) {
        FUZZ_REQUIRE(used.len <= (queue == HIGH_PRIORITY_QUEUE ? 0 : sizeof slot->out));
        return;
    }
    FUZZ_REQUIRE(slot->out.unique == request->unique && slot->out.len == used.len);
    FUZZ_REQUIRE(used.len >= sizeof slot->out &&
                 used.len - sizeof slot->out <= request->result_size + request->reply_data_size);
    FUZZ_REQUIRE(slot->out.error <= 0 && slot->out.error >= -EHWPOISON);
    FUZZ_REQUIRE(slot->out.error == 0 || used.len == sizeof slot->out);
    FUZZ_REQUIRE(request->result_size == DRIVER_MAX_ARGUMENTS ||
                 slot->results[request->result_size] == 0);
    if (slot->out.error == 0)
        note_ids(guest, request->opcode, slot->results);
}

/* Takes replies until that request has its own. */
static void await_reply(struct guest *guest, unsigned queue, uint16_t head)
{
    const struct pending *awaited = &guest->pending[queue][head];
    bool is_owed = guest->conduct == RINGS_SOUND && !awaited->may_wait;
    int hoped_ms = guest->seems_dead ? 0 : HOPED_MS;
    struct vring_used_elem used;

    for (unsigned taken = 0; awaited->is_posted && taken < QUEUE_SIZE; taken++) {
        if (!queue_take(&guest->vmm.queues[queue], &used, is_owed ? OWED_MS : hoped_ms)) {
            guest->seems_dead = guest->conduct != RINGS_SOUND;
            break;
        }
        if (guest->conduct == RINGS_SOUND)
            check_reply(guest, queue, used);
        guest->pending[queue][used.id % QUEUE_SIZE].is_posted = false;
    }
    FUZZ_REQUIRE(!is_owed || !awaited->is_posted);
}

static void post(struct guest *guest, uint8_t flags)
{
    struct pending *pending = &guest->pending[guest->queue][guest->head];

    pending->is_posted = true;
    queue_post(&guest->vmm.queues[guest->queue], guest->head);
    queue_publish(&guest->vmm.queues[guest->queue]);
    if (!(flags & FLAG_PIPELINED))
        await_reply(guest, guest->queue, guest->head);
}

static void fill_in_ids(const struct guest *guest, uint8_t *arguments, size_t size)
{
    for (size_t at = 0; at + 8 <= size; at += 8) {
        uint8_t index = arguments[at + 4] % MOST_IDS;
        if (memcmp(arguments + at, "node", 4) == 0)
            memcpy(arguments + at, &guest->nodes.values[index], 8);
        else if (memcmp(arguments + at, "file", 4) == 0)
            memcpy(arguments + at, &guest->files.values[index], 8);
        else if (memcmp(arguments + at, "tokn", 4) == 0)
            memcpy(arguments + at, &guest->token, 8);
    }
}

static bool may_wait(uint8_t opcode, const uint8_t *arguments, size_t size)
{
    size_t at = sizeof(struct fuse_ioctl_in) + offsetof(struct replay_command, flags);

    if (opcode == FUSE_IOCTL)
        return size > at && arguments[at] & REPLAY_MAY_WAIT;
    return opcode == FUSE_SETLKW;
}

static void request(struct guest *guest, struct record record, const void *bytes, size_t size)
{
    uint8_t arguments[DRIVER_MAX_ARGUMENTS] = {0};
    unsigned queue = record.flags & FLAG_HIGH_PRIORITY ? HIGH_PRIORITY_QUEUE : REQUEST_QUEUE;
    uint16_t head = (uint16_t)(++guest->unique % QUEUE_SIZE);
    struct pending *pending = &guest->pending[queue][head];
    uint32_t user = record.flags & FLAG_OTHER_USER ? 1000 : 0;

    await_reply(guest, queue, head);
    if (pending->is_posted)
        stray(guest, RINGS_DAMAGED);
    size = MIN(size, sizeof arguments);
    fill_in_ids(guest, memcpy(arguments, bytes, size), size);
    if (record.flags & FLAG_PADDED)
        size = sizeof(struct fuse_ioctl_in) + sizeof(struct replay_command);
    pending->may_wait = may_wait(record.code, arguments, size);
    pending->request = (struct driver_request){
        .unique = guest->unique,
        .node = guest->nodes.values[record.node % MOST_IDS],
        .opcode = record.code,
        .uid = user,
        .gid = record.flags & FLAG_AGENT ? REPLAY_GID : user,
        .pid = 1 + user,
        .arguments = arguments,
        .argument_size = (uint32_t)size,
        .result_size = MIN(record.result_size, DRIVER_MAX_ARGUMENTS),
        .data_size = record.flags & FLAG_SENDS_PAGES ? record.size * 16U : 0,
        .reply_data_size = record.flags & FLAG_SENDS_PAGES ? 0 : record.size * 16U,
    };
    struct driver_slot *slot = driver_lay_out(&guest->vmm, queue, head, &pending->request);
    memset(slot->results, 0, sizeof slot->results);
    pending->request.arguments = NULL;
    guest->queue = queue;
    guest->head = head;
    if (!(record.flags & FLAG_HELD))
        post(guest, record.flags);
}

/* Sends a request that must succeed. */
static void insist(struct guest *guest, uint8_t opcode, const void *arguments, size_t size)
{
    request(guest, (struct record){.code = opcode, .result_size = 256}, arguments, size);
    const struct driver_slot *slot =
        vmm_at(&guest->vmm, vmm_slot(&guest->vmm, guest->queue, guest->head));
    FUZZ_REQUIRE(slot->out.error == 0 || guest->conduct != RINGS_SOUND);
}

static void mount_anew(struct guest *guest)
{
    struct fuse_init_in init = {7, 37, 128 * KIB, .flags = DRIVER_INIT_FLAGS};

    insist(guest, FUSE_INIT, &init, sizeof init);
}

static void reboot(struct guest *guest)
{
    struct vmm *vmm = &guest->vmm;

    check_control(guest,
                  vmm_share(vmm, &(struct vmm_region){VMM_MEMORY_START, vmm->memory_size}, 1));
    check_control(guest, vmm_reset(vmm));
    memset(guest->pending, 0, sizeof guest->pending);
    guest->seems_dead = false;
    if (guest->conduct == RINGS_DAMAGED)
        guest->conduct = RINGS_SOUND;
}

static void pause_and_resume(struct guest *guest)
{
    int bases[QUEUE_COUNT];

    for (unsigned i = 0; i < QUEUE_COUNT; i++) {
        bases[i] = vmm_stop_queue(&guest->vmm, i);
        check_control(guest, bases[i]);
    }
    for (unsigned i = 0; i < QUEUE_COUNT; i++)
        check_control(guest, vmm_start_queue(&guest->vmm, i, (uint16_t)bases[i]));
}

/* Where in the memory a record's area and offset lie. There is always a page after that. */
static uint64_t locate(const struct guest *guest, struct record record)
{
    const struct vmm *vmm = &guest->vmm;
    const struct vring *ring = &vmm->queues[guest->queue].ring;
    const struct driver_slot *slot = vmm_at(vmm, vmm_slot(vmm, guest->queue, guest->head));
    const void *const areas[AREA_COUNT] = {
        [AREA_DESCRIPTOR] = &ring->desc[guest->head],
        [AREA_TABLE] = slot->table,
        [AREA_HEADER] = &slot->in,
        [AREA_ARGUMENTS] = slot->arguments,
        [AREA_PAGE] = vmm_at(vmm, driver_page(vmm, guest->queue, guest->head, 0)),
        [AREA_AVAIL] = ring->avail,
        [AREA_USED] = ring->used,
    };

    return VMM_MEMORY_START + record.size % DRIVER_PAGE_SIZE +
           (uint64_t)((const uint8_t *)areas[record.code % AREA_COUNT] - vmm->memory);
}

static void split_memory(struct guest *guest, struct record record)
{
    uint64_t cut = locate(guest, record);
    uint64_t resumes = cut + record.result_size;
    struct vmm_region regions[] = {
        {VMM_MEMORY_START, cut - VMM_MEMORY_START},
        {resumes, VMM_MEMORY_START + guest->vmm.memory_size - resumes},
    };

    if (cut % DRIVER_PAGE_SIZE != 0 || resumes % DRIVER_PAGE_SIZE != 0 ||
        cut < vmm_slot(&guest->vmm, 0, 0))
        stray(guest, VMM_DAMAGED);
    else if (resumes != cut)
        stray(guest, RINGS_DAMAGED);
    check_control(guest, vmm_share(&guest->vmm, regions, ARRAY_LENGTH(regions)));
}

static void send_message(struct guest *guest, struct record record, const void *body, size_t size)
{
    int kick = guest->vmm.queues[REQUEST_QUEUE].kick;

    stray(guest, VMM_DAMAGED);
    vmm_send(&guest->vmm,
             &(struct vmm_message){record.code, body, MIN(size, DRIVER_PAGE_SIZE),
                                   record.flags & FLAG_KICK ? kick : guest->vmm.memory_fd,
                                   record.node % (VMM_MAX_REGIONS + 1U)});
}

/* The guest may have put anything under these names, so any of this may fail. */
static void act_as_host(struct guest_host host, struct record record)
{
    static const char *const names[] = {"f", "g", "d", "e"};
    const char *name = names[record.node % ARRAY_LENGTH(names)];
    int fd = -1;

    switch (record.code % HOST_EVENT_COUNT) {
    case HOST_UNLINKS:
        unlinkat(host.export, "f", 0);
        break;
    case HOST_EXCHANGES:
        renameat2(host.export, "f", host.export, "d", RENAME_EXCHANGE);
        break;
    case HOST_RESIZES:
        fd = openat(host.export, "f", O_WRONLY | O_CREAT | O_NOFOLLOW | O_NONBLOCK, 0666);
        (void)!ftruncate(fd, record.size);
        break;
    case HOST_INVERTS:
        fd = openat(host.export, "d", O_PATH | O_DIRECTORY | O_NOFOLLOW);
        renameat(fd, "e", host.export, "e");
        close(fd);
        fd = openat(host.export, "e", O_PATH | O_DIRECTORY | O_NOFOLLOW);
        renameat(host.export, "d", fd, "d");
        break;
    case HOST_MOVES:
        renameat(host.export, name, host.export, names[record.size % ARRAY_LENGTH(names)]);
        break;
    case HOST_MAKES_DIRECTORY:
        mkdirat(host.export, name, 0777);
        break;
    case HOST_REMOVES_DIRECTORY:
        unlinkat(host.export, name, AT_REMOVEDIR);
        break;
    default:
        host.cut_connection();
    }
    close(fd);
}

static void act(struct guest *guest, struct record record, const uint8_t *bytes, size_t size)
{
    switch (record.action % ACTION_COUNT) {
    case ACTION_REQUEST:
        request(guest, record, bytes, size);
        break;
    case ACTION_POST:
        stray(guest, RINGS_DAMAGED);
        post(guest, record.flags);
        break;
    case ACTION_SCRIBBLE:
        stray(guest, RINGS_DAMAGED);
        memcpy(vmm_at(&guest->vmm, locate(guest, record)), bytes, MIN(size, DRIVER_PAGE_SIZE));
        break;
    case ACTION_PAUSE:
        pause_and_resume(guest);
        break;
    case ACTION_REBOOT:
        reboot(guest);
        if (!(record.flags & FLAG_HELD))
            mount_anew(guest);
        break;
    case ACTION_SPLIT:
        split_memory(guest, record);
        break;
    case ACTION_MESSAGE:
        send_message(guest, record, bytes, size);
        break;
    default:
        act_as_host(guest->host, record);
    }
}

void guest_play(int socket, struct guest_host host, const uint8_t *input, size_t size)
{
    struct guest guest = {.host = host, .nodes = {1, {FUSE_ROOT_ID}}};
    struct record record;

    REQUIRE_ZERO(vmm_open(&guest.vmm, socket, QUEUE_SIZE));
    REQUIRE_ZERO(vmm_boot(&guest.vmm));
    mount_anew(&guest);
    for (size_t at = 0, length; at < size; at += length + strlen(SEPARATOR)) {
        const uint8_t *end = memmem(input + at, size - at, SEPARATOR, strlen(SEPARATOR));
        length = end ? (size_t)(end - input) - at : size - at;
        if (length >= sizeof record) {
            memcpy(&record, input + at, sizeof record);
            act(&guest, record, input + at + sizeof record, length - sizeof record);
        }
    }
    /* Half of the inputs hang up with whatever is in flight. */
    if (guest.conduct != VMM_DAMAGED && size % 2 == 0) {
        reboot(&guest);
        mount_anew(&guest);
        insist(&guest, FUSE_STATFS, "", 0);
    }
    vmm_close(&guest.vmm);
}
