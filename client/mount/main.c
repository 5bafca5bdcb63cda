#include "client/mount/mount.h"
#include "client/mount/mountpoint.h"
#include "client/notify/local_agent.h"

#include <signal.h>
#include <stdlib.h>

int main(int argc, char *argv[])
{
    struct options options;

    if (argc == 2 && strcmp(argv[0], LOCAL_AGENT_NAME) == 0)
        return local_agent_run(argv[1]);
    int status = options_parse(&options, argc, argv);
    signal(SIGPIPE, SIG_IGN);
    if (status == OPTIONS_PROCEED && options.remount)
        status = mountpoint_remount(&options) ? EXIT_SUCCESS : EXIT_FAILURE;
    else if (status == OPTIONS_PROCEED)
        status = mount_run(&options);
    options_free(&options);
    return status;
}
