//! Any bytes load or are refused: as Redis's append-only file and manifest, and as our own log.
#![no_main]

use crc_fast::crc32_iscsi;
use shardwell_engine::Dataset;
use shardwell_persist::{LoadOptions, RedisFiles, check};
use std::fs;

const MANIFEST: &str = "shardwell 1\ndatabases 4\nlog 1 2 1\n";

/// Makes two log files of records with right checksums, so that the fuzzer gets past those. Each
/// record's first byte chooses its file, ticket and count of parts, and whether it is left raw.
fn log_files(bytes: &[u8]) -> [Vec<u8>; 2] {
    let mut files = [Vec::new(), Vec::new()];
    for (&choice, payload) in bytes.split(|&byte| byte == 0xFF).filter_map(<[u8]>::split_first) {
        let file = &mut files[usize::from(choice & 1)];
        if choice < 0x80 {
            let start = file.len();
            file.extend(u64::from(choice >> 3).to_le_bytes());
            file.extend((payload.len() as u64).to_le_bytes());
            file.extend(u32::from(choice >> 1 & 3).to_le_bytes());
            file.extend(crc32_iscsi(payload).to_le_bytes());
            file.extend(crc32_iscsi(&file[start..]).to_le_bytes());
        }
        file.extend(payload);
    }
    files
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let dir = tempfile::tempdir().unwrap();
    let write = |name: &str, bytes: &[u8]| {
        fs::write(dir.path().join(name), bytes).map(|()| dir.path().join(name)).unwrap()
    };
    let path = write("appendonly.aof", bytes);
    for files in [RedisFiles::SingleLog(path.clone()), RedisFiles::MultiPartLog(path)] {
        _ = files.load(Dataset::new(1, 4, 0), &LoadOptions::default());
    }
    let checksum = crc32_iscsi(MANIFEST.as_bytes());
    write("MANIFEST", format!("{MANIFEST}checksum {checksum}\n").as_bytes());
    for (shard, records) in log_files(bytes).iter().enumerate() {
        write(&format!("log-1-{shard}.aof"), records);
    }
    _ = check(dir.path(), false);
});
