//! A server process that a test owns.
//!
//! Invariant: it listens on a reserved loopback port, keeps its files in a directory of its own,
//! and does not outlive its guard.

use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use tempfile::TempDir;

use crate::port::Port;
use crate::{Client, process, wait_until, wait_within, words};

/// How to start a server: `[WRAPPER] BINARY [CONFIG] --port .. --bind .. --dir .. [FLAGS]`.
#[derive(Clone)]
pub struct Launch {
    program: Vec<OsString>,
    config: Option<PathBuf>,
    flags: Vec<OsString>,
    dir: Option<PathBuf>,
}

fn os_words(line: &str) -> impl Iterator<Item = OsString> {
    words(line).into_iter().map(OsString::from_vec)
}

impl Launch {
    pub fn new(binary: impl AsRef<Path>) -> Launch {
        Launch { program: vec![binary.as_ref().into()], config: None, flags: Vec::new(), dir: None }
    }

    /// Adds flags, split as by [`words`].
    pub fn flags(mut self, flags: &str) -> Launch {
        self.flags.extend(os_words(flags));
        self
    }

    /// Names a configuration file. Without one, the server gets `--save ""`.
    pub fn config(mut self, file: impl AsRef<Path>) -> Launch {
        self.config = Some(file.as_ref().into());
        self
    }

    /// Uses this data directory instead of a temporary one.
    pub fn dir(mut self, dir: impl AsRef<Path>) -> Launch {
        self.dir = Some(dir.as_ref().into());
        self
    }

    /// Runs the server through a program that execs it, such as `taskset -c 0`.
    pub fn wrapper(mut self, line: &str) -> Launch {
        self.program.splice(..0, os_words(line));
        self
    }

    #[track_caller]
    pub fn start(self) -> Server {
        self.try_start().unwrap_or_else(|log| panic!("the server did not start:\n{log}"))
    }

    /// The server once it is ready, or its log if it stops instead.
    pub fn try_start(self) -> Result<Server, String> {
        let mut server = self.spawn();
        server.wait_ready().map(|()| server)
    }

    /// Starts the process without waiting for it.
    pub fn spawn(self) -> Server {
        let scratch = TempDir::with_prefix("shardwell-").expect("no temporary directory");
        let dir = self.dir.clone().unwrap_or_else(|| scratch.path().join("data"));
        fs::create_dir_all(&dir).expect("cannot create the data directory");
        let port = Port::reserve();
        let log = scratch.path().join("log");
        let child = self.run(port.number, &dir, &log);
        Server { launch: self, child, port, dir, log, _scratch: scratch }
    }

    fn run(&self, port: u16, dir: &Path, log: &Path) -> Child {
        let log = fs::File::options().create(true).append(true).open(log).expect("no log file");
        let mut command = Command::new(&self.program[0]);
        command.args(&self.program[1..]).args(&self.config);
        command.args(["--port", &port.to_string(), "--bind", "127.0.0.1", "--dir"]).arg(dir);
        if self.config.is_none() {
            command.args(["--save", ""]);
        }
        command.args(&self.flags).stdin(Stdio::null());
        command.stdout(log.try_clone().expect("no log file")).stderr(log);
        command.spawn().unwrap_or_else(|error| panic!("cannot run {:?}: {error}", self.program))
    }
}

/// A running server, killed when dropped. If a panic drops it, the end of its log is printed.
pub struct Server {
    launch: Launch,
    child: Child,
    port: Port,
    dir: PathBuf,
    log: PathBuf,
    _scratch: TempDir,
}

impl Server {
    /// Starts `binary` with `flags` and waits until it is ready. [`Launch`] has more options.
    #[track_caller]
    pub fn start(binary: impl AsRef<Path>, flags: &str) -> Server {
        Launch::new(binary).flags(flags).start()
    }

    #[track_caller]
    pub fn client(&self) -> Client {
        Client::connect(self.port())
    }

    pub fn port(&self) -> u16 {
        self.port.number
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// Standard output and error of every run so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into()
    }

    /// User and system time, forked children included.
    pub fn cpu_seconds(&self) -> f64 {
        process::cpu_seconds(self.pid())
    }

    /// Resident memory, forked children included and shared pages counted once.
    pub fn resident_bytes(&self) -> u64 {
        process::resident_bytes(self.pid())
    }

    pub fn is_running(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    /// Sends a signal by name: `TERM`, `INT`, `HUP`, `STOP` or `CONT`. After `STOP`, no thread runs.
    #[track_caller]
    pub fn signal(&mut self, name: &str) {
        let signal = match name {
            "TERM" => libc::SIGTERM,
            "INT" => libc::SIGINT,
            "HUP" => libc::SIGHUP,
            "STOP" => libc::SIGSTOP,
            "CONT" => libc::SIGCONT,
            _ => panic!("unknown signal {name}"),
        };
        assert!(self.is_running(), "the server has already stopped");
        process::signal(self.pid(), signal);
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        // Either fails only if the process is gone already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// Sends SIGTERM and waits for the exit.
    #[track_caller]
    pub fn terminate(&mut self) -> ExitStatus {
        self.signal("TERM");
        self.wait_exit()
    }

    #[track_caller]
    pub fn wait_exit(&mut self) -> ExitStatus {
        wait_until("the server exits", || !self.is_running());
        self.child.wait().expect("no exit status")
    }

    /// Kills the server if it still runs, and starts it on the same port and directory.
    #[track_caller]
    pub fn restart(&mut self) {
        self.try_restart().unwrap_or_else(|log| panic!("the server did not restart:\n{log}"));
    }

    /// As [`Server::restart`], with these flags in place of the earlier ones.
    #[track_caller]
    pub fn restart_with(&mut self, flags: &str) {
        self.launch.flags = os_words(flags).collect();
        self.restart();
    }

    pub fn try_restart(&mut self) -> Result<(), String> {
        self.kill();
        self.child = self.launch.run(self.port(), &self.dir, &self.log);
        self.wait_ready()
    }

    /// Waits until PING gets any answer but LOADING. The error is the log.
    pub fn wait_ready(&mut self) -> Result<(), String> {
        let port = self.port();
        let answers = || Client::try_connect(port)?.try_call("PING");
        let settled = wait_within(Duration::from_secs(300), || {
            !self.is_running() || answers().is_ok_and(|reply| !reply.is_error("LOADING"))
        });
        if settled && self.is_running() { Ok(()) } else { Err(self.log()) }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            let tail = lines[lines.len().saturating_sub(25)..].join("\n");
            eprintln!("--- log of {:?} on port {}\n{tail}", self.launch.program, self.port());
        }
    }
}
