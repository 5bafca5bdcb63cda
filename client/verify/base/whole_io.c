#include "client/verify/base/whole_io.h"

#include <errno.h>
#include <unistd.h>

int whole_write(int fd, const uint8_t *data, size_t length, uint64_t offset)
{
    for (size_t done = 0; done < length;) {
        ssize_t moved = pwrite(fd, data + done, length - done, (off_t)(offset + done));
        if (moved <= 0)
            return moved < 0 ? -errno : -EIO;
        done += (size_t)moved;
    }
    return 0;
}

int whole_read(int fd, uint8_t *data, size_t *length)
{
    size_t room = *length;

    for (*length = 0; *length < room;) {
        ssize_t moved = pread(fd, data + *length, room - *length, (off_t)*length);
        if (moved <= 0)
            return moved < 0 ? -errno : 0;
        *length += (size_t)moved;
    }
    return 0;
}
