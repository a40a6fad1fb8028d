//! Redis's glob patterns: `*`, `?`, `[a-z]`, `[^abc]` and `\`.
//!
//! Invariant: a match takes at most pattern length times text length steps, because only the last
//! `*` is ever tried again.

/// As in Redis, a pattern that goes on after more runs of `*` than this matches nothing.
const MAX_STAR_RUNS: usize = 1000;

pub fn glob_matches(pattern: &[u8], text: &[u8]) -> bool {
    matches(pattern, text, |byte| byte)
}

pub fn glob_matches_ignoring_case(pattern: &[u8], text: &[u8]) -> bool {
    matches(pattern, text, |byte| byte.to_ascii_lowercase())
}

fn matches(mut pattern: &[u8], mut text: &[u8], fold: impl Fn(u8) -> u8) -> bool {
    // As in Redis, only the empty pattern matches the empty text.
    if text.is_empty() {
        return pattern.is_empty();
    }
    let (mut retry, mut star_runs) = (None, 0);
    while let [byte, text_rest @ ..] = text {
        match pattern {
            [b'*'] => return true,
            [b'*', b'*', ..] => pattern = &pattern[1..],
            [b'*', ..] if star_runs == MAX_STAR_RUNS => return false,
            [b'*', rest @ ..] => {
                star_runs += 1;
                (pattern, retry) = (rest, Some((rest, text_rest)));
            }
            _ => match (step(pattern, *byte, &fold), retry) {
                (Some(rest), _) => (pattern, text) = (rest, text_rest),
                (None, Some((after_star, from))) => {
                    (pattern, text) = (after_star, from);
                    retry = from.get(1..).map(|next| (after_star, next));
                }
                (None, None) => return false,
            },
        }
    }
    pattern.iter().all(|byte| *byte == b'*')
}

/// The rest of the pattern, if its first element matches `byte`.
fn step<'a>(pattern: &'a [u8], byte: u8, fold: &impl Fn(u8) -> u8) -> Option<&'a [u8]> {
    let (matched, rest) = match pattern {
        [] => return None,
        [b'?', rest @ ..] => (true, rest),
        [b'[', b'^', class @ ..] => {
            let (matched, rest) = in_class(class, byte, fold);
            (!matched, rest)
        }
        [b'[', class @ ..] => in_class(class, byte, fold),
        [b'\\', literal, rest @ ..] | [literal, rest @ ..] => (fold(*literal) == fold(byte), rest),
    };
    matched.then_some(rest)
}

fn in_class<'a>(mut class: &'a [u8], byte: u8, fold: &impl Fn(u8) -> u8) -> (bool, &'a [u8]) {
    let mut matched = false;
    loop {
        let (hit, rest) = match class {
            [] => return (matched, class),
            [b'\\', literal, rest @ ..] => (*literal == byte, rest),
            [b']', rest @ ..] => return (matched, rest),
            [from, b'-', to, rest @ ..] => {
                ((fold(*from.min(to))..=fold(*from.max(to))).contains(&fold(byte)), rest)
            }
            [literal, rest @ ..] => (fold(*literal) == fold(byte), rest),
        };
        (matched, class) = (matched || hit, rest);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_match_as_in_redis() {
        for (pattern, text, expected) in [
            ("h?llo", "hello", true),
            ("h*o*", "hello", true),
            ("*l", "hello", false),
            ("*ab", "aab", true),
            ("h[z-a]llo", "hello", true),
            ("h[^e]llo", "hello", false),
            (r"a\*", "a*", true),
            (r"a\*", "ab", false),
            ("[abc", "b", true),
            ("a*", "", false),
        ] {
            assert_eq!(
                glob_matches(pattern.as_bytes(), text.as_bytes()),
                expected,
                "{pattern} {text}"
            );
        }
        assert!(glob_matches_ignoring_case(b"MAX*", b"maxmemory"));
        assert!(!glob_matches(format!("{}b", "a*".repeat(200)).as_bytes(), &[b'a'; 5000]));
    }

    #[test]
    fn a_pattern_with_too_many_runs_of_stars_matches_nothing() {
        let matches = |pattern: String| glob_matches(pattern.as_bytes(), &[b'a'; 2000]);
        assert!(matches("**?".repeat(1000) + "*"));
        assert!(!matches("*?".repeat(1001)));
    }
}
