pub const CONFIG: &[shardwell_engine::Command] = &[];
