//! Users, and what they may do.
//!
//! Invariant: a check sees the users as of the last change. Every change raises the epoch, and a
//! thread trusts its copies of users only for the epoch they were taken in.
//!
//! A check thus writes to no shared memory, and for a user who may do everything it is one
//! comparison.

mod category;
mod databases;
mod denials;
mod file;
mod selector;
mod user;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::RwLock;
use shardwell_engine::{Args, Call, Caller, Command, CommandTable, Is, Login, Mode};
use shardwell_resp::parse_int;

use crate::settings::{PubsubDefault, Settings};

pub use category::Category;
pub use denials::{Attempt, Denials, Reason};
pub use selector::{Denial, Selector};
pub use user::{RuleError, User};

pub const DEFAULT_USER: &[u8] = Login::DEFAULT_USER;

type Users = BTreeMap<Vec<u8>, Arc<User>>;

/// What rules are read against.
#[derive(Clone, Copy)]
pub struct Grammar {
    commands: &'static CommandTable,
    /// Whether a new user or selector starts with every channel.
    all_channels: bool,
    databases: usize,
}

pub struct Acl {
    commands: &'static CommandTable,
    /// Always holds the default user.
    users: RwLock<Users>,
    epoch: AtomicU64,
    needs_login: AtomicBool,
    pub denials: Denials,
}

/// Epochs are unique in the process, so a copy is never taken for that of another list.
static EPOCHS: AtomicU64 = AtomicU64::new(1);

thread_local! {
    /// The users that this thread has checked, and their epoch.
    static COPIES: RefCell<(u64, Users)> = RefCell::default();
}

/// Follows the SELECTs in a transaction. `call` has passed its check.
pub fn note_selection(call: &Call) {
    let queued_db = &call.client.peer.login.queued_db;
    match (call.caller, call.command.name) {
        (Caller::Queue, "select") => {
            *queued_db.lock() = parse_int(&call.args[1]).and_then(|db| db.try_into().ok());
        }
        (_, "multi" | "exec" | "discard") => *queued_db.lock() = None,
        _ => {}
    }
}

impl Acl {
    /// The users that `requirepass`, the `user` lines or `aclfile` describe.
    pub fn new(settings: &Settings, commands: &'static CommandTable) -> Result<Self, String> {
        let acl = Self {
            commands,
            users: RwLock::default(),
            epoch: 0.into(),
            needs_login: false.into(),
            denials: Denials::default(),
        };
        let grammar = acl.grammar(settings);
        let declared = match &settings.aclfile {
            Some(_) if !settings.users.is_empty() => {
                return Err(
                    "users are defined both by `user` lines and in `aclfile`; keep one".into()
                );
            }
            Some(path) => file::read(path, grammar)?,
            None => file::declared(&settings.users, grammar)?,
        };
        if settings.requirepass.is_some()
            && declared.get(DEFAULT_USER).is_some_and(|user| user.nopass)
        {
            log::warn!("requirepass has no effect: the default user is declared with `nopass`");
        }
        acl.replace_all(declared, settings);
        Ok(acl)
    }

    fn grammar(&self, settings: &Settings) -> Grammar {
        let all_channels = settings.acl_pubsub_default == PubsubDefault::AllChannels;
        Grammar { commands: self.commands, all_channels, databases: settings.databases }
    }

    fn change<T>(&self, edit: impl FnOnce(&mut Users) -> T) -> T {
        let mut users = self.users.write();
        let outcome = edit(&mut users);
        let default = &users[DEFAULT_USER];
        self.needs_login.store(!(default.enabled && default.nopass), Release);
        self.epoch.store(EPOCHS.fetch_add(1, Relaxed), Release);
        outcome
    }

    fn replace_all(&self, mut declared: Users, settings: &Settings) {
        declared.entry(DEFAULT_USER.to_vec()).or_insert_with(|| self.implied_user(settings).into());
        self.change(|users| *users = declared);
    }

    /// The default user, where no file declares it.
    fn implied_user(&self, settings: &Settings) -> User {
        let mut default = User::unrestricted(DEFAULT_USER, self.grammar(settings));
        default.require(settings.requirepass.as_deref());
        default
    }

    /// The `user` lines that the configuration needs. One for the implied user is left out, since
    /// it would silently override a later edit of `requirepass`.
    pub fn declarations(&self, settings: &Settings) -> Vec<Vec<u8>> {
        if settings.aclfile.is_some() {
            return Vec::new();
        }
        let was_declared = settings.users.iter().any(|line| line.name == DEFAULT_USER);
        let implied = self.implied_user(settings).describe();
        let lines = self.users().into_iter().map(|user| user.describe());
        lines.filter(|line| was_declared || *line != implied).collect()
    }

    /// Whether a connection must authenticate before anything else.
    #[inline]
    pub fn needs_login(&self) -> bool {
        self.needs_login.load(Acquire)
    }

    /// The mode of a connection that is new, or has been reset.
    pub fn fresh_mode(&self) -> Mode {
        Mode::default().with(Is::Unauthenticated, self.needs_login())
    }

