# `make fuzz` builds the libFuzzer targets with clang, ASan and UBSan in a tree of its own, and runs
# each for FUZZ_SECONDS; `make fuzz FUZZERS=t/fuzz/NAME` runs one. A run starts by replaying
# t/fuzz/corpus/NAME, so an input that once found a fault belongs there. What a run discovers stays
# in fuzz-build/NAME.corpus, and a failing input is saved as fuzz-build/NAME.crash-*.
FUZZ_SECONDS = 60
# 0 picks one.
FUZZ_SEED = 0
FUZZ_FLAGS = -timeout=60 -close_fd_mask=2 -print_final_stats=1
FUZZ_LINK_FLAGS = $(AM_LDFLAGS) -fsanitize=fuzzer

# A target adds itself to FUZZERS and EXTRA_PROGRAMS, and has FUZZ_LINK_FLAGS as its LDFLAGS.
FUZZERS =

fuzz-build/Makefile:
	$(MKDIR_P) fuzz-build
	cd fuzz-build && '$(abs_srcdir)/configure' --quiet --with-sanitizer=address,undefined \
		CC=clang CFLAGS='-O1 -g -fsanitize=fuzzer-no-link'

fuzz: fuzz-build/Makefile
	$(MAKE) $(AM_MAKEFLAGS) -C fuzz-build fuzz-runs

fuzz-runs: $(FUZZERS)
	@status=0; for fuzzer in $(FUZZERS); do \
		name=$$(basename $$fuzzer); $(MKDIR_P) $$name.corpus; \
		if $$fuzzer -max_total_time=$(FUZZ_SECONDS) -seed=$(FUZZ_SEED) $(FUZZ_FLAGS) \
			-artifact_prefix=$$name. $$name.corpus $(srcdir)/t/fuzz/corpus/$$name >$$name.log 2>&1; \
		then echo "PASS: $$fuzzer: $$(grep -a '^Done' $$name.log)"; \
		else tail -n 80 $$name.log; echo "FAIL: $$fuzzer: see fuzz-build/$$name.log"; status=1; fi; \
	done; exit $$status

distclean-local: distclean-fuzz
distclean-fuzz:
	rm -rf fuzz-build

.PHONY: fuzz fuzz-runs distclean-fuzz
EXTRA_DIST += t/fuzz/corpus t/fuzz/fuzz.h

FUZZERS += t/fuzz/decoder
EXTRA_PROGRAMS += t/fuzz/decoder
t_fuzz_decoder_LDADD = libproto.a
t_fuzz_decoder_LDFLAGS = $(FUZZ_LINK_FLAGS)

FUZZERS += t/fuzz/replies
EXTRA_PROGRAMS += t/fuzz/replies
t_fuzz_replies_LDADD = $(CLIENT_LIBS)
t_fuzz_replies_LDFLAGS = $(FUZZ_LINK_FLAGS)

FUZZERS += t/fuzz/job
EXTRA_PROGRAMS += t/fuzz/job
t_fuzz_job_LDADD = $(VERIFY_LIBS)
t_fuzz_job_LDFLAGS = $(FUZZ_LINK_FLAGS)

FUZZERS += t/fuzz/state
EXTRA_PROGRAMS += t/fuzz/state
t_fuzz_state_LDADD = $(VERIFY_LIBS)
t_fuzz_state_LDFLAGS = $(FUZZ_LINK_FLAGS)

FUZZERS += t/fuzz/conversation
EXTRA_PROGRAMS += t/fuzz/conversation
t_fuzz_conversation_SOURCES = t/fuzz/conversation.c t/fuzz/world.c t/fuzz/world.h
t_fuzz_conversation_LDADD = $(SERVER_LIBS)
t_fuzz_conversation_LDFLAGS = $(FUZZ_LINK_FLAGS)

FUZZERS += t/fuzz/virtiofs
EXTRA_PROGRAMS += t/fuzz/virtiofs
t_fuzz_virtiofs_SOURCES = t/fuzz/virtiofs.c t/fuzz/guest.c t/fuzz/guest.h t/fuzz/world.c \
	$(RING_SOURCES)
t_fuzz_virtiofs_LDADD = $(VIRTIOFS_LIBS)
t_fuzz_virtiofs_LDFLAGS = $(FUZZ_LINK_FLAGS)
EXTRA_t_fuzz_virtiofs_DEPENDENCIES = ninepind
