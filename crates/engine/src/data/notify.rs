//! The classes of keyspace notifications.

use std::fmt::{self, Write};
use std::str::FromStr;

/// In the order of their letters in [`LETTERS`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Generic,
    String,
    List,
    Set,
    Hash,
    SortedSet,
    Expired,
    Evicted,
    Stream,
    /// The letter before this one is that of modules, which have no events here.
    Array = 10,
    New,
    Overwritten,
    TypeChanged,
    Keyspace,
    Keyevent,
    KeyMiss,
    SubkeySpace,
    SubkeyEvent,
    SubkeyItem,
    SubkeySpaceEvent,
}

const LETTERS: &str = "g$lshzxetdanocKEmSTIV";
/// The classes that `A` stands for.
const ALL: u32 = (2 << Class::Array as u32) - 1;

/// The value of `notify-keyspace-events`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct EventClasses(u32);

impl EventClasses {
    #[inline]
    pub(crate) fn has(self, class: Class) -> bool {
        self.0 >> class as u32 & 1 == 1
    }

    #[inline]
    pub(crate) fn are_published(self) -> bool {
        self.has(Class::Keyspace) || self.has(Class::Keyevent) || self.name_fields()
    }

    /// Whether any channel that names a hash's fields is on.
    #[inline]
    pub(crate) fn name_fields(self) -> bool {
        self.0 >> Class::SubkeySpace as u32 != 0
    }

    #[inline]
    pub(crate) fn tell_of_overwrites(self) -> bool {
        self.0 & (1 << Class::Overwritten as u32 | 1 << Class::TypeChanged as u32) != 0
    }
}

impl FromStr for EventClasses {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bits = text.chars().try_fold(0, |bits, letter| match letter {
            'A' => Some(bits | ALL),
            _ => LETTERS.find(letter).map(|bit| bits | 1 << bit),
        });
        bits.map(Self)
            .ok_or_else(|| "Invalid event class character. Use 'Ag$lshzxeKEtmdnocaSTIV'.".into())
    }
}

impl fmt::Display for EventClasses {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let mut bits = self.0;
        if bits & ALL == ALL {
            out.write_char('A')?;
            bits &= !ALL;
        }
        LETTERS
            .char_indices()
            .filter(|(bit, _)| bits >> bit & 1 == 1)
            .try_for_each(|(_, letter)| out.write_char(letter))
    }
}
