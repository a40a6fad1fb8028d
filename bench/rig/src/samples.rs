//! Values like those that applications cache. Each follows from its number alone.

use fastrand::Rng;

/// Made-up words, of which a few are common and most are rare.
fn words(rng: &mut Rng, count: usize) -> String {
    let word = |_| {
        let rng = &mut Rng::with_seed(5000f64.powf(rng.f64()) as u64);
        let syllable = |rng: &mut Rng| ["bcdfglmnprstv", "aeiou"].map(|set| pick(rng, set));
        (0..rng.usize(1..4)).flat_map(|_| syllable(rng)).collect::<String>()
    };
    (0..count).map(word).collect::<Vec<_>>().join(" ")
}

fn pick(rng: &mut Rng, letters: &str) -> char {
    letters.as_bytes()[rng.usize(..letters.len())].into()
}

fn moment(rng: &mut Rng) -> String {
    let [month, day, hour, minute, second] = [13, 29, 24, 60, 60].map(|end| rng.u8(1..end));
    format!("2026-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}Z")
}

/// A JSON document of about 280 bytes, with no single quote.
pub fn document(number: u64) -> String {
    let rng = &mut Rng::with_seed(number);
    let (lengths, stock) = ((rng.usize(2..6), rng.usize(5..25)), rng.u16(..500));
    format!(
        r#"{{"id": {number}, "title": "{}", "description": "{}", "price": {{"amount": {}, "currency": "{}"}}, "sku": "SKU-{:06}", "in_stock": {stock}, "created_at": "{}", "updated_at": "{}"}}"#,
        words(rng, lengths.0),
        words(rng, lengths.1),
        rng.u16(100..50_000),
        ["USD", "EUR"][rng.usize(..2)],
        rng.u32(..1_000_000),
        moment(rng),
        moment(rng),
    )
}

/// The eight fields and values of a user's profile, as arguments of HSET.
pub fn profile(number: u64) -> String {
    let rng = &mut Rng::with_seed(number);
    let (first, last) = (words(rng, 1), words(rng, 1));
    format!(
        "display_name {first}-{last} email {first}.{last}@{} locale {} plan {} login_count {} \
         email_verified {} created_at {} last_seen_at {}",
        ["example.com", "example.org", "mail.example.net"][rng.usize(..3)],
        ["en-US", "de-DE", "ja-JP", "pt-BR"][rng.usize(..4)],
        ["free", "standard", "enterprise"][rng.usize(..3)],
        rng.u16(..2000),
        rng.bool(),
        moment(rng),
        moment(rng),
    )
}
