//! A Debian VM with systemd and cgroup v2, in software emulation and with no network. `scripts/vm-test` makes its disk.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tempfile::TempDir;

use super::containerd::PAUSE_IMAGE;
use super::image::Image;
use super::manifest::Manifest;
use super::paths;
use super::pod::{Place, Pod};
use super::process::{command, output_of};
use super::wait::wait_for;

/// For each line of output, a boot's first included.
const TIMEOUT: Duration = Duration::from_secs(300);

pub struct Vm {
    folder: TempDir,
    qemu: Child,
    console: Console,
    clock: VmClock,
    memory_mib: u32,
}

#[derive(Clone, Copy, PartialEq)]
pub enum VmClock {
    Real,
    /// While the guest works, a nanosecond passes for each instruction. So however slow the emulation is, its own timeouts
    /// hold as they would on a modest machine.
    Instructions,
}

/// A root shell on the VM's second serial line.
#[derive(Clone, Default)]
pub(super) struct Console(Arc<Mutex<Option<Line>>>);

struct Line {
    input: ChildStdin,
    output: Receiver<String>,
}

impl Line {
    fn answer(&self) -> Result<String, String> {
        let mut text = String::new();
        loop {
            let line = self.output.recv_timeout(TIMEOUT).map_err(|_| format!("the VM fell silent after: {text}"))?;
            match line.rsplit_once("@@done ") {
                Some((last, "0")) => return Ok(text + last),
                Some((last, code)) => return Err(format!("exit code {code}: {text}{last}")),
                None => text += &(line + "\n"),
            }
        }
    }
}

impl Console {
    /// Both output streams of a script. It ends at its first failing command.
    pub fn attempt(&self, script: &str) -> Result<String, String> {
        let mut line = self.0.lock().map_err(|_| "the console is broken")?;
        let line = line.as_mut().expect("the VM has booted");
        writeln!(line.input, "{script}\n@@run").map_err(|error| error.to_string())?;
        line.answer()
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.attempt(script).unwrap_or_else(|error| panic!("in the VM, {script}: {error}"))
    }
}

fn start_qemu(folder: &Path, console: &Console, clock: VmClock, memory_mib: u32) -> Child {
    let (own, base) = (folder.display(), paths::cache() + "/vm");
    let mut qemu = command("setpriv", &["--pdeathsig", "KILL", "qemu-system-x86_64"]);
    // With a thread for each processor, the guest can lock up on a busy machine.
    qemu.args("-accel tcg,thread=single -nic none -display none -monitor none -no-reboot".split(' '));
    qemu.args(["-m", &memory_mib.to_string()]);
    match clock {
        VmClock::Real => qemu.args(["-smp", "2"]),
        // With two processors QEMU 7.2 does not get through the boot.
        VmClock::Instructions => qemu.args(["-smp", "1", "-icount", "shift=0"]),
    };
    qemu.args(["-kernel", &format!("{base}/kernel"), "-initrd", &format!("{base}/initrd")]);
    qemu.args(["-append", "root=/dev/vda rw console=ttyS0 quiet panic=-1 mitigations=off"]);
    for drive in ["disk", "files.tar"] {
        qemu.args(["-drive", &format!("file={own}/{drive},format=raw,if=virtio")]);
    }
    qemu.args(["-serial", &format!("file:{own}/boot.log"), "-serial", "stdio"]);
    let mut qemu = qemu.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("QEMU starts");
    let (lines, (sender, output)) = (BufReader::new(qemu.stdout.take().expect("it is piped")).split(b'\n'), channel());
    let text = |line: Vec<u8>| String::from_utf8_lossy(&line).into_owned();
    std::thread::spawn(move || lines.map_while(Result::ok).try_for_each(|line| sender.send(text(line))));
    let line = Line { input: qemu.stdin.take().expect("it is piped"), output };
    line.answer().unwrap_or_else(|error| panic!("{error}\n{}", paths::read(folder.join("boot.log"))));
    *console.0.lock().expect("nobody else has it") = Some(line);
    // A unit that has failed shows in the test that needs it.
    let _ = console.attempt("systemctl is-system-running --wait");
    qemu
}

