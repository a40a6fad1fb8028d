pub fn start(_: &'static crate::server::Server) -> Result<(), String> {
    Ok(())
}
