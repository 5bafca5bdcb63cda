/* Whether an I/O is a read or a write. Rates and statistics are arrays that it indexes. */
#pragma once

enum direction {
    DIRECTION_READ,
    DIRECTION_WRITE,
    DIRECTIONS,
};
