#include "client/mount/mount.h"

#include <signal.h>

int main(int argc, char *argv[])
{
    struct options options;
    int status = options_parse(&options, argc, argv);

    signal(SIGPIPE, SIG_IGN);
    if (status == OPTIONS_PROCEED)
        status = mount_run(&options);
    options_free(&options);
    return status;
}
