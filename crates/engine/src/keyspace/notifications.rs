//! The notifications that need more than a key's name: of a value that is replaced whole, and of the
//! fields of a hash.
//!
//! Invariant: while their classes are off, each costs one test.

use super::Keyspace;
use crate::data::key::Key;
use crate::data::notify::Class;
use crate::data::value::Type;
use crate::state::side_effects::EventKind;

impl Keyspace<'_> {
    /// What a key holds before it is replaced, for [`Keyspace::notify_overwritten`].
    #[inline]
    pub(crate) fn type_to_overwrite(&mut self, key: Key) -> Option<Type> {
        if self.held.rules.events.tell_of_overwrites() { self.type_held(key) } else { None }
    }

    #[cold]
    fn type_held(&mut self, key: Key) -> Option<Type> {
        let place = self.locate(key, super::Purpose::Write)?;
        Some(self.table(key).entry(place).type_of())
    }

    #[inline]
    pub(crate) fn notify_overwritten(&mut self, key: Key, old: Option<Type>, new: Type) {
        if let Some(old) = old {
            self.notify(Class::Overwritten, "overwritten", key);
            if old != new {
                self.notify(Class::TypeChanged, "type_changed", key);
            }
        }
    }

    /// For a key that is about to be replaced, with no other notification between.
    #[inline]
    pub(crate) fn notify_overwrite(&mut self, key: Key, new: Type) {
        let old = self.type_to_overwrite(key);
        self.notify_overwritten(key, old, new);
    }

    /// Whether [`Keyspace::notify_fields`] has anything to do.
    #[inline]
    pub(crate) fn notifies_fields(&self) -> bool {
        self.held.rules.events.name_fields() && self.held.rules.events.has(Class::Hash)
    }

    /// Tells which of a hash's fields an event was about.
    #[inline]
    pub(crate) fn notify_fields<F: AsRef<[u8]>>(
        &mut self,
        event: &str,
        key: Key,
        fields: impl IntoIterator<Item = F>,
    ) {
        if self.notifies_fields() {
            let fields = Vec::from_iter(fields);
            self.publish_fields(
                event.as_bytes(),
                key.bytes,
                fields.iter().map(F::as_ref).collect(),
            );
        }
    }

    #[cold]
    fn publish_fields(&mut self, event: &[u8], key: &[u8], fields: Vec<&[u8]>) {
        if fields.is_empty() {
            return;
        }
        let counted = |name: &[u8]| [format!("{}:", name.len()).as_bytes(), name].concat();
        let list = fields.iter().map(|field| counted(field)).collect::<Vec<_>>().join(&b',');
        self.publish(Class::SubkeySpace, "space", &[key], &[event, b"|", &list]);
        self.publish(Class::SubkeyEvent, "event", &[event], &[&counted(key), b"|", &list]);
        // In such a channel's name, the first line break ends the key.
        for field in fields.into_iter().filter(|_| !key.contains(&b'\n')) {
            self.publish(Class::SubkeyItem, "spaceitem", &[key, b"\n", field], &[event]);
        }
        self.publish(Class::SubkeySpaceEvent, "spaceevent", &[event, b"|", key], &[&list]);
    }

    fn publish(&mut self, class: Class, kind: &str, subject: &[&[u8]], message: &[&[u8]]) {
        if self.held.rules.events.has(class) {
            let mut bytes = format!("__subkey{kind}@{}__:", self.mode.db()).into_bytes();
            bytes.extend(subject.concat());
            let channel_len = bytes.len();
            bytes.extend(message.concat());
            self.emit(&bytes, EventKind::Message { channel_len });
        }
    }
}
