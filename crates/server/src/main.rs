mod acl;
mod settings;

fn main() {}