    /// Whether the default user has no password, which is when protected mode applies.
    pub fn is_open(&self) -> bool {
        self.users.read()[DEFAULT_USER].nopass
    }

    pub fn user(&self, name: &[u8]) -> Option<Arc<User>> {
        self.users.read().get(name).cloned()
    }

    /// Every user, by name.
    pub fn users(&self) -> Vec<Arc<User>> {
        self.users.read().values().cloned().collect()
    }

    /// Makes `login` act as the user, if the password is right and the user is on.
    pub fn log_in(&self, login: &Login, name: &[u8], password: &[u8]) -> bool {
        // Hashed first, so that the time taken does not tell whether the user exists.
        let digest = user::digest(password);
        let user = self.user(name).filter(|user| user.accepts(&digest));
        user.map(|_| login.act_as(Some(name))).is_some()
    }

    /// Makes `login` act as the user that a checked certificate names, if that user is on.
    pub fn log_in_certified(&self, login: &Login, name: &[u8]) -> bool {
        self.user(name).filter(|user| user.enabled).map(|_| login.act_as(Some(name))).is_some()
    }

    /// Whether the connection may make this call.
    #[inline]
    pub fn check(&self, login: &Login, call: &Call) -> Result<(), Denial> {
        if login.unrestricted_at.load(Relaxed) == self.epoch.load(Acquire) {
            return Ok(());
        }
        let queued_db = (call.caller == Caller::Queue).then(|| *login.queued_db.lock()).flatten();
        let db = queued_db.unwrap_or(call.mode.db());
        self.as_user(login, |user| user.check(call.command, call.args, db))
    }

    /// Whether the connection may run any command at all, so that none needs a check.
    #[inline]
    pub fn is_unrestricted(&self, login: &Login) -> bool {
        login.unrestricted_at.load(Relaxed) == self.epoch.load(Acquire)
            || self.as_user(login, User::is_unrestricted)
    }

    /// Whether a command that finds its keys as it runs, such as SORT BY, may read any of them.
    pub fn may_read_all_keys(
        &self,
        login: &Login,
        command: &Command,
        args: &Args,
        db: usize,
    ) -> bool {
        self.as_user(login, |user| user.may_read_all_keys(command, args, db))
    }

    /// The patterns of the keys that such a command may change, unless that is all of them.
    pub fn writable_keys(&self, login: &Login, call: &Call) -> Option<Vec<Vec<u8>>> {
        self.as_user(login, |user| user.writable_keys(call.command, call.args, call.mode.db()))
    }

    #[inline(never)]
    fn as_user<T>(&self, login: &Login, ask: impl FnOnce(&User) -> T) -> T {
        let (epoch, name) = (self.epoch.load(Acquire), login.user.lock());
        let name = name.as_deref().unwrap_or(DEFAULT_USER);
        COPIES.with_borrow_mut(|(taken_at, copies)| {
            if std::mem::replace(taken_at, epoch) != epoch {
                copies.clear();
            }
            let user = match copies.get(name) {
                Some(user) => user,
                None => copies.entry(name.to_vec()).or_insert(self.user_or_nobody(name)),
            };
            if user.is_unrestricted() {
                login.unrestricted_at.store(epoch, Relaxed);
            }
            ask(user)
        })
    }

    /// The connections of a deleted user are being closed, and may do nothing meanwhile.
    fn user_or_nobody(&self, name: &[u8]) -> Arc<User> {
        let grammar = Grammar { commands: self.commands, all_channels: false, databases: 0 };
        self.user(name).unwrap_or_else(|| Arc::new(User::new(name, grammar)))
    }

    /// Creates or changes a user. If any rule is refused, nothing changes.
    pub fn set_user(
        &self,
        name: &[u8],
        rules: &[&[u8]],
        settings: &Settings,
    ) -> Result<(), RuleError> {
        let grammar = self.grammar(settings);
        let mut user =
            self.user(name).map_or_else(|| User::new(name, grammar), Arc::unwrap_or_clone);
        user.apply_all(rules, grammar)?;
        self.change(|users| users.insert(name.to_vec(), Arc::new(user)));
        Ok(())
    }

    /// Returns whether there was such a user. The default user stays.
    pub fn remove_user(&self, name: &[u8]) -> bool {
        name != DEFAULT_USER && self.change(|users| users.remove(name).is_some())
    }

    /// Applies `requirepass`: the default user's only password, or none at all.
    pub fn require_password(&self, password: Option<&[u8]>) {
        self.change(|users| {
            if let Some(default) = users.get_mut(DEFAULT_USER) {
                Arc::make_mut(default).require(password);
            }
        });
    }

    /// Replaces every user with those of an ACL file, unless the file has a fault.
    pub fn load(&self, path: &std::path::Path, settings: &Settings) -> Result<(), String> {
        self.replace_all(file::read(path, self.grammar(settings))?, settings);
        Ok(())
    }

    pub fn save(&self, path: &std::path::Path) -> std::io::Result<()> {
        file::write(path, &self.users())
    }
}
