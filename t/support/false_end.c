/* For LD_PRELOAD: preadv2 as in Linux 5.9 and 5.10, where RWF_NOWAIT can return 0 at data that is
 * not cached. Here only a file's first 128 KiB count as cached. */
#include <sys/param.h>
#include <sys/uio.h>
#include <unistd.h>

enum {
    CACHED_BYTES = 128 * 1024,
};

/* The server reads into one vector at a time. */
ssize_t preadv2(int fp, const struct iovec *iovec, int count, off_t offset, int flags)
{
    static const char notice[] = "preadv2 gave a false end\n";

    if (!(flags & RWF_NOWAIT))
        return preadv(fp, iovec, count, offset);
    if (offset < CACHED_BYTES)
        return pread(fp, iovec->iov_base, MIN(iovec->iov_len, (size_t)(CACHED_BYTES - offset)),
                     offset);
    return write(STDERR_FILENO, notice, sizeof notice - 1) < 0 ? -1 : 0;
}
