#include "t/fuzz/world.h"

#include "common/base.h"

#include <dirent.h>
#include <fcntl.h>
#include <sched.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

struct world {
    char path[32];
    size_t protected_count;
    struct {
        const char *name;
        struct timespec changed;
    } protected_files[8];
};

static struct world *the_world(void)
{
    static struct world world = {.path = "/tmp/ninepin-fuzz-XXXXXX"};

    return &world;
}

const char *world_path(void)
{
    return the_world()->path;
}

static void put(int directory, const char *name, const char *text)
{
    int fd = openat(directory, name, O_WRONLY | O_CREAT, 0666);

    FUZZ_REQUIRE(fd >= 0 && write(fd, text, strlen(text)) > 0);
    close(fd);
}

// NOLINTNEXTLINE(misc-no-recursion): no deeper than an input is long
static void empty(int parent, const char *name)
{
    int fd = openat(parent, name, O_RDONLY | O_DIRECTORY);
    FUZZ_REQUIRE(fd >= 0);
    DIR *directory = fdopendir(fd);

    FUZZ_REQUIRE(directory);
    for (const struct dirent *entry; (entry = readdir(directory));) {
        if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0)
            continue;
        if (entry->d_type == DT_DIR)
            empty(fd, entry->d_name);
        REQUIRE_ZERO(unlinkat(fd, entry->d_name, entry->d_type == DT_DIR ? AT_REMOVEDIR : 0));
    }
    closedir(directory);
}

void world_empty(int root)
{
    empty(root, ".");
}

void world_furnish(int root)
{
    REQUIRE_ZERO(fchownat(root, ".", 0, 0, 0));
    REQUIRE_ZERO(fchmodat(root, ".", 0777, 0));
    put(root, "f", "some data");
    REQUIRE_ZERO(mkdirat(root, "d", 0777));
    REQUIRE_ZERO(symlinkat("../outside", root, "l"));
    REQUIRE_ZERO(symlinkat("../outside/f", root, "m"));
    REQUIRE_ZERO(mkfifoat(root, "p", 0666));
}

size_t world_count_descriptors(pid_t process)
{
    char path[32];
    size_t count = 0;

    snprintf(path, sizeof path, "/proc/%d/fd", process);
    DIR *directory = opendir(path);
    FUZZ_REQUIRE(directory);
    while (readdir(directory))
        count++;
    closedir(directory);
    return count;
}

static void enter_namespace(void)
{
    char uid_map[32];
    char gid_map[32];

    snprintf(uid_map, sizeof uid_map, "0 %u 1", geteuid());
    snprintf(gid_map, sizeof gid_map, "0 %u 1", getegid());
    if (geteuid() != 0) {
        REQUIRE_ZERO(unshare(CLONE_NEWUSER));
        put(AT_FDCWD, "/proc/self/setgroups", "deny");
        put(AT_FDCWD, "/proc/self/uid_map", uid_map);
        put(AT_FDCWD, "/proc/self/gid_map", gid_map);
    }
    REQUIRE_ZERO(unshare(CLONE_NEWNS));
    REQUIRE_ZERO(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));
}

static struct timespec change_time(const char *name)
{
    char path[64];
    struct stat status;

    snprintf(path, sizeof path, "%s/%s", world_path(), name);
    REQUIRE_ZERO(stat(path, &status));
    return status.st_ctim;
}

void world_protect(const char *name)
{
    struct world *world = the_world();
    size_t index = world->protected_count++;

    FUZZ_REQUIRE(index < ARRAY_LENGTH(world->protected_files));
    world->protected_files[index].name = name;
    world->protected_files[index].changed = change_time(name);
}

void world_check_protected(void)
{
    const struct world *world = the_world();

    for (size_t i = 0; i < world->protected_count; i++) {
        struct timespec then = world->protected_files[i].changed;
        struct timespec now = change_time(world->protected_files[i].name);
        FUZZ_REQUIRE(now.tv_sec == then.tv_sec && now.tv_nsec == then.tv_nsec);
    }
}

static void remove_world(void)
{
    umount2(world_path(), MNT_DETACH);
    rmdir(world_path());
}

void world_create(void)
{
    enter_namespace();
    FUZZ_REQUIRE(mkdtemp(the_world()->path));
    atexit(remove_world);
    REQUIRE_ZERO(mount("tmpfs", world_path(), "tmpfs", MS_NODEV | MS_NOSUID, "size=4m"));
    int top = open(world_path(), O_PATH);
    REQUIRE_ZERO(mkdirat(top, "outside", 0777));
    put(top, "outside/f", "out of reach");
    close(top);
    world_protect("outside");
    world_protect("outside/f");
}
