#include "client/verify/config/option_table.h"

#include "common/base.h"

#include <assert.h>

static const struct option_word rw_words[] = {
    {"write", JOB_WRITES},
    {"read", JOB_READS},
    {"randwrite", JOB_WRITES | JOB_RANDOM},
    {"randread", JOB_READS | JOB_RANDOM},
    {"rw", JOB_READS | JOB_WRITES},
    {"readwrite", JOB_READS | JOB_WRITES},
    {"randrw", JOB_READS | JOB_WRITES | JOB_RANDOM},
    {NULL, 0},
};
static const struct option_word engine_words[] = {
    {"psync", JOB_PSYNC},     {"libaio", JOB_LIBAIO},     {"io_uring", JOB_IO_URING},
    {"null", JOB_NULL},       {"sync", JOB_SYNC},         {"pvsync", JOB_PVSYNC},
    {"pvsync2", JOB_PVSYNC2}, {"posixaio", JOB_POSIXAIO}, {NULL, 0},
};
/* Whichever checksum is named, every byte is compared. */
static const struct option_word verify_words[] = {
    {"crc32c", JOB_VERIFY_FULL},   {"meta", JOB_VERIFY_FULL},     {"md5", JOB_VERIFY_FULL},
    {"crc64", JOB_VERIFY_FULL},    {"crc32", JOB_VERIFY_FULL},    {"crc32c-intel", JOB_VERIFY_FULL},
    {"crc16", JOB_VERIFY_FULL},    {"crc7", JOB_VERIFY_FULL},     {"sha1", JOB_VERIFY_FULL},
    {"sha256", JOB_VERIFY_FULL},   {"sha512", JOB_VERIFY_FULL},   {"sha3-224", JOB_VERIFY_FULL},
    {"sha3-256", JOB_VERIFY_FULL}, {"sha3-384", JOB_VERIFY_FULL}, {"sha3-512", JOB_VERIFY_FULL},
    {"xxhash", JOB_VERIFY_FULL},   {"pattern", JOB_VERIFY_FULL},  {"null", JOB_VERIFY_NULL},
    {"none", JOB_VERIFY_NONE},     {"0", JOB_VERIFY_NONE},        {NULL, 0},
};
static const struct option_word fallocate_words[] = {
    {"native", JOB_FALLOCATE_NATIVE}, {"keep", JOB_FALLOCATE_KEEP},
    {"posix", JOB_FALLOCATE_POSIX},   {"truncate", JOB_FALLOCATE_TRUNCATE},
    {"none", JOB_FALLOCATE_NONE},     {"1", JOB_FALLOCATE_NATIVE},
    {"0", JOB_FALLOCATE_NONE},        {NULL, 0},
};
static const struct option_word error_words[] = {
    {"none", 0},
    {"read", JOB_READ_ERRORS},
    {"write", JOB_WRITE_ERRORS},
    {"io", JOB_READ_ERRORS | JOB_WRITE_ERRORS},
    {"verify", JOB_BAD_DATA},
    {"all", JOB_READ_ERRORS | JOB_WRITE_ERRORS | JOB_BAD_DATA},
    {"0", 0},
    {"1", JOB_READ_ERRORS | JOB_WRITE_ERRORS | JOB_BAD_DATA},
    {NULL, 0},
};
static const struct option_word sync_words[] = {
    {"none", JOB_SYNC_NONE}, {"sync", JOB_SYNC_ALL}, {"dsync", JOB_SYNC_DATA},
    {"0", JOB_SYNC_NONE},    {"1", JOB_SYNC_ALL},    {NULL, 0},
};
static const struct option_word workload_words[] = {
    {"blocks", JOB_BLOCKS},
    {"files", JOB_FILES},
    {"coherence", JOB_COHERENCE},
    {NULL, 0},
};
static const struct option_word advice_words[] = {
    {"0", JOB_ADVISE_NOTHING},
    {"1", JOB_ADVISE_BY_RW},
    {"random", JOB_ADVISE_RANDOM},
    {"sequential", JOB_ADVISE_SEQUENTIAL},
    {NULL, 0},
};
static const struct option_word generator_words[] = {
    {"tausworthe", JOB_MAY_REPEAT},
    {"tausworthe64", JOB_MAY_REPEAT},
    {"lfsr", JOB_NEVER_REPEATS},
    {NULL, 0},
};
static const struct option_word distribution_words[] = {
    {"random", JOB_UNIFORM},
    {"zipf", JOB_ZIPF},
    {"pareto", JOB_PARETO},
    {"normal", JOB_NORMAL},
    {"zoned", JOB_ZONED},
    {"zoned_abs", JOB_ZONED_ABSOLUTE},
    {NULL, 0},
};
static const struct option_word zone_words[] = {
    {"none", false},
    {"strided", true},
    {NULL, 0},
};
static const struct option_word file_order_words[] = {
    {"roundrobin", JOB_FILES_IN_TURN},
    {"sequential", JOB_FILES_ONE_BY_ONE},
    {"random", JOB_FILES_AT_RANDOM},
    {NULL, 0},
};
static const struct option_word process_words[] = {
    {"linear", JOB_EVENLY},
    {"poisson", JOB_POISSON},
    {NULL, 0},
};
static const struct option_word submission_words[] = {
    {"inline", JOB_INLINE},
    {"offload", JOB_OFFLOAD},
    {NULL, 0},
};
static const struct option_word exit_words[] = {
    {"group", JOB_EXIT_GROUP},
    {"stonewall", JOB_EXIT_STAGE},
    {"all", JOB_EXIT_ALL},
    {NULL, 0},
};
static const struct option_word unified_words[] = {
    {"none", false}, {"mixed", true}, {"both", true}, {"0", false},
    {"1", true},     {"2", true},     {NULL, 0},
};