impl Vm {
    /// Boots a fresh disk, with `/podward.deb`, `/image.tar`, and the given files at the paths that they have here.
    pub fn boot(files: &[PathBuf]) -> Self {
        Self::boot_with(VmClock::Real, files)
    }

    pub fn boot_with(clock: VmClock, files: &[PathBuf]) -> Self {
        Self::boot_with_memory(2048, clock, files)
    }

    pub fn boot_with_memory(memory_mib: u32, clock: VmClock, files: &[PathBuf]) -> Self {
        let package = std::env::var("PODWARD_TEST_PACKAGE").expect("scripts/vm-test runs these tests");
        let folder = tempfile::tempdir().expect("there is a folder for temporary files");
        let disk = folder.path().join("disk").display().to_string();
        output_of("cp", &["--sparse=always", "--reflink=auto", &(paths::cache() + "/vm/disk"), &disk]);
        let image = folder.path().join("image.tar");
        std::fs::write(&image, Image::docker_tar(&[Image::pause(PAUSE_IMAGE), Image::workload()]))
            .expect("the folder is writable");
        let mut archive = tar::Builder::new(File::create(folder.path().join("files.tar")).expect("it is writable"));
        let own = [(Path::new(&package), Path::new("podward.deb")), (&image, Path::new("image.tar"))];
        for (file, name) in
            own.into_iter().chain(files.iter().map(|file| (&**file, file.strip_prefix("/").unwrap_or(file))))
        {
            archive.append_path_with_name(file, name).expect("the file exists");
        }
        archive.finish().expect("the folder is writable");

        let console = Console::default();
        let vm =
            Self { qemu: start_qemu(folder.path(), &console, clock, memory_mib), folder, console, clock, memory_mib };
        vm.sh("tar -C / -xmf /dev/vdb");
        vm
    }

    pub fn attempt(&self, script: &str) -> Result<String, String> {
        self.console.attempt(script)
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.console.sh(script)
    }

    /// The file is on disk when this returns.
    pub fn write(&self, path: &str, text: &str) {
        self.sh(&format!("mkdir -p \"$(dirname {path})\"; cat > {path} <<'END'\n{text}\nEND\nsync {path}"));
    }

    pub fn add(&self, manifest: &Manifest) -> Pod {
        self.write(&format!("/etc/podward/manifests/{}.json", manifest.name()), &manifest.object().to_string());
        self.pod(manifest.name())
    }

    /// Waits until the pod is ready and its workloads can be signalled.
    #[track_caller]
    pub fn wait_until_started(&self, manifest: &Manifest) -> Pod {
        // The emulated processor is too slow to be asked again and again.
        self.sh(&format!("podward wait {} --for ready --timeout 4m", manifest.name()));
        self.pod(manifest.name()).wait_until_started(manifest)
    }

    pub fn pod(&self, name: &str) -> Pod {
        Pod { name: name.into(), place: Place::Vm(self.console.clone(), "journal") }
    }

    /// Its journal is that of the boot before this one.
    pub fn pod_before_the_boot(&self, name: &str) -> Pod {
        Pod { name: name.into(), place: Place::Vm(self.console.clone(), "journal.before") }
    }

    pub fn power_off_and_boot(&mut self) {
        // The answer may or may not get out.
        let _ = self.attempt("systemctl poweroff; sleep 1000");
        assert!(wait_for("the end of QEMU", || self.qemu.try_wait().ok()?).success());
        self.qemu = start_qemu(self.folder.path(), &self.console, self.clock, self.memory_mib);
    }

    /// What the guest has not flushed is lost.
    pub fn cut_power_and_boot(&mut self) {
        self.qemu.kill().and_then(|()| self.qemu.wait()).expect("QEMU is our child");
        self.qemu = start_qemu(self.folder.path(), &self.console, self.clock, self.memory_mib);
    }
}

impl Drop for Vm {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let logs =
                "journalctl --no-pager -o cat -n 120 -u podward -u kubelet; journalctl --no-pager -p warning -n 20";
            println!("--- the VM's logs ---\n{}", self.attempt(logs).unwrap_or_else(|error| error));
        }
        let _ = self.qemu.kill().and_then(|()| self.qemu.wait());
    }
}
