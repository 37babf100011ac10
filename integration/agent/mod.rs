//! The daemon: its folder, its process and its containerd.

mod file_work;
mod light_parts;
mod long_life;
mod manifest_folder;
mod private_containerd;
mod process;
