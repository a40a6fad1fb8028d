//! The notation of command templates.
//!
//! | Written | Makes |
//! |---|---|
//! | `word`, `'a b'`, `0x0d0a` | that argument |
//! | `-3..7` | an integer in that range, both ends included |
//! | `$name` | what that rule makes |
//! | `a \| b`, `(a \| b)` | one of them; each `?` before one makes it ten times rarer |
//! | `[a]` | `a` or nothing |
//! | `<a \| b \| c>` | some of them, in any order |
//! | `{a}`, `{a}^5..9` | `a` one to three times, or as often as stated |
//! | `a~b`, `a^5..9` | one argument, joined from both or from that many of `a` |
//! | `#{a}` | the number of arguments, then the arguments |
//! | `a ; b` | two commands |

use std::ops::RangeInclusive;

pub enum Pattern {
    Literal(Vec<u8>),
    Int(RangeInclusive<i64>),
    Rule(String),
    Sequence(Vec<Pattern>),
    OneOf(Vec<Choice>),
    SomeOf(Vec<Choice>),
    Repeat(Box<Pattern>, RangeInclusive<i64>),
    Joined(Box<Pattern>),
    Counted(Box<Pattern>),
    EndOfCommand,
}

pub struct Choice {
    /// 1.0 unless marked as rare.
    pub weight: f64,
    pub pattern: Pattern,
}

impl Pattern {
    /// Panics on bad notation: the only input is the grammar that is compiled in.
    pub fn parse(text: &str) -> Pattern {
        let mut parser = Parser { rest: text };
        let choices = parser.choices();
        assert!(parser.rest.is_empty(), "unexpected `{}` in `{text}`", parser.rest);
        Pattern::OneOf(choices)
    }
}

struct Parser<'a> {
    rest: &'a str,
}

impl<'a> Parser<'a> {
    fn eat(&mut self, mark: char) -> bool {
        self.rest = self.rest.trim_start();
        self.rest.strip_prefix(mark).map(|rest| self.rest = rest).is_some()
    }

    fn choices(&mut self) -> Vec<Choice> {
        let mut choices = vec![self.choice()];
        while self.eat('|') {
            choices.push(self.choice());
        }
        choices
    }

    fn choices_until(&mut self, close: char) -> Vec<Choice> {
        let choices = self.choices();
        assert!(self.eat(close), "expected `{close}` before `{}`", self.rest);
        choices
    }

    fn choice(&mut self) -> Choice {
        let mut weight = 1.0;
        while self.eat('?') {
            weight /= 10.0;
        }
        let mut items = Vec::new();
        while self.rest.trim_start().starts_with(|next| !"|)]}>".contains(next)) {
            items.push(self.joined());
        }
        Choice { weight, pattern: Pattern::Sequence(items) }
    }

    fn joined(&mut self) -> Pattern {
        let first = self.repeated();
        if !self.eat('~') {
            return first;
        }
        Pattern::Joined(Box::new(Pattern::Sequence(vec![first, self.joined()])))
    }

    fn repeated(&mut self) -> Pattern {
        if self.eat('{') {
            let body = Pattern::OneOf(self.choices_until('}'));
            return Pattern::Repeat(Box::new(body), self.times().unwrap_or(1..=3));
        }
        let atom = self.atom();
        match self.times() {
            Some(times) => Pattern::Joined(Box::new(Pattern::Repeat(Box::new(atom), times))),
            None => atom,
        }
    }

    fn times(&mut self) -> Option<RangeInclusive<i64>> {
        let word = self.eat('^').then(|| self.word())?;
        let exactly = || word.parse().ok().map(|count| count..=count);
        Some(range(word).or_else(exactly).expect("expected a count after `^`"))
    }

    fn atom(&mut self) -> Pattern {
        if self.eat('(') {
            Pattern::OneOf(self.choices_until(')'))
        } else if self.eat('[') {
            Pattern::Repeat(Box::new(Pattern::OneOf(self.choices_until(']'))), 0..=1)
        } else if self.eat('<') {
            Pattern::SomeOf(self.choices_until('>'))
        } else if self.eat('#') {
            Pattern::Counted(Box::new(self.repeated()))
        } else if self.eat(';') {
            Pattern::EndOfCommand
        } else if self.eat('$') {
            Pattern::Rule(self.word().into())
        } else if self.eat('\'') {
            let (text, rest) = self.rest.split_once('\'').expect("a quote is not closed");
            self.rest = rest;
            Pattern::Literal(text.into())
        } else {
            let word = self.word();
            let literal = || word.strip_prefix("0x").map_or_else(|| word.into(), unhex);
            range(word).map_or_else(|| Pattern::Literal(literal()), Pattern::Int)
        }
    }

    fn word(&mut self) -> &'a str {
        let end = self.rest.find(|next| " |()[]{}<>~^;'?$#".contains(next));
        let (word, rest) = self.rest.split_at(end.unwrap_or(self.rest.len()));
        assert!(!word.is_empty(), "expected a word before `{rest}`");
        self.rest = rest;
        word
    }
}

fn range(word: &str) -> Option<RangeInclusive<i64>> {
    let (low, high) = word.split_once("..")?;
    Some(low.parse().ok()?..=high.parse().ok()?)
}

fn unhex(digits: &str) -> Vec<u8> {
    let byte = |at| u8::from_str_radix(&digits[at..at + 2], 16).expect("expected hex digits");
    (0..digits.len()).step_by(2).map(byte).collect()
}
