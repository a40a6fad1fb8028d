pub const COMMANDS: &[shardwell_engine::Command] = &[];
