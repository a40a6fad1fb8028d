//! Reads `commands.grammar` and `sessions.grammar`.
//!
//! A line is a `// comment`, a `[family]` heading, a rule (`$name = pattern`) or a template
//! (`[tags:] pattern`). An indented line continues the one above. The tags are `x3` (three times as
//! frequent), `exact` (never spoiled), `blocking` and `random` (made only on request), and
//! `setup` (fills the family's keys, at the start and whenever the generator turns to the family).

use std::collections::HashMap;
use std::sync::LazyLock;

use super::pattern::Pattern;

pub static GRAMMAR: LazyLock<Grammar> = LazyLock::new(|| {
    Grammar::parse(concat!(include_str!("commands.grammar"), include_str!("sessions.grammar")))
});

#[derive(Default)]
pub struct Grammar {
    pub rules: HashMap<String, Pattern>,
    pub families: Vec<Family>,
}

pub struct Family {
    pub name: String,
    pub templates: Vec<Template>,
    pub setup: Option<Pattern>,
}

pub struct Template {
    pub pattern: Pattern,
    pub weight: f64,
    pub exact: bool,
    pub blocking: bool,
    pub random: bool,
}

impl Grammar {
    fn parse(text: &str) -> Grammar {
        let mut grammar = Grammar::default();
        for line in text.replace("\n    ", " ").lines() {
            if line.is_empty() || line.starts_with("//") {
                continue;
            }
            if let Some(name) = line.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
                grammar.families.push(Family {
                    name: name.into(),
                    templates: Vec::new(),
                    setup: None,
                });
            } else if let Some(rule) = line.strip_prefix('$') {
                let (name, pattern) = rule.split_once(" = ").expect("a rule needs `=`");
                let earlier = grammar.rules.insert(name.into(), Pattern::parse(pattern));
                assert!(earlier.is_none(), "${name} is defined twice");
            } else {
                let family = grammar.families.last_mut().expect("a template needs a family");
                match line.strip_prefix("setup: ") {
                    Some(setup) => family.setup = Some(Pattern::parse(setup)),
                    None => family.templates.push(Template::parse(line)),
                }
            }
        }
        grammar
    }
}

impl Template {
    fn parse(line: &str) -> Template {
        let tagged = line.starts_with(|first: char| first.is_ascii_lowercase());
        let (tags, pattern) = line.split_once(": ").filter(|_| tagged).unwrap_or(("", line));
        let has = |wanted| tags.split(' ').any(|tag| tag == wanted);
        let weight = tags.split(' ').find_map(|tag| tag.strip_prefix('x')?.parse().ok());
        Template {
            pattern: Pattern::parse(pattern),
            weight: weight.unwrap_or(1.0),
            exact: has("exact"),
            blocking: has("blocking"),
            random: has("random"),
        }
    }
}
