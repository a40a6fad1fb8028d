//! Every setting, declared once. A field's name, with dashes, is the setting's name.
//!
//! A setting is inert only if it tunes a part that Shardwell lacks. One about security, privacy or
//! reachability is live, or accepts only the value that asks for nothing.

use std::collections::BTreeMap;
use std::path::PathBuf;

use shardwell_cluster::{is_host, is_hostname, is_node_name};
use shardwell_engine::{EventClasses, Policy};

use super::declare::table;
use super::parse::*;
use super::values::*;
use super::{ConfigFile, Flag, MAX_SHARDS, Setting, UserLine};

const PORT: i128 = u16::MAX as i128;
const INT: i128 = i32::MAX as i128;
const UINT: i128 = u32::MAX as i128;
const LONG: i128 = i64::MAX as i128;
const ULONG: i128 = u64::MAX as i128;
const MIB: i128 = 1 << 20;
const ONE_ADDRESS: &str = "a cluster node has one address: use cluster-announce-ip or -hostname";

fn number(min: i128, max: i128) -> impl Fn(&[u8]) -> Parsed<i64> {
    int(min, max)
}

fn size(min: i128, max: i128) -> impl Fn(&[u8]) -> Parsed<u64> {
    memory(min, max)
}

fn hertz(text: &[u8]) -> Parsed<i64> {
    Ok(number(0, INT)(text)?.clamp(1, 500))
}

fn announced_ip(word: &[u8]) -> Parsed<String> {
    let complaint = "must be an IP address, or a host name of at most 45 characters";
    Some(text(word)?).filter(|host| is_host(host)).ok_or(complaint.into())
}

fn announced_hostname(word: &[u8]) -> Parsed<String> {
    let complaint = match word.len() {
        256.. => "Hostnames must be less than 256 characters",
        _ => "Hostnames may only contain alphanumeric characters, hyphens or dots",
    };
    Some(text(word)?).filter(|name| is_hostname(name)).ok_or(complaint.into())
}

fn announced_node_name(word: &[u8]) -> Parsed<String> {
    let complaint = "Announced human node name contained invalid character";
    Some(text(word)?).filter(|name| is_node_name(name)).ok_or(complaint.into())
}

