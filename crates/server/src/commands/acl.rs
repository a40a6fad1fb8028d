use crate::server::Server;
use shardwell_engine::{Call, Command, Result};

pub const AUTH: &[Command] = &[];
pub const ACL: &[Command] = &[];

pub fn admit(_: &Server, _: &Call) -> Result<()> {
    Ok(())
}
pub fn permits(_: &Server, _: &Call) -> Result<()> {
    Ok(())
}
