//! Any bytes load as an RDB file or are refused, and each value that loads can be saved again.
#![no_main]

use shardwell_engine::{Dataset, rdb};
use shardwell_persist::{LoadOptions, load_rdb};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (mut dataset, options) = (Dataset::new(1, 4, 0), LoadOptions::default());
    // The checksum comes last, so a wrong one does not keep the fuzzer from the values.
    _ = load_rdb(&mut { bytes }, "input".as_ref(), &dataset, &options);
    let saved = dataset.try_for_each(|key| {
        let payload = rdb::dump(key.value);
        let (data, version) = rdb::unseal(&payload, true).expect("the seal is intact");
        rdb::undump(data, version, &options.limits).map(drop)
    });
    saved.expect("what was written can be read");
});
