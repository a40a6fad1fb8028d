//! Readers for plain kinds of value. Their messages are Redis's, since clients match on them.

use std::ffi::OsStr;
use std::fmt::Display;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::str::FromStr;

use shardwell_resp::parse_int;

pub type Parsed<T> = Result<T, String>;

/// A value as CONFIG GET shows it.
pub trait Show {
    fn show(&self) -> Vec<u8>;
}

macro_rules! show_as_displayed {
    ($($type:ty),*) => {$(
        impl Show for $type {
            fn show(&self) -> Vec<u8> {
                self.to_string().into_bytes()
            }
        }
    )*};
}
pub(super) use show_as_displayed;

show_as_displayed!(u16, u32, u64, usize, i64, f64, String, &str);

impl Show for bool {
    fn show(&self) -> Vec<u8> {
        if *self { "yes" } else { "no" }.into()
    }
}

impl Show for PathBuf {
    fn show(&self) -> Vec<u8> {
        self.as_os_str().as_bytes().to_vec()
    }
}

impl<T: Show> Show for Option<T> {
    fn show(&self) -> Vec<u8> {
        self.as_ref().map(T::show).unwrap_or_default()
    }
}

/// Raw bytes. A list of values goes through the implementation for `Vec<T>`.
impl Show for Vec<u8> {
    fn show(&self) -> Vec<u8> {
        self.clone()
    }
}

impl<T: Show> Show for Vec<T> {
    fn show(&self) -> Vec<u8> {
        self.iter().map(T::show).collect::<Vec<_>>().join(&b' ')
    }
}

pub fn words(text: &[u8]) -> Vec<&[u8]> {
    text.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty()).collect()
}

pub fn yes_no(text: &[u8]) -> Parsed<bool> {
    match text.to_ascii_lowercase().as_slice() {
        b"yes" => Ok(true),
        b"no" => Ok(false),
        _ => Err("argument must be 'yes' or 'no'".into()),
    }
}

pub fn slice_size(text: &[u8]) -> Parsed<usize> {
    let size: usize = int(256, 65_536)(text)?;
    size.is_power_of_two().then_some(size).ok_or("array-slice-size must be a power of two".into())
}

fn within<T: TryFrom<i128>>(value: i128, min: i128, max: i128) -> Parsed<T> {
    let fitting = T::try_from(value).ok().filter(|_| (min..=max).contains(&value));
    fitting.ok_or_else(|| format!("argument must be between {min} and {max} inclusive"))
}

pub fn int<T: TryFrom<i128>>(min: i128, max: i128) -> impl Fn(&[u8]) -> Parsed<T> {
    move |text| {
        let value = parse_int(text).ok_or("argument couldn't be parsed into an integer")?;
        within(value.into(), min, max)
    }
}

/// A number of bytes: `k`, `m` and `g` count in thousands, `kb`, `mb` and `gb` in 1024s.
/// No digits mean zero, as in Redis, which is what a template with an unset variable leaves.
pub fn byte_count(text: &[u8]) -> Option<u64> {
    let (digits, unit) = text.split_at(text.iter().take_while(|c| c.is_ascii_digit()).count());
    let factor = match unit.to_ascii_lowercase().as_slice() {
        b"" | b"b" => 1,
        b"k" => 1_000,
        b"kb" => 1 << 10,
        b"m" => 1_000_000,
        b"mb" => 1 << 20,
        b"g" => 1_000_000_000,
        b"gb" => 1 << 30,
        _ => return None,
    };
    if digits.is_empty() {
        return Some(0);
    }
    str::from_utf8(digits).ok()?.parse::<u64>().ok()?.checked_mul(factor)
}

pub fn memory<T: TryFrom<i128>>(min: i128, max: i128) -> impl Fn(&[u8]) -> Parsed<T> {
    move |text| within(byte_count(text).ok_or("argument must be a memory value")?.into(), min, max)
}

pub fn bytes(text: &[u8]) -> Parsed<Vec<u8>> {
    Ok(text.to_vec())
}

pub fn text(text: &[u8]) -> Parsed<String> {
    String::from_utf8(text.to_vec()).map_err(|_| "argument must be UTF-8 text".into())
}

pub fn path(text: &[u8]) -> Parsed<PathBuf> {
    Ok(OsStr::from_bytes(text).into())
}

/// An existing directory, made absolute.
pub fn directory(text: &[u8]) -> Parsed<PathBuf> {
    let found = path(text)?.canonicalize().map_err(|error| error.to_string())?;
    if found.is_dir() { Ok(found) } else { Err("Not a directory".into()) }
}

/// The name of something directly inside `dir`.
pub fn leaf(setting: &'static str, kind: &'static str) -> impl Fn(&[u8]) -> Parsed<String> {
    move |name| match name {
        b"" => Err(format!("{setting} can't be empty")),
        _ if name.contains(&b'/') || name.contains(&b'\\') || name == b"." || name == b".." => {
            Err(format!("{setting} can't be a path, just a {kind}"))
        }
        _ => text(name),
    }
}

/// A file directly inside `dir`, or the empty name, which no file has.
pub fn file_name_or_none(setting: &'static str) -> impl Fn(&[u8]) -> Parsed<String> {
    move |name| optional(leaf(setting, "filename"))(name).map(Option::unwrap_or_default)
}

/// The empty text stands for "none".
pub fn optional<T>(parse: impl Fn(&[u8]) -> Parsed<T>) -> impl Fn(&[u8]) -> Parsed<Option<T>> {
    move |text| (!text.is_empty()).then(|| parse(text)).transpose()
}

pub fn position_among(names: &[&str], text: &[u8]) -> Parsed<usize> {
    let position = names.iter().position(|name| name.as_bytes().eq_ignore_ascii_case(text));
    position
        .ok_or_else(|| format!("argument(s) must be one of the following: {}", names.join(", ")))
}

pub fn one_of(names: &'static [&'static str]) -> impl Fn(&[u8]) -> Parsed<&'static str> {
    move |text| Ok(names[position_among(names, text)?])
}

/// For a feature that Shardwell lacks, where running without it would mislead.
pub fn only(value: &'static str, why: &'static str) -> impl Fn(&[u8]) -> Parsed<&'static str> {
    move |text| position_among(&[value], text).map(|_| value).map_err(|_| why.into())
}

pub fn from_str<T: FromStr<Err: Display>>(word: &[u8]) -> Parsed<T> {
    String::from_utf8_lossy(word).parse().map_err(|error: T::Err| error.to_string())
}
