#include "client/virtiofs/banner.h"

#include "common/log.h"
#include "common/quote.h"

#include <stdio.h>
#include <sys/un.h>

/* A guest's write is at most 4 pages less than this many; QEMU's default is 128. */
#define QUEUE_SIZE "1024"

/* Each list ends with a zero entry. */
struct escape {
    char character;
    const char *replacement;
};

static const struct escape for_qemu[] = {{',', ",,"}, {0}};
static const struct escape for_xml[] = {{'&', "&amp;"}, {'<', "&lt;"},   {'\'', "&apos;"},
                                        {'\t', "&#9;"}, {'\n', "&#10;"}, {0}};

/* Cuts the result to fit, and returns it. */
static const char *escape(char escaped[QUOTED_SIZE], const struct escape *escapes, const char *text)
{
    size_t used = 0;

    escaped[0] = '\0';
    for (; *text && used < QUOTED_SIZE; text++) {
        const char itself[] = {*text, '\0'};
        const struct escape *found = escapes;
        while (found->character && found->character != *text)
            found++;
        used += (size_t)snprintf(escaped + used, QUOTED_SIZE - used, "%s",
                                 found->character ? found->replacement : itself);
    }
    return escaped;
}

static void print_qemu_options(const char *path, const char *tag)
{
    char escaped[QUOTED_SIZE];
    char chardev[QUOTED_SIZE];
    char device[QUOTED_SIZE];

    quote_for_shell(chardev, "socket,id=virtiofs,path=", escape(escaped, for_qemu, path));
    quote_for_shell(device, "vhost-user-fs-pci,chardev=virtiofs,queue-size=" QUEUE_SIZE ",tag=",
                    escape(escaped, for_qemu, tag));
    log_line("  QEMU:        -m 4G -object memory-backend-memfd,id=mem,size=4G,share=on "
             "-machine memory-backend=mem -chardev %s -device %s",
             chardev, device);
}

static void print_libvirt_elements(const char *path, const char *tag)
{
    char source[QUOTED_SIZE];
    char target[QUOTED_SIZE];

    log_line("  libvirt:     <memoryBacking><source type='memfd'/><access "
             "mode='shared'/></memoryBacking>");
    log_line("  its devices: <filesystem type='mount'><driver type='virtiofs' queue='" QUEUE_SIZE
             "'/><source socket='%s'/><target dir='%s'/></filesystem>",
             escape(source, for_xml, path), escape(target, for_xml, tag));
}

static void print_mount_command(const char *tag)
{
    char word[QUOTED_SIZE];

    log_line("  in a guest:  mount -t virtiofs %s%s /mnt", *tag == '-' ? "-- " : "",
             quote_for_shell(word, "", tag));
}

void banner_print(const struct options *options, const char *directory)
{
    const struct device_settings *device = &options->device;
    const char *aname = device->session.aname;
    char absolute[sizeof((struct sockaddr_un){0}).sun_path];

    log_line("serving %s%s%s, %s%s%s", aname, *aname ? " of " : "", device->source,
             device->read_only ? "read-only" : "read-write",
             options->map_owners ? "; owners are mapped" : "",
             options->map_flag_count > 0 ? "; ids are mapped" : "");
    /* With --fd a program has started the daemon, and attaches the device itself. */
    if (!options->socket_path)
        return;
    /* QEMU may start elsewhere, but cannot connect to a path that is too long. */
    const char *path = options->socket_path;
    if (*path != '/' && *directory &&
        (size_t)snprintf(absolute, sizeof absolute, "%s/%s", directory, path) < sizeof absolute)
        path = absolute;
    log_line("listening on %s, for a QEMU that runs %s", path,
             options->socket_group == OPTIONS_NO_GROUP ? "as this user (see --socket-group)"
                                                       : "as this user or in the socket's group");
    const char *tag = device->tag ? device->tag : OPTIONS_DEFAULT_TAG;
    print_qemu_options(path, tag);
    print_libvirt_elements(path, tag);
    print_mount_command(tag);
}
