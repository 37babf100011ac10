mod manifest;
mod spec;

fn main() {}
