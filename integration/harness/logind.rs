//! A stand-in for systemd-logind, on a real D-Bus of the node's own. The VM's tests have the real one.

use std::io::{PipeReader, Read};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use futures_util::StreamExt;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use tokio::sync::Notify;
use zbus::{Connection, Fd, Message, MessageStream, Variant};

use super::paths;
use super::process::{Process, command};
use super::wait::wait_for;

const BUS: &str = r#"<busconfig><listen>unix:path=/run/dbus/system_bus_socket</listen><policy context="default">
    <allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/></policy></busconfig>"#;

#[derive(Clone, Default)]
pub struct Logind(Arc<Shared>);

#[derive(Default)]
struct Shared {
    is_shutting_down: AtomicBool,
    changed: Notify,
    /// A lock is held for as long as the other end is open.
    locks: Mutex<Vec<PipeReader>>,
}

impl Logind {
    pub fn start() -> Self {
        let config = paths::write("/run/dbus/bus.conf", BUS);
        Process::spawn("dbus", command("dbus-daemon", &["--nofork", "--config-file", &config]));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a descriptor is free");
        let bus = wait_for("the bus", || runtime.block_on(Connection::system()).ok());
        let (calls, logind) = (MessageStream::from(&bus), Self::default());
        let (daemon, name) = (Some("org.freedesktop.DBus"), ("org.freedesktop.login1", 0_u32));
        runtime
            .block_on(bus.call_method(daemon, "/org/freedesktop/DBus", daemon, "RequestName", &name))
            .expect("it is free");
        let shared = logind.0.clone();
        std::thread::spawn(move || runtime.block_on(shared.serve(&bus, calls)));
        logind
    }

    pub fn announce_shutdown(&self, is_on: bool) {
        self.0.is_shutting_down.store(is_on, Ordering::Relaxed);
        self.0.changed.notify_one();
    }

    pub fn is_delayed(&self) -> bool {
        self.0.locks.lock().expect("no holder panics").iter_mut().any(|lock| lock.read(&mut [0]).is_err())
    }
}

impl Shared {
    async fn serve(&self, bus: &Connection, mut calls: MessageStream) -> zbus::Result<()> {
        loop {
            tokio::select! {
                Some(call) = calls.next() => self.answer(bus, &call?).await?,
                () = self.changed.notified() => {
                    let (manager, is_on) = ("org.freedesktop.login1.Manager", self.is_shutting_down.load(Ordering::Relaxed));
                    bus.emit_signal(None::<&str>, "/org/freedesktop/login1", manager, "PrepareForShutdown", &is_on).await?;
                }
            }
        }
    }

    async fn answer(&self, bus: &Connection, call: &Message) -> zbus::Result<()> {
        let header = call.header();
        match header.member().map(|member| member.as_str()) {
            Some("Inhibit") => {
                let (ours, theirs) = std::io::pipe()?;
                fcntl(&ours, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).expect("it is a pipe");
                self.locks.lock().expect("no holder panics").push(ours);
                bus.reply(&header, &Fd::from(&theirs)).await
            }
            Some("Get") if call.body().deserialize::<(String, String)>()?.1 == "PreparingForShutdown" => {
                bus.reply(&header, &Variant::from(self.is_shutting_down.load(Ordering::Relaxed))).await
            }
            Some("Get") => bus.reply(&header, &Variant::from(u64::MAX)).await,
            _ => Ok(()),
        }
    }
}
