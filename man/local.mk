dist_man_MANS += man/ninepin-protocol.7