#define FIELD(member) .field = offsetof(struct job, member)

const struct option_row option_rows[] = {
    {"name", OPTION_TEXT, FIELD(name)},
    {"filename", OPTION_TEXT, FIELD(filename)},
    {"directory", OPTION_TEXT, FIELD(directory)},
    {"rw", OPTION_RW, FIELD(rw), 0, STAMP_MAX_EXTENT, rw_words},
    {"rwmixread", OPTION_NUMBER, FIELD(read_percent), 0, 100},
    {"bs", OPTION_BLOCK_SIZE, FIELD(blocks), 1, JOB_MAX_BLOCK},
    {"bsrange", OPTION_BLOCK_RANGE, FIELD(blocks), 1, JOB_MAX_BLOCK},
    {"size", OPTION_AMOUNT, FIELD(size), 1, STAMP_MAX_EXTENT},
    {"offset", OPTION_AMOUNT, FIELD(offset), 0, STAMP_MAX_EXTENT},
    {"ioengine", OPTION_WORD, FIELD(engine), .words = engine_words},
    {"iodepth", OPTION_NUMBER, FIELD(depth), 1, JOB_MAX_DEPTH},
    {"iodepth_low", OPTION_NUMBER, FIELD(depth_low), 0, JOB_MAX_DEPTH},
    {"numjobs", OPTION_NUMBER, FIELD(clones), 1, JOB_MAX_CLONES},
    {"nrfiles", OPTION_NUMBER, FIELD(files), 1, UINT32_MAX},
    {"loops", OPTION_NUMBER, FIELD(loops), 1, UINT32_MAX},
    {"runtime", OPTION_TIME, FIELD(runtime)},
    {"time_based", OPTION_SWITCH, FIELD(time_based)},
    {"stonewall", OPTION_SWITCH, FIELD(stonewall)},
    {"rate", OPTION_NUMBERS, FIELD(rate), 0, UINT64_MAX},
    {"direct", OPTION_SWITCH, FIELD(direct)},
    {"fallocate", OPTION_WORD, FIELD(fallocate), .words = fallocate_words},
    {"fsync", OPTION_NUMBER, FIELD(fsync), 0, UINT32_MAX},
    {"end_fsync", OPTION_SWITCH, FIELD(end_fsync)},
    {"randseed", OPTION_NUMBER, FIELD(seed), 0, UINT64_MAX},
    {"do_verify", OPTION_SWITCH, FIELD(do_verify)},
    {"verify", OPTION_WORD, FIELD(verify), .words = verify_words},
    {"verify_only", OPTION_SWITCH, FIELD(verify_only)},
    {"verify_pattern", OPTION_PATTERN, FIELD(pattern)},
    {"verify_interval", OPTION_NUMBER, FIELD(interval), STAMP_MIN_INTERVAL, JOB_MAX_BLOCK},
    {"verify_backlog", OPTION_NUMBER, FIELD(backlog), 0, UINT64_MAX},
    {"verify_dump", OPTION_SWITCH, FIELD(dump)},
    {"continue_on_error", OPTION_WORD, FIELD(tolerated), .words = error_words},
    {"refill", OPTION_SWITCH, FIELD(refill)},

    {"buffered", OPTION_NEGATION, FIELD(direct)},
    {"sync", OPTION_WORD, FIELD(sync), .words = sync_words},
    {"fdatasync", OPTION_NUMBER, FIELD(fdatasync), 0, UINT32_MAX},
    {"fsync_on_close", OPTION_SWITCH, FIELD(fsync_on_close)},
    {"invalidate", OPTION_SWITCH, FIELD(invalidate)},
    {"readonly", OPTION_SWITCH, FIELD(readonly)},
    {"unlink", OPTION_SWITCH, FIELD(unlink)},
    {"refill_buffers", OPTION_SWITCH, FIELD(refill_buffers)},
    {"verify_fatal", OPTION_SWITCH, FIELD(verify_fatal)},
    {"state_sync", OPTION_SWITCH, FIELD(state_sync)},
    {"iodepth_batch_submit", OPTION_NUMBER, FIELD(batch_submit), 0, INT32_MAX},
    {"iodepth_batch_complete_min", OPTION_NUMBER, FIELD(batch_complete_min), 0, INT32_MAX},
    {"iodepth_batch_complete_max", OPTION_NUMBER, FIELD(batch_complete_max), 0, INT32_MAX},

    {"filesize", OPTION_RANGE, FIELD(file_size), 0, STAMP_MAX_EXTENT},
    {"filename_format", OPTION_TEXT, FIELD(filename_format)},
    {"offset_increment", OPTION_AMOUNT, FIELD(offset_increment), 0, STAMP_MAX_EXTENT},
    {"overwrite", OPTION_SWITCH, FIELD(overwrite)},
    {"create_only", OPTION_SWITCH, FIELD(create_only)},
    {"allow_file_create", OPTION_SWITCH, FIELD(may_create)},
    {"fill_device", OPTION_SWITCH, FIELD(fills_device)},
    {"fadvise_hint", OPTION_WORD, FIELD(advice), .words = advice_words},

    {"rwmixwrite", OPTION_COMPLEMENT, FIELD(read_percent), 0, 100},
    {"bssplit", OPTION_BLOCK_SPLIT, FIELD(blocks), 1, JOB_MAX_BLOCK},
    {"blockalign", OPTION_NUMBERS, FIELD(align), 1, STAMP_MAX_EXTENT},
    {"io_size", OPTION_AMOUNT, FIELD(io_size), 0, STAMP_MAX_EXTENT},
    {"number_ios", OPTION_NUMBER, FIELD(io_count), 0, UINT64_MAX},
    {"randrepeat", OPTION_SWITCH, FIELD(repeatable)},
    {"norandommap", OPTION_SWITCH, FIELD(no_random_map)},
    {"random_generator", OPTION_WORD, FIELD(generator), .words = generator_words},
    {"random_distribution", OPTION_DISTRIBUTION, FIELD(distribution), 1, STAMP_MAX_EXTENT,
     distribution_words},
    {"zonemode", OPTION_WORD, FIELD(stride.enabled), .words = zone_words},
    {"zonesize", OPTION_NUMBER, FIELD(stride.size), 1, STAMP_MAX_EXTENT},
    {"zoneskip", OPTION_NUMBER, FIELD(stride.skip), 0, STAMP_MAX_EXTENT},
    {"file_service_type", OPTION_WORD, FIELD(file_order), .words = file_order_words},
    {"serialize_overlap", OPTION_SWITCH, FIELD(serialize_overlap)},
    {"write_iolog", OPTION_TEXT, FIELD(iolog)},

    {"ramp_time", OPTION_TIME, FIELD(pace.ramp)},
    {"rate_iops", OPTION_NUMBERS, FIELD(pace.iops), 0, UINT32_MAX},
    {"rate_min", OPTION_NUMBERS, FIELD(pace.least_rate), 0, UINT64_MAX},
    {"rate_iops_min", OPTION_NUMBERS, FIELD(pace.least_iops), 0, UINT32_MAX},
    {"rate_cycle", OPTION_NUMBER, FIELD(pace.cycle_ms), 1, UINT32_MAX},
    {"rate_process", OPTION_WORD, FIELD(pace.process), .words = process_words},
    {"io_submit_mode", OPTION_WORD, FIELD(pace.submission), .words = submission_words},
    {"thinktime", OPTION_SHORT_TIME, FIELD(pace.think)},
    {"thinktime_blocks", OPTION_NUMBER, FIELD(pace.think_blocks), 1, UINT32_MAX},

    {"startdelay", OPTION_TIME, FIELD(peers.delay)},
    {"wait_for", OPTION_TEXT, FIELD(peers.wait_for)},
    {"exitall", OPTION_SWITCH, FIELD(peers.exit_all)},
    {"exitall_on_error", OPTION_SWITCH, FIELD(peers.exit_all_on_error)},
    {"exit_what", OPTION_WORD, FIELD(peers.exit_scope), .words = exit_words},
    {"flow", OPTION_NUMBER, FIELD(peers.flow), 0, UINT32_MAX},
    {"flow_id", OPTION_NUMBER, FIELD(peers.flow_id), 0, UINT32_MAX},
    {"flow_sleep", OPTION_SHORT_TIME, FIELD(peers.flow_sleep)},

    {"workload", OPTION_WORD, FIELD(workload), .words = workload_words},
    {"files_per_directory", OPTION_NUMBER, FIELD(files_per_directory), 1, UINT32_MAX},
    {"peer", OPTION_TEXT, FIELD(peer)},
    {"group_reporting", OPTION_SWITCH, FIELD(group_reporting)},
    {"percentile_list", OPTION_TEXT, FIELD(percentiles)},
    {"unified_rw_reporting", OPTION_WORD, FIELD(unified_reporting), .words = unified_words},
    {"new_group", OPTION_SWITCH, FIELD(new_group)},
    {"write_bw_log", OPTION_PREFIX, FIELD(logs.bandwidth)},
    {"write_iops_log", OPTION_PREFIX, FIELD(logs.iops)},
    {"write_lat_log", OPTION_PREFIX, FIELD(logs.latency)},
    {"write_hist_log", OPTION_PREFIX, FIELD(logs.histogram)},
    {"log_hist_msec", OPTION_NUMBER, FIELD(logs.histogram_ms), 0, UINT32_MAX},
    {"log_hist_coarseness", OPTION_NUMBER, FIELD(logs.coarseness), 0, 6},
    {"log_avg_msec", OPTION_NUMBER, FIELD(logs.window_ms), 0, UINT32_MAX},
    {"log_max_value", OPTION_SWITCH, FIELD(logs.maximum)},
    {"log_offset", OPTION_SWITCH, FIELD(logs.offsets)},
    {"log_unix_epoch", OPTION_SWITCH, FIELD(logs.unix_epoch)},
    {"per_job_logs", OPTION_SWITCH, FIELD(logs.per_job)},
};
static_assert(ARRAY_LENGTH(option_rows) <= JOB_MAX_OPTIONS, "job.given has a bit for each");

