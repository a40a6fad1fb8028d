//! Reads a table entry's `syntax` into a tree of arguments.
//!
//! A word with a lower-case letter is a value, and any other word a keyword. `[ ]` marks what is
//! optional, `< >` only groups, and `...` before the closing bracket repeats. A `|` chooses between
//! its two neighbours, as in `[AGGREGATE SUM|MIN]`. In a bracket where one follows a value or a
//! group, they choose between whole runs, as in `[EX seconds|PX milliseconds]`.

#[derive(Clone, Debug, PartialEq)]
pub struct Argument {
    pub shape: Shape,
    /// The keyword that it is, or that comes before it.
    pub token: Option<&'static str>,
    pub optional: bool,
    pub multiple: bool,
    pub repeats_token: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Shape {
    Value(&'static str),
    Keyword,
    OneOf(Vec<Argument>),
    Block(Vec<Argument>),
}

impl Argument {
    fn new(shape: Shape) -> Self {
        Self { shape, token: None, optional: false, multiple: false, repeats_token: false }
    }

    pub fn name(&self) -> String {
        let joined =
            |parts: &[Self], glue| parts.iter().map(Self::name).collect::<Vec<_>>().join(glue);
        match &self.shape {
            Shape::Value(name) => name.to_string(),
            Shape::Keyword => self.token.unwrap_or_default().to_lowercase(),
            Shape::OneOf(choices) => joined(choices, "-or-"),
            Shape::Block(parts) => joined(parts, "-"),
        }
    }

    fn is_plain(&self) -> bool {
        !self.optional && !self.multiple
    }
}

pub fn parse(syntax: &'static str) -> Vec<Argument> {
    let is_mark = |c| "[]<>| ".contains(c);
    let mut words = syntax.split_inclusive(is_mark).flat_map(|piece| {
        let (word, mark) = piece.split_at(piece.trim_end_matches(is_mark).len());
        [word, mark].into_iter().filter(|word| !word.trim().is_empty())
    });
    sequence(read_runs(&mut words).0)
}

/// Reads up to the closing bracket. Returns the runs between bars, and whether they repeat.
fn read_runs(words: &mut dyn Iterator<Item = &'static str>) -> (Vec<Vec<Argument>>, bool) {
    let (mut runs, mut run, mut repeats) = (Vec::new(), Vec::new(), false);
    while let Some(word) = words.next() {
        match word {
            "]" | ">" => break,
            "|" => runs.push(std::mem::take(&mut run)),
            "..." => repeats = true,
            "[" | "<" => run.push(read_group(words, word == "[")),
            _ if word.contains(char::is_lowercase) => run.push(Argument::new(Shape::Value(word))),
            _ => run.push(Argument { token: Some(word), ..Argument::new(Shape::Keyword) }),
        }
    }
    runs.push(run);
    (runs, repeats)
}

fn read_group(words: &mut dyn Iterator<Item = &'static str>, optional: bool) -> Argument {
    let (runs, multiple) = read_runs(words);
    let mut before_bars = runs.iter().rev().skip(1).filter_map(|run| run.last());
    let group = if before_bars.any(|last| last.shape != Shape::Keyword || last.optional) {
        let choices = runs.into_iter().map(|run| as_one(sequence(vec![run])));
        Argument::new(Shape::OneOf(choices.collect()))
    } else {
        as_one(sequence(runs))
    };
    Argument {
        optional: optional || group.optional,
        multiple: multiple || group.multiple,
        repeats_token: multiple && group.token.is_some() || group.repeats_token,
        ..group
    }
}

fn as_one(parts: Vec<Argument>) -> Argument {
    <[Argument; 1]>::try_from(parts)
        .map_or_else(|parts| Argument::new(Shape::Block(parts)), |[only]| only)
}

/// Joins runs into one sequence, in which each bar chooses between its neighbours.
fn sequence(runs: Vec<Vec<Argument>>) -> Vec<Argument> {
    let mut choices: Vec<Vec<Argument>> = Vec::new();
    for run in runs {
        let mut run = run.into_iter();
        if let Some(before_bar) = choices.last_mut() {
            before_bar.extend(run.next());
        }
        choices.extend(run.map(|argument| vec![argument]));
    }
    let mut sequence = Vec::new();
    for choice in choices {
        let is_single = choice.len() == 1;
        let next = if is_single { as_one(choice) } else { Argument::new(Shape::OneOf(choice)) };
        append(&mut sequence, next);
    }
    sequence
}

/// Makes one argument of `EX seconds`, and one of `key [key ...]`.
fn append(sequence: &mut Vec<Argument>, mut next: Argument) {
    if next.is_plain() && next.token.is_none() {
        let keyword = sequence.pop_if(|last| last.shape == Shape::Keyword && last.is_plain());
        next.token = keyword.and_then(|keyword| keyword.token);
    } else if next.optional && next.multiple {
        let repeated = match &next.shape {
            Shape::Block(parts) => parts.as_slice(),
            _ => std::slice::from_ref(&next),
        };
        let start = sequence.len().saturating_sub(repeated.len());
        if sequence[start..].iter().map(|it| &it.shape).eq(repeated.iter().map(|it| &it.shape)) {
            let mut once = as_one(sequence.split_off(start));
            // In `FIELDS field value [field value ...]` the keyword is not repeated.
            if let (Shape::Block(parts), None) = (&mut once.shape, repeated[0].token) {
                once.token = parts[0].token.take();
            }
            next = Argument { multiple: true, repeats_token: next.repeats_token, ..once };
        }
    }
    sequence.push(next);
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Shows the tree: `token:argument`, with `?` if optional, `*` if multiple, `!` if its token is.
    fn show(arguments: &[Argument], glue: &str) -> String {
        let shown = arguments.iter().map(|argument| {
            let body = match &argument.shape {
                Shape::Value(name) => name.to_string(),
                Shape::Keyword => String::new(),
                Shape::OneOf(choices) => format!("({})", show(choices, "|")),
                Shape::Block(parts) => format!("({})", show(parts, " ")),
            };
            let marks =
                [(argument.optional, "?"), (argument.multiple, "*"), (argument.repeats_token, "!")];
            let marks: String = marks.iter().filter(|mark| mark.0).map(|mark| mark.1).collect();
            let token = argument.token.map(|token| format!("{token}:")).unwrap_or_default();
            format!("{token}{body}{marks}")
        });
        shown.collect::<Vec<_>>().join(glue)
    }

    #[test]
    fn each_notation_gives_its_tree() {
        for (syntax, tree) in [
            ("", ""),
            (
                "key value [NX|XX] [EX s|PX ms|KEEPTTL]",
                "key value (NX:|XX:)? (EX:s|PX:ms|KEEPTTL:)?",
            ),
            ("key BEFORE|AFTER pivot", "key (BEFORE:|AFTER:) pivot"),
            ("key [key ...] [AGGREGATE SUM|MIN]", "key* AGGREGATE:(SUM:|MIN:)?"),
            ("*|id field value [field value ...]", "(*:|id) (field value)*"),
            ("[GET pattern [GET pattern ...]]", "GET:pattern?*!"),
            ("STREAMS key [key ...] id [id ...]", "STREAMS:key* id*"),
            ("FIELDS field value [field value ...]", "FIELDS:(field value)*"),
            ("[MAXLEN|MINID [=|~] threshold]", "((MAXLEN:|MINID:) (=:|~:)? threshold)?"),
            ("<BYRADIUS r <M|KM>|BYBOX w h>", "((BYRADIUS:r (M:|KM:))|(BYBOX:w h))"),
            ("[start [end]] [member ...]", "(start end?)? member?*"),
        ] {
            assert_eq!(show(&parse(syntax), " "), tree, "{syntax}");
        }
    }
}
