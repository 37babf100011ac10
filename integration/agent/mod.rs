//! The daemon: its folder, its process and its containerd.

mod file_work;
mod long_life;
mod manifest_folder;
mod private_containerd;
mod process;