table! {
    live {
        // Shardwell's own
        /// Zero asks for one per available core; `launch::prepare` puts the count in its place.
        shards: usize = "0", int(0, MAX_SHARDS as i128), [Fixed];
        shard_by: ShardBy = "tag", ShardBy::parse, [Fixed];
        pin_threads: bool = "auto", pinning, [Fixed];
        spread_connections: bool = "no", yes_no, [Fixed];
        io_uring: bool = "yes", yes_no, [Fixed];
        metrics_port: u16 = "0", int(0, PORT), [Fixed];

        // Network
        bind: Vec<BindAddress> = "127.0.0.1 -::1", BindAddress::parse_list, [Words];
        bind_source_addr: Option<String> = "", optional(text);
        port: u16 = "6379", int(0, PORT);
        unixsocket: Option<PathBuf> = "", optional(path), [Immutable];
        unixsocketperm: FileMode = "0", FileMode::parse, [Immutable];
        unixsocketgroup: Option<String> = "", optional(text), [Fixed];
        socket_mark_id: u32 = "0", int(0, UINT), [Immutable];
        tcp_backlog: u32 = "511", int(0, INT), [Immutable];
        tcp_keepalive: u64 = "300", int(0, INT);
        timeout: u64 = "0", int(0, INT);
        maxclients: usize = "10000", int(1, UINT);
        client_query_buffer_limit: usize = "1gb", memory(MIB, LONG);
        client_output_buffer_limit: OutputLimits =
            "normal 0 0 0 replica 256mb 64mb 60 pubsub 32mb 8mb 60", OutputLimits::parse, [Words, Amends];
        proto_max_bulk_len: usize = "512mb", memory(MIB, LONG);
        availability_zone: String = "", text;

        // TLS
        tls_port: u16 = "0", int(0, PORT);
        tls_cert_file: Option<PathBuf> = "", optional(path);
        tls_key_file: Option<PathBuf> = "", optional(path);
        tls_key_file_pass: Vec<u8> = "", bytes, [Sensitive];
        tls_client_cert_file: Option<PathBuf> = "", optional(path);
        tls_client_key_file: Option<PathBuf> = "", optional(path);
        tls_client_key_file_pass: Vec<u8> = "", bytes, [Sensitive];
        tls_ca_cert_file: Option<PathBuf> = "", optional(path);
        tls_ca_cert_dir: Option<PathBuf> = "", optional(path);
        tls_dh_params_file: Option<PathBuf> = "", optional(path);
        tls_auto_reload_interval: u64 = "0", int(0, INT);
        tls_auth_clients: TlsAuthClients = "yes", TlsAuthClients::parse;
        tls_auth_clients_user: CertificateField = "off", CertificateField::parse;
        tls_replication: bool = "no", yes_no;
        tls_cluster: bool = "no", yes_no;
        tls_protocols: String = "", text;
        tls_ciphers: Option<String> = "", optional(text);
        tls_ciphersuites: Option<String> = "", optional(text);
        tls_prefer_server_ciphers: bool = "no", yes_no;
        tls_session_caching: bool = "yes", yes_no;
        tls_session_cache_size: usize = "20480", int(0, INT);
        tls_session_cache_timeout: u32 = "300", int(0, INT);

        // Access
        protected_mode: bool = "yes", yes_no;
        requirepass: Option<Vec<u8>> = "", optional(bytes), [Sensitive];
        aclfile: Option<PathBuf> = "", optional(path), [Immutable];
        acllog_max_len: usize = "128", int(0, LONG);
        acl_pubsub_default: PubsubDefault = "resetchannels", PubsubDefault::parse;
        enable_protected_configs: Allowed = "no", Allowed::parse, [Immutable];
        enable_debug_command: Allowed = "no", Allowed::parse, [Immutable];

        // Process
        daemonize: bool = "no", yes_no, [Immutable];
        supervised: Supervised = "no", Supervised::parse, [Immutable];
        pidfile: Option<PathBuf> = "", optional(path), [Immutable];
        server_cpulist: Option<CpuList> = "", optional(CpuList::parse), [Immutable], "server_cpulist";
        oom_score_adj: OomScoreAdj = "no", OomScoreAdj::parse;
        oom_score_adj_values: Vec<i64> = "0 200 800", oom_scores, [Words];
        loglevel: LogLevel = "notice", LogLevel::parse;
        logfile: Option<PathBuf> = "", optional(path), [Immutable];
        log_format: LogFormat = "legacy", LogFormat::parse;
        log_timestamp_format: TimestampFormat = "legacy", TimestampFormat::parse;
        hide_user_data_from_log: bool = "no", yes_no;
        syslog_enabled: bool = "no", yes_no, [Immutable];
        syslog_ident: String = "shardwell", text, [Immutable];
        syslog_facility: SyslogFacility = "local0", SyslogFacility::parse, [Immutable];
        shutdown_timeout: u64 = "10", int(0, INT);
        shutdown_on_sigint: ShutdownFlags = "default", ShutdownFlags::parse, [Words];
        shutdown_on_sigterm: ShutdownFlags = "default", ShutdownFlags::parse, [Words];

        // Keyspace and memory
        databases: usize = "16", int(1, PORT), [Immutable];
        hash_seed: Option<Vec<u8>> = "", optional(bytes), [Immutable, Hidden, Sensitive];
        maxmemory: u64 = "0", memory_or_share;
        maxmemory_policy: Policy = "noeviction", from_str;
        value_compression: ValueCompression = "when-full", ValueCompression::parse;
        import_mode: bool = "no", yes_no;
        maxmemory_samples: usize = "5", int(1, 64);
        maxmemory_clients: ClientMemory = "0", ClientMemory::parse;
        disable_thp: bool = "yes", yes_no, [Immutable];
        lfu_log_factor: u32 = "10", int(0, INT);
        lfu_decay_time: u32 = "1", int(0, INT);
        notify_keyspace_events: EventClasses = "", from_str;
        tracking_table_max_keys: usize = "1000000", int(0, LONG);
        busy_reply_threshold: u64 = "5000", int(0, LONG), [], "lua-time-limit";

        // Encodings
        hash_max_listpack_entries: usize = "512", int(0, LONG), [], "hash-max-ziplist-entries";
        hash_max_listpack_value: usize = "64", memory(0, LONG), [], "hash-max-ziplist-value";
        list_max_listpack_size: i64 = "-2", int(-INT - 1, INT), [], "list-max-ziplist-size";
        list_compress_depth: usize = "0", int(0, INT);
        set_max_intset_entries: usize = "512", int(0, LONG);
        set_max_listpack_entries: usize = "128", int(0, LONG);
        set_max_listpack_value: usize = "64", int(0, LONG);
        zset_max_listpack_entries: usize = "128", int(0, LONG), [], "zset-max-ziplist-entries";
        zset_max_listpack_value: usize = "64", memory(0, LONG), [], "zset-max-ziplist-value";
        stream_node_max_entries: usize = "100", int(0, LONG);
        stream_node_max_bytes: usize = "4096", memory(0, LONG);
        stream_idmp_duration: usize = "100", int(1, 86_400);
        stream_idmp_maxsize: usize = "100", int(1, 10_000);
        array_slice_size: usize = "4096", slice_size;
        array_sparse_kmax: usize = "10", int(0, 256);
        array_sparse_kmin: usize = "5", int(0, 256);
        hll_sparse_max_bytes: usize = "3000", memory(0, LONG);

        // Persistence
        /// Always absolute.
        dir: PathBuf = ".", directory, [Protected];
        save: Vec<SaveRule> = "3600 1 300 100 60 10000", SaveRule::parse_list, [Words];
        dbfilename: String = "dump.rdb", file_name_or_none("dbfilename"), [Protected];
        stop_writes_on_bgsave_error: bool = "yes", yes_no;
        rdbcompression: bool = "yes", yes_no;
        appendonly: bool = "no", yes_no;
        appendfsync: AppendFsync = "everysec", AppendFsync::parse;
        appendfilename: String = "appendonly.aof", leaf("appendfilename", "filename"), [Immutable];
        appenddirname: String = "appendonlydir", leaf("appenddirname", "dirname"), [Immutable];
        auto_aof_rewrite_percentage: u64 = "100", int(0, INT);
        auto_aof_rewrite_min_size: u64 = "64mb", memory(0, LONG);
        aof_load_truncated: bool = "yes", yes_no;
        aof_load_corrupt_tail_max_size: u64 = "0", int(0, LONG);
        rdb_version_check: VersionCheck = "strict", VersionCheck::parse;
        rdb_key_save_delay: i64 = "0", int(-INT - 1, INT), [Hidden];

        // Replication
        replicaof: Option<Primary> = "", Primary::parse, [Immutable, Words], "slaveof";
        masterauth: Option<Vec<u8>> = "", optional(bytes), [Sensitive], "primaryauth";
        masteruser: Option<Vec<u8>> = "", optional(bytes), [Sensitive], "primaryuser";
        replica_read_only: bool = "yes", yes_no, [], "slave-read-only";
        replica_serve_stale_data: bool = "yes", yes_no, [], "slave-serve-stale-data";
        replica_ignore_maxmemory: bool = "yes", yes_no, [], "slave-ignore-maxmemory";
        replica_priority: u32 = "100", int(0, INT), [], "slave-priority";
        replica_announced: bool = "yes", yes_no;
        replica_announce_ip: Option<String> = "", optional(text), [], "slave-announce-ip";
        replica_announce_port: u16 = "0", int(0, PORT), [], "slave-announce-port";
        repl_diskless_load: DisklessLoad = "disabled", DisklessLoad::parse;
        repl_backlog_size: usize = "1mb", memory(1, LONG);
        repl_backlog_ttl: u64 = "3600", int(0, LONG);
        repl_timeout: u64 = "60", int(1, INT);
        repl_ping_replica_period: u64 = "10", int(1, INT), [], "repl-ping-slave-period";
        min_replicas_to_write: usize = "0", int(0, INT), [], "min-slaves-to-write";
        min_replicas_max_lag: u64 = "10", int(0, INT), [], "min-slaves-max-lag";

        // Cluster
        cluster_enabled: bool = "no", yes_no, [Immutable];
        cluster_config_file: PathBuf = "nodes.conf", path, [Immutable];
        cluster_port: u16 = "0", int(0, PORT), [Immutable];
        cluster_node_timeout: u64 = "15000", int(0, LONG);
        cluster_ping_interval: u64 = "0", int(0, LONG), [Hidden];
        cluster_require_full_coverage: bool = "yes", yes_no;
        cluster_allow_reads_when_down: bool = "no", yes_no;
        cluster_allow_pubsubshard_when_down: bool = "yes", yes_no;
        cluster_replica_no_failover: bool = "no", yes_no, [], "cluster-slave-no-failover";
        cluster_replica_validity_factor: u64 = "10", int(0, INT), [], "cluster-slave-validity-factor";
        cluster_allow_replica_migration: bool = "yes", yes_no;
        cluster_migration_barrier: usize = "1", int(0, INT);
        cluster_link_sendbuf_limit: usize = "0", memory(0, ULONG);
        cluster_announce_ip: String = "", announced_ip;
        cluster_announce_port: u16 = "0", int(0, PORT);
        cluster_announce_tls_port: u16 = "0", int(0, PORT);
        cluster_announce_bus_port: u16 = "0", int(0, PORT);
        cluster_announce_hostname: String = "", announced_hostname;
        cluster_announce_human_nodename: String = "", announced_node_name;
        cluster_preferred_endpoint_type: EndpointType = "ip", EndpointType::parse;

        // Monitoring
        slowlog_log_slower_than: i64 = "10000", int(-1, LONG), [], "commandlog-execution-slower-than";
        slowlog_max_len: usize = "128", int(0, LONG), [], "commandlog-slow-execution-max-len";
        slowlog_entry_max_argc: usize = "32", int(2, INT);
        slowlog_entry_max_string_len: usize = "128", int(1, LONG);
        commandlog_request_larger_than: i64 = "1048576", int(-1, LONG);
        commandlog_large_request_max_len: usize = "128", int(0, LONG);
        commandlog_reply_larger_than: i64 = "1048576", int(-1, LONG);
        commandlog_large_reply_max_len: usize = "128", int(0, LONG);
        latency_monitor_threshold: u64 = "0", int(0, LONG);
        latency_tracking: bool = "yes", yes_no;
        latency_tracking_info_percentiles: Vec<f64> = "50 99 99.9", percentiles, [Words];
    }
    inert {
        // Redis 7.4
        active_defrag_cycle_max = "25", number(1, 99);
        active_defrag_cycle_min = "1", number(1, 99);
        active_defrag_ignore_bytes = "104857600", size(1, LONG);
        active_defrag_max_scan_fields = "1000", number(1, LONG);
        active_defrag_threshold_lower = "10", number(0, 1000);
        active_defrag_threshold_upper = "100", number(0, 1000);
        active_expire_effort = "1", number(1, 10);
        activedefrag = "no", yes_no;
        activerehashing = "yes", yes_no;
        always_show_logo = "no", yes_no, [Immutable];
        aof_rewrite_cpulist = "", bytes, [Immutable], "aof_rewrite_cpulist";
        aof_rewrite_incremental_fsync = "yes", yes_no;
        aof_timestamp_enabled = "no", yes_no;
        aof_use_rdb_preamble = "yes", yes_no;
        bgsave_cpulist = "", bytes, [Immutable], "bgsave_cpulist";
        bio_cpulist = "", bytes, [Immutable], "bio_cpulist";
        crash_log_enabled = "yes", yes_no;
        crash_memcheck_enabled = "yes", yes_no;
        dynamic_hz = "yes", yes_no;
        enable_module_command = "no", Allowed::parse, [Immutable];
        hz = "10", hertz;
        ignore_warnings = "", bytes;
        io_threads = "1", number(1, 256), [Immutable];
        io_threads_do_reads = "no", yes_no;
        jemalloc_bg_thread = "yes", yes_no;
        lazyfree_lazy_eviction = "no", yes_no;
        lazyfree_lazy_expire = "no", yes_no;
        lazyfree_lazy_server_del = "no", yes_no;
        lazyfree_lazy_user_del = "no", yes_no;
        lazyfree_lazy_user_flush = "no", yes_no;
        locale_collate = "", bytes;
        max_new_connections_per_cycle = "10", number(1, 1000);
        max_new_tls_connections_per_cycle = "1", number(1, 1000);
        maxmemory_eviction_tenacity = "10", number(0, 100);
        no_appendfsync_on_rewrite = "no", yes_no;
        proc_title_template = "{title} {listen-addr} {server-mode}", bytes;
        propagation_error_behavior = "ignore", one_of(&["ignore", "panic", "panic-on-replicas"]);
        rdb_del_sync_files = "no", yes_no;
        rdb_save_incremental_fsync = "yes", yes_no;
        rdbchecksum = "yes", yes_no, [Immutable];
        repl_disable_tcp_nodelay = "no", yes_no;
        repl_diskless_sync = "yes", yes_no;
        repl_diskless_sync_delay = "5", number(0, INT);
        repl_diskless_sync_max_replicas = "0", number(0, INT);
        replica_ignore_disk_write_errors = "no", yes_no;
        replica_lazy_flush = "no", yes_no, [], "slave-lazy-flush";
        sanitize_dump_payload = "no", one_of(&["no", "yes", "clients"]);
        set_proc_title = "yes", yes_no, [Immutable];

        // Hidden or retired in Redis
        aof_disable_auto_gc = "no", yes_no, [Hidden];
        cluster_slot_migration_max_archived_tasks = "32", number(1, INT), [Hidden];
        cluster_slot_migration_sync_buffer_drain_timeout = "60000", number(0, LONG), [Hidden];
        key_load_delay = "0", number(-INT - 1, INT), [Hidden];
        lazyexpire_nested_arbitrary_keys = "yes", yes_no, [Hidden];
        list_max_ziplist_entries = "512", number(0, LONG), [Hidden];
        list_max_ziplist_value = "64", size(0, LONG), [Hidden];
        loading_process_events_interval_bytes = "2097152", size(1024, INT), [Hidden];
        lua_enable_deprecated_api = "no", yes_no, [Hidden], "lua-enable-insecure-api";
        lua_replicate_commands = "yes", yes_no, [Hidden];
        use_exit_on_panic = "no", yes_no, [Hidden];
        watchdog_period = "0", number(0, INT), [Hidden];

        // Redis 8
        cluster_compatibility_sample_ratio = "0", bytes;
        cluster_slot_migration_handoff_max_lag_bytes = "1048576", bytes;
        cluster_slot_migration_write_pause_timeout = "10000", bytes;
        cluster_slot_stats_enabled = "no", bytes;
        key_memory_histograms = "no", yes_no;
        lookahead = "16", bytes;
        repl_rdb_channel = "yes", yes_no, [Hidden];
        replica_full_sync_buffer_limit = "0", bytes;
        vset_force_single_threaded_execution = "no", yes_no;

        // Valkey
        active_defrag_cycle_us = "500", bytes, [Hidden];
        cluster_announce_client_ipv4 = "", only("", ONE_ADDRESS), [Hidden];
        cluster_announce_client_ipv6 = "", only("", ONE_ADDRESS), [Hidden];
        cluster_announce_client_port = "0", only("0", ONE_ADDRESS), [Hidden];
        cluster_announce_client_tls_port = "0", only("0", ONE_ADDRESS), [Hidden];
        cluster_blacklist_ttl = "60", bytes, [Hidden];
        cluster_config_save_behavior = "sync", bytes, [Hidden];
        cluster_databases = "1", only("1", "a cluster node has one database"), [Hidden];
        cluster_manual_failover_timeout = "5000", bytes, [Hidden];
        cluster_message_gossip_perc = "10", number(1, 100), [Hidden];
        cluster_slot_migration_log_max_len = "1000", bytes, [Hidden];
        debug_context = "", bytes, [Hidden];
        dual_channel_replication_enabled = "no", yes_no, [Hidden];
        enable_debug_assert = "no", yes_no, [Hidden, Immutable];
        events_per_io_thread = "2", bytes, [Hidden];
        extended_redis_compatibility = "no", yes_no, [Hidden];
        io_threads_always_active = "no", yes_no, [Hidden];
        min_io_threads_avoid_copy_reply = "7", number(0, INT), [Hidden];
        min_string_size_avoid_copy_reply = "16384", number(0, INT), [Hidden];
        min_string_size_avoid_copy_reply_threaded = "65536", number(0, INT), [Hidden];
        mptcp = "no", yes_no, [Hidden];
        prefetch_batch_max_size = "16", bytes, [Hidden];
        rdma_bind = "", bytes, [Hidden, Words];
        rdma_completion_vector = "-1", bytes, [Hidden];
        rdma_port = "0", only("0", "Shardwell does not listen on RDMA"), [Hidden];
        rdma_rx_size = "1048576", bytes, [Hidden];
        repl_mptcp = "no", yes_no, [Hidden];
        slot_migration_max_failover_repl_bytes = "0", bytes, [Hidden];
    }
}
