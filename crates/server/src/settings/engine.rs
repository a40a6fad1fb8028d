//! Holds two values as text until the engine exports `Policy` and `EventClasses`.

pub type Policy = String;
pub type EventClasses = String;
