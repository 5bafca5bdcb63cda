dist_man_MANS += man/ninepin-protocol.7
dist_man_MANS += man/ninepind.8 man/ninepind.conf.5 man/ninepin-security.7
dist_man_MANS += man/ninepin-architecture.7
dist_man_MANS += man/ninepin-performance.7
EXTRA_DIST += man/payload.svg