const struct option_alias option_aliases[] = {
    {"readwrite", "rw"},
    {"blocksize", "bs"},
    {"blocksize_range", "bsrange"},
    {"wait_for_previous", "stonewall"},
    {"timeout", "runtime"},
    {"io_limit", "io_size"},
    {"fileoffset", "offset"},
    {"nr_files", "nrfiles"},
    {"fill_fs", "fill_device"},
    {"ba", "blockalign"},
    {"ratemin", "rate_min"},
    {"ratecycle", "rate_cycle"},
    {"iodepth_batch", "iodepth_batch_submit"},
    {"iodepth_batch_complete", "iodepth_batch_complete_min"},
};

const struct option_ignored option_ignored[] = {
    {"thread", false},
    {"threads", false},
    {"description", true},
    {"stats", false},
    {"bwavgtime", true},
    {"iopsavgtime", true},
    {"clat_percentiles", false},
    {"lat_percentiles", false},
    {"slat_percentiles", false},
    {"significant_figures", true},
    {"unit_base", true},
    {"disable_lat", false},
    {"disable_clat", false},
    {"disable_slat", false},
    {"disable_bw", false},
    {"disable_bw_measurement", false},
    {"disk_util", false},
    {"gtod_reduce", false},
    {"gtod_cpu", true},
    {"clocksource", true},
    {"cpus_allowed", true},
    {"cpus_allowed_policy", true},
    {"cpumask", true},
    {"numa_cpu_nodes", true},
    {"nice", true},
    {"verify_async", true},
    {"verify_async_cpus", true},
    {"log_entries", true},
    {"log_compression", true},
    {"log_compression_cpus", true},
    {"log_store_compressed", false},
    {"log_prio", false},
    {"numa_mem_policy", true},
    {"allrandrepeat", false},
    {"create_serialize", false},
    {"error_dump", false},
    {"experimental_verify", false},
    {"softrandommap", false},
    {"verify_state_save", false},
};

const size_t option_row_count = ARRAY_LENGTH(option_rows);
const size_t option_alias_count = ARRAY_LENGTH(option_aliases);
const size_t option_ignored_count = ARRAY_LENGTH(option_ignored);
