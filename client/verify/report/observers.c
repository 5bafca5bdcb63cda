#include "client/verify/report/observers.h"

#include "client/verify/report/output.h"
#include "client/verify/report/plot.h"
#include "client/verify/report/text.h"
#include "common/log.h"

#include <stdlib.h>
#include <string.h>

int observers_start(struct observers *observers, const struct command *command, FILE *output)
{
    *observers = (struct observers){.plot_path = command->plot_path};
    timeline_set_init(&observers->timelines, command->plot_path != NULL,
                      command->status_interval > 0);
    if (command->plot_path) {
        observers->plot = output_open(command->plot_path, &command->rank);
        if (!observers->plot)
            return EXIT_IO_ERROR;
    }
    observers->status = (struct status){.timelines = &observers->timelines,
                                        .output = output,
                                        .as_json = command->format == COMMAND_JSON,
                                        .interval = command->status_interval};
    int error = status_start(&observers->status);
    if (!error)
        return EXIT_SUCCESS;
    log_line("cannot start a thread for --status-interval: %s", strerror(-error));
    if (observers->plot)
        fclose(observers->plot);
    return EXIT_IO_ERROR;
}

static int finish_plot(struct observers *observers, int exit_status)
{
    int error = plot_write(observers->plot, &observers->timelines, text_of_status(exit_status));
    bool failed = ferror(observers->plot);

    if ((fclose(observers->plot) != 0 || failed) && !error)
        error = -errno;
    if (!error)
        return exit_status;
    log_line("cannot write %s: %s", observers->plot_path, strerror(-error));
    return EXIT_IO_ERROR;
}

int observers_finish(struct observers *observers, int exit_status)
{
    status_stop(&observers->status);
    if (observers->plot)
        exit_status = finish_plot(observers, exit_status);
    timeline_set_free(&observers->timelines);
    return exit_status;
}
